"""Fanning batches of images out to Ray actors, which call the services.

The driver reads the images and writes the results, so workers need no shared file system.
"""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from lookhere.datasets import Sample
from lookhere.datasets.reframing import size_mismatch
from lookhere.errors import InvalidInput, LookhereError, Unavailable, attempt
from lookhere.images import image_size
from lookhere.regions import Size
from lookhere.results import ModelInfo
from lookhere_eval.jobs.client import Addresses, BulkClient
from lookhere_eval.jobs.private_ray import ray_session
from lookhere_eval.journal import Record

_BATCHES_PER_WORKER = 2  # one can be sent while the other is served


class Job(Protocol):
    """What to do with each image. It is pickled to the workers."""

    def __call__(
        self, sample: Sample, image: bytes, size: Size, services: BulkClient
    ) -> list[Record]:
        """An `InvalidInput` raised here fails this image alone."""
        ...

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]: ...


@dataclass(frozen=True)
class Spread:
    """Up to `2 * workers * batch_size` images are in flight. With no `ray`, it starts its own."""

    ray: str | None = None
    workers: int = 2
    batch_size: int | None = None  # unset: 2 for a captioner on a CPU, 8 on a GPU


class _Worker:
    def __init__(self, job: Job, addresses: Addresses, models: Mapping[str, ModelInfo]) -> None:
        self._job = job
        self._services = BulkClient(addresses, models)

    def process(self, batch: Sequence[tuple[Sample, Any]]) -> list[list[Record] | LookhereError]:
        with ThreadPoolExecutor(len(batch)) as threads:
            return list(threads.map(self._one, *zip(*batch, strict=True)))

    def _one(self, sample: Sample, image: bytes | InvalidInput) -> list[Record] | LookhereError:
        try:
            if isinstance(image, InvalidInput):
                raise image
            return self._job(sample, image, checked_size(sample, image), self._services)
        except InvalidInput as error:
            return error if error.field == "address" else self._job.failed(sample, error)
        except LookhereError as error:  # returned, or Ray would bury its message in a traceback
            return error


def fan_out(
    job: Job,
    samples: Iterable[Sample],
    addresses: Addresses,
    spread: Spread,
    models: Mapping[str, ModelInfo],
) -> Generator[list[Record], None, None]:
    """Each sample's records, in order."""
    on_gpu = models["captioner"].device.startswith("cuda")
    batch_size = spread.batch_size or (8 if on_gpu else 2)
    remaining = iter(samples)
    batches = iter(lambda: list(itertools.islice(remaining, batch_size)), [])
    with ray_session(spread.ray):
        import ray

        # A job changes nothing outside its reply, so a lost call can simply be made again.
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
        workers = [worker.remote(job, addresses, models) for _ in range(spread.workers)]
        window: deque[Any] = deque()

        def oldest() -> Iterator[list[Record]]:
            try:
                outcomes = ray.get(window.popleft())
            except ray.exceptions.RayActorError as error:
                raise Unavailable("Ray workers keep dying; run again to resume") from error
            for outcome in outcomes:
                if isinstance(outcome, LookhereError):
                    raise outcome
                yield outcome

        for batch, actor in zip(batches, itertools.cycle(workers)):
            loaded = [(sample, attempt(sample.read)) for sample in batch]
            if len(window) == _BATCHES_PER_WORKER * len(workers):
                yield from oldest()
            window.append(actor.process.remote(loaded))
        while window:
            yield from oldest()


def checked_size(sample: Sample, image: bytes) -> Size:
    """The image's upright size, which must be the one that its boxes were drawn on."""
    size = image_size(image)
    if sample.annotations and sample.size not in (None, size):
        raise size_mismatch(sample, size, "; if it is turned by EXIF, try --frame stored")
    return size
