"""A JSONL file that is appended to, and survives a kill."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.stored.files import open_alone, replacing

Record = dict[str, Any]  # one line of a journal
Manifest = dict[str, Any]  # what its lines were made under

_OPENINGS = (b'{"image_id": ', b'{"kind": ')  # how the lines that jobs write begin


class Journal:
    """Holds the file's lock while it is open, so two runs cannot write to it at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open_alone(path)

    def truncate(self, size: int) -> None:
        """Keep `size` bytes, and end their last line, so that the next starts on its own."""
        if size < self.path.stat().st_size:
            self._file.truncate(size)
        with self.path.open("rb") as file:
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                self._write(b"\n")

    def append(self, records: Iterable[Record]) -> None:
        self._write(b"".join(map(_line, records)))

    def rewrite(self, records: Iterable[Record]) -> None:
        """Replace all lines at once. `records` may be read from this file meanwhile."""
        with replacing(self.path) as draft:
            with draft.open("wb") as file:
                file.writelines(map(_line, records))
            locked = open_alone(draft)
        self._file.close()
        self._file = locked

    def _write(self, content: bytes) -> None:
        data = memoryview(content)
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise InvalidInput(
                "out", f"cannot write {self.path}: {error.strerror}; run again to resume"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()


class ImageIndex:
    """Each image's records, wherever in the file they are. It holds only their places."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.places: dict[str, list[tuple[int, int]]] = {}  # by image id: starts and ends
        self.end = 0  # of the last whole record
        for record, end in read_lines(path):
            self.places.setdefault(id_text(record["image_id"]), []).append((self.end, end))
            self.end = end

    @property
    def is_torn(self) -> bool:
        with self._path.open("rb") as file:
            file.seek(self.end)
            return bool(file.read().strip())

    def read(self, images: Iterable[str] | None = None) -> Iterator[tuple[str, list[Record]]]:
        with self._path.open("rb") as file:
            for image in self.places if images is None else images:
                records = []
                for start, end in self.places[image]:
                    file.seek(start)
                    records.append(json.loads(file.read(end - start)))
                yield image, records


def read_lines(path: Path) -> Iterator[tuple[Record, int]]:
    """Each record, and the offset after it. A last line that a kill tore is left out."""
    offset = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            offset += len(line)
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if isinstance(record, dict) and "image_id" in record:
                yield record, offset
            elif file.peek(1) or not _is_torn(line):
                raise InvalidInput(f"{path}, line {number}", "is damaged: it is not a record")


def _is_torn(line: bytes) -> bool:
    written = line.rstrip(b"\0\r\n")  # a power cut may leave zeros
    return any(written.startswith(start) or start.startswith(written) for start in _OPENINGS)


def _line(record: Record) -> bytes:
    return (json.dumps(record) + "\n").encode()
