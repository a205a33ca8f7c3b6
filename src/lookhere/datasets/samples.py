"""What a data set holds, whatever files it came from."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.images import read_image_file
from lookhere.regions import Box, Size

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
        notes = [self.note] if self.note else []
        if size and (numbers := self.numbers):
            with suppress(InvalidInput, TypeError, OverflowError):  # that is an error on use
                x, y, width, height = numbers
                # Rounding often takes a box up to a pixel past the edge.
                if max(-x, -y, x + width - size[0], y + height - size[1]) > 1:
                    used = self.box().clipped(size)
                    notes.append(f"clipped to {','.join(f'{value:g}' for value in used.xywh)}")
        return "; ".join(notes) or None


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

    @cached_property
    def file_size(self) -> int | None:
        """None if the image is missing. A record's name may be one that no file could have."""
        return os.path.getsize(self.path) if os.path.isfile(self.path) else None

    def read(self) -> bytes:
        if self.problem:
            raise self.problem
        return read_image_file(self.path)


@dataclass(frozen=True)
class Dataset:
    """`digest` covers the annotation files, or the file names of a plain folder of images."""

    samples: list[Sample]
    categories: list[str]
    digest: str
    has_instances: bool
    synonyms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by category
    in_coco: Mapping[str, bool] = field(default_factory=dict)  # for categories that state it
    coco_file: Path | None = None  # where the regions are, if in that format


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
