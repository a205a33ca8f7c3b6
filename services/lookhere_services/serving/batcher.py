"""Dynamic batching: whatever queued up while the model was busy forms the next batch."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from lookhere_services.allocator import return_freed_memory
from lookhere_services.serving.telemetry import BATCH_ROWS

logger = logging.getLogger(__name__)

Input = TypeVar("Input")
Output = TypeVar("Output")

# Long enough for a request that has just been encoded to queue its decoding.
_PAUSE_SECONDS = 0.001
# Bulk work gets a turn after this many batches in a row have passed over it.
_MAX_OVERTAKES = 8
# Rare enough that faulting the working set in again costs about a percent.
_TIDY_SECONDS = 15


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


@dataclass(eq=False)
class _Job:
    stage: Stage[Any, Any]
    value: Any
    rows: int
    ticket: Ticket
    future: asyncio.Future[Any]
    queued: float = field(default_factory=time.perf_counter)


class Batcher:
    """Runs stages on one thread. Services in one process share it, and so never fight for cores."""

    def __init__(self, thread: Executor | None = None) -> None:
        self._thread = thread or ThreadPoolExecutor(1, "lookhere-model")
        self._queue: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None
        self._overtakes = 0
        self._next_tidying = time.monotonic() + _TIDY_SECONDS

    async def submit(
        self, stage: Stage[Input, Output], value: Input, rows: int, ticket: Ticket
    ) -> Output:
        """Cancelling this drops the job, unless its batch has started."""
        job = _Job(stage, value, rows, ticket, asyncio.get_running_loop().create_future())
        self._queue.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            result: Output = await job.future
        finally:
            if job in self._queue:
                self._queue.remove(job)
        return result

    async def close(self) -> None:
        if self._worker:
            self._worker.cancel()
        await asyncio.to_thread(self._thread.shutdown)

    async def _work(self) -> None:
        while self._queue:
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._run(self._next_batch())
            if time.monotonic() > self._next_tidying:
                self._next_tidying = time.monotonic() + _TIDY_SECONDS
                self._thread.submit(return_freed_memory)

    def _next_batch(self) -> list[_Job]:
        self._queue = [job for job in self._queue if not job.future.done()]
        bulk = [job for job in self._queue if job.ticket.bulk]
        urgent = [job for job in self._queue if not job.ticket.bulk]
        if urgent and (not bulk or self._overtakes < _MAX_OVERTAKES):
            waiting, self._overtakes = urgent, self._overtakes + 1 if bulk else 0
        else:
            waiting, self._overtakes = bulk, 0
        batch, rows = waiting[:1], sum(job.rows for job in waiting[:1])
        for job in waiting[1:]:
            stage = batch[0].stage
            fits = len(batch) < stage.max_jobs and rows + job.rows <= stage.max_rows
            if job.stage is stage and fits:
                batch.append(job)
                rows += job.rows
        self._queue = [job for job in self._queue if job not in batch]
        return batch

    async def _run(self, batch: list[_Job]) -> None:
        if not (batch := [job for job in batch if not job.future.done()]):
            return
        started = time.perf_counter()
        BATCH_ROWS.labels(batch[0].stage.name).observe(sum(job.rows for job in batch))
        try:
            outputs = await asyncio.get_running_loop().run_in_executor(
                self._thread, _run_stage, batch[0].stage, [job.value for job in batch]
            )
            finished = list(zip(batch, outputs, strict=True))
        except Exception as error:
            # Without its traceback the error no longer keeps the failed batch's tensors alive.
            logger.debug("a batch of %d failed", len(batch), exc_info=True)
            failure = error if len(batch) == 1 else error.with_traceback(None)
        else:
            for job, output in finished:
                job.ticket.queue_seconds += started - job.queued
                job.ticket.compute_seconds += time.perf_counter() - started
                if not job.future.done():
                    job.future.set_result(output)
            return
        if len(batch) > 1:
            # Halving both isolates a job that is at fault and gets past a lack of memory.
            await self._run(batch[: len(batch) // 2])
            await self._run(batch[len(batch) // 2 :])
        elif not batch[0].future.done():
            batch[0].future.set_exception(failure)


def _run_stage(stage: Stage[Input, Output], values: Sequence[Input]) -> Sequence[Output]:
    try:
        return stage.run(values)
    except StopIteration as error:  # asyncio cannot hand it to a future, which would wait for ever
        raise RuntimeError("the model raised StopIteration") from error
