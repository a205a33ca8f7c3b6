"""Where the second look cuts a window from the photo, and what a region covers of it."""

import numpy as np
from PIL import Image

from lookhere.geometry import bounds, box_coverage, mask_coverage, mask_within
from lookhere.images import encode_png
from lookhere.regions import Box, Cells, Grid, Mask, Point, Size
from lookhere_services.pipeline.request import Record

_LEAST_SIDE = 48  # pixels. With fewer, a window is only a blur
_GROWTH = 1.5  # a window's side over its region's
# These two are shares of the photo's longer side.
_POINT_WINDOW = 0.4
_POINT_SPREAD = 0.08
_ON_THE_THING = 0.25  # a cell with this share of the highest weight belongs to a point's thing


def window_for(thing: Box | Point | Mask, size: Size) -> Box:
    if isinstance(thing, Point):
        return square_around(_box_at(thing, size), size, _POINT_WINDOW / (2 * _POINT_SPREAD))
    return square_around(bounds(thing, size), size, _GROWTH)


def view_of(record: Record, size: Size) -> tuple[Box, Box | Mask]:
    """The window in which a named thing was seen, and the thing's extent in the photo."""
    thing, weights = record.asked.thing, record.names[0].weights
    assert thing
    window = window_for(thing, size)
    if not isinstance(thing, Point):
        return window, thing
    if weights is not None:
        cells = weights.cpu().numpy()
        extent = Mask.from_array(cells >= _ON_THE_THING * cells.max())
        if mask_within(extent, size, window):
            return window, extent
    return window, _box_at(thing, size).clipped(size)


def spot_in(window: Box, point: Point, size: Size, grid: Grid) -> Cells:
    """A soft spot, for a thing whose extent is not known. It peaks at 1."""
    down = window.y + (np.arange(grid[0]) + 0.5) * window.height / grid[0] - point.y
    across = window.x + (np.arange(grid[1]) + 0.5) * window.width / grid[1] - point.x
    spot: Cells = np.exp(-(down[:, None] ** 2 + across**2) / (_POINT_SPREAD * max(size)) ** 2 / 2)
    return spot


def whole_photo(size: Size) -> Box:
    return Box(0, 0, *size)


def square_around(box: Box, size: Size, growth: float) -> Box:
    """In whole pixels, `growth` times the box's longer side, and moved to lie inside the photo."""
    sides = np.minimum(np.ceil(max(growth * max(box.width, box.height), _LEAST_SIDE)), size)
    centre = np.array([box.x + box.width / 2, box.y + box.height / 2])
    corner = np.clip(np.floor(centre - sides / 2), 0, size - sides)
    return Box(*corner.tolist(), *sides.tolist())


def coverage_in(window: Box, region: Box | Mask, size: Size, grid: Grid) -> Cells:
    """The share of each of the window's cells that the region covers. They must overlap."""
    if isinstance(region, Mask) and (inside := mask_within(region, size, window)):
        return mask_coverage(inside, grid)
    x, y, width, height = bounds(region, size).xywh
    moved = Box(x - window.x, y - window.y, width, height)
    return box_coverage(moved, (int(window.width), int(window.height)), grid)


def moved_into(window: Box, weights: Cells, size: Size, grid: Grid) -> Cells:
    """Weights over the whole photo as weights over the window. What lies outside is lost."""

    def overlaps(cells: int, start: float, length: float, whole_cells: int, whole: int) -> Cells:
        own = np.linspace(start, start + length, cells + 1)[:, None]
        other = np.linspace(0, whole, whole_cells + 1)
        shared = np.minimum(own[1:], other[1:]) - np.maximum(own[:-1], other[:-1])
        shares: Cells = shared.clip(0) * whole_cells / whole
        return shares

    down = overlaps(grid[0], window.y, window.height, weights.shape[0], size[1])
    across = overlaps(grid[1], window.x, window.width, weights.shape[1], size[0])
    moved: Cells = down @ weights @ across.T
    return moved


def _box_at(point: Point, size: Size) -> Box:
    reach = _POINT_SPREAD * max(size)
    return Box(point.x - reach, point.y - reach, 2 * reach, 2 * reach)


def cut(photo: Image.Image, window: Box, side: int) -> bytes:
    """The window as a file of `side` pixels each way."""
    x, y, width, height = window.xywh
    corners = (x, y, x + width, y + height)
    return encode_png(photo.resize((side, side), Image.Resampling.BICUBIC, corners, reducing_gap=3))
