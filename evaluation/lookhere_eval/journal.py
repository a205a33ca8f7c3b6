"""An append-only JSONL file that survives a kill, and the manifest that says what it is for."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from lookhere.errors import InvalidInput
from lookhere.stored_files import check_unchanged, open_alone, read_versioned, write_atomically

Record = dict[str, Any]


class Journal:
    """Holds the file's lock while it is open, so two runs cannot write to it at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open_alone(path)

    def claim(self, manifest_path: Path, manifest: Record) -> None:
        """Start under `manifest`, or check that what is already written was made under it."""
        if self.path.stat().st_size == 0:
            write_atomically(manifest_path, json.dumps(manifest, indent=2) + "\n")
            return
        if not manifest_path.exists():
            raise InvalidInput("out", f"{self.path} exists with no {manifest_path.name}; move it")
        stored = read_versioned(manifest_path, manifest["format_version"])
        check_unchanged(self.path, stored, manifest, ("settings", "data", "models"))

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
