"""What a segmenter does with an engine: outline the things pointed at, or propose some."""

from collections.abc import Sequence
from dataclasses import replace

from lookhere.descriptions import Outline, pointers
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit
from lookhere.regions import Box, Mask, Point, Region, Size
from lookhere.results import Reply
from lookhere.targets import Target
from lookhere_services.model import SegmentModel
from lookhere_services.serving import proposals
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call, Engine
from lookhere_services.serving.threads import off_loop


class Outlining:
    def __init__(self, model: SegmentModel, batcher: Batcher, cache: CacheOptions) -> None:
        self.engine = Engine(model, batcher, cache)
        self.info = model.identity.info

    async def segment(
        self, call: Call, regions: Sequence[Box | Point | InvalidInput]
    ) -> Reply[Mask]:
        image = await self.engine.encode(call)
        found = await self.engine.run(call, image, regions, lambda _: 1)
        masks = [await off_loop(_whole_thing, each, image.features.size) for each in found]
        return self.engine.reply(call, image, masks, "regions")

    async def propose(self, call: Call) -> list[proposals.Proposal]:
        image = await self.engine.encode(call)
        probes = proposals.probes(image.features.size)
        found = await self.engine.run(call, image, probes, lambda _: 1)
        outlines = [each for each in found if not isinstance(each, InvalidInput)]
        return await off_loop(proposals.proposals, outlines)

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


def _whole_thing(outlines: Sequence[Outline] | InvalidInput, size: Size) -> Mask | InvalidInput:
    if isinstance(outlines, InvalidInput):
        return outlines
    return proposals.whole_thing(outlines, size) or InvalidInput("shape", "has no thing to outline")
