import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from lookhere import AttentionMap, Box
from lookhere_services.pipeline.hot_spots import cleaned, hot_spot

maps = arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=30)).filter(np.any)


def test_a_lone_hot_cell_loses_to_a_thing():
    weights = np.full((24, 24), 0.01)
    weights[4:10, 2:8], weights[20, 20] = 1, 8
    assert hot_spot(weights, (240, 240)).x > 150
    assert hot_spot(cleaned(AttentionMap(weights)), (240, 240)) == Box(20, 40, 60, 60)


@given(maps, st.tuples(st.integers(1, 999), st.integers(1, 999)))
def test_any_map_has_a_spot_inside_the_image(weights, size):
    cells = cleaned(AttentionMap(weights))
    assert cells.sum() == pytest.approx(1)
    spot = hot_spot(cells, size)
    assert spot.clipped(size).xywh == pytest.approx(spot.xywh)
