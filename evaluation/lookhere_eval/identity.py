"""What a result was made from, by content: ids and file names may come to mean something else."""

import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from lookhere.datasets import Annotation, Sample
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere_eval.journal import Record

_DIGITS = 16  # of a SHA-256; it is compared only with the hash of the same id
# In the lines of `annotate --describe`: how many things their image has. They count from 1.
THING_COUNT = "image_regions"


def image_hash(image: bytes) -> str:
    return hashlib.sha256(image).hexdigest()[:_DIGITS]


def file_hashes(paths: Mapping[str, Path]) -> dict[str, str | None]:
    """`image_hash` of each file; None where it cannot be read."""

    def file_hash(path: Path) -> str | None:
        with suppress(OSError, ValueError):
            if path.is_file():
                with path.open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
        return None

    with ThreadPoolExecutor(8) as threads:
        return dict(zip(paths, threads.map(file_hash, paths.values()), strict=True))


def content_hash(*values: Any) -> str:
    try:
        text = json.dumps(values, default=_plain)
    except (TypeError, ValueError, RecursionError):  # such a record also fails on use
        text = ""
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


def region_hashes(sample: Sample, masks: bool, together: bool) -> list[str]:
    """For each annotation, a hash of what its line depends on."""
    hashes = []
    for annotation in sample.annotations:
        outline = annotation.segmentation if points_with_mask(annotation, masks) else None
        hashes.append(content_hash(_box(annotation), outline, annotation.category))
    if together:  # "on the left" and "duplicate" depend on the other regions
        of_all = content_hash(sorted(hashes))
        return [content_hash(own, of_all) for own in hashes]
    return hashes


def points_with_mask(annotation: Annotation, masks: bool) -> bool:
    return masks or bool(annotation.bbox in (None, []) and annotation.segmentation)


def item_of(line: Record) -> str:
    """What tells a line of `annotate` from the others of its image."""
    item: Any = line.get("annotation_id", line.get("question_id", ""))
    return "" if item is None else id_text(item)


def is_unlabelled(line: Record) -> bool:
    """Whether a line of `audit` is of no region: of a missing one, or of an image with none."""
    return line.get("annotation_id", "") is None


def is_described(line: Record) -> bool:
    return THING_COUNT in line


def has_every_thing(lines: list[Record]) -> bool:
    """Whether the lines of one described image are all there, once each."""
    count = lines[0].get(THING_COUNT)
    if not isinstance(count, int) or len(lines) != max(count, 1):
        return False
    return {item_of(line) for line in lines} == set(map(str, range(min(count, 1), count + 1)))


def repeats_the_same(line: Record, current: Record) -> bool:
    """By the input that a line repeats. It stands in where there is no hash to compare."""
    compared = [key for key in ("bbox", "category", "question") if key in line]
    return all(line[key] == current.get(key) for key in compared)


def _box(annotation: Annotation) -> Any:
    """Saving a file from another tool may turn 7 into 7.0."""
    with suppress(InvalidInput):
        return [float(value) for value in annotation.box().xywh]
    return annotation.bbox


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
