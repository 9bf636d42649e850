"""Running a study's cells side by side, under its one cap."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from shoal.api.launch import SessionLaunch
from shoal.cluster.cluster import Cluster
from shoal.config.schema.run import DEFAULT_BUDGET
from shoal.core.errors import ShoalError, UsageError
from shoal.core.text import encode
from shoal.journal.folds.progress import Progress
from shoal.lab.cells import Cell, spent_by_folder
from shoal.lab.study import Study
from shoal.models.local.shared_models import SharedModels
from shoal.stored.stored_run import read_progress

_SLACK = 1e-9
_ERRORS_IN_A_ROW = 5


def overall_cap(study: Study, cells: Sequence[Cell]) -> float | None:
    return DEFAULT_BUDGET if study.budget is None and any(cell.cap for cell in cells) else study.budget


def require_runnable(study: Study, cells: Sequence[Cell]) -> None:
    if len(cells) == 1:
        return
    asking = (cell for cell in cells if any(needs.gpus or needs.cores for needs in cell.config.resources.values()))
    if study.parallel > 1 and (greedy := next(asking, None)):
        raise UsageError(
            f"The arm {greedy.arm.name} asks for GPUs or cores of its own, and runs side by side do not take turns.",
            "Add --parallel 1.",
        )
    if study.budget is None and (dearest := max(cell.cap for cell in cells)) >= DEFAULT_BUDGET:
        raise UsageError(
            f"One run may cost ${dearest:,.2f}, which leaves no room for a second under the study's default cap "
            f"of ${DEFAULT_BUDGET:,.2f}.",
            "Give the whole study more with --budget, or each run less with --set budget=USD.",
        )


class Conductor:
    """A cell starts only when its whole cap fits beside what is spent and what running cells may yet spend."""

    def __init__(
        self,
        study: Study,
        cells: Sequence[Cell],
        folder: Path,
        environ: Mapping[str, str],
        on_end: Callable[[Cell], None],
        cluster: Cluster | None = None,
    ) -> None:
        self._study, self._environ, self._on_end = study, environ, on_end
        self.cap = overall_cap(study, cells)
        self._spent = spent_by_folder(folder)
        self.waiting = deque(cell for cell in cells if not ((run := cell.run) and cell.is_done(read_progress(run))))
        self.running: dict[Path, tuple[Cell, Progress]] = {}
        self._launches: dict[Path, SessionLaunch] = {}
        self._shared_models, self._cluster = SharedModels(), cluster
        self._errors = 0
        self.is_stopping = False

    @property
    def spent(self) -> float:
        return sum(self._spent.values()) + sum(live.spend.total.known_usd for _, live in self.running.values())

    @property
    def most_to_come(self) -> float:
        return sum(self._left_for(cell) for cell in self.waiting)

    @property
    def keeps_failing(self) -> bool:
        """As with a refused key. Going on would only turn every other run into an error too."""
        return self._errors >= _ERRORS_IN_A_ROW

    def stop(self) -> None:
        self.is_stopping = True
        for folder, launch in self._launches.items():
            launch.stop()
            with suppress(OSError):
                self.running[folder][0].cut_short.touch()

    async def run(self) -> None:
        tasks: set[asyncio.Task[None]] = set()
        try:
            while True:
                while self.waiting and len(tasks) < self._study.parallel and self._may_start(self.waiting[0]):
                    cell = self.waiting.popleft()
                    self.running[cell.folder] = cell, Progress()
                    tasks.add(asyncio.create_task(self._attend(cell)))
                if not tasks:
                    return
                ended, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in ended:
                    task.result()
        finally:
            if tasks:
                self.stop()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._shared_models.close()

    def _may_start(self, cell: Cell) -> bool:
        held = sum(self._left_for(each) for each in (cell, *(each for each, _ in self.running.values())))
        fits = self.cap is None or not cell.cap or sum(self._spent.values()) + held <= self.cap + _SLACK
        return fits and not (self.is_stopping or self.keeps_failing)

    def _left_for(self, cell: Cell) -> float:
        return max(0.0, cell.cap - self._spent.get(cell.folder, 0.0))

    async def _attend(self, cell: Cell) -> None:
        live = self.running[cell.folder][1]
        cell.folder.mkdir(parents=True, exist_ok=True)
        cell.refusal.unlink(missing_ok=True)
        try:
            await self._play(cell, live)
        except Exception as error:  # One run's crash is a result, and no reason to lose the others.
            cause = str(error) if isinstance(error, ShoalError) else f"{type(error).__name__}: {error}"
            if not self.is_stopping:  # Ctrl-C reaches the git that was making its repository too.
                cell.refusal.write_bytes(encode(cause))
        finally:
            self._launches.pop(cell.folder, None)
        progress = read_progress(run) if (run := cell.run) else None
        has_last_checks = cell.config.held_out.path or (progress and progress.status in ("budget", "time"))
        if not (self.is_stopping and has_last_checks):
            cell.cut_short.unlink(missing_ok=True)
        self._spent[cell.folder] = progress.spend.total.known_usd if progress else 0.0
        self._errors = 0 if progress and progress.status != "error" else self._errors + bool(progress)
        del self.running[cell.folder]
        self._on_end(cell)

    async def _play(self, cell: Cell, live: Progress) -> None:
        run = cell.run
        has_begun = run is not None and read_progress(run).session is not None
        if not has_begun:
            await asyncio.to_thread(cell.make_repository)
        launch = SessionLaunch(cell.config, self._environ, cell.home, cell.repo, resumes=run if has_begun else None)
        self._launches[cell.folder] = launch
        if not self.is_stopping:
            await launch.run(live.apply, self._shared_models, self._cluster, is_measured=True)
