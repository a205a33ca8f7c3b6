"""Fanning batches of images out to workers, which call the services: on Ray, or right here.

The driver reads the images and writes the results, so workers need no shared file system.
"""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

from lookhere.datasets import Sample
from lookhere.datasets.samples import size_mismatch
from lookhere.errors import InvalidInput, LookhereError, Unavailable, attempt
from lookhere.images import image_size
from lookhere.regions import Size
from lookhere.results import ModelInfo
from lookhere_eval.jobs.client import Addresses, BulkClient
from lookhere_eval.jobs.private_ray import ray_session
from lookhere_eval.journal import Record

_BATCHES_PER_WORKER = 2  # one can be sent while the other is served

Batch = Sequence[tuple[Sample, bytes | InvalidInput]]
Outcomes = list[list[Record] | LookhereError]


class ImageTask(Protocol):
    """What to do with each image. It is pickled to the workers."""

    def __call__(
        self, sample: Sample, image: bytes, size: Size, client: BulkClient
    ) -> list[Record]:
        """An `InvalidInput` raised here fails this image alone."""
        ...

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]: ...


@dataclass(frozen=True)
class Spread:
    """Up to `2 * workers * batch_size` images are in flight. With no `ray`, it starts its own."""

    ray: str | None = None
    workers: int = 2  # with 0, one batch at a time runs in this process, and Ray is not used
    batch_size: int | None = None  # unset: 2 for a captioner on a CPU, 8 on a GPU


class _Worker:
    def __init__(
        self, task: ImageTask, addresses: Addresses, models: Mapping[str, ModelInfo]
    ) -> None:
        self._task = task
        self._client = BulkClient(addresses, models)

    def process(self, batch: Batch) -> Outcomes:
        threads = ThreadPoolExecutor(len(batch))
        try:
            return list(threads.map(self._one, *zip(*batch, strict=True)))
        finally:
            threads.shutdown(wait=False)  # Ctrl-C must not wait for a call

    def close(self) -> None:
        self._client.close()

    def _one(self, sample: Sample, image: bytes | InvalidInput) -> list[Record] | LookhereError:
        try:
            if isinstance(image, InvalidInput):
                raise image
            return self._task(sample, image, checked_size(sample, image), self._client)
        except InvalidInput as error:
            return error if error.field == "address" else self._task.failed(sample, error)
        except LookhereError as error:  # returned, or Ray would bury its message in a traceback
            return error


def fan_out(
    task: ImageTask,
    samples: Iterable[Sample],
    addresses: Addresses,
    spread: Spread,
    models: Mapping[str, ModelInfo],
) -> Generator[list[Record], None, None]:
    """Each sample's records, in order."""
    on_gpu = models["captioner"].device.startswith("cuda")
    batch_size = spread.batch_size or (8 if on_gpu else 2)
    remaining = iter(samples)
    batches = (
        [(sample, attempt(sample.read)) for sample in batch]
        for batch in iter(lambda: list(itertools.islice(remaining, batch_size)), [])
    )
    setup = task, addresses, models
    served = _on_ray(setup, batches, spread) if spread.workers else _here(setup, batches)
    with closing(served):
        for outcome in itertools.chain.from_iterable(served):
            if isinstance(outcome, LookhereError):
                raise outcome
            yield outcome


def _here(setup: tuple[Any, ...], batches: Iterable[Batch]) -> Generator[Outcomes, None, None]:
    with closing(_Worker(*setup)) as worker:
        yield from map(worker.process, batches)


def _on_ray(
    setup: tuple[Any, ...], batches: Iterable[Batch], spread: Spread
) -> Generator[Outcomes, None, None]:
    with ray_session(spread.ray):
        import ray

        # A task changes nothing outside its reply, so a lost call can simply be made again.
        worker: Any = ray.remote(_Worker).options(
            num_cpus=0,
            # Ray ignores SPREAD, and picks a node at random, for an actor that asks for nothing.
            memory=2**20,
            max_concurrency=_BATCHES_PER_WORKER,
            max_restarts=5,
            # Restarts bound this. A count would run out before Ray notices that a node is dead.
            max_task_retries=-1,
            scheduling_strategy="SPREAD",
        )
        workers = [worker.remote(*setup) for _ in range(spread.workers)]
        window: deque[Any] = deque()

        def oldest() -> Outcomes:
            try:
                return list(ray.get(window.popleft()))
            except ray.exceptions.RayActorError as error:
                raise Unavailable("Ray workers keep dying; run again to resume") from error

        for batch, actor in zip(batches, itertools.cycle(workers)):
            if len(window) == _BATCHES_PER_WORKER * len(workers):
                yield oldest()
            window.append(actor.process.remote(batch))
        while window:
            yield oldest()


def checked_size(sample: Sample, image: bytes) -> Size:
    """The image's upright size, which must be the one that its boxes were drawn on."""
    size = image_size(image)
    if sample.annotations and sample.size not in (None, size):
        raise size_mismatch(sample, size, "; if it is turned by EXIF, try --frame stored")
    return size
