"""Planting faults in right labels, to fit the audit's scores and to measure it."""

import math
import random
from collections.abc import Mapping, Sequence

from lookhere.geometry import iou, shared_area
from lookhere.regions import Box, Size

_TRIES = 200
_SHIFTED_IOU = (0.15, 0.4)
_JITTER = 0.08  # of a side, for each edge of a duplicate
_MOST_COVERED = 0.1  # of a box on nothing, by any labelled box


def shifted(box: Box, size: Size, others: Sequence[Box], chance: random.Random) -> Box | None:
    """Moved in a random direction, and not onto one of `others`. None if there is no room."""
    for _ in range(_TRIES):
        angle, reach = chance.uniform(0, math.tau), chance.uniform(0.2, 0.8)
        x = box.x + reach * math.cos(angle) * box.width
        y = box.y + reach * math.sin(angle) * box.height
        moved = _rounded(Box(x, y, box.width, box.height).clipped(size))
        is_off = _SHIFTED_IOU[0] < iou(moved, box) < _SHIFTED_IOU[1]
        if is_off and all(iou(moved, other) < 0.5 for other in others):
            return moved
    return None


def doubled(box: Box, size: Size, chance: random.Random) -> Box:
    """As a second person would draw it."""
    sides = (box.width, box.height) * 2
    left, top, right, bottom = (chance.uniform(-_JITTER, _JITTER) * side for side in sides)
    again = Box(box.x + left, box.y + top, box.width - left + right, box.height - top + bottom)
    return _rounded(again.clipped(size))


def on_nothing(size: Size, labelled: Sequence[Box], chance: random.Random) -> Box | None:
    """A box of 40 to 200 pixels a side, away from all that is labelled."""
    for _ in range(_TRIES):
        width, height = (min(40 * 5 ** chance.random(), side) for side in size)
        x, y = chance.uniform(0, size[0] - width), chance.uniform(0, size[1] - height)
        box = _rounded(Box(x, y, width, height))
        if all(shared_area(box, other) < _MOST_COVERED * width * height for other in labelled):
            return box
    return None


def look_alikes(categories: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """For each of a COCO file's classes, the others of its supercategory."""
    supercategories = {each["name"]: each["supercategory"] for each in categories}
    alike = {}
    for name, group in supercategories.items():
        alike[name] = [n for n, other in supercategories.items() if other == group and n != name]
    return alike


def _rounded(box: Box) -> Box:
    return Box(*(round(value, 1) for value in box.xywh))
