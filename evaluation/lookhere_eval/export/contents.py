"""What a new data set is made of: the lines' regions, and what their own data set adds to them.

Lines know nothing of unused classes, of class ids, or of images with no regions.
"""

import logging
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from lookhere.datasets import Dataset
from lookhere.datasets.label_search import Kind
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.images import image_size
from lookhere_eval.export.lines import Lines
from lookhere_eval.identity import is_described, is_unlabelled
from lookhere_eval.journal import Record
from lookhere_eval.manifests import classes_record

logger = logging.getLogger(__name__)

_NO_CLASS = "object"
_MOST_YOLO_CLASSES = 10_000  # a larger id is a code, and no place in a list


class Contents:
    """`dataset` is the one that the lines were made from, if it is still there."""

    def __init__(self, lines: Lines, dataset: Dataset | None) -> None:
        lines.need_places()
        self.lines, self.dataset = lines, dataset
        recorded = lines.manifest.get("source", {}).get("classes")
        self._classes = classes_record(dataset) if dataset else recorded or {}

    def images(self) -> Iterator[tuple[Record, list[Record]]]:
        """A record of each image that could be read, with the lines of its regions."""
        for _, own in self.lines.index.read():
            if seen := next((line for line in own if "image_width" in line), None):
                yield seen, [self.lines.typed(line) for line in own if self._is_region(line)]
        for image in self._without_lines:
            yield image, []

    def class_of(self, line: Record) -> str:
        if line.get("category"):
            return str(line["category"])
        if self.lines.is_unsure(line):
            return _NO_CLASS
        return line.get("name" if is_described(line) else "label") or _NO_CLASS

    def coco_classes(self) -> dict[int, str]:
        """By id. YOLO counts from 0, and COCO from 1."""
        shift = self._classes.get("kind") == Kind.YOLO
        return self._completed({number + shift: name for number, name in self._numbered()}, 1)

    def yolo_classes(self) -> dict[int, str]:
        """By number, with no gap, which Ultralytics would refuse."""
        numbered = dict(self._numbered())
        count = max(numbered, default=-1) + 1
        # COCO and CVAT list all their classes, so a class's place is the same in every split.
        if self._classes.get("kind") in (Kind.YOLO, Kind.REGIONS) and count <= _MOST_YOLO_CLASSES:
            names = {number: numbered.get(number, str(number)) for number in range(count)}
        else:
            names = dict(enumerate(numbered[number] for number in sorted(numbered)))
        return self._completed(names, 0)

    def _is_region(self, line: Record) -> bool:
        """A search's score is of the box itself, so a box under the threshold goes."""
        is_unlikely = "score" in line and self.lines.is_unsure(line)
        return "xywh" in line and not is_unlabelled(line) and not is_unlikely

    def _numbered(self) -> list[tuple[int, str]]:
        return [(number, name) for number, name in self._classes.get("ids", [])]

    def _completed(self, names: dict[int, str], first: int) -> dict[int, str]:
        """Classes with no id follow in alphabetical order, which no order of rows can change."""
        used = {self.class_of(line) for _, regions in self.images() for line in regions}
        others = used.union(self._classes.get("names", [])) - set(names.values())
        return names | dict(enumerate(sorted(others), max(names, default=first - 1) + 1))

    @cached_property
    def _without_lines(self) -> list[Record]:
        """The images with no regions, as far as the job's --limit reached."""
        root = self.lines.manifest.get("source", {}).get("images") or self.lines.images
        if not self.dataset or not root:
            return []
        limit = self.lines.manifest.get("data", {}).get("limit")
        images = []
        for sample in [*self.dataset.samples, *self.dataset.backgrounds][:limit]:
            if sample.annotations or id_text(sample.id) in self.lines.index.places:
                continue
            path = Path(os.path.abspath(sample.path))
            name = path.relative_to(root).as_posix() if path.is_relative_to(root) else sample.name
            try:
                # A record's size may be that of the photo as stored, before EXIF turns it.
                recorded = sample.size if sample.file_size is None else None
                width, height = recorded or image_size(sample.read())
            except InvalidInput as error:
                logger.warning("%s is left out (%s)", name, error)
                continue
            size = {"image_width": width, "image_height": height}
            images.append({"image_id": sample.id, "file": name, **size})
        return images


def numbers_by_name(classes: dict[int, str]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, name in classes.items():
        if numbers.setdefault(name, number) != number:
            logger.warning("Two classes are called %r; all of their regions get the first", name)
    return numbers
