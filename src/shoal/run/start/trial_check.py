"""Running a project's check as the start of a run would, with no run and no model."""

import secrets
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from shoal.config.schema.run import Config, ModelConfig, Price
from shoal.core.verdict import Verdict
from shoal.journal.events import RunCreated
from shoal.journal.writer import Journal
from shoal.run.assembly import choose_mode
from shoal.run.plan import Plan
from shoal.run.start.preflight import preflight
from shoal.run.start.snapshot import take_start
from shoal.run.team_api import Team
from shoal.run.wiring import RunServices
from shoal.sandbox.mounts.paths import remove_tree
from shoal.stored.home import RunFolder

# A plan needs a model. This one is never called, so the user's need not be ready yet.
_NO_MODEL = ModelConfig(id="openai:none", base_url="http://model.invalid", price=Price(input=0, output=0))


async def prove_check(
    config: Config, team: Team[Any], root: Path, subfolder: str, home: Path, environ: Mapping[str, str]
) -> Verdict | None:
    """The verdict on the starting commit. Raises what would stop a run there."""
    unplayed = {"roles": {"default": "none"}, "models": {**config.models, "none": _NO_MODEL}, "mcp": {}}
    plan = Plan(config.model_copy(update=unplayed), team, environ)
    # As deep below the home as a run, and in no repository's list of runs.
    top = home / "trials" / secrets.token_hex(8)
    run = RunFolder(top / "runs" / "trial")
    async with AsyncExitStack() as closing:
        closing.callback(remove_tree, top)
        run.path.mkdir(parents=True, mode=0o700)
        snapshot = take_start(root, home, run.repository, plan.config, None, subfolder)
        created = RunCreated(
            run=run.name, repo=str(root), subfolder=subfolder, start=snapshot.start, head=snapshot.head
        )
        journal = Journal(run.journal)
        closing.push_async_callback(journal.close)
        services = RunServices(run, journal, created, plan, environ)
        await services.open(closing)
        await preflight(services, choose_mode(services))
        return await services.judge.baseline() if services.judge else None
