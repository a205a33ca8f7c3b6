"""A file of lines, read as often as an export needs, and never held whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.stored_files import read_versioned
from lookhere_eval.jobs.annotate import FORMAT_VERSION, manifest_path
from lookhere_eval.journal import Record, read_lines


@dataclass(frozen=True)
class Lines:
    """A line under `least` is unsure. `images` and `coco` are where the lines came from."""

    path: Path
    least: float = 0
    images: Path | None = None
    coco: Path | None = None

    @classmethod
    def of(cls, path: Path, least: float, images: Path | None, coco: Path | None) -> "Lines":
        """What is not given is as the manifest beside the file recorded it."""
        if not path.is_file():
            raise InvalidInput("lines", f"there is no file {path}")
        if next(read_lines(path), None) is None:
            raise InvalidInput("lines", f"{path} holds no line of `annotate` or `audit`")
        beside = manifest_path(path)
        source = read_versioned(beside, FORMAT_VERSION).get("source", {}) if beside.exists() else {}
        images = images or (Path(source["images"]) if source.get("images") else None)
        return cls(
            path, least, images, coco or (Path(source["coco"]) if source.get("coco") else None)
        )

    def all(self) -> Iterator[Record]:
        return (line for line, _ in read_lines(self.path))

    def __iter__(self) -> Iterator[Record]:
        """Those that are not unsure."""
        return (line for line in self.all() if not self.is_unsure(line))

    def by_image(self) -> Iterator[list[Record]]:
        return (list(own) for _, own in groupby(self, lambda line: id_text(line["image_id"])))

    def is_unsure(self, line: Record) -> bool:
        return (chance := confidence(line)) is not None and chance < self.least

    def need_places(self) -> None:
        if "file" not in next(self.all()):
            raise InvalidInput(
                "lines",
                f"{self.path} has no files or boxes, as release 0.1.0 wrote none; export it as "
                "csv or parquet, or as coco with --instances-file",
            )


def confidence(line: Record) -> float | None:
    """Of its name, or of its answer."""
    chance: float | None = line.get("name_confidence", line.get("confidence"))
    return chance


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """A file to write, which becomes `out` only once it is whole."""
    draft = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(out)
    except OSError as error:
        raise InvalidInput("out", f"cannot write {out}: {error.strerror or error}") from error
    finally:
        if draft.exists():
            draft.unlink()
