"""The finder's model behind its engine: embedding prompts, and detecting them in a photo."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from lookhere.limits import LIMITS
from lookhere_services.detecting import Detections
from lookhere_services.matching import Embeddings
from lookhere_services.pipeline.finding.loading import FinderModel
from lookhere_services.pipeline.request import Photo
from lookhere_services.pipeline.second_look.viewer import Viewer
from lookhere_services.serving.batcher import Batcher, Stage, Ticket
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call, Encoded, Engine

_TEXTS_A_JOB = 64
_TEXTS_A_ROW = 256  # once they are embedded


class Detector:
    """For use from one event loop. `viewer` may hold the file of a photo that is sent by key."""

    def __init__(
        self, model: FinderModel, batcher: Batcher, cache: CacheOptions, viewer: Viewer | None
    ) -> None:
        self.model, self.engine = model, Engine(model.finder, batcher, cache)
        self._viewer = viewer
        self._recent: LRUCache[str, Embeddings] = LRUCache(4 * LIMITS.max_texts)
        self._nouns: Embeddings | None = None
        # A request holds on to its features, since a cache that is full or off would not.
        self._encoded: WeakKeyDictionary[Photo, Encoded] = WeakKeyDictionary()
        self._texts: Stage[Sequence[str], Embeddings] = Stage(
            "embed", lambda jobs: list(map(model.finder.embed, jobs)), 1, _TEXTS_A_JOB
        )

    async def open(self, call: Call) -> Photo:
        photo = Photo(call, await self.engine.encode(call))
        self._encoded[photo] = photo.whole
        return photo

    async def detect(self, photo: Photo, prompts: Sequence[str]) -> Detections:
        return await self._detect(photo, await self._embed(prompts, photo.call.ticket))

    async def detect_nouns(self, photo: Photo) -> Detections:
        """A row for each noun of the table."""
        if self._nouns is None:
            prompts = [noun.prompts[0] for noun in self.model.reader.nouns]
            self._nouns = await self._embed(prompts, photo.call.ticket)
        return await self._detect(photo, self._nouns)

    async def _detect(self, photo: Photo, texts: Embeddings) -> Detections:
        image = self._viewer.file_of(photo) if self._viewer else photo.call.image
        file = (lambda: image) if isinstance(image, bytes) else None
        if photo not in self._encoded:
            self._encoded[photo] = await self.engine.encode_as(photo.call, photo.whole.key, file)
        rows = 1 + len(texts) // _TEXTS_A_ROW
        found = await self.engine.run(photo.call, self._encoded[photo], [texts], lambda _: rows)
        detections: Detections = found[0]
        return detections

    async def _embed(self, prompts: Sequence[str], ticket: Ticket) -> Embeddings:
        stored = self.model.stored
        known = {prompt: stored.get(prompt, self._recent.get(prompt)) for prompt in prompts}
        # Texts of one length fill a batch with no padding.
        missing = sorted((prompt for prompt, found in known.items() if found is None), key=len)
        for start in range(0, len(missing), _TEXTS_A_JOB):
            part = missing[start : start + _TEXTS_A_JOB]
            found = await self.engine.batcher.submit(self._texts, part, len(part), ticket)
            for prompt, embedding in zip(part, found, strict=True):
                known[prompt] = self._recent[prompt] = embedding.copy()
        return np.array([known[prompt] for prompt in prompts])
