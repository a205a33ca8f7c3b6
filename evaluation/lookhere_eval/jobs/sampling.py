"""Which boxes, points and images an experiment looks at."""

import hashlib
import math
import statistics
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress

import numpy as np
from PIL import Image

from lookhere.datasets import Annotation, Dataset, Id, Sample
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.images import encode_png
from lookhere.regions import Box, Mask, Point, Size
from lookhere_eval.scoring.mentions import plain
from lookhere_eval.scoring.synonyms import SYNONYMS

# The median box of COCO val2014, in pixels. A large box reaches it on both sides.
LARGE = (54.45, 62.85)
BOXES_PER_SIZE = 4
_LEAST_AREA_OUTSIDE_COCO = 32 * 32

Key = tuple[str, ...]  # as text: an image's id, then any annotation's


def usable_box(annotation: Annotation, size: Size | None) -> Box:
    """Raises unless the box is well formed and, where the size is known, in the image."""
    box = annotation.box()
    if size:
        box.clipped(size)
    return box


def labelled_box(annotation: Annotation, size: Size | None) -> Box:
    box = usable_box(annotation, size)
    if not annotation.category:
        raise InvalidInput("category", "is missing, or is not among the categories")
    return box


def valid_boxes(sample: Sample) -> list[tuple[Annotation, Box]]:
    """The boxes that can be scored."""
    valid = []
    for annotation in sample.annotations:
        if not annotation.is_ignored:
            with suppress(InvalidInput):
                valid.append((annotation, labelled_box(annotation, sample.size)))
    return valid


def median_size(boxes: Sequence[Box]) -> tuple[float, float]:
    if not boxes:
        return 0, 0
    widths, heights = zip(*((box.width, box.height) for box in boxes), strict=True)
    return statistics.median(widths), statistics.median(heights)


def reaches(box: Box, size: Sequence[float]) -> bool:
    return box.width >= size[0] and box.height >= size[1]


def draw_boxes(sample: Sample, seed: int) -> list[tuple[Annotation, Box]]:
    """Up to four large and four small boxes at random, and no crowds."""
    single = _shuffled(sample, seed)
    large = [pair for pair in single if reaches(pair[1], LARGE)]
    small = [pair for pair in single if not reaches(pair[1], LARGE)]
    return large[:BOXES_PER_SIZE] + small[:BOXES_PER_SIZE]


def categories_outside_coco(dataset: Dataset) -> frozenset[str]:
    """As the data set says, or else by name."""
    return frozenset(
        name
        for name in dataset.categories
        if not dataset.in_coco.get(name, plain(name) in SYNONYMS)
    )


def draw_outside_coco(sample: Sample, seed: int, outside: Set[str]) -> list[tuple[Annotation, Box]]:
    """Up to four boxes at random of the `outside` categories, none tiny or on a box of COCO's."""
    return [
        (annotation, box)
        for annotation, box in _shuffled(sample, seed)
        if annotation.category in outside
        and not annotation.extra.get("coco_box")
        and box.width * box.height >= _LEAST_AREA_OUTSIDE_COCO
    ][:BOXES_PER_SIZE]


def draw(keys: Iterable[Key], count: int, seed: int, purpose: str) -> frozenset[Key]:
    """`count` of the keys at random. Each purpose gets a draw of its own."""
    return frozenset(sorted(keys, key=lambda ids: _rank(seed, purpose, *ids))[:count])


def draw_point(box: Box, mask: Mask | None, size: Size, seed: int, *ids: Id) -> Point:
    """A random pixel of the mask; with none, a spot in the middle third of the box."""
    digest = _rank(seed, "point", *ids)
    first, second = (int.from_bytes(digest[at : at + 4]) / 2**32 for at in (0, 4))
    if mask is None:
        x, y, width, height = box.clipped(size).xywh
        return Point(x + width * (1 + first) / 3, y + height * (1 + second) / 3)
    # From the runs, as a phone photo's mask is large in pixels.
    ends, inside = np.cumsum(mask.runs)[1::2], np.cumsum(mask.runs[1::2])
    chosen = int(first * inside[-1])
    run = np.searchsorted(inside, chosen, side="right")
    column, row = divmod(int(ends[run] - inside[run]) + chosen, mask.height)
    return Point((column + 0.5) * size[0] / mask.width, (row + 0.5) * size[1] / mask.height)


def crop(image: Image.Image, box: Box, margin: float) -> bytes:
    """The box as a PNG, grown on each side by `margin` of its width or height."""
    grow_x, grow_y = margin * box.width, margin * box.height
    grown = Box(box.x - grow_x, box.y - grow_y, box.width + 2 * grow_x, box.height + 2 * grow_y)
    x, y, width, height = grown.clipped(image.size).xywh
    corners = (math.floor(x), math.floor(y), math.ceil(x + width), math.ceil(y + height))
    return encode_png(image.crop(corners))


def _shuffled(sample: Sample, seed: int) -> list[tuple[Annotation, Box]]:
    single = (pair for pair in valid_boxes(sample) if not pair[0].is_crowd)
    return sorted(single, key=lambda pair: _rank(seed, sample.id, pair[0].id))


def _rank(seed: int, *ids: Id) -> bytes:
    """A random order that depends on neither the Python version nor the other images."""
    return hashlib.sha256(repr((seed, *map(id_text, ids))).encode()).digest()
