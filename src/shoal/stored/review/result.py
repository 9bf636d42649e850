"""The commits that a review is about: those that were delivered or, failing that, those that have landed."""

from dataclasses import dataclass, field

from shoal.core.folders import git_from_here
from shoal.core.text import counted
from shoal.core.work import MERGER, Task
from shoal.git.command import git, resolve
from shoal.git.tree import Tree
from shoal.journal.events import BranchChosen, Incoming, Landed, SessionEnded, TookTheLead
from shoal.stored.review.groups import CommitGroup, TaskGroups, grouped
from shoal.stored.review.history import CommitEdits, Edit, read_steps
from shoal.stored.stored_run import StoredRun


@dataclass
class ReviewedCommits:
    """The trees before and after a run, and the commits between them by task."""

    start: Tree
    tree: Tree
    groups: list[CommitGroup]
    notes: list[str] = field(default_factory=list)
    """How this differs from what the user would take it for."""


def result_of(stored: StoredRun, tasks: TaskGroups, ending: SessionEnded | None) -> ReviewedCommits:
    created, commit = stored.created, (ending.commit if ending else None) or ""
    start = stored.tree(created.start)
    delivered = stored.tree(commit) if commit and resolve(stored.repo, commit) else None
    if created.incoming:
        result = _merged(stored, tasks, created.incoming, start, delivered)
    elif delivered:
        steps = read_steps(stored.repo, created.start, commit)
        result = ReviewedCommits(start, delivered, grouped((step, created.run, tasks) for step in steps))
    else:
        result = _landed(stored, tasks, start, commit)
    if commit and not delivered:
        result.notes.append(f"The delivered commit is no longer in {stored.repo}, so this is from the run's journal.")
    elif not commit:
        result.notes.append("The run has not delivered its result. This is the work so far, which may be unchecked.")
    if delivered and ending:
        result.notes += _since_delivery(stored, ending)
    return result


def _landed(stored: StoredRun, tasks: TaskGroups, start: Tree, last: str) -> ReviewedCommits:
    tree, steps = start, []
    if lead := stored.last(TookTheLead):
        tree = start.edit(lead.change.files)
        steps.append(_step(lead.key, f"The best result so far\n\nShoal-Agent: {lead.agent}", start, tree))
    for landed in stored.events(Landed) if last != stored.created.start else ():
        edits = {path: Edit(tree.file(path), entry) for path, entry in landed.files.items()}
        steps.append(CommitEdits(landed.commit, landed.message, edits))
        tree = tree.edit(landed.files)
        if landed.commit == last:
            break
    return ReviewedCommits(start, tree, grouped((step, stored.created.run, tasks) for step in steps))


def _merged(
    stored: StoredRun, tasks: TaskGroups, incoming: Incoming, start: Tree, delivered: Tree | None
) -> ReviewedCommits:
    """The branch as it merged by itself, conflict markers and all, and then what each agent made of that."""
    run, tree, groups = stored.created.run, start, list[CommitGroup]()
    title = f"Bring {incoming.branch} into {incoming.onto}"
    brought = CommitGroup(run, "", title, "", f"`shoal diff {stored.created.continues}` shows this by task.")
    for landed in stored.events(Landed):
        if delivered and tree.oid == delivered.oid:
            break
        task, after = tasks.owner(landed.key), tree.edit(landed.files)
        given = _given_to(task, start) if task and not groups else None
        if not groups and (given or not task):
            brought.steps.append(_step(landed.commit, title, tree, given or after))
            groups.append(brought)
        if task:
            step = _step(landed.commit, f"Merge\n\nShoal-Task: {task.key}", given or tree, after)
            summary = task.handoff.summary if task.handoff else ""
            groups.append(CommitGroup(run, task.key, tasks.title(task), task.agent, summary, [step]))
        tree = after
    return ReviewedCommits(start, tree, groups)


def _given_to(task: Task, start: Tree) -> Tree | None:
    return start.edit(task.spec.start.files) if task.spec.role == MERGER and task.spec.start else None


def _step(commit: str, message: str, before: Tree, after: Tree) -> CommitEdits:
    return CommitEdits(
        commit, message, {path: Edit(before.file(path), new) for path, new in before.diff(after).items()}
    )


def _since_delivery(stored: StoredRun, ending: SessionEnded) -> list[str]:
    """What the user has done with the run's branches."""
    chosen, notes = {event.branch: event.commit for event in stored.events(BranchChosen)}, []
    for branch, commit in chosen.items():
        now = resolve(stored.repo, f"refs/heads/{branch}")
        if now == commit or not resolve(stored.repo, commit):
            continue
        if now and (own := int(git(stored.repo, "rev-list", "--count", f"{commit}..{now}", "--"))):
            command = f"{git_from_here(stored.repo)} log -p {commit[:12]}..{branch}"
            notes.append(f"{branch} has {counted(own, 'commit')} of your own, not shown here: {command}")
        elif branch == ending.branch:
            notes.append(f"{branch} has been {'moved back' if now else 'deleted'}. This is what was delivered.")
    return notes
