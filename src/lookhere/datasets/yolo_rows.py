"""What the numbers in a row of YOLO labels are.

Ultralytics writes a class; a box or a polygon; then any of keypoints, a score and a track id.
Nothing in the file says which, so the rows of a folder are judged together.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from globox import BoundingBox  # type: ignore[import-untyped]

from lookhere.datasets.label_search import row_values
from lookhere.datasets.samples import Annotation
from lookhere.datasets.text_file import read_text
from lookhere.errors import InvalidInput

_ROWS_TO_JUDGE = 200
_ROWS_TO_TELL_BARE_POINTS = 10  # a few polygons may fit a box by chance


@dataclass(frozen=True)
class RowFormat:
    keypoints: bool = False  # what follows the box is no polygon
    track_ids: bool = False  # a whole number at the end is no coordinate and no score


def numbered_rows(text: str) -> list[tuple[int, list[str]]]:
    lines = enumerate((line.strip("\ufeff\x1a \t") for line in text.splitlines()), 1)
    return [(number, row_values(line)) for number, line in lines if line and line[0] != "#"]


def row_format(paths: list[Path]) -> RowFormat:
    """From the first rows of a folder's files."""
    rows: list[list[float]] = []
    written = (values for path in paths for _, values in numbered_rows(read_text(path)[0]))
    for values in islice(written, _ROWS_TO_JUDGE):
        with suppress(ValueError):  # such a row fails alone, later
            rows.append([float(value) for value in values[1:]])
    longer = [row for row in rows if len(row) > 4 and np.isfinite(row).all()]
    ids = [row[-1] for row in longer if row[-1] >= 1 and row[-1].is_integer()]
    # A last 1 may also be a score, or a corner on the image's edge; but triangles are rare.
    are_ids = any(value > 1 for value in ids) or {len(row) for row in longer} == {6}
    return RowFormat(_have_keypoints(longer), are_ids and len(ids) > len(longer) / 2)


def _have_keypoints(rows: list[list[float]]) -> bool:
    """Poses have one length, and their points fill the box of the first four numbers."""
    lengths = {len(row) for row in rows}
    if not rows or max(lengths) - min(lengths) > 1:  # some rows may have a track id
        return False
    table = np.array([row[: min(lengths)] for row in rows])
    centres, sides, rest = table[:, None, :2], table[:, None, 2:4], table[:, 4:]
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():
        return True  # x, y and a flag for whether it is visible
    if rest.shape[1] < 6:
        return False
    # In a polygon, a number is most like the one two places on. With confidences, it is three.
    two_on, three_on = (abs(rest[:, step:] - rest[:, :-step]).mean() for step in (2, 3))
    width = 3 if three_on < two_on else 2
    count = rest.shape[1] // width
    if count < 3 or (width == 2 and len(rows) < _ROWS_TO_TELL_BARE_POINTS):
        return False
    points = rest[:, : count * width].reshape(len(rows), count, width)[..., :2]
    is_seen = points.any(axis=2, keepdims=True)  # a hidden point is written as 0, 0
    offsets = (points - centres) / np.maximum(sides, 1e-6) * is_seen
    inside = (abs(offsets) <= 0.6).all(axis=2)
    spread = np.ptp(offsets, axis=1).max(axis=1)
    return bool(inside.mean() >= 0.9 and np.median(spread) >= 0.5)


def read_row(values: list[str], form: RowFormat) -> Annotation:
    """The shape, in fractions of the image's sides, with its box as centre and size."""
    if len(values) < 5:
        raise InvalidInput("row", f"has {len(values)} values; a class and a box are 5")
    numbers = [float(value) for value in (values[1:5] if form.keypoints else values[1:])]
    extra: dict[str, float] = {}
    if form.track_ids and len(numbers) > 4 and numbers[-1] >= 1 and numbers[-1].is_integer():
        extra["track_id"] = int(numbers.pop())
    if len(numbers) % 2:
        extra["score"] = numbers.pop()
    if not all(-0.5 <= number <= 1.5 for number in numbers):
        raise InvalidInput("row", "has numbers that are not fractions of the image's sides")
    is_box = len(numbers) == 4
    read = BoundingBox.from_yolo_v5 if is_box else BoundingBox.from_yolo_seg
    box = read(" ".join(["0", *map(str, numbers)]), image_size=(1, 1))
    centred = [round(value, 12) for value in box.xywh]
    return Annotation(0, None, centred, None if is_box else [numbers], extra=extra)
