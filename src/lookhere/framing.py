"""From the coordinates that people have to ours: x, y, width, height in upright pixels."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lookhere.checks import check_number
from lookhere.errors import InvalidInput
from lookhere.regions import AttentionMap, Box, Mask, Point, Region, Size

logger = logging.getLogger(__name__)

_FRACTION = 1.05  # rounding takes fractions a little past 1
_LAYOUTS = ("xywh", "xyxy", "cxcywh")
# EXIF orientation: whether to swap the axes, then mirror x, then mirror y.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True)
class BoxFormat:
    """`normalised` numbers are fractions of the image's sides. None: pixels, but nobody said so."""

    layout: str = "xywh"
    normalised: bool | None = None

    @classmethod
    def parse(cls, text: str) -> "BoxFormat":
        layout, _, unit = text.strip().lower().partition("-")
        if layout not in _LAYOUTS or unit not in ("", "normalised", "normalized"):
            known = f"{', '.join(_LAYOUTS)}, each with or without -normalised"
            raise InvalidInput("box-format", f"{text!r} is not one of {known}")
        return cls(layout, bool(unit))

    def __str__(self) -> str:
        return f"{self.layout}-normalised" if self.normalised else self.layout

    def box(self, values: Sequence[object], size: Size) -> Box:
        scales = size * 2 if self.normalised else (1, 1, 1, 1)
        # Rounding takes fractions a little past 1; pixels would take them far past it.
        bounds = (-1, 2) if self.normalised else (-1e9, 1e9)
        given = [check_number("box", value, *bounds) for value in values]
        a, b, c, d = (value * scale for value, scale in zip(given, scales, strict=True))
        if self.layout == "xyxy":
            for axis, low, high in zip("xy", given[:2], given[2:], strict=True):
                if high <= low:
                    side = "below" if high < low else "the same as"
                    raise InvalidInput("box", f"{axis}max ({high:g}) is {side} {axis}min ({low:g})")
            return Box(a, b, c - a, d - b)
        return Box(a - c / 2, b - d / 2, c, d) if self.layout == "cxcywh" else Box(a, b, c, d)

    def values(self, box: Box, size: Size) -> list[float]:
        """The inverse of `box`, rounded as a label file would have it."""
        x, y, width, height = box.xywh
        numbers = {
            "xywh": (x, y, width, height),
            "xyxy": (x, y, x + width, y + height),
            "cxcywh": (x + width / 2, y + height / 2, width, height),
        }[self.layout]
        if self.normalised:
            return [round(n / side, 6) for n, side in zip(numbers, size * 2, strict=True)]
        return [round(number, 2) for number in numbers]

    def point(self, values: Sequence[float], size: Size) -> Point:
        """In the boxes' unit. Numbers that cannot be fractions are pixels whatever that is."""
        point = Point(*values)
        if self.normalised is None and _has_fractions(point):
            raise InvalidInput(
                "point",
                f"{point.x:g},{point.y:g} is within one pixel of the corner; if the numbers are "
                "fractions, give --box-format xywh-normalised, and if pixels, --box-format xywh",
            )
        if not self.normalised:
            return point
        if max(point.x, point.y) > _FRACTION:
            logger.warning("the point %g,%g is not fractions; reading it as pixels", *values)
            return point
        return Point(min(point.x, 1) * size[0], min(point.y, 1) * size[1])

    def check_plausible(self, field: str, boxes: Sequence[Sequence[float]]) -> None:
        """Refuse boxes that look like fractions, unless their unit was stated."""
        if self.normalised is None and are_fractions(boxes):
            raise InvalidInput(
                field,
                "the boxes are within one pixel of the corner; if the numbers are fractions, give "
                f"--box-format {self.layout}-normalised, and if pixels, --box-format {self.layout}",
            )


def are_fractions(boxes: Sequence[Sequence[float]]) -> bool:
    """All lie in the first pixel, or most do with decimals: a stray row makes no difference."""
    small = [box for box in boxes if not any(value > _FRACTION for value in box)]
    with_decimals = sum(any(0 < value < 1 for value in box) for box in small)
    return bool(small) and (len(small) == len(boxes) or with_decimals > len(boxes) / 2)


def warn_of_fractions(regions: Iterable[Region]) -> None:
    """For a program's own `Box` and `Point`, which have no way to state their unit."""
    if doubtful := next(filter(_has_fractions, regions), None):
        logger.warning(
            "%s lies within the top left pixel: coordinates are pixels, so multiply fractions by "
            "the image's width and height",
            doubtful,
        )


def _has_fractions(region: Region) -> bool:
    if not isinstance(region, Box | Point):
        return False
    values = region.xywh if isinstance(region, Box) else (region.x, region.y)
    return all(-0.05 <= v <= _FRACTION for v in values) and not all(v in (0, 1) for v in values)


@dataclass(frozen=True)
class Frame:
    """The pixels that coordinates refer to, and the EXIF orientation that sets them upright."""

    upright_size: Size
    orientation: int = 1

    @property
    def size(self) -> Size:
        swaps = _TURNS.get(self.orientation, (False,))[0]
        return self.upright_size[::-1] if swaps else self.upright_size

    def upright(self, region: Region) -> Region:
        if self.orientation not in _TURNS:
            return region
        if isinstance(region, Point):
            return Point(*self._moved(region.x, region.y))
        if isinstance(region, Box):
            x1, y1 = self._moved(region.x, region.y)
            x2, y2 = self._moved(region.x + region.width, region.y + region.height)
            return Box(min(x1, x2), min(y1, y2), abs(x2 - x1), abs(y2 - y1))
        if isinstance(region, Mask):
            return Mask.from_array(self._turned(region.to_array()))
        if isinstance(region, AttentionMap):
            return AttentionMap(self._turned(region.weights))
        return region

    def stored(self, box: Box) -> Box:
        """The inverse of `upright`. Each turn undoes itself, but for the two quarter turns."""
        back = Frame(self.size, {6: 8, 8: 6}.get(self.orientation, self.orientation)).upright(box)
        assert isinstance(back, Box)
        return back

    def _moved(self, x: float, y: float) -> tuple[float, float]:
        swap, mirror_x, mirror_y = _TURNS[self.orientation]
        x, y = (y, x) if swap else (x, y)
        width, height = self.upright_size
        return width - x if mirror_x else x, height - y if mirror_y else y

    def _turned(self, grid: np.ndarray) -> np.ndarray:
        swap, mirror_x, mirror_y = _TURNS[self.orientation]
        return (grid.T if swap else grid)[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
