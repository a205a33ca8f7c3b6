"""From the coordinates that people have to ours: x, y, width, height in upright pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lookhere.checks import check_number
from lookhere.errors import InvalidInput
from lookhere.regions import AttentionMap, Box, Mask, Point, Region, Size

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
        a, b, c, d = (
            check_number("box", value, *bounds) * scale
            for value, scale in zip(values, scales, strict=True)
        )
        if self.layout == "xyxy":
            return Box(a, b, c - a, d - b)
        return Box(a - c / 2, b - d / 2, c, d) if self.layout == "cxcywh" else Box(a, b, c, d)

    def check_plausible(self, field: str, boxes: Sequence[Sequence[float]]) -> None:
        """Refuse boxes that all look like fractions, unless their unit was stated."""
        if self.normalised is None and boxes and all(max(box) <= 1.05 for box in boxes):
            raise InvalidInput(
                field,
                "every box is within one pixel of the corner; if the numbers are fractions, give "
                f"--box-format {self.layout}-normalised, and if pixels, --box-format {self.layout}",
            )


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

    def _moved(self, x: float, y: float) -> tuple[float, float]:
        swap, mirror_x, mirror_y = _TURNS[self.orientation]
        x, y = (y, x) if swap else (x, y)
        width, height = self.upright_size
        return width - x if mirror_x else x, height - y if mirror_y else y

    def _turned(self, grid: np.ndarray) -> np.ndarray:
        swap, mirror_x, mirror_y = _TURNS[self.orientation]
        return (grid.T if swap else grid)[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
