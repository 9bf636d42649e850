"""A judge and a recorder with no run and no model, in a folder that lasts for one command."""

import json
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from shoal.config.loading.validation import validate
from shoal.config.schema.run import Config
from shoal.config.trust import forbidden_setting
from shoal.core.errors import UsageError
from shoal.core.record import Listing, Record
from shoal.core.text import listed, one_line
from shoal.core.work import Change
from shoal.git.command import git, resolve
from shoal.git.conventions import fix_conventions
from shoal.git.objects import make_commit
from shoal.git.store import TRUNK_REF, Store, create_repository
from shoal.journal.events import RunCreated
from shoal.journal.writer import Journal
from shoal.judge.building import build_judge
from shoal.judge.judge import Judge
from shoal.judge.protection.protected_files import Protection
from shoal.memory.graph import REPOSITORY
from shoal.memory.memory import Memory
from shoal.memory.sync import copy_objects
from shoal.research.recorder import EVALUATOR_SETTINGS, ResultRecorder
from shoal.run.landing.rules import LandingRules
from shoal.run.start.preparation import Preparation
from shoal.run.start.shared_paths import paths_to_hide, shared_paths
from shoal.run.start.snapshot import take_start
from shoal.sandbox.mounts.paths import remove_tree
from shoal.workspace.factory import WorkspaceFactory
from shoal.workspace.reference.program import Reference

RUN = "cli"
"""The `run` of every record made without one. Being always the same, it keeps an author from verifying their own."""
_RERUNS = range(10**5, 10**7)
"""Numbers for reruns, above any that a run uses. They are drawn, since clones cannot know of each other's."""
_NOT_FOUND = (126, 127)


@dataclass(frozen=True)
class MemoryLocation:
    """Where a repository and its memory are."""

    root: Path
    subfolder: str
    home: Path
    folder: Path
    memory: Memory
    environ: Mapping[str, str]

    @property
    def records(self) -> Path:
        return self.folder / REPOSITORY


def settings_of(setup: Listing) -> Config:
    """The config of a setup, which may have only the evaluator's tables. Whoever wrote them need not be the user."""
    where = f"The settings of setup {setup.id[:10]}"
    try:
        tables = json.loads(setup.record.detail)
        if not isinstance(tables, dict):
            raise UsageError("they are not a JSON object.")
        if others := sorted(tables.keys() - EVALUATOR_SETTINGS):
            raise UsageError(f"a record may not set {one_line(listed(others))}.")
        config = validate(Config, tables, "")
        if excess := forbidden_setting(config.model_dump(exclude_unset=True)):
            raise UsageError(f"a record may not {excess}.")
    except (ValueError, RecursionError, UsageError) as error:
        raise UsageError(f"{where} cannot be used: {error}") from error
    return config


def with_evaluator_of(setup: Listing, own: Config) -> Config:
    """The user's sandbox and limits, with the setup's evaluator in place of any other."""
    given = settings_of(setup)
    return own.model_copy(update={name: getattr(given, name) for name in EVALUATOR_SETTINGS})


async def judge_result(
    location: MemoryLocation, config: Config, lineage: list[Listing], from_ref: str | None, draft: Record
) -> tuple[str, list[str]]:
    """Judge and publish the user's files. Returns the id, and what the user should know.

    They build on the last of `lineage`, or without one on HEAD. `draft` has the words and any further parents.
    """
    with _scratch(location) as folder:
        taking = config.model_copy(update={"uncommitted": "include"})
        if not lineage and not resolve(location.root, "HEAD"):
            raise UsageError(f"{location.root} has no commit to start from.", "Commit the starting files first.")
        intake = take_start(location.root, location.home, folder / "trunk.git", taking, from_ref, location.subfolder)
        setup = lineage[0] if lineage else None
        async with _open(location, config, folder, setup) as evaluator:
            tree, start = evaluator.store.tree(intake.start), evaluator.store.tree(evaluator.start)
            change = Change(evaluator.start, start.diff(tree))
            if tree.oid == (lineage[-1].record.code if lineage else start.oid):
                same = f"record {lineage[-1].id[:10]}" if lineage else "HEAD, where the memory would start"
                raise UsageError(f"These are the very files of {same}.", "Change something, or name --from REF.")
            if touched := sorted(change.files.keys() & evaluator.protected):
                source = f"`shoal memory checkout {setup.id[:10]}` gives" if setup else "HEAD has"
                raise UsageError(
                    f"These files are protected, and differ from the setup's: {listed(touched)}.",
                    f"{source} the originals. To begin under another evaluator, commit and give --score or --check.",
                )
            if objection := LandingRules(evaluator.store, (), config.allow_markers).objection(change):
                raise UsageError(objection)
            await evaluator.require_sound(setup)
            base = lineage[-1] if lineage else await evaluator.recorder.setup()
            parents = [base.id, *draft.parents]
            # With no score to beat, it is always measured repeatedly.
            record = await evaluator.recorder.result(change, draft.text, draft.author, parents, draft)
            detail = "\n\n".join(filter(None, (draft.detail, record.detail)))
            oid = await evaluator.recorder.publish(replace(record, detail=detail), change)
    return oid, [f"These uncommitted files are not published: {listed(intake.left)}."] * bool(intake.left)


