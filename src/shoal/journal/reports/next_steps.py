"""The commands that a run's ending calls for, in the order in which to run them."""

import re
from typing import NamedTuple

from shoal.core.folders import git_from_anywhere, git_from_here
from shoal.journal.folds.progress import Progress

_NOT_TO_TAKE = ("failed", "incomplete")


class NextStep(NamedTuple):
    """A command for the user to run, with its label."""

    label: str
    command: str


def take_command(progress: Progress) -> str:
    """The command that takes the result, if it is one to take. The journal may hold one for any status."""
    ending = progress.ending
    take = ending.take if ending and ending.status not in _NOT_TO_TAKE else ""
    # A stored run may hold a command that would discard what is staged. Its last step alone is safe.
    take = take.rpartition(" reset -q && ")[2]
    # It is for the reader's folder. Older runs stored it for the folder that they ran in.
    starts = rf"(^| && )(?:{re.escape(git_from_anywhere(progress.repo))}|git) "
    return re.sub(starts, lambda found: f"{found[1]}{git_from_here(progress.repo)} ", take)


def next_steps(progress: Progress) -> list[NextStep]:
    ending, steps = progress.ending, []
    if ending and ending.branch and (ending.changed_files or ending.kept or ending.status == "review"):
        steps.append(NextStep("Review", f"shoal diff {progress.run}"))
    if take := take_command(progress):
        steps.append(NextStep("Take it", take))
    if progress.resumable:
        resume = NextStep("Resume", f"shoal resume {progress.run}{_raised_limit(progress)}")
        steps.insert(0 if progress.status in _NOT_TO_TAKE else len(steps), resume)
    return steps


def _raised_limit(progress: Progress) -> str:
    if progress.status == "budget" and (limit := _spent_limit(progress)):
        return f" --set limits.{limit}=NEW_TOTAL"
    return {"budget": " --budget NEW_TOTAL", "time": " --time NEW_TOTAL"}.get(progress.status, "")


def _spent_limit(progress: Progress) -> str:
    """The key of the limit with the largest share used, unless that is the cost cap: each ends a run as `budget`."""
    limits, total = progress.config.get("limits", {}), progress.spend.total
    shares = {"": total.known_usd / progress.budget} if progress.budget else {}
    used = {"tokens": total.tokens, "gpu_hours": progress.gpu_hours}
    shares |= {key: amount / limits[key] for key, amount in used.items() if limits.get(key)}
    return max(shares, key=shares.__getitem__, default="")
