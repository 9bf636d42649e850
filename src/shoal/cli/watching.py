"""Showing a session's progress on stderr: a live view on a terminal, plain lines anywhere else."""

import asyncio
import sys
import time
from typing import IO, cast

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from shoal.cli.live import screen
from shoal.cli.story import story_line
from shoal.cli.terminal import Outlet, tell
from shoal.core.text import printable
from shoal.journal import events as e
from shoal.journal.progress import Progress

_FRAME_SECONDS = 0.5
# Under the live view, only these leave a line behind.
_LASTING = (e.SessionStarted, e.Noted, e.RoundEnded)


class Watcher:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        outlet = Outlet(sys.stderr)
        self._console = Console(file=cast(IO[str], outlet), markup=False, emoji=False, highlight=False)
        self._can_draw = outlet.isatty() and self._console.is_interactive
        self._live: Live | None = None

    def hear(self, event: e.Event) -> None:
        self.progress.apply(event)
        # Until an agent acts, a model may be downloading under a progress bar of its own. A resumed
        # run may open no task, so a model call starts the view too.
        if self._can_draw and not self._live and isinstance(event, e.TaskOpened | e.Reserved):
            self._live = Live(self._frame(), console=self._console, auto_refresh=False, transient=True)
            self._live.start(refresh=True)
        if isinstance(event, e.SessionEnded):
            self.close()
        elif (not self._live or isinstance(event, _LASTING)) and (line := story_line(event, self.progress)):
            self.tell(line)

    def tell(self, line: str) -> None:
        if self._live:
            self._console.print(Text(printable(line)))
        else:
            tell(line)

    async def animate(self) -> None:
        """Redraw from the event loop, and not from a thread, so that no frame meets a half-applied event."""
        while self._can_draw:
            await asyncio.sleep(_FRAME_SECONDS)
            if self._live:
                self._live.update(self._frame(), refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
        self._live, self._can_draw = None, False

    def _frame(self) -> Group:
        return Group(*screen(self.progress, time.time(), *self._console.size))
