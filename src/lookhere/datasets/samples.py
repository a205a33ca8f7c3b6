"""What a data set holds, whatever files it came from."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat
from lookhere.images import read_image_file
from lookhere.regions import Box, Size

logger = logging.getLogger(__name__)

# Ids are matched by their text, and written back as they came.
Id = int | float | str


def id_text(value: Id) -> str:
    """Data frames turn 7 into 7.0; both are the id "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def without_point(text: str) -> str:
    """In a column that has a blank, pandas writes 7 as 7.0."""
    return re.sub(r"\A(-?[0-9]+)\.0\Z", r"\1", text)


@dataclass(frozen=True)
class Annotation:
    """One labelled region. Its geometry is checked on use, so that a bad one fails alone."""

    id: Id
    category: str | None
    bbox: Any
    segmentation: Any = None
    is_crowd: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)  # its other fields or columns
    rotation: float = 0  # degrees clockwise. Once loaded, `bbox` is the box around the turned one
    note: str | None = None  # what its file says that is not used
    given_bbox: Any = None  # as it was written, where loading has converted `bbox`
    is_ignored: bool = False  # its data set leaves it out of scores: difficult, or to be ignored
    position: int = field(default=0, compare=False)  # among its file's regions or rows, from 0

    @property
    def numbers(self) -> list[Any] | None:
        """The four entries of `bbox`, if it has four."""
        is_box = isinstance(self.bbox, list | tuple) and len(self.bbox) == 4
        return list(map(_number, self.bbox)) if is_box else None

    def box(self) -> Box:
        if isinstance(self.bbox, InvalidInput):  # from bringing it into upright pixels
            raise self.bbox.with_traceback(None)
        if not (numbers := self.numbers):
            raise InvalidInput("bbox", f"{self.bbox!r} is not four numbers")
        return Box(*numbers)

    def note_within(self, size: Size | None) -> str | None:
        """How the box that is used in an image of this size differs from what the file says."""
        notes = [self.note]
        with suppress(InvalidInput):  # that is an error on use
            notes.append(self.box().clipping_note(size) if size else None)
        return "; ".join(filter(None, notes)) or None


@dataclass(frozen=True)
class Question:
    id: Id
    text: str
    answer: str | None = None  # the majority answer
    answers: tuple[str, ...] = ()  # every annotator's, where the file has them
    answer_type: str | None = None
    question_type: str | None = None


@dataclass
class Sample:
    """One image and all that is known about it. `size` is what its annotations assume."""

    id: Id
    path: Path
    size: Size | None = None
    annotations: list[Annotation] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    problem: InvalidInput | None = None  # why nothing can be done with this image
    name: str = ""  # its path below the data set's image folder, or else its file name
    outside: bool = False  # the labels name a file that is not in the data set or --image-dir
    label_file: Path | None = None  # in formats of one for each image. A background's is absent

    def __post_init__(self) -> None:
        self.name = self.name or self.path.name

    @cached_property
    def file_size(self) -> int | None:
        """None if the image is missing. A record's name may be one that no file could have."""
        return os.path.getsize(self.path) if os.path.isfile(self.path) else None

    def read(self) -> bytes:
        if self.problem:
            raise self.problem
        if not os.path.isfile(self.path):  # nor is a device or a pipe read, which may never end
            raise InvalidInput("image", f"cannot read {self.name}: there is no such file")
        return read_image_file(self.path, self.name)


@dataclass(frozen=True)
class LabelSource:
    """Where and how a data set's regions are written down."""

    kind: str  # "COCO", or a `label_search.Kind`
    path: Path  # the one file, or the folder in which they were sought
    box_format: BoxFormat
    class_files: Mapping[Path, Path] = field(default_factory=dict)  # YOLO's, by folder of labels


@dataclass(frozen=True)
class Dataset:
    """`digest` covers the annotation files, or the file names of a plain folder of images."""

    samples: list[Sample]
    categories: list[str]
    digest: str
    has_instances: bool
    synonyms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by category
    in_coco: Mapping[str, bool] = field(default_factory=dict)  # for categories that state it
    supercategories: Mapping[str, str] = field(default_factory=dict)  # likewise
    coco_file: Path | None = None  # where the regions are, if in that format
    image_dir: Path | None = None  # what the samples' names start from
    partly_labelled: bool = False  # only some classes are labelled in each image, as in LVIS
    class_ids: Mapping[int, str] = field(default_factory=dict)  # where its files number them
    backgrounds: Sequence[Sample] = ()  # YOLO's images with no label file, which show nothing
    source: LabelSource | None = None


def log_left_out(samples: Iterable[Sample], keeps_crowds: bool = False) -> None:
    """Say how many regions are not scored or trained on, because their labels say so."""
    crowds = ignored = 0
    for sample in samples:
        for annotation in sample.annotations:
            if annotation.is_ignored:
                ignored += 1
            elif annotation.is_crowd and not keeps_crowds:
                crowds += 1
    if crowds or ignored:
        logger.info("Regions left out: %d crowds, %d marked difficult or ignore", crowds, ignored)


def size_mismatch(sample: Sample, actual: tuple[int, int], if_turned: str) -> InvalidInput:
    assert sample.size
    return InvalidInput(
        "image",
        f"{sample.path.name} is {actual[0]} x {actual[1]}, but its record says "
        f"{sample.size[0]} x {sample.size[1]}{if_turned if sample.size == actual[::-1] else ''}",
    )


def _number(value: Any) -> Any:
    """Home-made files quote their numbers."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value
