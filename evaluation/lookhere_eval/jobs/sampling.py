"""Which boxes an experiment looks at."""

import hashlib
import math
import statistics
from collections.abc import Iterable, Sequence

from PIL import Image

from lookhere.datasets import Annotation, Id, Sample
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.images import encode_png
from lookhere.regions import Box

# The median box of COCO val2014, in pixels. A large box reaches it on both sides.
LARGE = (54.45, 62.85)
BOXES_PER_SIZE = 4


def valid_boxes(sample: Sample) -> list[tuple[Annotation, Box]]:
    """The boxes that can be scored: well formed, in the image, and with a category."""
    valid = []
    for annotation in sample.annotations:
        try:
            box = annotation.box()
            if sample.size:
                box.clipped(sample.size)
        except InvalidInput:
            continue
        if annotation.category:
            valid.append((annotation, box))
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
    shuffled = sorted(valid_boxes(sample), key=lambda pair: _rank(seed, sample.id, pair[0].id))
    single = [(annotation, box) for annotation, box in shuffled if not annotation.is_crowd]
    large = [pair for pair in single if reaches(pair[1], LARGE)]
    small = [pair for pair in single if not reaches(pair[1], LARGE)]
    return large[:BOXES_PER_SIZE] + small[:BOXES_PER_SIZE]


def draw_crops(samples: Iterable[Sample], seed: int, count: int) -> frozenset[tuple[str, str]]:
    """(image id, annotation id) of `count` of the drawn boxes, at random."""
    drawn = [
        (id_text(sample.id), id_text(annotation.id))
        for sample in samples
        for annotation, _ in draw_boxes(sample, seed)
    ]
    return frozenset(sorted(drawn, key=lambda ids: _rank(seed, "crop", *ids))[:count])


def crop(image: Image.Image, box: Box, margin: float) -> bytes:
    """The box as a PNG, grown on each side by `margin` of its width or height."""
    grow_x, grow_y = margin * box.width, margin * box.height
    grown = Box(box.x - grow_x, box.y - grow_y, box.width + 2 * grow_x, box.height + 2 * grow_y)
    x, y, width, height = grown.clipped(image.size).xywh
    corners = (math.floor(x), math.floor(y), math.ceil(x + width), math.ceil(y + height))
    return encode_png(image.crop(corners))


def _rank(seed: int, *ids: Id) -> bytes:
    """A random order that depends on neither the Python version nor the other images."""
    return hashlib.sha256(repr((seed, *map(id_text, ids))).encode()).digest()
