"""Dynamic batching: whatever queued up while the model was busy forms the next batch."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from lookhere.errors import drop_tracebacks
from lookhere_services.allocator import return_freed_memory
from lookhere_services.model import ON_PAUSE
from lookhere_services.serving.telemetry import BATCH_ROWS
from lookhere_services.serving.threads import settled, tamed

logger = logging.getLogger(__name__)

Input = TypeVar("Input")
Output = TypeVar("Output")

# Long enough for a request that has just been encoded to queue its decoding.
_PAUSE_SECONDS = 0.001
# Bulk work gets a turn after this many batches in a row have passed over it.
_MAX_OVERTAKES = 8
# Rare enough that faulting the working set in again costs about a percent.
TIDY_SECONDS = 15
# With no step for as long as a bulk call waits, the model's thread is dead or stuck.
_STUCK_SECONDS = 1200


class Broken(Exception):
    """The model will not work again in this process."""


class _Abandoned(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Stage(Generic[Input, Output]):
    """A kind of model work. Only jobs of one stage share a batch."""

    name: str
    run: Callable[[Sequence[Input]], Sequence[Output]]
    max_jobs: int
    max_rows: int


@dataclass
class Ticket:
    """A request's priority, and the time that it has spent."""

    bulk: bool = False
    queue_seconds: float = 0
    compute_seconds: float = 0
    holds_others_up: bool = False  # an interactive request waits for what this one is making

    @property
    def can_wait(self) -> bool:
        return self.bulk and not self.holds_others_up


@dataclass(eq=False)
class _Job:
    stage: Stage[Any, Any]
    value: Any
    rows: int
    ticket: Ticket
    future: asyncio.Future[Any]
    queued: float = field(default_factory=time.perf_counter)
    running: asyncio.Future[Any] | None = None  # its batch, on the model's thread


