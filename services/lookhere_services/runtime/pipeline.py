"""A request's way through a service: admission, cache, encoder, then its items."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Generic

from lookhere.errors import ImageNotCached, InvalidInput, Overloaded
from lookhere.images import ImageKey, image_size
from lookhere.results import Receipt, Reply
from lookhere_services.runtime.batcher import Batcher, Stage, Ticket
from lookhere_services.runtime.cache import FeatureCache
from lookhere_services.runtime.engine import Engine, Item, Result, Work, fill_in, located
from lookhere_services.runtime.features import Features


class Pipeline(Generic[Item, Result]):
    def __init__(
        self, engine: Engine[Item, Result], batcher: Batcher, cache: FeatureCache, max_queue: int
    ) -> None:
        self.engine = engine
        self.cache = cache
        self.batcher = batcher
        self._max_queue = max_queue
        self._admitted = 0
        self._encoding: dict[ImageKey, asyncio.Event] = {}
        sizes = engine.batch_sizes
        self._encode = Stage(engine.encode, sizes.encode_images, sizes.encode_images)
        self._run = Stage(engine.run, sizes.run_images, sizes.run_rows)

    @contextmanager
    def admission(self, bulk: bool) -> Iterator[Ticket]:
        """Hold a place in the queue. Bulk work may not take the last quarter of them."""
        places = self._max_queue - (self._max_queue // 4 if bulk else 0)
        if self._admitted >= places:
            raise Overloaded(f"the queue is full ({places} requests); try again shortly")
        self._admitted += 1
        try:
            yield Ticket(bulk)
        finally:
            self._admitted -= 1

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
        if not store:
            features = replace(features, key=None)
        outputs: list[Result | InvalidInput] = []
        for part in self.engine.chunks(items):
            rows = sum(map(self.engine.rows, part))
            outputs += await self.batcher.submit(self._run, Work(features, part), rows, ticket)
        [results] = fill_in([items], outputs)
        receipt = Receipt(key, features.size, source, ticket.queue_seconds, ticket.compute_seconds)
        return Reply(located(results, field), receipt)

    async def _features(
        self, key: ImageKey, image: bytes | ImageKey, ticket: Ticket, store: bool
    ) -> tuple[Features, str]:
        async with self._alone_with(key):
            if cached := await self.cache.get(key, keep=store):
                return cached
            if isinstance(image, ImageKey):
                raise ImageNotCached("image.key: that image is not in the cache; send its bytes")
            prepared, size = await asyncio.to_thread(
                lambda: (self.engine.prepare(image), image_size(image))
            )
            values = await self.batcher.submit(self._encode, prepared, 1, ticket)
            features = Features(values, size, key.digest)
            if store:
                self.cache.put(key, features)
            return features, "computed"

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
