"""From regions to grids of cells."""

import math

import numpy as np
from numpy.typing import NDArray

from lookhere.errors import InvalidInput
from lookhere.regions import AttentionMap, Box, Cells, Grid, Mask, Point, Size

THESIS_SIDE = 14
# A point is a Gaussian whose deviation is this share of each side of the image.
_POINT_SPREAD = 0.04
_WINDOW_MASK_SIDE = 192
_RUNS_AT_ONCE = 2**15


def resample(weights: NDArray[np.floating], grid: Grid) -> Cells:
    """Move weights to another grid by area. Their sum is kept."""
    rows, columns = weights.shape
    if grid[0] * columns <= rows * grid[1]:  # the order with the smaller step between
        return _resampled_rows(_resampled_rows(weights, grid[0]).T, grid[1]).T
    return _resampled_rows(_resampled_rows(weights.T, grid[1]).T, grid[0])


def box_coverage(box: Box, size: Size, grid: Grid) -> Cells:
    """The share of each cell that the box covers."""
    x, y, width, height = box.clipped(size).xywh
    down = _covered(y / size[1], height / size[1], grid[0])
    across = _covered(x / size[0], width / size[0], grid[1])
    return np.outer(down, across)


def mask_coverage(mask: Mask, grid: Grid) -> Cells:
    """The share of each cell that the mask covers, in time that follows its runs and not its size.

    All that lies before a run's end is three rectangles from the top left corner. A run of ones
    is what lies before its end, less what lies before its start. The sums are whole, so exact.
    """
    ends = np.cumsum(mask.runs)[: len(mask.runs) // 2 * 2]
    table = np.zeros((grid[0] + 2) * (grid[1] + 2))
    for at in range(0, len(ends), _RUNS_AT_ONCE):
        column, row = np.divmod(ends[at : at + _RUNS_AT_ONCE], mask.height)
        sign = np.tile([-1, 1], len(row) // 2)
        rights = np.concatenate([column, np.minimum(column + 1, mask.width), column])
        bottoms = np.concatenate([np.full_like(row, mask.height), row, row])
        signs = np.concatenate([sign, sign, -sign])
        for down, heights in _between_edges(bottoms, mask.height, grid[0]):
            for across, widths in _between_edges(rights, mask.width, grid[1]):
                corners = down * (grid[1] + 2) + across
                table += np.bincount(corners, signs * heights * widths, table.size)
    from_the_far_corner = table.reshape(grid[0] + 2, -1)[:0:-1, :0:-1].cumsum(0).cumsum(1)
    covered: Cells = from_the_far_corner[:0:-1, :0:-1] / (mask.height * mask.width)
    return covered


def point_coverage(point: Point, size: Size, grid: Grid) -> Cells:
    """A soft spot whose highest cell is 1."""
    if not (0 <= point.x <= size[0] and 0 <= point.y <= size[1]):
        raise InvalidInput(
            "point", f"{point.x:g},{point.y:g} lies outside the {size[0]} x {size[1]} image"
        )
    down, across = (
        np.exp(-0.5 * (((np.arange(cells) + 0.5) / cells - centre) / _POINT_SPREAD) ** 2)
        for cells, centre in ((grid[0], point.y / size[1]), (grid[1], point.x / size[0]))
    )
    spot = np.outer(down / down.max(), across / across.max())
    return np.where(spot > 0.01, spot, 0)


def bounds(region: Box | Mask, size: Size) -> Box:
    """The box around a region, within the image."""
    if isinstance(region, Box):
        return region.clipped(size)
    ends = np.cumsum(region.runs)
    first, last = ends[:-1:2], ends[1::2] - 1  # of each run of ones
    first, last = first[last >= first], last[last >= first]
    left, right = first.min() // region.height, last.max() // region.height + 1
    if (first // region.height == last // region.height).all():
        top, bottom = (first % region.height).min(), (last % region.height).max() + 1
    else:  # a run that goes on in the next column touches both edges
        top, bottom = 0, region.height
    across, down = size[0] / region.width, size[1] / region.height
    return Box(left * across, top * down, (right - left) * across, (bottom - top) * down)


def shared_area(one: Box, other: Box) -> float:
    across = min(one.x + one.width, other.x + other.width) - max(one.x, other.x)
    down = min(one.y + one.height, other.y + other.height) - max(one.y, other.y)
    return max(across, 0) * max(down, 0)


def share_inside(box: Box, other: Box) -> float:
    """How much of `box` lies in `other`."""
    return shared_area(box, other) / (box.width * box.height)


def iou(one: Box, other: Box) -> float:
    """Intersection over union."""
    shared = shared_area(one, other)
    return shared / (one.width * one.height + other.width * other.height - shared)


def mask_within(mask: Mask, size: Size, window: Box) -> Mask | None:
    """The part of a mask that a window shows, sampled from its runs; None if it shows none."""
    steps = (np.arange(_WINDOW_MASK_SIDE) + 0.5) / _WINDOW_MASK_SIDE
    rows = ((window.y + steps * window.height) * mask.height / size[1]).astype(int)
    columns = ((window.x + steps * window.width) * mask.width / size[0]).astype(int)
    runs = np.searchsorted(np.cumsum(mask.runs), rows[:, None] + columns * mask.height, "right")
    return Mask.from_array(runs % 2) if (runs % 2).any() else None


def placed(weights: NDArray[np.floating], window: Box, size: Size) -> Cells:
    """Weights over a window as weights over the whole image, on a grid of the same shape."""

    def shares(cells: int, start: float, length: float) -> Cells:
        spans = [
            _covered(start + at * length / cells, length / cells, cells) for at in range(cells)
        ]
        return np.stack(spans, axis=1) / length

    down = shares(weights.shape[0], window.y / size[1], window.height / size[1])
    across = shares(weights.shape[1], window.x / size[0], window.width / size[0])
    result: Cells = down @ weights @ across.T
    return result


def thesis_cells(box: Box, size: Size) -> NDArray[np.bool_]:
    """The study's 14 x 14 mask: a cell is set if the box holds its sample pixel."""
    odd = 2 * np.arange(THESIS_SIDE) + 1
    xs, ys = (odd * side // (2 * THESIS_SIDE) for side in size)
    across = (math.floor(box.x) <= xs) & (xs <= math.floor(box.x + box.width))
    down = (math.floor(box.y) <= ys) & (ys <= math.floor(box.y + box.height))
    return np.outer(down, across)


def thesis_map(cells: NDArray[np.bool_]) -> Cells:
    """The softmax of a 0/1 mask: a mild bias, e to 1."""
    weights = np.exp(cells.astype(np.float64))
    result: Cells = weights / weights.sum()
    return result


def sliding_windows() -> list[AttentionMap]:
    """The study's probe: nine 5 x 5 windows on its 14 x 14 grid, in reading order."""
    starts = (0, 4, 9)
    window = np.full((5, 5), 1 / 25)
    return [
        AttentionMap(np.pad(window, ((top, 9 - top), (left, 9 - left))))
        for top in starts
        for left in starts
    ]


def _covered(start: float, length: float, cells: int) -> Cells:
    """How much of each cell lies in a span given as fractions of the whole."""
    edges = np.arange(cells + 1) - start * cells
    return np.diff(edges.clip(0, length * cells))


def _between_edges(
    positions: NDArray[np.int64], side: int, cells: int
) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """The grid's edges before and after each position, with its shares of them out of `side`."""
    edge, past = np.divmod(positions * cells, side)
    return [(edge, side - past), (edge + 1, past)]


def _resampled_rows(weights: NDArray[np.floating], rows: int) -> Cells:
    """The edges of both grids cut the height into strips, each within one row of either."""
    edges = np.arange(rows + 1) * len(weights)
    cuts = np.union1d(edges, np.arange(len(weights)) * rows)
    strips = weights[cuts[:-1] // rows] * (np.diff(cuts) / rows)[:, None]
    summed: Cells = np.add.reduceat(strips, np.searchsorted(cuts, edges[:-1]))
    return summed
