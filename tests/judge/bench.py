"""A judge over real workspaces, with no run around it."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import patch

from shoal.config.schema.run import Config
from shoal.judge.building import build_judge
from shoal.judge.protection.protected_files import Protection
from tests.support.workspaces import site_in


class Court:
    def __init__(self, site, files, config, cases):
        self.site, self._config, self._cases = site, config, cases
        self._commit = site.land({path: text.encode() for path, text in files.items()}).base
        self.start = site.store.tree(self._commit)
        self.judge = self.new_judge()

    def new_judge(self, **changes):
        """As after a resume."""
        site, config = self.site, self._config.model_copy(update=changes)
        protection = Protection(config, site.store, self.start, "")
        with patch("shoal.judge.building.read_suite", return_value=self._cases):
            return build_judge(config, site.bench.journal, site.store, site.workspaces, protection, self._commit)

    def tree(self, files):
        return self.start.edit(self.site.files({path: text and text.encode() for path, text in files.items()}))

    async def verdict(self, files):
        return await self.judge.verdict(self.tree(files))


@asynccontextmanager
async def court_in(top, files, command, cases=None, shared=(), **settings):
    settings |= {"check": {"command": command} | settings.get("check", {})}
    async with site_in(top / "a place", shared, **settings) as site:
        yield Court(site, files, Config(**settings), cases)


def in_court(top, files, command, **settings):
    """Runs the decorated function at once."""

    async def run(body):
        async with court_in(top, files, command, **settings) as court:
            await body(court, court.judge)

    return lambda body: asyncio.run(run(body))
