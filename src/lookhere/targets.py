"""A target: where one caption should look, with its options."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lookhere import geometry
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit
from lookhere.options import DEFAULT_STEERING, TargetOptions
from lookhere.regions import AttentionMap, Box, Cells, Grid, Mask, Point, Region, Size


@dataclass(frozen=True, init=False)
class Target(TargetOptions):
    """With no region to look at or to avoid, the caption is unforced.

    Several regions get equal shares of the map. `options` are the fields of `TargetOptions`.
    """

    regions: tuple[Region, ...]
    avoid: tuple[Region, ...]

    def __init__(
        self,
        regions: Region | Iterable[Region] = (),
        *,
        avoid: Region | Iterable[Region] = (),
        **options: Any,
    ) -> None:
        super().__init__(**options)
        object.__setattr__(self, "regions", checked_regions("regions", regions))
        object.__setattr__(self, "avoid", checked_regions("avoid", avoid))
        check_limit("regions", len(self.regions) + len(self.avoid), LIMITS.max_regions, "regions")

    @property
    def thing(self) -> Box | Point | Mask | None:
        """Its region, if it points at one thing."""
        alone = self.regions[0] if len(self.regions) == 1 else None
        return alone if isinstance(alone, Box | Point | Mask) else None

    def weights(
        self, size: Size, grid: Grid, refine: Callable[[Cells], Cells] | None = None
    ) -> Cells | None:
        """The map on a captioner's grid, summing to 1; None if the caption is unforced.

        `refine` is the captioner's way, if it has one, to find the object in a box or at a point.
        """
        if not self.regions and not self.avoid:
            return None
        total = np.zeros(grid) if self.regions else np.ones(grid)
        for index, region in enumerate(self.regions):
            try:
                cells = self._map_of(region, size, grid, refine)
            except InvalidInput as error:
                raise error.within(f"regions[{index}]") from None
            total += cells / cells.sum()
        left = total * self.allowed(size, grid) if self.avoid else total
        if left.sum() < 1e-6 * total.sum():
            raise InvalidInput("avoid", "covers all that the target points at")
        weights: Cells = left / left.sum()
        return weights

    def allowed(self, size: Size, grid: Grid) -> Cells:
        """The share of each cell that is not to be avoided."""
        allowed = np.ones(grid)
        for index, region in enumerate(self.avoid):
            try:
                allowed *= 1 - coverage(region, size, grid).clip(0, 1)
            except InvalidInput as error:
                raise error.within(f"avoid[{index}]") from None
        return allowed

    def _map_of(
        self, region: Region, size: Size, grid: Grid, refine: Callable[[Cells], Cells] | None
    ) -> Cells:
        cells, steering = coverage(region, size, grid), self.steering.over(DEFAULT_STEERING)
        if isinstance(region, AttentionMap):
            return cells ** (steering.sharpen or 1)
        if steering.region_map == "thesis":
            coarse = (geometry.THESIS_SIDE, geometry.THESIS_SIDE)
            if isinstance(region, Box):
                inside = geometry.thesis_cells(region, size)
            else:
                inside = coverage(region, size, coarse) >= 0.5
            return geometry.resample(geometry.thesis_map(inside), grid)
        if cells.max() < 1e-12:
            raise InvalidInput("box", "is too small to cover any of the image")
        # A mask already has the object's shape.
        if refine and steering.region_map == "object" and isinstance(region, Box | Point):
            return refine(cells)
        return cells


def as_targets(targets: Sequence[Target | Region] | Target | Region) -> list[Target]:
    """A bare region is a target with the defaults; no target at all is the unforced caption."""
    listed = [targets] if isinstance(targets, Target | Region) else targets
    return [each if isinstance(each, Target) else Target(each) for each in listed] or [Target()]


def checked_regions(field: str, given: Region | Iterable[Region]) -> tuple[Region, ...]:
    regions = tuple(given) if isinstance(given, Iterable) else (given,)
    for region in regions:
        if not isinstance(region, Region):
            kinds = "Box, Point, Mask, AttentionMap or WholeImage"
            raise InvalidInput(field, f"{type(region).__name__} is not a {kinds}")
    return regions


def coverage(region: Region, size: Size, grid: Grid) -> Cells:
    """How much each cell belongs to a region, from 0 to 1."""
    if isinstance(region, Box):
        return geometry.box_coverage(region, size, grid)
    if isinstance(region, Point):
        return geometry.point_coverage(region, size, grid)
    if isinstance(region, Mask):
        return geometry.mask_coverage(region, grid)
    if isinstance(region, AttentionMap):
        cells = geometry.resample(region.weights, grid)
        scaled: Cells = cells / cells.max()
        return scaled
    return np.ones(grid)
