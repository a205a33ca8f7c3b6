"""What a data set holds, whatever files it came from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.regions import Box, Size

# Ids are matched by their text, and written back as they came.
Id = int | float | str


def id_text(value: Id) -> str:
    """Data frames turn 7 into 7.0; both are the id "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(frozen=True)
class Annotation:
    """One labelled region. Its geometry is checked on use, so that a bad one fails alone."""

    id: Id
    category: str | None
    bbox: Any
    segmentation: Any = None
    is_crowd: bool = False

    def box(self) -> Box:
        if not isinstance(self.bbox, list | tuple) or len(self.bbox) != 4:
            raise InvalidInput("bbox", f"{self.bbox!r} is not [x, y, width, height]")
        return Box(*map(_number, self.bbox))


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


@dataclass(frozen=True)
class Dataset:
    """`digest` covers the annotation files, or the file names of a plain folder of images."""

    samples: list[Sample]
    categories: list[str]
    digest: str
    has_instances: bool


def _number(value: Any) -> Any:
    """Home-made files quote their numbers."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value
