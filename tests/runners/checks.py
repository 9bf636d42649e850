"""Checks on real runners, with no judge around them."""

import asyncio
from itertools import count

from shoal.config.schema.run import Config
from shoal.judge.verdicts.check_run import CheckRunner
from tests.support.workspaces import site_in


class Checks:
    def __init__(self, top):
        self._top, self._numbers = top, count()
        self.checkout = top / "a place/repo"
        self.settings = {}
        self.shared = []

    def run(self, files, command, *, plain=False, sample=None):
        async def run():
            async with site_in(self._top / "a place", self.shared, **self.settings) as site:
                trials = CheckRunner(Config(check={"command": command, "timeout": 150}), site.workspaces)
                trials.plain = plain
                change = site.land({path: text.encode() for path, text in files.items()})
                return await trials.command(change, sample=sample)

        try:
            return asyncio.run(run())
        finally:
            (self._top / "a place/run").rename(self._top / f"run-{next(self._numbers)}")

    def passes(self, files, command):
        """The results of a command that is green by itself, and has to be green in the judge too."""
        trial = self.run(files, command)
        if trial.code or trial.problem:
            plain = self.run(files, command, plain=True)
            assert plain.code == 0, f"It fails by itself:\n{plain.log}"
        assert (trial.code, trial.problem) == (0, ""), trial.log
        assert trial.results, trial.log
        assert trial.results.failing == {}, trial.log
        return trial.results
