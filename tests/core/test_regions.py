import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from lookhere import (
    AttentionMap,
    Box,
    InvalidInput,
    Mask,
    Point,
    Policy,
    Steering,
    Target,
)
from lookhere.datasets.coco import segmentation_mask
from lookhere.framing import BoxFormat, Frame
from lookhere.geometry import mask_coverage, resample
from lookhere.policies import POLICY_KINDS

grids = st.tuples(st.integers(1, 30), st.integers(1, 30))
shapes = array_shapes(min_dims=2, max_dims=2, max_side=20)
masks = arrays(bool, shapes).filter(np.any)
numbers = st.floats() | st.integers() | st.floats(-700, 700)


@given(arrays(float, shapes, elements=st.floats(0, 1e6)), grids)
def test_resampling_keeps_the_sum(weights, grid):
    resampled = resample(weights, grid)
    assert resampled.shape == grid
    assert resampled.min() >= 0
    assert resampled.sum() == pytest.approx(weights.sum())


def test_a_box_weighs_each_cell_by_the_share_covered():
    weights = Target(Box(10, 0, 20, 10)).weights((40, 20), (2, 2))
    assert weights.tolist() == [[0.5, 0.5], [0, 0]]


@given(st.tuples(numbers, numbers, numbers, numbers), grids)
def test_any_four_numbers_give_a_map_or_an_input_error(values, grid):
    try:
        weights = Target(Box(*values)).weights((640, 480), grid)
    except InvalidInput as error:
        assert "box" in error.field  # noqa: PT017 - either outcome is right
    else:
        assert weights.min() >= 0
        assert weights.sum() == pytest.approx(1)


def test_a_box_past_the_edge_is_clipped_and_one_outside_is_refused():
    assert Box(26, 51, 613, 308).clipped((500, 332)) == Box(26, 51, 474, 281)
    with pytest.raises(InvalidInput, match="outside the 500 x 332 image"):
        Box(500, 51, 10, 10).clipped((500, 332))


def test_a_tiny_box_has_a_map():
    weights = Target(Box(300, 205, 10, 8)).weights((640, 480), (24, 24))
    assert weights[10, 11] == pytest.approx(1)


def test_several_regions_share_equally_and_avoided_ones_get_nothing():
    small, large = Box(0, 0, 10, 10), Box(20, 0, 20, 10)
    assert Target([small, large]).weights((40, 10), (1, 4)).tolist() == [[0.5, 0, 0.25, 0.25]]
    assert Target(avoid=large).weights((40, 10), (1, 4)).tolist() == [[0.5, 0.5, 0, 0]]
    with pytest.raises(InvalidInput, match="avoid"):
        Target(small, avoid=small).weights((40, 10), (1, 4))


def test_a_point_peaks_at_its_cell():
    weights = Target(Point(610, 30)).weights((640, 480), (24, 24))
    assert np.unravel_index(weights.argmax(), (24, 24)) == (1, 22)


def test_sharpening_is_a_power():
    target = Target(AttentionMap([[1, 3]]), steering=Steering(sharpen=2))
    assert target.weights((9, 9), (1, 2)) == pytest.approx(np.array([[0.1, 0.9]]))


@pytest.mark.parametrize(
    ("weights", "problem"),
    [
        ([[1, np.nan]], "NaN"),
        ([[1, -1]], "negative"),
        ([[0, 0]], "all zero"),
        ([1, 2], "2-D"),
        ([[1], [1, 2]], "one length"),
    ],
)
def test_a_bad_map_names_its_fault(weights, problem):
    with pytest.raises(InvalidInput, match=problem):
        AttentionMap(weights)


@given(masks, grids)
def test_masks_agree_with_pycocotools_and_with_their_pixels(pixels, grid):
    encoded = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    mask = segmentation_mask({**encoded, "counts": encoded["counts"].decode()}, (1, 1))
    assert mask == Mask.from_array(pixels)
    assert (mask.to_array() == pixels).all()
    expected = resample(pixels.astype(float), grid) * np.prod(grid) / pixels.size
    assert mask_coverage(mask, grid) == pytest.approx(expected, abs=1e-9)


def test_a_crowd_mask_runs_down_the_columns():
    mask = segmentation_mask({"size": [2, 3], "counts": [1, 2, 3]}, (3, 2))
    assert mask.to_array().astype(int).tolist() == [[0, 1, 0], [1, 0, 0]]


def test_a_polygon_fills_its_inside():
    mask = segmentation_mask([[2, 1, 6, 1, 6, 4, 2, 4]], (8, 5)).to_array()
    assert mask.sum() == 12
    assert mask[1:4, 2:6].all()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("xywh", (20, 10, 40, 30)),
        ("XYXY", (20, 10, 60, 40)),
        ("cxcywh", (40, 25, 40, 30)),
        ("xywh-normalised", (0.25, 0.25, 0.5, 0.75)),
        ("xyxy-normalized", (0.25, 0.25, 0.75, 1)),
    ],
)
def test_box_formats(name, values):
    assert BoxFormat.parse(name).box(values, (80, 40)) == Box(20, 10, 40, 30)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_stored_regions_turn_as_the_pixels_do(orientation):
    stored = np.zeros((20, 40), np.uint8)
    stored[2:7, 5:15] = 255
    image = Image.fromarray(stored)
    image.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(image)
    frame = Frame(upright.size, orientation)
    left, top, right, bottom = upright.getbbox()
    assert frame.size == (40, 20)
    assert frame.upright(Box(5, 2, 10, 5)) == Box(left, top, right - left, bottom - top)
    assert frame.upright(Point(10, 4.5)) == Point((left + right) / 2, (top + bottom) / 2)
    assert frame.upright(Mask.from_array(stored)) == Mask.from_array(np.asarray(upright))
    assert frame.upright(AttentionMap(stored)) == AttentionMap(np.asarray(upright))


@given(
    st.text(max_size=12)
    | st.from_regex(r"(limited|additive|tapered)-[-+.e0-9]{0,6}", fullmatch=True)
)
def test_any_policy_text_round_trips_or_is_an_input_error(text):
    try:
        policy = Policy.parse(text)
    except InvalidInput as error:
        assert error.field == "policy"  # noqa: PT017
    else:
        assert policy.kind in POLICY_KINDS
        assert Policy.parse(str(policy)) == policy
        assert 1 >= policy.strength(1) >= policy.strength(9) >= 0


def test_the_tapered_policy_eases_after_its_steps():
    assert [Policy.parse(" Tapered-2").strength(step) for step in (1, 2, 3, 9)] == [1, 1, 0.4, 0.4]
