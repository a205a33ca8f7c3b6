"""Writing what users keep, such as runs and checkpoints, so that a kill cannot damage it."""

import fcntl
import json
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from lookhere.errors import InvalidInput


@contextmanager
def replacing(path: Path, field: str = "out") -> Iterator[Path]:
    """A draft to fill, which takes the place of `path` once it is whole.

    A link is followed, and the permissions of the file that was there are kept.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".lookhere-{secrets.token_hex(8)}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        before = target.stat() if target.exists() else None
        draft.touch(0o600 if before else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        if before:
            with suppress(PermissionError):  # only root may give a file to another user
                os.chown(draft, -1, before.st_gid)
                os.chown(draft, before.st_uid, -1)
            draft.chmod(stat.S_IMODE(before.st_mode))
        draft.replace(target)
    except OSError as error:
        raise InvalidInput(field, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    """For a file whose place is known to be ours. One that a user names is an `Output`."""
    with replacing(path) as draft:
        draft.write_bytes(as_bytes(content))


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def open_alone(path: Path) -> BinaryIO:
    """Open for appending, under a lock that ends when the file is closed or its process dies."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab", buffering=0)
    except OSError as error:
        raise InvalidInput("out", f"cannot write {path}: {error.strerror}") from error
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The run that held the lock may have replaced the file since it was opened here.
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
    file.close()
    raise InvalidInput("out", f"another run is writing to {path}")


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
        was, is_now = json.loads(json.dumps([before.get(part), now[part]]))  # tuples become lists
        if change := next(_changes(part, was, is_now), None):
            raise InvalidInput(
                "out", f"cannot resume {resumed}: {change}; undo that, or use another --out"
            )


def _changes(name: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for key in sorted(before.keys() | now.keys()):
            yield from _changes(f"{name}.{key}", before.get(key), now.get(key))
    elif before != now:
        was, is_now = ("unset" if v is None else json.dumps(v)[:80] for v in (before, now))
        yield f"{name} was {was} and is now {is_now}"
