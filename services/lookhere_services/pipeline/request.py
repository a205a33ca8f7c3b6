"""A request on its way through the pipeline, with one record for each of its targets."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.policies import NAMED
from lookhere.regions import Box, Size
from lookhere.results import Caption, ModelInfo
from lookhere.targets import Target
from lookhere_services.model import CaptionerItem, Name, Naming, Scoring
from lookhere_services.serving.engine import Call, Encoded, Engine

_TOKENS_A_ROW = 32
_CHARACTERS_A_TOKEN = 3


@dataclass(eq=False)
class Record:
    """Each step reads what the earlier ones left here, and adds its own."""

    asked: Target  # with its options filled in, and its regions in the whole photo
    target: Target  # the same, as the captioner sees it on `image`
    image: Encoded  # the whole photo, or a zoom window
    window: Box | None = None
    names: tuple[Name, ...] = ()  # one for each region, if it is named
    caption: Caption = field(default_factory=lambda: Caption("", 0))
    is_checked: bool = False  # a second model has seen all that the caption says
    hides_attention: bool = False  # it was asked for by a step, and not by the caller
    notes: list[str] = field(default_factory=list)
    error: InvalidInput | None = None  # once it is set, the later steps pass this record over

    @property
    def is_named(self) -> bool:
        """Whether the `named` policy applies."""
        is_forced = bool(self.asked.regions or self.asked.avoid)
        return is_forced and self.asked.parsed_policy == NAMED and self.asked.steering.allows_naming

    def by_region(self) -> list["Record"]:
        """A record for each of its regions alone."""
        if len(self.asked.regions) == 1:
            return [self]
        targets = [replace(self.asked, regions=(r,), in_order=False) for r in self.asked.regions]
        return [Record(target, target, self.image, notes=self.notes) for target in targets]


@dataclass(eq=False)
class Photo:
    """A call's image, once some model has encoded it."""

    call: Call
    whole: Encoded

    @property
    def size(self) -> Size:
        return self.whole.features.size


@dataclass(eq=False)
class Request(Photo):
    """Its `whole` has the captioner's features."""

    captioner: Engine
    info: ModelInfo  # the captioner's, with the abilities that the pipeline adds
    records: list[Record]
    # The captioner's name for each thing on each image, since several targets may point at one.
    first_names: dict[Hashable, Name | InvalidInput] = field(default_factory=dict)

    @property
    def live(self) -> list[Record]:
        return [record for record in self.records if record.error is None]

    async def ask(self, items: Sequence[tuple[Record, CaptionerItem]]) -> list[Any]:
        """The captioner's result or error for each item, on the image of the item's record."""
        results: list[Any] = [None] * len(items)
        rows = partial(_rows, usual_tokens=self.info.decoding.max_tokens or 0)
        for image in {record.image.key: record.image for record, _ in items}.values():
            places = [at for at, (record, _) in enumerate(items) if record.image.key == image.key]
            found = await self.captioner.run(
                self.call, image, [items[at][1] for at in places], rows
            )
            for at, result in zip(places, found, strict=True):
                results[at] = result
        return results


def succeeded(records: Sequence[Record], results: Sequence[Any]) -> list[tuple[Record, Any]]:
    """The records that got a result, with it. Those that got an error keep that."""
    pairs = []
    for record, result in zip(records, results, strict=True):
        if isinstance(result, InvalidInput):
            record.error = record.error or result
        else:
            pairs.append((record, result))
    return pairs


def _rows(item: CaptionerItem, usual_tokens: int) -> int:
    """How much of a batch an item takes. A caption of the model's usual length is one row."""
    if isinstance(item, Naming):
        return 1
    target = item if isinstance(item, Target) else item.target
    decoding = target.decoding
    tokens = len(decoding.prefix + decoding.instruction) // _CHARACTERS_A_TOKEN
    if isinstance(item, Scoring):
        tokens += sum(1 + len(text) // _CHARACTERS_A_TOKEN for text in item.texts)
        return math.ceil(tokens / _TOKENS_A_ROW)
    length = math.ceil((tokens + (decoding.max_tokens or 1)) / max(usual_tokens, _TOKENS_A_ROW))
    return decoding.width * length * (len(target.regions) if target.in_order else 1)
