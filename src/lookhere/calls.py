"""One call of a client as the requests that it takes, and their replies as one."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from lookhere import costs
from lookhere.arrays import Regions, as_regions
from lookhere.errors import InvalidInput
from lookhere.images import ImageKey, image_size
from lookhere.limits import LIMITS
from lookhere.queries import Query, as_questions
from lookhere.regions import Region
from lookhere.results import Receipt, Reply
from lookhere.targets import Decoding, Target, as_targets

Item = TypeVar("Item")
Result = TypeVar("Result")
# Also a stack of masks, or supervision's `Detections`.
Targets: TypeAlias = Sequence[Target | Region] | Regions

# With the largest image, this keeps a request inside a message.
_MAP_BYTES_A_REQUEST = 32 * 2**20
# A reply's size depends on the model, so a client goes by BLIP and leaves room for others.
_USUAL_MODEL = (24, 24), Decoding()
_REPLY_BYTES = LIMITS.max_reply_bytes * 3 // 4


class Parts(Generic[Item]):
    """Send each of `requests`, then hand their replies to `joined`.

    `weigh` gives an item's share of each total that a request is limited in.
    """

    def __init__(
        self,
        image: bytes | ImageKey,
        items: Sequence[Item | InvalidInput],
        field: str,
        weigh: Callable[[Item], Sequence[float]] = lambda _: (),
    ) -> None:
        self.image, self.items, self._field = image, items, field
        self.requests: list[list[Item]] = []
        taken = np.zeros(())
        for item in (each for each in items if not isinstance(each, InvalidInput)):
            shares = np.array([1 / LIMITS.max_items, *weigh(item)])
            if not self.requests or (taken + shares > 1).any():
                self.requests.append([])
                taken = np.zeros(())
            self.requests[-1].append(item)
            taken = taken + shares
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


def target_parts(image: bytes | ImageKey, given: Any, texts: Sequence[str] = ()) -> Parts[Target]:
    """`texts` are to be scored for each target."""
    regions = as_regions(given)
    targets = as_targets(given) if regions is None else list(regions.targets())
    scores = costs.score_bytes(texts)

    def shares(target: Target) -> list[float]:
        return [
            *_region_shares(target),
            (costs.reply_bytes(target, *_USUAL_MODEL) + scores) / _REPLY_BYTES,
        ]

    return Parts(image, targets, "targets", shares)


def question_parts(image: bytes | ImageKey, given: Sequence[Query | str]) -> Parts[Query | str]:
    def shares(question: Query | str) -> list[float]:
        return _region_shares(Target(question.regions if isinstance(question, Query) else ()))

    return Parts(image, as_questions(given), "questions", shares)


def _region_shares(target: Target) -> list[float]:
    return [
        (len(target.regions) + len(target.avoid)) / LIMITS.max_request_regions,
        costs.runs(target) / LIMITS.max_request_runs,
        costs.map_bytes(target) / _MAP_BYTES_A_REQUEST,
    ]