async def verify_result(location: MemoryLocation, config: Config, lineage: list[Listing], author: str) -> str:
    """Run the last of `lineage` again, and publish what came of it."""
    with _scratch(location) as folder:
        create_repository(folder / "trunk.git")
        async with _open(location, config, folder, lineage[0]) as evaluator:
            await evaluator.require_sound(lineage[0])
            record = await evaluator.recorder.verification(lineage[-1], author, secrets.choice(_RERUNS))
            return await evaluator.recorder.publish(record)


@dataclass(frozen=True)
class _Evaluator:
    store: Store
    start: str
    protected: set[str]
    judge: Judge
    recorder: ResultRecorder
    may_be_missing: bool

    async def require_sound(self, setup: Listing | None) -> None:
        """A record is for ever, and must not blame the code for what this machine lacks."""
        if setup and self.recorder.evaluator != setup.record.evaluator:
            raise UsageError(
                f"Judging here would not be the same as under setup {setup.id[:10]}.",
                "Work in the folder of the repository that it was made in, with the same reference.program if any.",
            )
        verdict = await self.judge.baseline()
        is_missing = verdict.exit_code in _NOT_FOUND or verdict.problem.startswith("the setup command")
        if not verdict.green and ((setup and setup.record.passed) or (is_missing and not self.may_be_missing)):
            raise UsageError(
                f"The starting code cannot be judged here, so nothing was published. {verdict.describe()}",
                "Install what the commands need, and work in the folder of the repository that they expect.",
            )


@contextmanager
def _scratch(location: MemoryLocation) -> Iterator[Path]:
    """A temporary folder under Shoal's home, which no sandbox shows."""
    folder = Path(tempfile.mkdtemp(prefix="judging-", dir=location.folder.parent))
    try:
        yield folder
    finally:
        remove_tree(folder)


@asynccontextmanager
async def _open(
    location: MemoryLocation, config: Config, folder: Path, setup: Listing | None
) -> AsyncIterator[_Evaluator]:
    """The starting commit has the setup's code, wherever the user's branch has got to. Without one it has HEAD's."""
    root, subfolder = location.root, location.subfolder
    path = folder / "trunk.git"
    code = setup.record.code if setup else git(root, "rev-parse", "HEAD^{tree}")
    copy_objects(path, str(location.records if setup else root), [code])
    commit = make_commit(code, "", "shoal", 0, "The starting files")
    start = git(path, "hash-object", "-w", "-t", "commit", "--stdin", stdin=commit.data)
    git(path, "update-ref", TRUNK_REF, start)
    async with AsyncExitStack() as closing:
        journal = Journal(folder / "journal.db")
        closing.push_async_callback(journal.close)
        fix_conventions(root, path, start)
        store = Store(path, journal, root)
        closing.push_async_callback(store.close)
        reference = Reference(config, folder, root, location.environ) if config.reference.program else None
        if reference:
            closing.push_async_callback(reference.close)
            await reference.start()
        tree = store.tree(start)
        shared = shared_paths(config, root, subfolder, tree)
        created = RunCreated(run=RUN, repo=str(root), subfolder=subfolder, start=start, head=start)
        # A build that fails here fails the verdict, since a record cannot be marked for review.
        prepared = Preparation(config, created, tree, store.read, shared, folder, location.environ)
        hidden = partial(paths_to_hide, root, subfolder, location.home)
        workspace_factory = WorkspaceFactory(
            root, subfolder, folder, location.environ, hidden, reference, preparation=prepared, store=store
        )
        closing.push_async_callback(workspace_factory.close)
        workspaces = workspace_factory.workspaces(prepared.config, shared)
        protection = Protection(config, store, tree, subfolder, compares=True)
        judge = build_judge(config, journal, store, workspaces, protection, start, reference)
        recorder = ResultRecorder(config, store, judge, protection, location.memory, start, RUN)
        yield _Evaluator(store, start, protection.files, judge, recorder, config.check.may_be_missing)
