"""An append-only JSONL file that survives a kill, and the manifest that says what it is for."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from lookhere.datasets.json_file import read_json
from lookhere.errors import InvalidInput

Record = dict[str, Any]


class Journal:
    """Holds the file's lock while it is open, so two runs cannot write to it at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise InvalidInput("out", f"cannot write {path}: {error.strerror}") from error
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise InvalidInput("out", f"another run is writing to {path}") from None

    def claim(self, manifest_path: Path, manifest: Record) -> None:
        """Start under `manifest`, or check that what is already written was made under it."""
        manifest = json.loads(json.dumps(manifest))
        if self.path.stat().st_size == 0:
            write_atomically(manifest_path, json.dumps(manifest, indent=2) + "\n")
            return
        if not manifest_path.exists():
            raise InvalidInput("out", f"{self.path} exists with no {manifest_path.name}; move it")
        stored = read_manifest(manifest_path, manifest["format_version"])
        for part in ("settings", "data", "models"):
            if change := next(_changes(part, stored.get(part), manifest[part]), None):
                raise InvalidInput(
                    "out", f"cannot resume {self.path}: {change}; undo that, or use another --out"
                )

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


def read_manifest(path: Path, newest_version: int) -> Record:
    manifest, _ = read_json(path)
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise InvalidInput(str(path), "is not a lookhere manifest")
    if version > newest_version:
        raise InvalidInput(str(path), f"has format version {version}; upgrade lookhere to read it")
    return dict(manifest)


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InvalidInput("out", f"cannot write {path}: {error.strerror}") from error


def _changes(name: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        # A model may move to another folder or machine; its revision says whether it changed.
        for key in sorted((before.keys() | now.keys()) - {"name", "device"}):
            yield from _changes(f"{name}.{key}", before.get(key), now.get(key))
    elif before != now:
        yield f"{name} was {json.dumps(before)[:80]} and is now {json.dumps(now)[:80]}"
