"""Regions and images as a notebook has them: arrays, tensors and a detector's output."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from lookhere.errors import InvalidInput, attempt
from lookhere.framing import BoxFormat
from lookhere.images import as_array
from lookhere.regions import Box, Mask, Size
from lookhere.targets import Target


@dataclass(frozen=True)
class Regions:
    """N regions that give N results, also for none. A bad one gets its error in the reply."""

    entries: tuple[Box | Mask | InvalidInput, ...]
    like: Target = field(default_factory=Target)  # the policy and options of each

    @classmethod
    def from_boxes(cls, boxes: Any, format: str, size: Size | None = None) -> Self:
        """An (N, 4) array. `format` is as `--box-format`; fractions need the image's `size`."""
        stated, rows = BoxFormat.parse(format), as_array(boxes)
        if rows.size and (rows.ndim != 2 or rows.shape[1] != 4):
            raise InvalidInput("boxes", f"must have the shape (N, 4), not {rows.shape}")
        if stated.normalised and size is None:
            raise InvalidInput("size", f"{stated} boxes need the image's (width, height)")
        return cls(tuple(attempt(stated.box, row, size or (1, 1)) for row in rows.tolist()))

    @classmethod
    def from_masks(cls, masks: Any) -> Self:
        """An (N, height, width) or (N, 1, height, width) stack of two values, one of them zero."""
        stack = as_array(masks)
        stack = stack[:, 0] if stack.ndim == 4 and stack.shape[1] == 1 else stack
        if len(stack) and stack.ndim != 3:
            raise InvalidInput(
                "masks", f"must have the shape (N, height, width), not {stack.shape}"
            )
        return cls(tuple(attempt(_mask, each) for each in stack))

    @classmethod
    def from_detections(cls, detections: Any) -> Self:
        """supervision's `Detections`: their masks if they have any, and else their boxes."""
        if detections.mask is not None:
            return cls.from_masks([as_array(each) for each in detections.mask])
        return cls.from_boxes(detections.xyxy, "xyxy")

    def with_options(self, **options: Any) -> Self:
        """Any keywords of `Target`, such as `zoom=True`."""
        return replace(self, like=Target(**options))

    def __len__(self) -> int:
        return len(self.entries)

    def targets(self) -> Iterator[Target | InvalidInput]:
        for each in self.entries:
            yield each if isinstance(each, InvalidInput) else replace(self.like, regions=(each,))


def as_regions(given: Any) -> Regions | None:
    """None for what is not a whole array, such as a list of targets."""
    if isinstance(given, Regions):
        return given
    if hasattr(given, "xyxy") and hasattr(given, "mask"):
        return Regions.from_detections(given)
    if getattr(given, "dtype", object) == object or not hasattr(given, "shape"):  # noqa: E721
        return None
    if len(given.shape) < 3:
        raise InvalidInput(
            "targets",
            'an array does not say what it holds; pass Regions.from_boxes(array, "xyxy"), '
            "a stack of masks, or one Mask.from_array(array)",
        )
    return Regions.from_masks(given)


def _mask(pixels: np.ndarray) -> Mask:
    inside = pixels[pixels != 0]
    if inside.size and not (inside[0] > 0 and (inside == inside[0]).all()):
        raise InvalidInput("mask", "holds scores or labels; compare first, as in `logits > 0`")
    return Mask.from_array(pixels)
