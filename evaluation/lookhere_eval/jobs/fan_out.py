"""Fanning batches of images out to workers, which call the services: on Ray, or right here.

The driver reads the images and writes the results, so workers need no shared file system.
"""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol

from lookhere.datasets import Annotation, Sample
from lookhere.datasets.samples import size_mismatch
from lookhere.errors import InvalidInput, LookhereError, Unavailable, attempt
from lookhere.images import image_size
from lookhere.regions import Size
from lookhere.results import ModelInfo
from lookhere_eval.jobs.client import Addresses, BulkClient, ImageFault
from lookhere_eval.jobs.private_ray import ray_session
from lookhere_eval.journal import Record

_BATCHES_PER_WORKER = 2  # one can be sent while the other is served
_FIRST_FAULTS = 4  # if so many images fail the service before one passes, the fault is not theirs
_DEEPEST = 50  # levels of nesting; far more would fail in pickling, which names no record

Batch = Sequence[tuple[Sample, bytes | InvalidInput]]


@dataclass(frozen=True)
class _Faulted:
    records: list[Record]
    error: InvalidInput


Outcome = list[Record] | _Faulted | LookhereError
Outcomes = list[Outcome]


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

    def _one(self, sample: Sample, image: bytes | InvalidInput) -> Outcome:
        try:
            if isinstance(image, InvalidInput):
                raise image
            return self._task(sample, image, checked_size(sample, image), self._client)
        except InvalidInput as error:
            return error if error.field == "address" else self._task.failed(sample, error)
        except ImageFault as error:
            fault = InvalidInput("image", f"{sample.name} always fails: {error}")
            return _Faulted(self._task.failed(sample, fault), fault)
        except LookhereError as error:  # returned, or Ray would bury its message in a traceback
            return error


def fan_out(
    task: ImageTask,
    samples: Iterable[Sample],
    addresses: Addresses,
    spread: Spread,
    models: Mapping[str, ModelInfo],
    has_worked: bool = False,
) -> Generator[list[Record], None, None]:
    """Each sample's records, in order. `has_worked`: other images of this job have passed."""
    on_gpu = any(model.device.startswith("cuda") for model in models.values())
    batch_size = spread.batch_size or (8 if on_gpu else 2)
    remaining = iter(samples)
    batches = (
        list(map(_ready_to_send, batch))
        for batch in iter(lambda: list(itertools.islice(remaining, batch_size)), [])
    )
    setup = task, addresses, models
    served = _on_ray(setup, batches, spread) if spread.workers else _here(setup, batches)
    with closing(served):
        outcomes: Iterator[Outcome] = itertools.chain.from_iterable(served)
        for outcome in outcomes if has_worked else _once_one_passes(outcomes):
            if isinstance(outcome, LookhereError):
                raise outcome
            yield outcome.records if isinstance(outcome, _Faulted) else outcome


def _once_one_passes(outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
    """The first faults are held back: they may be the service's, and not the images'."""
    held: list[Outcome] = []
    for outcome in outcomes:
        if isinstance(outcome, LookhereError):
            raise outcome
        held.append(outcome)
        if not isinstance(outcome, _Faulted):
            break
        if len(held) == _FIRST_FAULTS:
            raise LookhereError(f"the first {len(held)} images failed; {outcome.error.problem}")
    yield from itertools.chain(held, outcomes)


def _ready_to_send(sample: Sample) -> tuple[Sample, bytes | InvalidInput]:
    def shallow(annotation: Annotation) -> Annotation:
        if not _is_too_deep(list(vars(annotation).values())):
            return annotation
        error = InvalidInput("annotation", f"is nested more than {_DEEPEST} levels deep")
        return Annotation(annotation.id, annotation.category, error)

    return replace(sample, annotations=list(map(shallow, sample.annotations))), attempt(sample.read)


def _is_too_deep(level: list[Any]) -> bool:
    for _ in range(_DEEPEST):
        inner: list[Any] = []
        for value in level:
            if isinstance(value, dict | list):
                inner += value.values() if isinstance(value, dict) else value
        level = inner
        if not level:
            return False
    return True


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
