"""A request's way through a service: admission, cache, encoder, then its items."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Generic

from lookhere.errors import ImageNotCached, InvalidInput
from lookhere.images import ImageKey, image_size
from lookhere.results import Receipt, Reply
from lookhere_services.runtime.batcher import Batcher, Stage, Ticket
from lookhere_services.runtime.cache import FeatureCache
from lookhere_services.runtime.engine import Engine, Item, Result, Work, fill_in, located
from lookhere_services.runtime.features import Features
from lookhere_services.runtime.telemetry import FEATURES

_REDIS_HEAD_START = 0.04  # seconds


class Pipeline(Generic[Item, Result]):
    def __init__(self, engine: Engine[Item, Result], batcher: Batcher, cache: FeatureCache) -> None:
        self.engine = engine
        self.cache = cache
        self.batcher = batcher
        self._revision = engine.info().revision
        # A decoded photograph can take hundreds of megabytes, so few are open at once.
        at_once = 8 if engine.batch_sizes.encode_images > 1 else 1
        self._decoders = {bulk: asyncio.Semaphore(at_once) for bulk in (False, True)}
        self._encoding: dict[ImageKey, asyncio.Event] = {}
        sizes = engine.batch_sizes
        self._encode = Stage("encode", engine.encode, sizes.encode_images, sizes.encode_images)
        self._run = Stage("decode", engine.run, sizes.run_images, sizes.run_rows)

    async def process(
        self,
        image: bytes | ImageKey,
        items: Sequence[Item | InvalidInput],
        field: str,
        ticket: Ticket,
        store: bool = True,
    ) -> Reply[Result]:
        """Items that are already errors keep their place in the reply."""
        key = image if isinstance(image, ImageKey) else await asyncio.to_thread(ImageKey.of, image)
        features, source = await self._features(key, image, ticket, store)
        FEATURES.labels(source).inc()
        if not store:
            features = replace(features, key=None)
        outputs: list[Result | InvalidInput] = []
        for part in self.engine.chunks(items):
            rows = sum(map(self.engine.rows, part))
            outputs += await self.batcher.submit(self._run, Work(features, part), rows, ticket)
        [results] = fill_in([items], outputs)
        seconds = ticket.queue_seconds, ticket.compute_seconds
        receipt = Receipt(key, features.size, source, *seconds, self._revision)
        return Reply(located(results, field), receipt)

    async def _features(
        self, key: ImageKey, image: bytes | ImageKey, ticket: Ticket, store: bool
    ) -> tuple[Features, str]:
        async with self._alone_with(key):
            if features := self.cache.from_memory(key):
                return features, "memory"
            reading = self.cache.from_redis(key, keep=store)
            is_file = isinstance(image, bytes)
            await asyncio.wait([reading], timeout=_REDIS_HEAD_START if is_file else None)
            if reading.done() and (features := reading.result()):
                return features, "redis"
            if isinstance(image, ImageKey):
                raise ImageNotCached("image.key: that image is not in the cache; send its bytes")
            # A Redis that is only slow may still win, and one that is frozen holds nothing up.
            encoding = asyncio.create_task(self._encoded(key, image, ticket))
            try:
                await asyncio.wait([reading, encoding], return_when=asyncio.FIRST_COMPLETED)
                if not encoding.done() and (features := reading.result()):
                    return features, "redis"
                features = await encoding
            finally:
                encoding.cancel()
            if store:
                self.cache.put(key, features)
            return features, "computed"

    async def _encoded(self, key: ImageKey, image: bytes, ticket: Ticket) -> Features:
        async with self._decoders[ticket.bulk]:
            prepared, size = await asyncio.to_thread(
                lambda: (self.engine.prepare(image), image_size(image))
            )
        values = await self.batcher.submit(self._encode, prepared, 1, ticket)
        return Features(values, size, key.digest)

    @asynccontextmanager
    async def _alone_with(self, key: ImageKey) -> AsyncIterator[None]:
        """Requests for one image take turns here, so the first encodes it for them all."""
        while other := self._encoding.get(key):
            await other.wait()
        self._encoding[key] = asyncio.Event()
        try:
            yield
        finally:
            self._encoding.pop(key).set()
