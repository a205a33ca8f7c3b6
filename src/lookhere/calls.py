"""One call of a client as the requests that it takes, and their replies as one."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeAlias, TypeVar

from lookhere.arrays import Regions, as_regions
from lookhere.errors import InvalidInput
from lookhere.images import ImageKey, image_size
from lookhere.limits import LIMITS
from lookhere.regions import AttentionMap, Mask, Region
from lookhere.results import Receipt, Reply
from lookhere.targets import Target, as_targets

Item = TypeVar("Item")
Result = TypeVar("Result")
# Also a stack of masks, or supervision's `Detections`.
Targets: TypeAlias = Sequence[Target | Region] | Regions

# With the largest image, this keeps a request and its reply inside a message.
_BYTES_A_REQUEST = 48 * 2**20
_BYTES_A_WORD = 4 * 24 * 24


class Parts(Generic[Item]):
    """Iterate for each request's items, then hand their replies to `joined`."""

    def __init__(
        self,
        image: bytes | ImageKey,
        items: Sequence[Item | InvalidInput],
        field: str,
        weigh: Callable[[Item], int] = lambda _: 0,
    ) -> None:
        self.image, self.items, self._field = image, items, field
        self.requests: list[list[Item]] = []
        room = 0
        for item in (each for each in items if not isinstance(each, InvalidInput)):
            weight = weigh(item)
            if not self.requests or len(self.requests[-1]) == LIMITS.max_items or weight > room:
                self.requests.append([])
                room = _BYTES_A_REQUEST
            self.requests[-1].append(item)
            room -= weight
        if not self.requests and isinstance(image, ImageKey):
            self.requests.append([])  # only the service knows its size

    def joined(self, replies: Sequence[Reply[Result]]) -> Reply[Result]:
        found = (result for reply in replies for result in reply.results)
        results = [
            self._located(item if isinstance(item, InvalidInput) else next(found), index)
            for index, item in enumerate(self.items)
        ]
        if replies:
            receipt = replace(
                replies[0].receipt,
                queue_seconds=sum(each.receipt.queue_seconds for each in replies),
                compute_seconds=sum(each.receipt.compute_seconds for each in replies),
            )
        else:
            assert isinstance(self.image, bytes)
            receipt = Receipt(ImageKey.of(self.image), image_size(self.image))
        reply = Reply(results, receipt)
        # Elsewhere, a program that keeps its replies would keep every image too.
        if "IPython" in sys.modules and isinstance(self.image, bytes):
            reply.remember(self.image, self.items)
        return reply

    def _located(self, result: Result | InvalidInput, index: int) -> Result | InvalidInput:
        if not isinstance(result, InvalidInput):
            return result
        field = re.sub(rf"^{self._field}\[\d+\]\.", "", result.field)
        return type(result)(field, result.problem).within(f"{self._field}[{index}]")


def target_parts(image: bytes | ImageKey, given: Any) -> Parts[Target]:
    regions = as_regions(given)
    targets = as_targets(given) if regions is None else list(regions.targets())
    return Parts(image, targets, "targets", _weight)


def _weight(target: Target) -> int:
    """Roughly its bytes in a request, or in a reply."""
    regions = (*target.regions, *target.avoid)
    sent = sum(5 * len(each.runs) for each in regions if isinstance(each, Mask))
    sent += sum(each.weights.nbytes for each in regions if isinstance(each, AttentionMap))
    words = target.decoding.candidates * target.decoding.max_tokens * target.return_attention
    return max(sent + sum(len(label) + 16 for label in target.labels), words * _BYTES_A_WORD)
