"""Ways to point at part of an image.

Coordinates are pixels of the upright image, from its top left corner, with y downwards.
Masks and maps span the whole image, whatever their own size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lookhere.checks import check_number, check_whole
from lookhere.errors import InvalidInput
from lookhere.images import check_size
from lookhere.limits import MAX_PIXELS

Size = tuple[int, int]  # (width, height) in pixels
Grid = tuple[int, int]  # (rows, columns) of cells
Cells = NDArray[np.float64]


@dataclass(frozen=True)
class Box:
    """May reach past the image, and is then clipped."""

    x: float
    y: float
    width: float
    height: float

    def __post_init__(self) -> None:
        for name in ("x", "y", "width", "height"):
            number = check_number(f"box.{name}", getattr(self, name), -1e9, 1e9)
            object.__setattr__(self, name, number)
            if name in ("width", "height") and number <= 0:
                raise InvalidInput(f"box.{name}", f"is {number:g}, but must be above zero")

    @property
    def xywh(self) -> tuple[float, float, float, float]:
        return self.x, self.y, self.width, self.height

    def clipped(self, size: Size) -> "Box":
        left, top = max(self.x, 0), max(self.y, 0)
        right, bottom = min(self.x + self.width, size[0]), min(self.y + self.height, size[1])
        if right <= left or bottom <= top:
            spelled = ",".join(f"{value:g}" for value in self.xywh)
            raise InvalidInput("box", f"{spelled} lies outside the {size[0]} x {size[1]} image")
        return Box(left, top, right - left, bottom - top)

    def clipping_note(self, size: Size) -> str | None:
        """Rounding often takes a box up to a pixel past the edge, which is not worth a note."""
        if (
            max(-self.x, -self.y, self.x + self.width - size[0], self.y + self.height - size[1])
            <= 1
        ):
            return None
        return f"clipped to {','.join(f'{value:g}' for value in self.clipped(size).xywh)}"


@dataclass(frozen=True)
class Point:
    """Whatever is at this spot."""

    x: float
    y: float

    def __post_init__(self) -> None:
        for name in ("x", "y"):
            object.__setattr__(self, name, check_number(f"point.{name}", getattr(self, name)))


@dataclass(frozen=True)
class WholeImage:
    """Equal weight everywhere. Under a policy, it gives that policy's control caption."""


@dataclass(frozen=True)
class Mask:
    """A binary mask as COCO's run lengths: down each column in turn, starting with zeros."""

    height: int
    width: int
    runs: Sequence[int]

    def __post_init__(self) -> None:
        pixels = check_whole("mask.height", self.height, 1, MAX_PIXELS)
        pixels *= check_whole("mask.width", self.width, 1, MAX_PIXELS)
        check_size("mask", int(self.width), int(self.height))
        runs = np.asarray(self.runs)
        if runs.ndim != 1 or runs.dtype.kind not in "iu" or runs.min() < 0 or runs.sum() != pixels:
            raise InvalidInput("mask.runs", f"must be counts that add up to {pixels} pixels")
        if not runs[1::2].any():
            raise InvalidInput("mask", "is empty: no pixel is set")
        object.__setattr__(self, "runs", tuple(runs.tolist()))

    @classmethod
    def from_array(cls, pixels: ArrayLike) -> "Mask":
        """From (height, width) values; anything but zero is inside."""
        inside = np.asarray(pixels) != 0
        if inside.ndim != 2:
            raise InvalidInput("mask", f"must have two dimensions, not shape {inside.shape}")
        changes = np.flatnonzero(np.diff(inside.ravel("F"), prepend=False))
        runs = np.diff(changes, prepend=0, append=inside.size)
        return cls(inside.shape[0], inside.shape[1], runs.tolist())

    def to_array(self) -> NDArray[np.bool_]:
        flat = np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs)
        return flat.reshape((self.height, self.width), order="F")


class AttentionMap:
    """A (rows, columns) grid of non-negative weights, of any scale."""

    def __init__(self, weights: ArrayLike) -> None:
        try:
            values = np.array(weights, dtype=np.float64)
        except (TypeError, ValueError, OverflowError):
            raise InvalidInput("map.weights", "must be rows of numbers, of one length") from None
        if values.ndim != 2 or not values.size:
            raise InvalidInput("map.weights", f"must be a 2-D grid, not shape {values.shape}")
        if not np.isfinite(values).all():
            raise InvalidInput("map.weights", "holds NaN or infinity")
        if values.min() < 0:
            raise InvalidInput("map.weights", f"holds a negative weight, {values.min():g}")
        if values.max() == 0:
            raise InvalidInput("map.weights", "are all zero")
        if not 1e-20 < values.max() < 1e20:  # float32 is what travels
            values /= values.max()
        self.weights: NDArray[np.float32] = values.astype(np.float32)
        self.weights.flags.writeable = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AttentionMap) and np.array_equal(self.weights, other.weights)

    def __hash__(self) -> int:
        return hash(self.weights.shape)

    def __repr__(self) -> str:
        return f"AttentionMap({self.weights.shape[0]} x {self.weights.shape[1]})"


Region = Box | Point | Mask | AttentionMap | WholeImage
