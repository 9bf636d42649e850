import asyncio
import importlib
import os
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from shoal.core.conversation import Reply, Request
from shoal.core.errors import AgentError, RunError, ShoalError, UsageError
from shoal.models.local.download import model_folder
from shoal.models.local.job import HaltedError, ReplyJob, stop_if

if TYPE_CHECKING:
    from shoal.models.local.batch import Batch

_DEFAULT_TEMPERATURE = 0.5


class LocalModel:
    """An open model that runs in this process, shared by all agents.

    The event loop decides what happens next and one thread does it, a step at a time. A step reads one new prompt
    or adds one token to every reply, so a request joins the batch at once and leaves it when its own reply ends.
    `name` is a Hugging Face name or a folder. `context` counts the prompt and the reply together.
    """

    def __init__(self, name: str, max_output: int, context: int, temperature: float | None = None) -> None:
        self._name = name
        self._max_output = max_output
        self._context = context
        self._temperature = _DEFAULT_TEMPERATURE if temperature is None else temperature
        self._thread = ThreadPoolExecutor(1, "local-model")
        self._loading = asyncio.Lock()
        self._batch: Batch | None = None
        self._waiting: deque[ReplyJob] = deque()
        self._replies: dict[ReplyJob, asyncio.Future[Reply]] = {}
        self._opening: asyncio.Task[Batch] | None = None
        self._serving: asyncio.Task[None] | None = None
        self._closed = False

    async def load(self) -> "Batch":
        """Download the model if need be, and make it ready. A second call only returns the same batch."""
        async with self._loading:
            if self._batch is None and not self._closed:
                self._opening = asyncio.create_task(self._open())
                try:
                    self._batch = await self._opening
                except asyncio.CancelledError:
                    caller = asyncio.current_task()
                    if not self._closed or (caller and caller.cancelling()):
                        raise
            if self._batch is None or self._closed:
                raise self._closed_error()
            return self._batch

    async def complete(self, request: Request) -> Reply:
        if request.tools:
            raise UsageError(f"The local model {self._name} cannot call tools.", "Use another `mode` for it.")
        batch = await self.load()
        job = ReplyJob(request)
        self._replies[job] = asyncio.get_running_loop().create_future()
        self._waiting.append(job)
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve(batch))
        try:
            return await self._replies[job]
        finally:
            job.dropped.set()
            del self._replies[job]

    async def close(self) -> None:
        """Stop loading and generating, and free the weights. Calls that are under way fail."""
        self._closed = True
        for job in self._replies:
            job.dropped.set()
            self._answer(job, self._closed_error())
        tasks = [task for task in (self._opening, self._serving) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.to_thread(self._thread.shutdown)
        self._batch = self._opening = self._serving = None

    async def _open(self) -> "Batch":
        folder = await model_folder(self._name)
        halt = threading.Event()
        try:
            return await asyncio.wrap_future(self._thread.submit(self._read, folder, halt))
        finally:
            halt.set()

    def _read(self, folder: Path, halt: threading.Event) -> "Batch":
        # By default torch's threads spin as they wait for each other, which is ruinous while checks use the cores.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        # These imports take seconds, so they happen late, off the event loop, with a chance to stop between them.
        importlib.import_module("torch")
        stop_if(halt)
        from shoal.models.local.batch import Batch
        from shoal.models.local.weights import read_model

        network, chat = read_model(self._name, folder, halt)
        return Batch(network, chat, self._max_output, self._context, self._temperature)

    async def _serve(self, batch: "Batch") -> None:
        while self._waiting or batch.jobs:
            joining = self._waiting.popleft() if self._waiting and batch.has_room else None
            affected = [joining] if joining else batch.jobs
            step = self._thread.submit(batch.admit, joining) if joining else self._thread.submit(batch.advance)
            try:
                for job, reply in await asyncio.wrap_future(step):
                    self._answer(job, reply)
            except HaltedError:
                pass
            except Exception as error:
                for job in affected:
                    self._answer(job, self._explained(error))

    def _answer(self, job: ReplyJob, outcome: Reply | ShoalError) -> None:
        future = self._replies.get(job)
        if future is None or future.done():
            return
        if isinstance(outcome, Reply):
            future.set_result(outcome)
        else:
            future.set_exception(outcome)

    def _explained(self, error: Exception) -> ShoalError:
        if isinstance(error, ShoalError):
            return error
        return AgentError(f"The local model {self._name} failed: {type(error).__name__}: {error}")

    def _closed_error(self) -> RunError:
        return RunError(f"The local model {self._name} was closed.")
