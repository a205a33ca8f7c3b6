"""Writing what users keep, such as runs and checkpoints, so that a kill cannot damage it."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from lookhere.errors import InvalidInput


def write_atomically(path: Path, content: str | bytes) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InvalidInput("out", f"cannot write {path}: {error.strerror}") from error


def open_alone(path: Path) -> BinaryIO:
    """Open for appending, under a lock that ends when the file is closed or its process dies."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab", buffering=0)
    except OSError as error:
        raise InvalidInput("out", f"cannot write {path}: {error.strerror}") from error
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise InvalidInput("out", f"another run is writing to {path}") from None
    return file


def read_versioned(path: Path, newest_version: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInput(str(path), f"cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InvalidInput(str(path), f"is not valid JSON: {error}") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InvalidInput(str(path), "was not written by lookhere: it has no format_version")
    if version > newest_version:
        raise InvalidInput(str(path), f"has format version {version}; upgrade lookhere to read it")
    return dict(content)


def check_unchanged(
    resumed: Path, before: Mapping[str, Any], now: Mapping[str, Any], parts: Iterable[str]
) -> None:
    """Refuse to resume, naming the first thing in `parts` that differs."""
    for part in parts:
        if change := next(
            _changes(part, before.get(part), json.loads(json.dumps(now[part]))), None
        ):
            raise InvalidInput(
                "out", f"cannot resume {resumed}: {change}; undo that, or use another --out"
            )


def _changes(name: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for key in sorted(before.keys() | now.keys()):
            yield from _changes(f"{name}.{key}", before.get(key), now.get(key))
    elif before != now:
        yield f"{name} was {json.dumps(before)[:80]} and is now {json.dumps(now)[:80]}"
