"""A file of lines, read as often as an export needs, and never held whole."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lookhere.errors import InvalidInput
from lookhere.stored.outputs import manifest_beside
from lookhere_eval.journal import ImageIndex, Manifest, Record, read_lines
from lookhere_eval.migrate import open_manifest, without_folders

# As JSON writes one. 007 is a code, and so is a run of digits too long for a float.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]{1,2})?")


@dataclass(frozen=True)
class Lines:
    """A line under `least` is unsure. `images` and `coco` are where the lines came from."""

    path: Path
    least: float = 0
    images: Path | None = None
    coco: Path | None = None
    manifest: Manifest = field(default_factory=dict)  # empty if the lines came without it

    @classmethod
    def of(cls, path: Path, least: float, images: Path | None, coco: Path | None) -> "Lines":
        """What is not given is as the manifest beside the file recorded it."""
        if not path.is_file():
            raise InvalidInput("lines", f"there is no file {path}")
        if next(read_lines(path), None) is None:
            raise InvalidInput("lines", f"{path} holds no line of `annotate` or `audit`")
        beside = manifest_beside(path)
        manifest = open_manifest(beside) if beside.exists() else {}
        source = manifest.get("source", {})
        if not images and source.get("images"):
            images = Path(source["images"])
        if not coco and source.get("coco"):
            coco = Path(source["coco"])
        return cls(path, least, images, coco, manifest)

    @property
    def inputs(self) -> list[Path]:
        """The files that an export is made from, but for the photos."""
        named = self.manifest.get("source", {}).get("files", {}).values()
        paths = [self.path, manifest_beside(self.path), self.coco, *named]
        return [Path(path) for path in paths if isinstance(path, Path | str)]

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.path)

    def all(self) -> Iterator[Record]:
        return (without_folders(line) for line, _ in read_lines(self.path))

    def __iter__(self) -> Iterator[Record]:
        """Those that are not unsure."""
        return (line for line in self.all() if not self.is_unsure(line))

    def by_image(self) -> Iterator[list[Record]]:
        """Each image's lines that are not unsure, wherever in the file they are."""
        for _, lines in self.index.read():
            if sure := [without_folders(line) for line in lines if not self.is_unsure(line)]:
                yield sure

    def typed(self, line: Record) -> Record:
        """With numbers in the user's columns of numbers, which CSV and XML hold as text."""
        if not self._numeric_columns or "columns" not in line:
            return line
        columns = dict(line["columns"])
        for name in self._numeric_columns.intersection(columns):
            columns[name] = json.loads(columns[name])
        return line | {"columns": columns}

    @cached_property
    def _numeric_columns(self) -> set[str]:
        numeric: dict[str, bool] = {}
        for line in () if self.coco else self.all():  # JSON has types of its own
            for name, value in line.get("columns", {}).items():
                is_number = isinstance(value, str) and bool(_NUMBER.fullmatch(value))
                numeric[name] = numeric.get(name, True) and is_number
        return {name for name, all_are in numeric.items() if all_are}

    def is_unsure(self, line: Record) -> bool:
        """A label that an audit doubts is never left out, however unsure the thing's name is."""
        if is_doubted(line):
            return False
        return (chance := confidence(line)) is not None and chance < self.least

    def photo(self, line: Record) -> Path | None:
        """Its image, if that is in the folder of images."""
        name = Path(str(line.get("file", "..")))
        if self.images is None or name.is_absolute() or ".." in name.parts:
            return None
        return self.images / name

    def need_photos(self) -> None:
        if not self.images:
            raise InvalidInput("image-dir", "the lines do not say where the photographs are")
        if not self.images.is_dir():
            problem = f"the photographs are not in {self.images}; say where they are"
            raise InvalidInput("image-dir", problem)

    def need_places(self) -> None:
        if "file" not in next(self.all()):
            raise InvalidInput(
                "lines",
                f"{self.path} has no files or boxes; run its `annotate` command again to add them",
            )


def is_doubted(line: Record) -> bool:
    if "finding" in line:
        return line["finding"] not in ("ok", None)
    return "category_probability" in line and line.get("label") != line.get("category")


def confidence(line: Record) -> float | None:
    """Of its name, of its answer, or that its box was rightly found."""
    chance: float | None = line.get("name_confidence", line.get("confidence", line.get("score")))
    return chance
