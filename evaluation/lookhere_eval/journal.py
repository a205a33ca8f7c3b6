"""An append-only JSONL file that survives a kill."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from lookhere.errors import InvalidInput
from lookhere.stored_files import open_alone

Record = dict[str, Any]  # one line of a journal
Manifest = dict[str, Any]  # what its lines were made under


class Journal:
    """Holds the file's lock while it is open, so two runs cannot write to it at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open_alone(path)

    def truncate(self, size: int) -> None:
        self._file.truncate(size)

    def append(self, records: Iterable[Record]) -> None:
        data = memoryview("".join(json.dumps(record) + "\n" for record in records).encode())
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


def read_lines(path: Path) -> Iterator[tuple[Record, int]]:
    """Each whole line, and the offset after it. A torn last line is left out."""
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
            is_record = isinstance(record, dict) and "image_id" in record
            if not line.endswith(b"\n") or (not is_record and not file.peek(1)):
                return
            if not is_record:
                raise InvalidInput(f"{path}, line {number}", "is damaged: it is not a record")
            yield record, offset
