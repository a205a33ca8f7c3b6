"""The folders that an agent may read images from. Nothing outside them is opened."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit


class Folders:
    def __init__(self, folders: Sequence[Path]) -> None:
        # An agent's settings file is read by no shell, so "~" arrives as it is.
        resolved = [Path(os.path.realpath(os.path.expanduser(folder))) for folder in folders]
        for given, folder in zip(folders, resolved, strict=True):
            if not folder.is_dir():
                raise InvalidInput("folder", f"{given} is no folder")
        self._roots = list(dict.fromkeys(resolved))

    def __str__(self) -> str:
        return ", ".join(map(str, self._roots))

    def read(self, name: str) -> bytes:
        """`name` is absolute, or relative to one of the folders."""
        try:
            with open(_opened(*self._located(name)), "rb") as file:
                check_limit(
                    "image", os.fstat(file.fileno()).st_size, LIMITS.max_image_bytes, "bytes"
                )
                return file.read(LIMITS.max_image_bytes + 1)
        except OSError as error:
            raise InvalidInput("image", f"cannot read {name[:200]!r}: {error.strerror}") from None

    def _located(self, name: str) -> tuple[Path, Path]:
        """The folder that holds the file, and the way from there, with every link followed."""
        inside: dict[Path, Path] = {}
        for start in self._roots:
            try:
                path = Path(os.path.realpath(start / os.path.expanduser(name)))
            except ValueError:
                raise InvalidInput("image", f"{name[:200]!r} is no file name") from None
            for root in self._roots:
                if path.is_relative_to(root):
                    inside[path] = root
        # One message for all of these, so that it tells nothing of what lies outside.
        if not (found := [path for path in inside if path.is_file()]):
            problem = f"{name[:200]!r} is no file within the folders that may be read: {self}"
            raise InvalidInput("image", problem)
        if len(found) > 1:
            raise InvalidInput(
                "image", f"{name!r} may be {' or '.join(map(str, found))}; say which"
            )
        return inside[found[0]], found[0].relative_to(inside[found[0]])


def _opened(root: Path, way: Path) -> int:
    """A descriptor of the file. No link is followed, in case one has appeared since the check."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    for part in way.parts:
        folder = descriptor
        try:  # without O_NONBLOCK, to open a pipe would wait for a writer
            descriptor = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        finally:
            os.close(folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise InvalidInput("image", f"{way} is no ordinary file")
    return descriptor
