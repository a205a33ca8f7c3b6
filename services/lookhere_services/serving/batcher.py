"""Dynamic batching: whatever queued up while the model was busy forms the next batch."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from lookhere.errors import drop_tracebacks
from lookhere_services.allocator import return_freed_memory
from lookhere_services.model import ON_PAUSE
from lookhere_services.serving.fairness import (
    MAX_OVERTAKES,
    Batch,
    Input,
    Job,
    Output,
    Stage,
    Ticket,
    batch_around,
)
from lookhere_services.serving.telemetry import BATCH_ROWS
from lookhere_services.serving.threads import wait_uncancelled, wrap_fatal_errors

__all__ = ["TIDY_SECONDS", "Batcher", "Broken", "Stage", "Ticket"]

logger = logging.getLogger(__name__)

# Long enough for a request that has just been encoded to queue its decoding.
_PAUSE_SECONDS = 0.001
# A batch sinks in rank as it runs, so the jobs that wait are looked at again this often.
_REVIEW_SECONDS = 0.05
# Rare enough that faulting the working set in again costs about a percent.
TIDY_SECONDS = 15
# With no step for as long as a bulk call waits, the model's thread is dead or stuck.
_STUCK_SECONDS = 1200


class Broken(Exception):
    """The model will not work again in this process."""


class _Abandoned(Exception):
    """Nobody waits for the batch any longer."""


class _Overstayed(Exception):
    """The batch is to start again later, so that the one that it cut into can go on."""


class Batcher:
    """Runs stages on one thread. Services in one process share it, and so never fight for cores.

    A job of a better rank does not wait for a batch to end: it runs at that one's next `pause`.
    """

    def __init__(
        self,
        thread: Executor | None = None,
        on_broken: Callable[[str], None] | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._thread = thread or ThreadPoolExecutor(1, "lookhere-model")
        self._on_broken = on_broken or (lambda _: None)
        self._clock = clock
        self._queue: list[Job] = []  # oldest first
        self._handed_over: deque[Batch] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._news = asyncio.Event()
        self._overtakes = 0
        self._charged_until = self._reviewed = clock()
        self._seconds_without_a_step = 0  # counted, since the clock runs on in a stopped process
        self._tidying: asyncio.TimerHandle | None = None

    async def submit(
        self, stage: Stage[Input, Output], value: Input, rows: int, ticket: Ticket
    ) -> Output:
        """Cancelling this drops the job. If its batch has started, that has to stop first."""
        future = asyncio.get_running_loop().create_future()
        job = Job(stage, value, rows, ticket, future, self._clock())
        self._queue.append(job)
        self._news.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
            self._worker.add_done_callback(self._report_a_crash)
        try:
            result: Output = await job.future
        except asyncio.CancelledError:
            if job.running:
                await wait_uncancelled(job.running)
            raise
        finally:
            if job in self._queue:
                self._queue.remove(job)
        return result

    @contextmanager
    def hurrying(self, ticket: Ticket) -> Iterator[None]:
        """Rank a request as new and interactive, while such a one waits for its work."""
        ticket.waiters += 1
        self._news.set()
        try:
            yield
        finally:
            ticket.waiters -= 1

    async def close(self) -> None:
        if self._worker:
            self._worker.cancel()
        if self._tidying:
            self._tidying.cancel()
        await asyncio.to_thread(self._thread.shutdown)

    async def _work(self) -> None:
        while self._queue:
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._run(self._next_batch(), outer=None)
            if not self._tidying:  # by the clock, since no other batch may come
                self._tidying = asyncio.get_running_loop().call_later(TIDY_SECONDS, self._tidy)

    def _tidy(self) -> None:
        self._tidying = None
        self._thread.submit(return_freed_memory)

    def _report_a_crash(self, worker: asyncio.Task[None]) -> None:
        if not worker.cancelled() and (error := worker.exception()):
            self._on_broken(f"the batcher failed with {error!r}")

    def _waiting(self) -> list[Job]:
        """By rank, and then by age."""
        return sorted((job for job in self._queue if not job.future.done()), key=lambda j: j.rank)

    def _next_batch(self) -> list[Job]:
        if not (waiting := self._waiting()):
            return []
        oldest = next(job for job in self._queue if not job.future.done())
        jobs = self._take(waiting[0] if self._overtakes < MAX_OVERTAKES else oldest, waiting)
        self._overtakes = 0 if oldest in jobs else self._overtakes + 1
        return jobs

    def _take(self, first: Job, waiting: list[Job]) -> list[Job]:
        jobs = batch_around(first, waiting)
        self._queue = [job for job in self._queue if job not in jobs]
        return jobs

    async def _run(self, jobs: list[Job], outer: Batch | None) -> None:
        if not (jobs := [job for job in jobs if not job.future.done()]):
            return
        BATCH_ROWS.labels(jobs[0].stage.name).observe(sum(job.rows for job in jobs))
        running = await self._on_the_thread(batch := Batch(jobs, outer))
        if not (error := running.exception()):
            self._record_times(batch)
            for job, output in zip(jobs, running.result(), strict=True):
                if not job.future.done():
                    job.future.set_result(output)
            return
        if isinstance(error, Broken):
            self._on_broken(str(error))
        if isinstance(error, _Overstayed):
            self._queue += [job for job in jobs if not job.future.done()]
        elif len(jobs) > 1:
            # Halving both isolates a job that is at fault and gets past a lack of memory.
            await self._run(jobs[: len(jobs) // 2], outer)
            await self._run(jobs[len(jobs) // 2 :], outer)
        elif not jobs[0].future.done():
            jobs[0].future.set_exception(error)

    def _record_times(self, batch: Batch) -> None:
        """A request may have several jobs queued at once. Each moment counts once for it."""
        now = self._clock()
        for ticket in batch.tickets:
            queued = min(job.queued for job in batch.jobs if job.ticket is ticket)
            ticket.queue_seconds += max(now - max(queued, ticket.last_served) - batch.seconds, 0)
            ticket.compute_seconds += batch.seconds
            ticket.last_served = now
            ticket.has_encoded |= batch.jobs[0].stage.is_encoding

    async def _on_the_thread(self, batch: Batch) -> asyncio.Future[Any]:
        """Gives the batch's outcome once it has one, and serves those that cut in meanwhile."""
        running = asyncio.wrap_future(batch.outcome)
        running.add_done_callback(lambda _: self._news.set())
        for job in batch.jobs:
            job.running = running
        self._handed_over.append(batch)
        self._thread.submit(self._take_over)
        while not running.done():
            self._news.clear()
            if urgent := [job for job in self._waiting() if batch.gives_way_to(job)]:
                batch.count_overtake()
                await self._run(self._take(urgent[0], urgent), outer=batch)
                continue
            try:
                async with asyncio.timeout(1):
                    await self._news.wait()
            except TimeoutError:
                self._seconds_without_a_step += 1
                if self._seconds_without_a_step == _STUCK_SECONDS:
                    self._on_broken(f"the model has made no step for {_STUCK_SECONDS} s")
        return running

    # The rest runs on the model's thread.

    def _take_over(self) -> None:
        """Run the batch that was handed over, unless a pause has done that."""
        if not self._handed_over:
            return
        batch = self._handed_over.popleft()
        outer_pause = ON_PAUSE.set(partial(self._pause, batch))
        self._charged_until = self._clock()
        try:
            self._check_wanted(batch)
            try:
                outputs = wrap_fatal_errors(_outputs, batch.jobs)
            finally:
                self._charge(batch)
            batch.outcome.set_result(outputs)
        except Exception as error:
            logger.debug("a batch of %d failed", len(batch.jobs), exc_info=error)
            # What runs next needs the memory, and a future keeps any traceback.
            if len(batch.jobs) > 1 or isinstance(error, _Overstayed):
                drop_tracebacks(error)
            batch.outcome.set_exception(error)
        except KeyboardInterrupt:
            batch.outcome.set_exception(_Abandoned())
            raise
        finally:
            ON_PAUSE.reset(outer_pause)

    def _pause(self, batch: Batch) -> None:
        self._charge(batch)
        if self._queue and self._charged_until - self._reviewed >= _REVIEW_SECONDS:
            self._reviewed = self._charged_until
            with suppress(RuntimeError):  # the loop has closed, as after Ctrl-C
                batch.jobs[0].future.get_loop().call_soon_threadsafe(self._news.set)
        if self._handed_over:
            # Autocast belongs to the thread, so the paused model's would pass to the other.
            with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
                self._take_over()
        self._check_wanted(batch)
        if batch.has_overstayed:
            raise _Overstayed

    def _charge(self, batch: Batch) -> None:
        now = self._clock()
        batch.charge(now - self._charged_until)
        self._charged_until = now

    def _check_wanted(self, batch: Batch) -> None:
        self._seconds_without_a_step = 0
        if all(job.future.done() for job in batch.jobs):
            raise _Abandoned


def _outputs(jobs: Sequence[Job]) -> list[Any]:
    outputs = list(jobs[0].stage.run([job.value for job in jobs]))
    if len(outputs) != len(jobs):
        raise RuntimeError(f"{len(outputs)} outputs for {len(jobs)} inputs")
    return outputs
