"""The files that commands make for a user, and telling them from everyone else's.

Each output gets a stamp: a file of the same name in the hidden folder `.lookhere` beside it, with
its kind and its hash. An output that has been edited no longer fits its stamp, and is the user's.
"""

import filecmp
import hashlib
import json
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lookhere.errors import InvalidInput
from lookhere.stored.files import as_bytes, read_versioned, replacing, write_atomically
from lookhere.stored.unstamped import is_drawn_overlay, kind_by_content

Kind = Literal["export", "overlay", "report", "archive"]
_FOLDER = "folder"  # the kind in an `OutputFolder`'s stamp

FORMAT_VERSION = 1
STAMPS = ".lookhere"
_MANIFEST = re.compile(rb'"lookhere_version"\s*:')


@dataclass(frozen=True)
class Output:
    """It replaces only an unedited output of the same kind, and never one of `inputs`."""

    path: Path
    kind: Kind
    inputs: Sequence[Path] = ()
    field: str = "out"  # the flag that named it

    def check(self) -> None:
        """Refuse now what `writing` would refuse after the work is done."""
        check_not_an_input(self.path, self.inputs, self.field)
        if problem := self._why_not():
            raise InvalidInput(self.field, f"{self.path} {problem}; move it, or use another name")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A draft to fill. If that fails, what was at `path` stays as it was."""
        check_not_an_input(self.path, self.inputs, self.field)
        if not os.path.isfile(self.path):
            self.check()
        with replacing(self.path, self.field) as draft:
            yield draft
            if self._why_not() and filecmp.cmp(draft, self.path, shallow=False):
                return  # the same bytes again lose nothing
            self.check()
            # With the old hash too, or a kill before the draft is in place would disown that file.
            hashes = [_hash(path) for path in (draft, self.path) if path.exists()]
            stamp = {"format_version": FORMAT_VERSION, "kind": self.kind, "sha256": hashes}
            write_atomically(_stamp_path(self.path), json.dumps(stamp) + "\n")

    def write(self, content: str | bytes) -> None:
        with self.writing() as draft:
            draft.write_bytes(as_bytes(content))

    def _why_not(self) -> str | None:
        if not os.path.exists(self.path):
            return None
        if not self.path.is_file():
            return "is not a file"
        if not os.access(self.path, os.R_OK | os.W_OK):
            return "is write-protected"
        if self.path.stat().st_size == 0 or _kind(self.path) == self.kind:
            return None
        if _stamp_path(self.path).exists():
            if _kind(self.path) is None:
                return "has been changed since lookhere wrote it"
        elif self.kind == "overlay" and is_drawn_overlay(self.path):
            return None
        return f"exists, and is no {self.kind} that lookhere wrote"


@dataclass(frozen=True)
class OutputFolder:
    """It replaces only an empty folder or an unedited output, and none that holds an input."""

    path: Path
    inputs: Sequence[Path] = ()

    def check(self) -> None:
        target = Path(os.path.realpath(self.path))
        for source in self.inputs:
            if Path(os.path.realpath(source)).is_relative_to(target):
                problem = f"{self.path} holds an input of this command; use another folder"
                raise InvalidInput("out", problem)
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return
        if not target.is_dir():
            problem = "is not a folder"
        elif not (stamp := _folder_stamp(target)):
            problem = "exists, and is no folder that lookhere wrote"
        elif _listing_hash(target) not in stamp.get("sha256", ()):
            problem = "has been changed since lookhere wrote it"
        else:
            return
        raise InvalidInput("out", f"{self.path} {problem}; move it, or use another name")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """An empty draft to fill. If that fails, what was at `path` stays as it was."""
        self.check()
        target = Path(os.path.realpath(self.path))
        draft, old = (target.with_name(f".lookhere-{secrets.token_hex(8)}") for _ in range(2))
        try:
            draft.mkdir(parents=True)
            yield draft
            self.check()
            hashes = [_listing_hash(folder) for folder in (draft, target) if folder.exists()]
            stamp = {"format_version": FORMAT_VERSION, "kind": _FOLDER, "sha256": hashes}
            write_atomically(_stamp_path(target), json.dumps(stamp) + "\n")
            if target.exists():
                shutil.copymode(target, draft)
                target.rename(old)
            draft.rename(target)
            shutil.rmtree(old, ignore_errors=True)
        except OSError as error:
            problem = f"cannot write {self.path}: {error.strerror or error}"
            raise InvalidInput("out", problem) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def output_folders(parent: Path) -> set[str]:
    """The names of those in `parent` that lookhere wrote. They are no part of a data set there."""
    folders = (parent / stamp.name for stamp in (parent / STAMPS).glob("*"))
    return {folder.name for folder in folders if folder.is_dir() and _folder_stamp(folder)}


def is_output(path: Path) -> bool:
    """Whether lookhere wrote this file, so that it is no label and no photo of a data set."""
    if path.name.endswith("manifest.json"):
        return is_manifest(path)
    if path.name == "records.jsonl" and is_manifest(path.with_name("manifest.json")):
        return True
    return is_manifest(manifest_beside(path)) or _kind(path) is not None


def manifest_beside(lines: Path) -> Path:
    """Where `annotate` and `audit` keep the settings of their lines."""
    return lines.with_name(f"{lines.name}.manifest.json")


def is_manifest(path: Path) -> bool:
    try:
        return path.is_file() and bool(_MANIFEST.search(path.read_bytes()))
    except OSError:
        return False


def check_not_an_input(path: Path, inputs: Sequence[Path], field: str = "out") -> None:
    """By the file itself, so that no link and no other spelling gets past."""
    for source in inputs:
        if os.path.exists(path) and os.path.exists(source) and path.samefile(source):
            raise InvalidInput(field, f"{path} is an input of this command; use another name")


def _kind(path: Path) -> str | None:
    try:
        if not os.path.isfile(path):
            return None
        if not os.path.exists(stamp_path := _stamp_path(path)):
            return kind_by_content(path)
        stamp = read_versioned(stamp_path, FORMAT_VERSION)
        return stamp.get("kind") if _hash(path) in stamp.get("sha256", ()) else None
    except (OSError, InvalidInput):
        return None


def _folder_stamp(folder: Path) -> dict[str, Any] | None:
    with suppress(InvalidInput):
        stamp = read_versioned(_stamp_path(folder), FORMAT_VERSION)
        return stamp if stamp.get("kind") == _FOLDER else None
    return None


def _listing_hash(folder: Path) -> str:
    """Of its files' names, sizes and times, since reading a data set's photos would take long."""
    listing = []
    for path in sorted(folder.rglob("*")):
        if not stat.S_ISDIR((facts := path.lstat()).st_mode):
            listing.append((path.relative_to(folder).as_posix(), facts.st_size, facts.st_mtime_ns))
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def _stamp_path(path: Path) -> Path:
    target = path.resolve() if path.is_symlink() else path
    return target.parent / STAMPS / target.name


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
