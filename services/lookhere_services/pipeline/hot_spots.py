"""Where an answerer's attention map points, once its stray cells are gone."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lookhere.geometry import bounds, resample
from lookhere.regions import AttentionMap, Box, Cells, Mask, Size

GRID = (24, 24)
_OVER_NEIGHBOURS = 3  # a cell keeps at most this many times its third hottest neighbour
_IN_THE_SPOT = 0.35  # of the smoothed map's peak
_SMOOTHING = np.outer([1, 2, 1], [1, 2, 1]) / 16


def cleaned(attention: AttentionMap) -> Cells:
    """The map on `GRID`, summing to 1, with lone hot cells cooled.

    A vision transformer keeps notes on the whole image in a few cells of bare floor or sky. They
    draw attention whatever is asked, but their neighbours do not, unlike those on a thing.
    """
    cells = resample(attention.weights, GRID)
    third_neighbour = np.sort(_neighbourhoods(cells).reshape(*GRID, 9))[..., -4]
    capped = np.minimum(cells, _OVER_NEIGHBOURS * third_neighbour)
    # A map that is nothing but lone cells means them.
    kept = capped if capped.sum() >= cells.sum() / 2 else cells
    shares: Cells = kept / kept.sum()
    return shares


def hot_spot(cells: Cells, size: Size) -> Box:
    """The box around the hot cells that are joined to the hottest."""
    smooth = (_neighbourhoods(cells) * _SMOOTHING).sum((2, 3))
    is_hot = smooth >= _IN_THE_SPOT * smooth.max()
    spot = np.zeros(cells.shape, bool)
    spot.flat[smooth.argmax()] = True
    while ((grown := _neighbourhoods(spot).any((2, 3)) & is_hot) != spot).any():
        spot = grown
    return bounds(Mask.from_array(spot), size)


def _neighbourhoods(cells: np.ndarray) -> np.ndarray:
    """(rows, columns, 3, 3): each cell amid its neighbours, with zeros beyond the edge."""
    return sliding_window_view(np.pad(cells, 1), (3, 3))
