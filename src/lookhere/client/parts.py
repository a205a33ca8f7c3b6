"""A call of any size as the requests that it takes, and their replies as one."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeAlias, TypeVar, cast

import numpy as np

from lookhere import costs
from lookhere.arrays import Regions, as_regions
from lookhere.asking import Answered
from lookhere.descriptions import checked_pointer
from lookhere.errors import InvalidInput, LimitExceeded, attempt
from lookhere.images import ImageKey, image_size
from lookhere.limits import LIMITS
from lookhere.options import DEFAULT_DECODING, Decoding
from lookhere.queries import Query
from lookhere.regions import Box, Point, Region
from lookhere.results import Receipt, Reply
from lookhere.show.inline import DrawnReply
from lookhere.targets import Target, as_targets, checked_regions

Item = TypeVar("Item")
Result = TypeVar("Result")
# Also a stack of masks, or supervision's `Detections`.
Targets: TypeAlias = Sequence[Target | Region] | Regions

# With the largest image, this keeps a request inside a message.
_MAP_BYTES_A_REQUEST = 32 * 2**20
# A reply's size depends on the model, so a client goes by BLIP and leaves room for others.
_USUAL_MODEL = (24, 24), DEFAULT_DECODING
_REPLY_BYTES = LIMITS.max_reply_bytes * 3 // 4
_LONGEST_DEFAULT = Decoding(max_tokens=128)  # of the built-in models


class Parts(Generic[Item]):
    """Send each list that `split` gives, then hand the replies to `joined`.

    An item that is already an error is not sent. `weigh` gives an item's share of each total
    that a request is limited in.
    """

    def __init__(
        self,
        image: bytes | ImageKey,
        items: Sequence[Item | InvalidInput],
        field: str,
        weigh: Callable[[Item], Sequence[float]] = lambda _: (),
    ) -> None:
        self.image, self._items, self._field, self._weigh = image, items, field, weigh
        # By their place in the call, in the order of sending.
        self.sent = {i: item for i, item in enumerate(items) if not isinstance(item, InvalidInput)}

    def split(self, is_distinct: Callable[[Item], bool] = lambda _: False) -> list[list[Item]]:
        """Distinct targets are compared within a request, so they must all go in one."""
        requests = self._filled()
        if len(requests) > 1 and (count := sum(map(is_distinct, self.sent.values()))):
            self.sent = dict(sorted(self.sent.items(), key=lambda pair: not is_distinct(pair[1])))
            requests = self._filled()
            if (room := len(requests[0])) < count:
                raise LimitExceeded(
                    "distinct",
                    f"{count} targets are to be told apart, but only {room} of these fit in "
                    "one request; send fewer, or leave the option out",
                )
        if not requests and isinstance(self.image, ImageKey):
            return [[]]  # only the service knows the image's size
        return requests

    def joined(self, replies: Sequence[Reply[Result]]) -> Reply[Result]:
        results: list[Any] = list(self._items)
        found = [result for reply in replies for result in reply.results]
        for index, result in zip(self.sent, found, strict=False):
            results[index] = result
        for index, result in enumerate(results):
            if isinstance(result, InvalidInput):  # its index was that within its request
                field = re.sub(rf"^{self._field}\[\d+\]\.", "", result.field)
                results[index] = type(result)(f"{self._field}[{index}].{field}", result.problem)
        receipt = self._receipt([reply.receipt for reply in replies])
        # Outside a notebook, a program that keeps its replies would keep every image too.
        if "IPython" in sys.modules and isinstance(self.image, bytes):
            return DrawnReply(results, receipt, self.image, self._items)
        return DrawnReply(results, receipt)

    def _filled(self) -> list[list[Item]]:
        requests: list[list[Item]] = []
        taken = np.zeros(())
        for item in self.sent.values():
            shares = np.array([1 / LIMITS.max_items, *self._weigh(item)])
            if not requests or (taken + shares > 1).any():
                requests.append([])
                taken = np.zeros(())
            requests[-1].append(item)
            taken = taken + shares
        return requests

    def _receipt(self, receipts: Sequence[Receipt]) -> Receipt:
        if not receipts:
            assert isinstance(self.image, bytes)
            return Receipt(ImageKey.of(self.image), image_size(self.image))
        return replace(
            receipts[0],
            queue_seconds=sum(part.queue_seconds for part in receipts),
            compute_seconds=sum(part.compute_seconds for part in receipts),
            # The parts may have reached replicas that differ.
            model_revision=", ".join(sorted({part.model_revision for part in receipts})),
            model_precision=", ".join(sorted({part.model_precision for part in receipts})),
            namer_revision=", ".join(sorted({part.namer_revision for part in receipts})),
        )


def target_parts(image: bytes | ImageKey, given: Any, texts: Sequence[str] = ()) -> Parts[Target]:
    """`texts` are to be scored for each target."""
    regions = as_regions(given)
    targets = as_targets(given) if regions is None else list(regions.targets())
    scores, scored_tokens = costs.score_bytes(texts), costs.text_tokens(texts)

    def shares(target: Target) -> list[float]:
        reply = costs.reply_bytes(target, *_USUAL_MODEL) + scores
        tokens = costs.tokens(target, _LONGEST_DEFAULT) + scored_tokens
        return [*_region_shares(target), reply / _REPLY_BYTES, tokens / LIMITS.max_request_tokens]

    return Parts(image, targets, "targets", shares)


def text_parts(texts: Sequence[str]) -> list[list[str]]:
    """Texts to score, in lists that leave half of a request's tokens for its targets."""
    parts: list[list[str]] = [[]]
    taken = 0
    for text in texts:
        tokens = costs.text_tokens([text])
        if taken + tokens > LIMITS.max_request_tokens // 2:
            parts.append([])
            taken = 0
        parts[-1].append(text)
        taken += tokens
    return parts


