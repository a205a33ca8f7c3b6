"""Describing a whole image: what is asked for, what comes back, and its JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lookhere.arrays import Regions
from lookhere.checks import check_number, check_whole
from lookhere.errors import InvalidInput
from lookhere.records import line_fields, span_records
from lookhere.regions import Box, Mask, Point, Size
from lookhere.results import SURE, Caption, Receipt, Span
from lookhere.targets import Target

MOST_THINGS = 32

Pointers: TypeAlias = Box | Point | Sequence[Box | Point] | Regions


@dataclass(frozen=True, eq=False)
class Outline:
    """What a `Segmenter` gives for a thing."""

    logits: NDArray[np.float32]  # (rows, columns) over the whole image; above zero is inside
    quality: float  # the model's estimate of its overlap with a true outline, 0 to 1

    def __post_init__(self) -> None:
        logits = np.asarray(self.logits, np.float32)
        if logits.ndim != 2 or not logits.size:
            raise InvalidInput("outline.logits", f"must be a 2-D grid, not shape {logits.shape}")
        object.__setattr__(self, "logits", logits)


@dataclass(frozen=True)
class Finding:
    """Which things to list. `like` has the policy and options of their captions."""

    max_regions: int = 20
    min_confidence: float = SURE
    like: Target = field(default_factory=Target)

    def __post_init__(self) -> None:
        most = check_whole("max_regions", self.max_regions, 1, MOST_THINGS)
        least = check_number("min_confidence", self.min_confidence, 0, 1)
        object.__setattr__(self, "max_regions", most)
        object.__setattr__(self, "min_confidence", least)
        if self.like.regions or self.like.avoid or self.like.in_order or self.like.name:
            raise InvalidInput("like", "takes options only: no regions, avoid, in_order or name")

    @property
    def needs(self) -> dict[str, str]:
        return {"describe": "describe", **self.like.needs}


@dataclass(frozen=True)
class Thing:
    """`caption` has its name and that name's confidence."""

    box: Box
    mask: Mask
    caption: Caption

    def record(self, size: Size) -> dict[str, Any]:
        """Fit for JSON. The mask is in COCO's run lengths, at the image's `size`."""
        return {
            "bbox": [round(value, 1) for value in self.box.xywh],
            **line_fields(self.caption),
            "segmentation": mask_record(self.mask, size),
        }


@dataclass(frozen=True)
class Description:
    """The whole image's caption, and its things, the most prominent first."""

    caption: str
    regions: tuple[Thing, ...]
    receipt: Receipt
    segmenter_revision: str = ""
    spans: tuple[Span, ...] = ()  # of `caption`, under `ground`

    def record(self) -> dict[str, Any]:
        size = self.receipt.image_size
        spans = {"spans": span_records(self.spans)} if self.spans else {}
        regions = [thing.record(size) for thing in self.regions]
        return {"caption": self.caption, **spans, "regions": regions}


def mask_record(mask: Mask, size: Size) -> dict[str, Any]:
    """In COCO's run lengths, at the image's `size`."""
    if (mask.width, mask.height) != size:
        pixels = Image.fromarray(mask.to_array()).resize(size, Image.Resampling.NEAREST)
        mask = Mask.from_array(np.asarray(pixels))
    return {"size": [mask.height, mask.width], "counts": list(mask.runs)}


def checked_pointer(region: object) -> Box | Point:
    if isinstance(region, InvalidInput):
        raise region
    if not isinstance(region, Box | Point):
        raise InvalidInput("shape", "must be a point or a box")
    return region


def pointers(targets: Iterable[Target]) -> list[Box | Point]:
    """The boxes and points that the targets look at, each once."""
    regions = (region for target in targets for region in target.regions)
    return list(dict.fromkeys(each for each in regions if isinstance(each, Box | Point)))
