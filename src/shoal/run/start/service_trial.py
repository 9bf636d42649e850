"""Starting a run's services once before anything is spent, so that one which cannot start stops the run."""

import time

from shoal.core.errors import UsageError
from shoal.core.text import listed, printable
from shoal.core.work import Change
from shoal.journal.events import Noted
from shoal.judge.copies import fresh_copy
from shoal.run.wiring import RunServices

_SPARE_SECONDS = 30
_OUTPUT = 10_000


async def require_services(services: RunServices) -> None:
    if not (servers := services.plan.config.services):
        return
    async with fresh_copy(services.copies, Change(services.start.oid, {})) as copy:
        if copy.setup and copy.setup.code:  # That is reported as the cause.
            return
        began = time.monotonic()
        ended = await copy.run("exit 0", max(each.timeout for each in servers.values()) + _SPARE_SECONDS, _OUTPUT)
        seconds = time.monotonic() - began
    if ended.code:
        raise UsageError(
            f"{printable(ended.output.strip()) or f'A command with services {ended.killed}.'}\n",
            "Mend it under [services]. It runs in the sandbox, so its program must be installed and on PATH, and "
            "{data} is a folder that it can write.",
        )
    services.journal.add(
        Noted(text=f"Services start for each command that may use them, in {seconds:.1f} s: {listed(servers)}.")
    )
