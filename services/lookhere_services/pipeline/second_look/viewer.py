"""Looking into windows of a request's photo with the matcher, and embedding texts."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache, TTLCache

from lookhere.errors import ImageNotCached
from lookhere.images import ImageKey, load_image
from lookhere.regions import Box
from lookhere_services.matching import Embeddings, Matcher, Pooling
from lookhere_services.pipeline.request import Photo
from lookhere_services.pipeline.second_look.lexicon import Lexicon
from lookhere_services.pipeline.second_look.windows import cut
from lookhere_services.serving.batcher import Batcher, Stage
from lookhere_services.serving.cache import DEFAULT_MEGABYTES, CacheOptions
from lookhere_services.serving.engine import Encoded, Engine
from lookhere_services.serving.threads import off_loop, wait_uncancelled

# A request holds this many windows, of 0.3 MB each, and decodes its photo once for as many.
_WINDOWS_AT_ONCE = 64
_POOLINGS_A_ROW = 32
_TEXTS_A_JOB = 8
_ROWS_A_TEXT = 3


@dataclass(frozen=True, eq=False)
class Look:
    window: Box  # in whole pixels, inside the photo
    pooling: Pooling


class Viewer:
    """Windows are encoded and cached as images are. For use from one event loop."""

    def __init__(
        self, matcher: Matcher, lexicon: Lexicon, batcher: Batcher, cache: CacheOptions
    ) -> None:
        self.lexicon, self.grid = lexicon, matcher.identity.info.grid
        self._engine, self._side = Engine(matcher, batcher, cache), matcher.side
        self._at_once = matcher.identity.batch_sizes.encode_images
        self._open: WeakKeyDictionary[Photo, LRUCache[Box, Encoded]] = WeakKeyDictionary()
        # A decoded photograph can take hundreds of megabytes, so few are open at once.
        self._decoders = {bulk: asyncio.Semaphore(min(self._at_once, 8)) for bulk in (False, True)}
        megabytes = DEFAULT_MEGABYTES if cache.megabytes is None else cache.megabytes
        room = 0 if cache.no_store else megabytes * 2**20
        self._photos: TTLCache[ImageKey, bytes] = TTLCache(room, cache.seconds, getsizeof=len)
        self._texts: Stage[Sequence[str], Embeddings] = Stage(
            "embed", lambda jobs: list(map(matcher.embed, jobs)), 1, _TEXTS_A_JOB * _ROWS_A_TEXT
        )

    def keep_photo(self, request: Photo) -> None:
        """Hold the file in memory, so that a follow-up by key can open new windows in it."""
        photo = request.call.image
        if request.call.store and isinstance(photo, bytes) and len(photo) <= self._photos.maxsize:
            self._photos[request.whole.key] = photo

    def file_of(self, request: Photo) -> bytes | None:
        """The one that was sent, or else the one that is held for its key."""
        given = request.call.image
        return given if isinstance(given, bytes) else self._photos.get(request.whole.key)

    async def see(self, request: Photo, looks: Sequence[Look]) -> list[Embeddings | None]:
        """None where the request has only a key, and neither that window nor the file is held."""
        self.keep_photo(request)
        members: dict[Box, list[int]] = {}
        for at, look in enumerate(looks):
            members.setdefault(look.window, []).append(at)
        windows = list(members)
        seen: list[Embeddings | None] = [None] * len(looks)
        for start in range(0, len(windows), _WINDOWS_AT_ONCE):
            opened = await self._opened(request, windows[start : start + _WINDOWS_AT_ONCE])
            for window, image in opened.items():
                items = [looks[at].pooling for at in members[window]]
                found = await self._engine.run(request.call, image, items, _rows)
                for at, embeddings in zip(members[window], found, strict=True):
                    seen[at] = embeddings
        return seen

    async def embed(self, request: Photo, prompts: Sequence[str]) -> Embeddings:
        """At least one prompt. Those that the lexicon lacks go through the text tower."""
        known = {prompt: self.lexicon.known(prompt) for prompt in prompts}
        missing = [prompt for prompt, embedding in known.items() if embedding is None]
        for start in range(0, len(missing), _TEXTS_A_JOB):
            part, ticket = missing[start : start + _TEXTS_A_JOB], request.call.ticket
            rows = len(part) * _ROWS_A_TEXT
            found = await self._engine.batcher.submit(self._texts, part, rows, ticket)
            for prompt, embedding in zip(part, found, strict=True):
                known[prompt] = embedding
                self.lexicon.remember(prompt, embedding)
        return np.array([known[prompt] for prompt in prompts])

    async def close(self) -> None:
        await self._engine.cache.close()

    async def _opened(self, request: Photo, windows: Sequence[Box]) -> dict[Box, Encoded]:
        """Those of the windows that can be had."""
        held = self._open.setdefault(request, LRUCache(_WINDOWS_AT_ONCE))
        opened = {window: held[window] for window in windows if window in held}
        opened |= await self._encoded(request, dict.fromkeys(w for w in windows if w not in opened))
        photo = self.file_of(request)
        if photo and (missing := [window for window in windows if window not in opened]):
            async with self._decoders[request.call.ticket.bulk]:
                files = await off_loop(self._files, photo, missing)
            opened |= await self._encoded(request, files)
        held.update(opened)
        return opened

    def _files(self, photo: bytes, windows: Sequence[Box]) -> dict[Box, bytes | None]:
        image = load_image(photo)
        return {window: cut(image, window, self._side) for window in windows}

    async def _encoded(self, request: Photo, files: dict[Box, bytes | None]) -> dict[Box, Encoded]:
        """A window that has no file is only looked up in the caches."""
        encoded: dict[Box, Encoded] = {}

        async def encode(window: Box, file: bytes | None) -> None:
            key = ImageKey.of(f"window {window.xywh} of {request.whole.key.digest}".encode())
            source = (lambda: file) if file else None
            with suppress(ImageNotCached):
                encoded[window] = await self._engine.encode_as(request.call, key, source)

        # Together they fill a GPU's batch. On a CPU that would only make other requests wait.
        waiting = list(files.items())
        for start in range(0, len(waiting), self._at_once):
            part = waiting[start : start + self._at_once]
            tasks = [asyncio.create_task(encode(window, file)) for window, file in part]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
                for task in tasks:
                    await wait_uncancelled(task)
        return encoded


def _rows(item: Pooling) -> int:
    return 1 + len(item.weights) // _POOLINGS_A_ROW
