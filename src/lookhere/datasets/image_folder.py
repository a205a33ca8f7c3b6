"""Finding an image from the name or the id that an entry gives it."""

import os
import unicodedata
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from lookhere.images import SUFFIXES


class ImageFolder:
    """A missing image is no error here: it gets a path, and fails alone when it is read."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        """Every image below the root, through links too, and without hidden files."""
        found, visited = [], set()
        for folder, folders, names in os.walk(self.root, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            paths = (Path(folder, name) for name in names if not name.startswith("."))
            found += [path for path in paths if path.suffix.lower() in SUFFIXES]
        return sorted(found)

    def locate(self, file_name: str) -> Path:
        """Tools write their own folders, separators and URL escapes into a file's name."""
        named = Path(file_name.replace("\\", "/"))
        for direct in (self.root / named, self.root.parent / named):
            if os.path.isfile(direct) and (direct == self.root / named or len(named.parts) > 1):
                return direct
        for parts in (named.parts, Path(unquote(str(named))).parts):
            matches = self._by_name.get(_folded(parts[-1]), []) if parts else []
            # Of several files with that name, the one that shares the most folders with it.
            for depth in range(2, len(parts) + 1):
                if len(matches) > 1:
                    matches = [path for path in matches if path.parts[-depth:] == parts[-depth:]]
            if len(matches) == 1:
                return matches[0]
        return self.root / named

    def locate_id(self, image_id: str) -> Path:
        for name in (_folded(image_id), _number_key(image_id)):
            if len(matches := self._by_name.get(name, [])) == 1:
                return matches[0]
        return self.root / f"{image_id}.jpg"

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """By file name, by stem, and by the number that ends a name like COCO_val2014_00042."""
        index: dict[str, list[Path]] = {}
        for path in self.files:
            number = _number_key(path.stem.rpartition("_")[2])
            for name in {_folded(path.name), _folded(path.stem), number} - {""}:
                index.setdefault(name, []).append(path)
        return index


def _folded(name: str) -> str:
    """Windows ignores case, and macOS splits accents off their letters."""
    return unicodedata.normalize("NFC", name).casefold()


def _number_key(text: str) -> str:
    return f"/{text.lstrip('0')}" if text.isdecimal() else ""
