"""The finder's calls: the detector proposes boxes, the second look checks them, and both score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lookhere.errors import InvalidInput
from lookhere.limits import check_limit
from lookhere.regions import Box, Mask
from lookhere.results import Found, ModelInfo, Reply
from lookhere.searches import Search
from lookhere_services.detecting import Detections, box_of
from lookhere_services.pipeline.finding import calibration, looking
from lookhere_services.pipeline.finding.candidates import (
    Candidates,
    Detected,
    Seen,
    colour_fits,
    signals,
)
from lookhere_services.pipeline.finding.detector import Detector
from lookhere_services.pipeline.finding.loading import FinderModel, OnDemand
from lookhere_services.pipeline.finding.wanted import Wanted
from lookhere_services.pipeline.outlining import Outlining
from lookhere_services.pipeline.request import Photo
from lookhere_services.pipeline.second_look.nouns import Nouns
from lookhere_services.pipeline.second_look.viewer import Viewer
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call
from lookhere_services.serving.threads import off_loop

_MOST_COLOURED = 256  # texts of a request. Each is embedded in every colour


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that is known of some candidates."""

    wanted: Sequence[Wanted]
    candidates: Candidates
    boxes: Sequence[Box]
    seen: Seen | None

    def signals(self) -> calibration.Signals:
        return signals(self.candidates, self.wanted, self.seen)

    def scores(self) -> NDArray[np.float64]:
        fits = colour_fits(self.candidates, self.wanted, self.seen)
        return calibration.chances(self.signals()) * fits


class Searcher:
    """For use from one event loop. `namer` describes the model behind `viewer`."""

    def __init__(
        self,
        load: Callable[[], FinderModel],
        batcher: Batcher,
        cache: CacheOptions,
        viewer: Viewer | None = None,
        namer: ModelInfo | None = None,
        outlining: Outlining | None = None,
    ) -> None:
        self._model, self._batcher, self._cache = OnDemand(load), batcher, cache
        self._detector: Detector | None = None
        self._viewer, self._namer, self.outlining = viewer, namer, outlining

    async def info(self) -> ModelInfo:
        abilities = ("find", "segment") if self.outlining else ("find",)
        return replace((await self._model.get()).info, abilities=abilities, namer=self._namer)

    async def nouns(self) -> Nouns:
        return (await self._model.get()).reader.nouns

    async def search(self, call: Call, texts: Sequence[str], search: Search) -> Reply[Found]:
        """A whole request. The calls below are for the steps of one that has begun."""
        info, detector = await self.info(), await self._loaded()
        info.require(search.needs)
        await self.check_cost("texts", texts)
        await off_loop(_check_readable, texts, detector.model)
        photo = await self.open(call)
        found = await self.find(photo, list(dict.fromkeys(texts)), search)
        reply = detector.engine.reply(call, photo.whole, found, "regions")
        namer = self._namer.revision if self._namer else ""
        receipt = replace(reply.receipt, model_revision=info.revision, namer_revision=namer)
        return replace(reply, receipt=receipt)

    async def check_cost(self, field: str, texts: Sequence[str]) -> None:
        """Refuse a caller's texts if they are too dear to search for."""
        wanted = await off_loop((await self._model.get()).reader.wanted, texts)
        coloured = sum(each.colour is not None for each in wanted)
        check_limit(field, coloured, _MOST_COLOURED, "texts that start with a colour")

    async def open(self, call: Call) -> Photo:
        return await (await self._loaded()).open(call)

    async def detect(self, photo: Photo, texts: Sequence[str]) -> Detections:
        """The detector's own logits, for each text as it stands."""
        detector = await self._loaded()
        return await detector.detect(photo, await off_loop(detector.model.reader.prompts, texts))

    async def find(self, photo: Photo, texts: Sequence[str], search: Search) -> list[Found]:
        """The best first."""
        evidence = await self.evidence(photo, texts, search.skip_second_look)
        scores, found = await off_loop(evidence.scores), []
        for at in np.argsort(-scores, kind="stable")[: search.max_regions]:
            if scores[at] >= search.min_score:
                text = texts[evidence.candidates.texts[at]]
                found.append(Found(text, evidence.boxes[at], float(scores[at])))
        if not (search.segment and found and self.outlining):
            return found
        masks = await self.outlining.segment(photo.call, [each.box for each in found])
        return [
            replace(each, mask=mask) if isinstance(mask, Mask) else each
            for each, mask in zip(found, masks.results, strict=True)
        ]

    async def check(
        self, photo: Photo, claims: Sequence[tuple[str, Box]], alone: bool = False
    ) -> list[float]:
        """The chance that each box is on such a thing as its text says."""
        if not claims:
            return []
        viewer = None if alone else self._viewer
        boxes = [box.clipped(photo.size) for _, box in claims]
        wanted, detected = await self._detected(photo, [text for text, _ in claims], viewer)
        candidates, seen = await off_loop(Candidates.given, detected, boxes), None
        if viewer:
            close = {box for box in boxes if looking.is_small(box, photo.size)}
            seen = await looking.look_at(viewer, photo, wanted, boxes, close)
        return list(map(float, await off_loop(Evidence(wanted, candidates, boxes, seen).scores)))

    async def evidence(self, photo: Photo, texts: Sequence[str], alone: bool) -> Evidence:
        """Of the boxes that the detector proposes. `alone` leaves the second look out."""
        viewer = None if alone else self._viewer
        wanted, detected = await self._detected(photo, texts, viewer)
        candidates, seen = await off_loop(Candidates.proposed, detected), None
        boxes = list(map(box_of, candidates.corners))
        if viewer and boxes:
            close = looking.promising(candidates, photo.size)
            seen = await looking.look_at(viewer, photo, wanted, boxes, close)
        return Evidence(wanted, candidates, boxes, seen)

    async def close(self) -> None:
        if self._detector:
            await self._detector.engine.cache.close()
        if self._viewer:
            await self._viewer.close()
        if self.outlining:
            await self.outlining.engine.cache.close()

    async def _detected(
        self, photo: Photo, texts: Sequence[str], viewer: Viewer | None
    ) -> tuple[list[Wanted], Detected]:
        """Without a second look, the nouns are not asked either: it is the plain detector."""
        detector = await self._loaded()
        wanted = await off_loop(detector.model.reader.wanted, texts)
        own = await detector.detect(photo, [prompt for each in wanted for prompt in each.prompts])
        nouns = await detector.detect_nouns(photo) if viewer else None
        return wanted, await off_loop(Detected.of, wanted, own, nouns)

    async def _loaded(self) -> Detector:
        model = await self._model.get()
        self._detector = self._detector or Detector(model, self._batcher, self._cache, self._viewer)
        return self._detector


def _check_readable(texts: Sequence[str], model: FinderModel) -> None:
    for index, each in enumerate(model.reader.wanted(texts)):
        if not model.finder.reads_all_of(each.prompt):
            raise InvalidInput(f"texts[{index}]", "is too long for the finder; use a few words")
