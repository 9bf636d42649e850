"""A score on held-out data."""

from collections.abc import Mapping

from shoal.config.schema.run import Config
from shoal.core.errors import ToolError
from shoal.core.protocols import Workspaces
from shoal.core.work import Change
from shoal.judge.verdicts.artifact import Artifact
from shoal.judge.verdicts.check_run import CheckRun, CheckRunner
from shoal.judge.verdicts.scores import wants_another

_FIRST_SEED = 1_000_000_000
"""Far from the judge's seeds, on which a winner may have been lucky."""
_NOT_DATA = (".py", ".sh", ".js", ".md", ".gitignore")


def as_test_data(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The data among `files`, under names that `require_unseen` takes for tests. A scorer may rightly be a copy."""
    return {f"{path} (test data)": data for path, data in files.items() if not path.endswith(_NOT_DATA)}


class HeldOutScore:
    def __init__(self, config: Config, command: str, with_data: Workspaces, without_data: Workspaces) -> None:
        artifact = Artifact(config, without_data) if config.artifact.command else None
        check = config.check.model_copy(update={"score": command})
        self._trials = CheckRunner(config.model_copy(update={"check": check}), with_data, artifact=artifact)
        self._repeats = config.check.repeats

    async def measure(self, change: Change) -> tuple[list[float], CheckRun]:
        """The repeated scores, or none if one was invalid; and the last trial, whose output is not to be kept."""
        scores: list[float] = []
        while True:
            try:
                trial = await self._trials.score(change, _FIRST_SEED + len(scores))
            except ToolError:  # Its text may name a held-out file.
                trial = CheckRun(1, "", "the data could not be put in place")
            if trial.score is None:
                return [], trial
            scores.append(trial.score)
            if not wants_another(scores, self._repeats):
                return scores, trial
