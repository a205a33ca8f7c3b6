"""What a segmenter does with an engine: outline the things pointed at, or propose some."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from lookhere.descriptions import Outline, pointers
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit
from lookhere.regions import Box, Mask, Point, Region, Size
from lookhere.results import Reply
from lookhere.targets import Target
from lookhere_services.model import SegmentModel
from lookhere_services.pipeline import proposals
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call, Encoded, Engine
from lookhere_services.serving.threads import off_loop

Reduced = TypeVar("Reduced")

_LOGITS_AT_ONCE = 2**26  # 256 MB


class Outlining:
    def __init__(self, model: SegmentModel, batcher: Batcher, cache: CacheOptions) -> None:
        self.engine = Engine(model, batcher, cache)
        self.info = model.identity.info
        self._is_custom = model.identity.features_are_the_file

    async def segment(
        self, call: Call, regions: Sequence[Box | Point | InvalidInput]
    ) -> Reply[Mask]:
        image = await self.engine.encode(call)
        masks = await self._outline(call, image, regions, _whole_thing)
        return self.engine.reply(call, image, masks, "regions")

    async def propose(self, call: Call) -> list[proposals.Proposal]:
        image = await self.engine.encode(call)
        found = await self._outline(call, image, proposals.probes(image.features.size), _shrunk)
        outlines = [each for each in found if not isinstance(each, InvalidInput)]
        return await off_loop(proposals.proposals, outlines)

    async def _outline(
        self,
        call: Call,
        image: Encoded,
        regions: Sequence[Box | Point | InvalidInput],
        reduce: Callable[[Sequence[Outline], Size], Reduced],
    ) -> list[Reduced | InvalidInput]:
        """A few regions at a time, each reduced before more are made."""
        size, at_once = image.features.size, LIMITS.max_items
        if self._is_custom:  # its logits may be as large as the photo
            at_once = max(_LOGITS_AT_ONCE // (size[0] * size[1]), 1)

        async def reduced(part: Sequence[Box | Point | InvalidInput]) -> list[Any]:
            results = await self.engine.run(call, image, part, lambda _: 1)
            for at, outlines in enumerate(results):
                if not isinstance(outlines, InvalidInput):
                    results[at] = await off_loop(reduce, outlines, size)
            return results

        found = []
        for start in range(0, len(regions), at_once):
            found += await reduced(regions[start : start + at_once])
        return found

    async def outlined(
        self, call: Call, targets: Sequence[Target | InvalidInput]
    ) -> list[Target | InvalidInput]:
        """With masks for the points and boxes of those that ask. One that gets none stays."""
        if not (wanted := pointers(t for t in targets if isinstance(t, Target) and t.segment)):
            return list(targets)
        check_limit("segment", len(wanted), LIMITS.max_items, "points and boxes")
        results = (await self.segment(call, wanted)).results
        masks: dict[Region, Region] = {
            region: mask
            for region, mask in zip(wanted, results, strict=True)
            if isinstance(mask, Mask)
        }
        return [
            replace(each, regions=tuple(masks.get(region, region) for region in each.regions))
            if isinstance(each, Target) and each.segment
            else each
            for each in targets
        ]


def _whole_thing(outlines: Sequence[Outline], size: Size) -> Mask | InvalidInput:
    return proposals.whole_thing(outlines, size) or InvalidInput("shape", "has no thing to outline")


def _shrunk(outlines: Sequence[Outline], size: Size) -> list[Outline]:
    return list(map(proposals.shrunk, outlines))