def question_parts(image: bytes | ImageKey, given: Sequence[Query | str] | Query) -> Parts[Query]:
    """A bare string is one question, not a list of letters."""
    listed = [given] if isinstance(given, Query | str) else given
    queries = [asked if isinstance(asked, Query) else attempt(Query, asked) for asked in listed]
    if not queries:
        raise InvalidInput("questions", "is empty; send at least one")
    if isinstance(image, ImageKey) and all(isinstance(query, InvalidInput) for query in queries):
        raise cast(InvalidInput, queries[0]).within("questions[0]")  # no request gives a receipt
    return Parts(image, queries, "questions", lambda query: _region_shares(Target(query.regions)))


def checked_query(question: Query | str, regions: Any) -> Query:
    """A person's question. `regions` take every form that a caption's targets do."""
    if (arrays := as_regions(regions)) is not None:
        regions = arrays.entries
        if errors := [entry for entry in regions if isinstance(entry, InvalidInput)]:
            raise errors[0].within("regions")
    query = question if isinstance(question, Query) else Query(question)
    pointed = checked_regions("regions", regions)
    return replace(query, regions=(*query.regions, *pointed), checked=True)


def answered_parts(image: bytes | ImageKey, given: Sequence[Answered]) -> Parts[Answered]:
    def shares(each: Answered) -> list[float]:
        tokens = costs.tokens(Target(), _LONGEST_DEFAULT) / LIMITS.max_request_tokens
        return [*_region_shares(Target(each.regions)), tokens]

    return Parts(image, given, "questions", shares)


def pointer_parts(image: bytes | ImageKey, given: Any) -> Parts[Box | Point]:
    if (arrays := as_regions(given)) is not None:
        given = arrays.entries
    listed = [given] if isinstance(given, Region) else given
    return Parts(image, [attempt(checked_pointer, region) for region in listed], "regions")


def _region_shares(target: Target) -> list[float]:
    return [
        (len(target.regions) + len(target.avoid)) / LIMITS.max_request_regions,
        costs.runs(target) / LIMITS.max_request_runs,
        costs.map_bytes(target) / _MAP_BYTES_A_REQUEST,
    ]
