"""The file that the review gallery downloads, and finding what each decision is about.

Ids alone cannot say that: many formats have none, and theirs shift when a row is added. So a
decision repeats its region, and holds hashes of its photo and of all of that photo's labels.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookhere.datasets import Annotation, Dataset, Sample
from lookhere.datasets.json_file import Entry, JsonFile
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.framing import Frame
from lookhere.images import image_orientation, image_size
from lookhere.regions import Box, Size
from lookhere.targets import Target
from lookhere_eval.identity import content_hash, image_hash, is_unlabelled
from lookhere_eval.jobs.annotator import Annotator
from lookhere_eval.journal import Record

FORMAT_VERSION = 1
KIND = "decisions"
ACTIONS = ("keep", "relabel", "delete", "move", "add")


@dataclass(frozen=True)
class Change:
    """`annotation` is None for an added region. `box` is in the pixels that the labels refer to."""

    action: str
    sample: Sample
    annotation: Annotation | None
    category: str | None = None  # of relabel and add
    box: Box | None = None  # of move and add
    size: Size = (1, 1)  # of the image, in those pixels

    def __str__(self) -> str:
        place = ",".join(f"{value:.0f}" for value in self.box.xywh) if self.box else ""
        if self.annotation is None:
            return f"added {self.category} at {place}"
        before = self.annotation.category or "region"
        if self.action == "relabel":
            return f"relabelled {before} as {self.category}"
        if self.action == "move":
            outline = ", which is now its outline too" if self.annotation.segmentation else ""
            return f"moved {before} to {place}{outline}"
        return f"{'deleted' if self.action == 'delete' else 'kept'} {before}"


def region_key(line: Mapping[str, Any]) -> str:
    """A region by what its labels say. JavaScript, or another tool, may turn 7.0 into 7."""
    box = line.get("bbox")
    numbers = [id_text(value) for value in box] if isinstance(box, list) else box
    return content_hash(numbers, line.get("category"))


def labels_hash(lines: Iterable[Record]) -> str:
    """Of all of one image's regions, in any order."""
    return content_hash(sorted(region_key(line) for line in lines if not is_unlabelled(line)))


class Decisions:
    def __init__(self, path: Path) -> None:
        self.path, file = path, JsonFile(path)
        version = file.content.get("format_version")
        if file.content.get("kind") != KIND or not isinstance(version, int):
            raise InvalidInput(str(path), "is not the decisions that a review gallery downloads")
        if version > FORMAT_VERSION:
            raise InvalidInput(str(path), f"has format version {version}; upgrade lookhere")
        self._head = Entry(str(path), file.content)
        self._entries = list(file.entries("decisions"))

    @property
    def reading(self) -> dict[str, Any]:
        """The fields of `DataFiles` that are no paths."""
        stated = {name: self._head.optional_text(name) for name in ("split", "box_format")}
        return stated | {"stored_frame": self._head.fields.get("stored_frame") is True}

    def places_of_lines(self) -> list[Path]:
        """Where the reviewed lines may be. Their manifest says where the data is."""
        name = Path(self._head.text("lines")).name
        return [Path(name), self.path.parent / name]

    def changes(self, dataset: Dataset, stored_frame: bool) -> list[Change]:
        """Refuses them all if any was made on other data."""
        samples = {id_text(s.id): s for s in (*dataset.samples, *dataset.backgrounds)}
        by_image: dict[str, list[Entry]] = {}
        for entry in self._entries:
            by_image.setdefault(entry.key("image_id"), []).append(entry)
        changes, problems = [], []
        for image, entries in by_image.items():
            if problem := _difference(samples.get(image), entries):
                problems.append(f"{entries[0].optional_text('file') or image} {problem}")
            else:
                changes += _changes(samples[image], entries, dataset.categories, stored_frame)
        if problems:
            more = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
            problem = f"{self.path} was made on other data: {problems[0]}{more}"
            raise InvalidInput("decisions", problem)
        return changes


def _labels_of(sample: Sample) -> list[Record]:
    return Annotator("regions", Target()).inputs(sample)


def _difference(sample: Sample | None, entries: list[Entry]) -> str | None:
    if sample is None:
        return "is not in this data set"
    if {entry.text("labels_hash") for entry in entries} != {labels_hash(_labels_of(sample))}:
        return "has other labels now"
    if seen := {entry.optional_text("image_hash") for entry in entries} - {None}:
        if sample.file_size is None:
            return "is missing"
        if seen != {image_hash(sample.read())}:
            return "is another photo now"
    return None


def _changes(
    sample: Sample, entries: list[Entry], classes: list[str], stored_frame: bool
) -> list[Change]:
    undecided: dict[str, list[Annotation]] = {}
    for line, region in zip(_labels_of(sample), sample.annotations, strict=True):
        undecided.setdefault(region_key(line), []).append(region)
    changes = []
    for entry in entries:
        if (action := entry.text("action")) not in ACTIONS:
            raise entry.error(f"{action!r} is not one of {', '.join(ACTIONS)}")
        if action == "keep" and entry.fields.get("was") is None:
            continue  # a box that the audit proposed, and the reviewer did not want
        annotation = None if action == "add" else _take(entry, undecided)
        category = entry.text("category") if action in ("relabel", "add") else None
        if category is not None and category not in classes:
            raise entry.error(f"{category!r} is not one of the data set's classes")
        if action in ("move", "add"):
            box, size = _placed(entry, sample, stored_frame)
            changes.append(Change(action, sample, annotation, category, box, size))
        else:
            changes.append(Change(action, sample, annotation, category))
    return changes


def _take(entry: Entry, undecided: dict[str, list[Annotation]]) -> Annotation:
    was = entry.fields.get("was")
    if not isinstance(was, dict) or not (alike := undecided.get(region_key(was))):
        raise entry.error("is about no region of its image, or about one that is already decided")
    own = entry.optional_text("annotation_id")
    # Only exact copies have one key, and there the id tells them apart.
    return alike.pop(next((at for at, each in enumerate(alike) if id_text(each.id) == own), -1))


def _placed(entry: Entry, sample: Sample, stored_frame: bool) -> tuple[Box, Size]:
    data, numbers = sample.read(), entry.fields.get("xywh")
    frame = Frame(image_size(data), image_orientation(data) if stored_frame else 1)
    if not isinstance(numbers, list) or len(numbers) != 4:
        raise entry.error(f"needs four numbers as 'xywh', and has {json.dumps(numbers)}")
    try:
        return frame.stored(Box(*numbers).clipped(frame.upright_size)), frame.size
    except InvalidInput as error:
        raise entry.error(str(error)) from None