class Batcher:
    """Runs stages on one thread. Services in one process share it, and so never fight for cores.

    An interactive batch does not wait for a bulk one to end: it runs at that one's next `pause`.
    """

    def __init__(
        self, thread: Executor | None = None, on_broken: Callable[[str], None] | None = None
    ) -> None:
        self._thread = thread or ThreadPoolExecutor(1, "lookhere-model")
        self._on_broken = on_broken or (lambda _: None)
        self._queue: list[_Job] = []
        self._handed_over: deque[tuple[list[_Job], Future[Sequence[Any]]]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._news = asyncio.Event()
        self._overtakes = 0
        self._seconds_without_a_step = 0  # counted, since the clock runs on in a stopped process
        self._tidying: asyncio.TimerHandle | None = None

    async def submit(
        self, stage: Stage[Input, Output], value: Input, rows: int, ticket: Ticket
    ) -> Output:
        """Cancelling this drops the job. If its batch has started, that has to stop first."""
        job = _Job(stage, value, rows, ticket, asyncio.get_running_loop().create_future())
        self._queue.append(job)
        self._news.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
            self._worker.add_done_callback(self._report_a_crash)
        try:
            result: Output = await job.future
        except asyncio.CancelledError:
            if job.running:
                await settled(job.running)
            raise
        finally:
            if job in self._queue:
                self._queue.remove(job)
        return result

    def hurry(self, ticket: Ticket) -> None:
        """Treat a bulk request as interactive, until its `holds_others_up` is cleared."""
        ticket.holds_others_up = True
        self._news.set()

    async def close(self) -> None:
        if self._worker:
            self._worker.cancel()
        if self._tidying:
            self._tidying.cancel()
        await asyncio.to_thread(self._thread.shutdown)

    async def _work(self) -> None:
        while self._queue:
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._run(self._next_batch())
            if not self._tidying:  # by the clock, since no other batch may come
                self._tidying = asyncio.get_running_loop().call_later(TIDY_SECONDS, self._tidy)

    def _tidy(self) -> None:
        self._tidying = None
        self._thread.submit(return_freed_memory)

    def _report_a_crash(self, worker: asyncio.Task[None]) -> None:
        if not worker.cancelled() and (error := worker.exception()):
            self._on_broken(f"the batcher failed with {error!r}")

    def _waiting(self, bulk: bool) -> list[_Job]:
        return [j for j in self._queue if j.ticket.can_wait == bulk and not j.future.done()]

    def _next_batch(self) -> list[_Job]:
        bulk, urgent = self._waiting(bulk=True), self._waiting(bulk=False)
        if urgent and (not bulk or self._overtakes < _MAX_OVERTAKES):
            self._overtakes = self._overtakes + 1 if bulk else 0
            return self._taken(urgent)
        self._overtakes = 0
        return self._taken(bulk)

    def _taken(self, waiting: list[_Job]) -> list[_Job]:
        batch, rows = waiting[:1], sum(job.rows for job in waiting[:1])
        for job in waiting[1:]:
            stage = batch[0].stage
            fits = len(batch) < stage.max_jobs and rows + job.rows <= stage.max_rows
            if job.stage is stage and fits:
                batch.append(job)
                rows += job.rows
        self._queue = [job for job in self._queue if job not in batch]
        return batch

    async def _run(self, batch: list[_Job], cuts_in: bool = False) -> None:
        if not (batch := [job for job in batch if not job.future.done()]):
            return
        started = time.perf_counter()
        BATCH_ROWS.labels(batch[0].stage.name).observe(sum(job.rows for job in batch))
        running = await self._on_the_thread(batch, cuts_in)
        if not (error := running.exception()):
            for job, output in zip(batch, running.result(), strict=True):
                job.ticket.queue_seconds += started - job.queued
                job.ticket.compute_seconds += time.perf_counter() - started
                if not job.future.done():
                    job.future.set_result(output)
            return
        if isinstance(error, Broken):
            self._on_broken(str(error))
        if len(batch) > 1:
            # Halving both isolates a job that is at fault and gets past a lack of memory.
            await self._run(batch[: len(batch) // 2], cuts_in)
            await self._run(batch[len(batch) // 2 :], cuts_in)
        elif not batch[0].future.done():
            batch[0].future.set_exception(error)

    async def _on_the_thread(self, batch: list[_Job], cuts_in: bool) -> asyncio.Future[Any]:
        """Gives the batch's outcome once it has one, and serves urgent work meanwhile."""
        outcome: Future[Sequence[Any]] = Future()
        running = asyncio.wrap_future(outcome)
        running.add_done_callback(lambda _: self._news.set())
        for job in batch:
            job.running = running
        self._handed_over.append((batch, outcome))
        self._thread.submit(self._take_over)
        while not running.done():
            self._news.clear()
            gives_way = not cuts_in and all(job.ticket.can_wait for job in batch)
            if gives_way and (urgent := self._waiting(bulk=False)):
                await self._run(self._taken(urgent), cuts_in=True)
                continue
            try:
                await asyncio.wait_for(self._news.wait(), 1)
            except TimeoutError:
                self._seconds_without_a_step += 1
                if self._seconds_without_a_step == _STUCK_SECONDS:
                    self._on_broken(f"the model has made no step for {_STUCK_SECONDS} s")
        return running

    def _take_over(self) -> None:
        """On the model's thread: run the batch that was handed over, unless that has been done."""
        if self._handed_over:
            batch, outcome = self._handed_over.popleft()
            outer = ON_PAUSE.set(partial(self._pause, batch))
            try:
                self._check_wanted(batch)
                outcome.set_result(tamed(_outputs, batch))
            except Exception as error:
                logger.debug("a batch of %d failed", len(batch), exc_info=error)
                if len(batch) > 1:  # its halves need the memory, and a future keeps any traceback
                    drop_tracebacks(error)
                outcome.set_exception(error)
            except KeyboardInterrupt:
                outcome.set_exception(_Abandoned())
                raise
            finally:
                ON_PAUSE.reset(outer)

    def _pause(self, batch: list[_Job]) -> None:
        self._take_over()
        self._check_wanted(batch)

    def _check_wanted(self, batch: list[_Job]) -> None:
        self._seconds_without_a_step = 0
        if all(job.future.done() for job in batch):
            raise _Abandoned


def _outputs(batch: list[_Job]) -> list[Any]:
    outputs = list(batch[0].stage.run([job.value for job in batch]))
    if len(outputs) != len(batch):
        raise RuntimeError(f"{len(outputs)} outputs for {len(batch)} inputs")
    return outputs
