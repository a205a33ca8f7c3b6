"""Finding an image from the name, the id or the label file that stands for it."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from lookhere.datasets.samples import without_point
from lookhere.images import SUFFIXES

logger = logging.getLogger(__name__)

# Words of a folder's name that say what kind of file it holds, and not which photos.
_CONTAINER = re.compile(
    r"(jpe?g|png)?(image|img|photo|picture|pic)s?|jpe?gs?|pngs?|data|default|obj"
    r"|(label|annotation|annot|ann|xml|json|txt)s?|yolo|voc|labelme|sam"
)
_MASK_FOLDER = re.compile(r"(.*[\W_])?masks?|segmentation(class|object).*|labels?|annotations?")
_OF_ANOTHER_MACHINE = re.compile(r"/|\.\./|\w+:")

_Place = tuple[str, ...]  # the folders that tell one photo from another of the same name


class ImageFolder:
    """A missing image is no error here: it gets a path, and fails alone when it is read."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        """Every image below the root."""
        return sorted(path for path in walk(self.root) if path.suffix.lower() in SUFFIXES)

    def locate(self, names: Iterable[str]) -> dict[str, Path]:
        """The images that one file names.

        Tools write their own folders, separators and URL escapes into names, so a name that is no
        path here is sought by its last part. That never leads to another folder's photo.
        """
        written = {name: Path(name.replace("\\", "/")) for name in names}
        direct = {name: self._direct(path) for name, path in written.items()}
        found = {name: path or self._sought(written[name]) for name, path in direct.items()}
        claims: dict[Path | None, set[_Place]] = {}
        for name, path in found.items():
            claims.setdefault(path, set()).add(_place(written[name].parent))
        for name, path in found.items():
            # Names from several folders cannot all mean one file: only its own folder's does.
            if path and not direct[name] and len(claims[path]) > 1:
                own = _place(path.parent.relative_to(self.root))
                stated = _place(written[name].parent)
                found[name] = path if own and stated[-len(own) :] == own else None
        missing = [name for name, path in found.items() if not path]
        if lookalike := next((name for name in missing if self._namesakes(written[name])), None):
            logger.warning(
                "%s is missing, and %s is not taken for it; if it is the same photo, correct the "
                "name or give its folder as --image-dir",
                lookalike,
                self._namesakes(written[lookalike])[0],
            )
        return {name: path or self.root / written[name] for name, path in found.items()}

    def locate_id(self, image_id: str) -> Path:
        whole = without_point(image_id)
        for name in (folded(image_id), folded(whole), _number_key(whole)):
            if len(matches := self._by_name.get(name, [])) == 1:
                return matches[0]
        return self.root / f"{whole}.jpg"

    def of_label(self, label: Path, data: Path, labels: Path) -> list[Path]:
        """The images named as `label` is, in the folder that answers to its own.

        `data` is the data set's folder, and `labels` the one in which label files were sought.
        """
        matches = {
            path: _place(_below(path.parent, data, self.root))
            for path in self._by_name.get(folded(label.stem), [])
            if folded(label.stem) in (folded(path.stem), folded(path.name))
            and (path.parent == label.parent or not self.is_mask(path))
        }
        own = _place(_below(label.parent, data, labels))
        if exact := [path for path, place in matches.items() if place == own]:
            return exact
        within = _place(_below(label.parent, labels))
        if own and own[-1] in self._folders and labels != data:
            within = own
        return [path for path, place in matches.items() if _agree(place, within)]

    def has_stem(self, stem: str) -> bool:
        return folded(stem) in self._by_name

    def is_mask(self, path: Path) -> bool:
        """Whether an image lies where data sets keep their label images."""
        folders = path.parent.relative_to(self.root).parts
        return any(_MASK_FOLDER.fullmatch(folded(name)) for name in folders)

    def _direct(self, named: Path) -> Path | None:
        places = (self.root, self.root.parent) if len(named.parts) > 1 else (self.root,)
        return next((place / named for place in places if os.path.isfile(place / named)), None)

    def _namesakes(self, named: Path) -> list[Path]:
        names = (named.name, unquote(named.name), without_point(named.name))
        return next(filter(None, (self._by_name.get(folded(name)) for name in names)), [])

    def _sought(self, named: Path) -> Path | None:
        matches = self._namesakes(named)
        named = Path(unquote(str(named)))
        matches = [path for path in matches if self._may_be(named, path)]
        # Of several files with that name, the one that shares the most folders with it.
        for depth in range(2, len(named.parts) + 1):
            if len(matches) > 1:
                folders = named.parts[-depth:-1]
                matches = [path for path in matches if path.parts[-depth:-1] == folders]
        return matches[0] if len(matches) == 1 else None

    def _may_be(self, named: Path, path: Path) -> bool:
        if "upload" in named.parts[-3:-1]:  # Label Studio's store: upload/<project>/<unique name>
            return True
        stated, actual = _place(named.parent), _place(path.parent.relative_to(self.root))
        nearest = set(stated[-max(len(actual), 1) :])
        if (nearest & self._folders) - set(_place(path.absolute().parent)):
            return False  # its own folder is here, and lacks it
        if _agree(stated, actual):
            return True
        # There, the outer folders had other names, or the photos were not yet in folders.
        sorted_since = not _place(Path(named.parent.name)) and _place(Path(path.parent.name))
        is_foreign = _OF_ANOTHER_MACHINE.match(named.as_posix())
        return bool(is_foreign and (stated[-1] == actual[-1] or sorted_since))

    @cached_property
    def _folders(self) -> set[str]:
        """The names of the folders that hold images, and of any other that lies beside them."""
        holding = {path.parent for path in self.files}
        outer = {self.root, *(folder.parent for folder in holding if folder != self.root)}
        if _place(Path(self.root.name)) and not _place(Path(self.root.parent.name)):
            outer.add(self.root.parent)  # images/val lies beside images/train
        beside = (each for folder in outer for each in folder.glob("*/"))
        below = (folder.relative_to(self.root) for folder in holding)
        return {name for each in (*below, *(Path(b.name) for b in beside)) for name in _place(each)}

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """By file name, by stem, and by the number that ends a name like COCO_val2014_00042."""
        index: dict[str, list[Path]] = {}
        for path in self.files:
            number = _number_key(path.stem.rpartition("_")[2])
            for name in {folded(path.name), folded(path.stem), number} - {""}:
                index.setdefault(name, []).append(path)
        return index


def walk(root: Path) -> Iterator[Path]:
    """Every file below `root`, through links too, and without hidden ones."""
    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def folded(name: str) -> str:
    """Windows ignores case, and macOS splits accents off their letters."""
    return unicodedata.normalize("NFC", name).casefold()


def _place(folder: Path) -> _Place:
    """("train",) for images/train, train/labels and train_images alike."""
    words = (re.split(r"[\W_]+", folded(name)) for name in folder.parts)
    names = (" ".join(w for w in each if w and not _CONTAINER.fullmatch(w)) for each in words)
    return tuple(filter(None, names))


def _agree(one: _Place, other: _Place) -> bool:
    """Whether one is the end of the other."""
    return all(a == b for a, b in zip(reversed(one), reversed(other), strict=False))


def _below(path: Path, *roots: Path) -> Path:
    """`path` from the first of `roots` that holds it."""
    path = path.absolute()
    root = next((each.absolute() for each in roots if path.is_relative_to(each.absolute())), path)
    return path.relative_to(root)


def _number_key(text: str) -> str:
    return f"/{text.lstrip('0')}" if text.isdecimal() else ""
