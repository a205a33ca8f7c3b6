"""The one way from an image and its items to results: cache, encoder, then batches of items."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from lookhere.errors import ImageNotCached, InvalidInput, LookhereError, attempt
from lookhere.images import ImageKey, image_size
from lookhere.results import Receipt, Reply
from lookhere_services.hardware import why_unusable
from lookhere_services.model import Features, MergingEncoder, Model, pause
from lookhere_services.serving.batcher import Batcher, Broken, Stage, Ticket
from lookhere_services.serving.cache import CacheOptions, FeatureCache
from lookhere_services.serving.telemetry import FEATURES
from lookhere_services.serving.threads import off_loop, wait_uncancelled

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_REDIS_HEAD_START = 0.04  # seconds


@dataclass(frozen=True)
class Call:
    """A request's image, and how it is to be treated."""

    image: bytes | ImageKey
    store: bool = True
    ticket: Ticket = field(default_factory=Ticket)


@dataclass(frozen=True)
class Encoded:
    key: ImageKey
    features: Features
    source: str  # as `Receipt.features`


class Engine:
    """Holds a model, for use from one event loop. It alone makes each item fail alone."""

    def __init__(self, model: Model[Any, Any, Any], batcher: Batcher, cache: CacheOptions) -> None:
        self.batcher = batcher
        if model.identity.features_are_the_file and cache.redis_url:
            logger.warning("Redis is not used: this model has no features but the image files")
            cache = replace(cache, redis_url=None)
        self.cache = FeatureCache(model.identity.fingerprint, cache)
        self._model = model
        self._store = not cache.no_store
        sizes = model.identity.batch_sizes
        # A decoded photograph can take hundreds of megabytes, so few are open at once.
        at_once = 8 if sizes.encode_images > 1 else 1
        self._decoders = {bulk: asyncio.Semaphore(at_once) for bulk in (False, True)}
        self._encoding: dict[ImageKey, tuple[Ticket, asyncio.Event]] = {}
        self._preparing: dict[Ticket, set[asyncio.Future[None]]] = {}
        images = sizes.encode_images
        self._encode, self._encode_merged = (
            Stage("encode", partial(self._encode_batch, merged), images, images, is_encoding=True)
            for merged in (False, True)
        )
        self._run = Stage("decode", self._run_batch, sizes.run_images, sizes.run_rows)

    async def encode(self, call: Call, merged: bool = False) -> Encoded:
        if isinstance(image := call.image, ImageKey):
            return await self.encode_as(call, image, None, merged)
        return await self.encode_as(call, await off_loop(ImageKey.of, image), lambda: image, merged)

    async def encode_as(
        self, call: Call, key: ImageKey, file: Callable[[], bytes] | None, merged: bool = False
    ) -> Encoded:
        """The features under `key`. `file` makes the image, if they are in no cache.

        `merged` is as in `MergingEncoder`. Such features are cached apart.
        """
        store = call.store and self._store
        stored_as = ImageKey.of(f"merged tokens of {key.digest}".encode()) if merged else key
        features, source = await self._features(stored_as, file, call.ticket, store, merged)
        FEATURES.labels(source).inc()
        return Encoded(key, features if store else replace(features, key=None), source)

    async def run(
        self,
        call: Call,
        image: Encoded,
        items: Sequence[Item | InvalidInput],
        rows: Callable[[Item], int],
    ) -> list[Any]:
        """Each item's result or error. `rows` says how much of a batch an item takes."""
        outputs = []
        for part, size in _parts(items, rows, self._run.max_rows):
            work = image.features, part
            outputs += await self.batcher.submit(self._run, work, size, call.ticket)
        return _in_place_of(items, iter(outputs))

    def reply(
        self, call: Call, image: Encoded, results: Sequence[Result | InvalidInput], field: str
    ) -> Reply[Result]:
        """Gives each error its place in the request, such as `targets[2].policy`."""
        located = [
            result.within(f"{field}[{index}]") if isinstance(result, InvalidInput) else result
            for index, result in enumerate(results)
        ]
        seconds = call.ticket.queue_seconds, call.ticket.compute_seconds
        model = self._model.identity.info.revision, self._model.identity.info.precision
        return Reply(
            located, Receipt(image.key, image.features.size, image.source, *seconds, *model)
        )

    @contextmanager
    def _computing(self) -> Iterator[None]:
        try:
            with torch.inference_mode():
                yield
        except Exception as error:
            # Some CUDA errors break the context for good.
            if reason := why_unusable(device := self._model.identity.info.device):
                raise Broken(f"{device} no longer works: {reason}") from error
            raise

    def _run_halving_on_failure(self, items: Sequence[Any]) -> Sequence[Any]:
        """Run the items, in halves while they do not fit in memory or one of them is refused.

        Some faults show only part-way, such as names that make a text too long for the model.
        """
        if len(items) < 2:
            results = attempt(self._model.run, items) if items else []
            if isinstance(results, InvalidInput) and results.field == "image":
                raise results
            return [results] if isinstance(results, InvalidInput) else results
        with suppress(torch.OutOfMemoryError, InvalidInput):
            return self._model.run(items)
        first, second = items[: len(items) // 2], items[len(items) // 2 :]
        return [*self._run_halving_on_failure(first), *self._run_halving_on_failure(second)]

    def _encode_batch(self, merged: bool, prepared: Sequence[Tensor]) -> list[Tensor]:
        with self._computing():
            if merged:
                return cast(MergingEncoder, self._model.encoder).encode(prepared, merged=True)
            return self._model.encoder.encode(prepared)

    def _run_batch(self, batch: Sequence[tuple[Features, Sequence[Any]]]) -> list[list[Any]]:
        with self._computing():
            checked = [self._checked(features, items) for features, items in batch]
            valid = [item for item in chain(*checked) if not isinstance(item, InvalidInput)]
            results = self._run_halving_on_failure(valid)
        if len(results) != len(valid):
            name = self._model.identity.info.name
            raise LookhereError(f"{name} gave {len(results)} results for {len(valid)}")
        pending = iter(results)
        return [_in_place_of(items, pending) for items in checked]

    def _checked(self, features: Features, items: Sequence[Any]) -> list[Any]:
        check, checked = self._model.checker(features), []
        for item in items:
            pause()
            checked.append(attempt(check, item))
        return checked

    async def _features(
        self,
        key: ImageKey,
        file: Callable[[], bytes] | None,
        ticket: Ticket,
        store: bool,
        merged: bool,
    ) -> tuple[Features, str]:
        async with self._alone_with(key, ticket):
            if features := self.cache.from_memory(key):
                return features, "memory"
            reading = self.cache.from_redis(key, keep=store)
            await asyncio.wait([reading], timeout=_REDIS_HEAD_START if file else None)
            if reading.done() and (features := reading.result()):
                return features, "redis"
            if file is None:
                raise ImageNotCached("image.key: that image is not in the cache; send its bytes")
            # A Redis that is only slow may still win, and one that is frozen holds nothing up.
            encoding = asyncio.create_task(self._computed(key, file, ticket, merged))
            try:
                await asyncio.wait([reading, encoding], return_when=asyncio.FIRST_COMPLETED)
                if not encoding.done() and (features := reading.result()):
                    encoding.cancel()
                    return features, "redis"
                features = await encoding
            except asyncio.CancelledError:
                encoding.cancel()
                await wait_uncancelled(encoding)
                raise
            if store:
                self.cache.put(key, features)
            return features, "computed"

    async def _computed(
        self, key: ImageKey, file: Callable[[], bytes], ticket: Ticket, merged: bool
    ) -> Features:
        def prepare() -> tuple[Tensor, tuple[int, int]]:
            data = file()
            return self._model.encoder.prepare(data), image_size(data)

        async with self._in_step_with_siblings(ticket), self._decoders[ticket.bulk]:
            prepared, size = await off_loop(prepare)
        stage = self._encode_merged if merged else self._encode
        values = await self.batcher.submit(stage, prepared, 1, ticket)
        return Features(values, size, key.digest)

    @asynccontextmanager
    async def _in_step_with_siblings(self, ticket: Ticket) -> AsyncIterator[None]:
        """The images that a request prepares at once leave here together, to form one batch."""
        siblings = self._preparing.setdefault(ticket, set())
        siblings.add(ready := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            ready.set_result(None)
            siblings.remove(ready)
            if not siblings:
                del self._preparing[ticket]
        while siblings and self._encode.max_jobs > 1:
            await asyncio.wait(siblings)

    @asynccontextmanager
    async def _alone_with(self, key: ImageKey, ticket: Ticket) -> AsyncIterator[None]:
        """Requests for one image take turns here, so the first encodes it for them all."""
        while other := self._encoding.get(key):
            is_urgent = not ticket.bulk and other[0] is not ticket
            with self.batcher.hurrying(other[0]) if is_urgent else nullcontext():
                await other[1].wait()
        self._encoding[key] = ticket, asyncio.Event()
        try:
            yield
        finally:
            self._encoding.pop(key)[1].set()


def _parts(
    items: Sequence[Item | InvalidInput], rows: Callable[[Item], int], most: int
) -> Iterator[tuple[list[Item], int]]:
    """The valid items in parts that each fit in a batch, with their rows."""
    part: list[Item] = []
    size = 0
    for item in items:
        if not isinstance(item, InvalidInput):
            if part and size + rows(item) > most:
                yield part, size
                part, size = [], 0
            part.append(item)
            size += rows(item)
    if part:
        yield part, size


def _in_place_of(items: Sequence[object], results: Iterator[Any]) -> list[Any]:
    """Leave each error where it is, and put the next result in place of everything else."""
    return [item if isinstance(item, InvalidInput) else next(results) for item in items]
