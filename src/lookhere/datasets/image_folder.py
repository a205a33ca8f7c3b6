"""Finding an image from the name, the id or the label file that stands for it."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from lookhere.datasets.samples import without_point
from lookhere.images import SUFFIXES
from lookhere.stored.outputs import STAMPS, is_output, output_folders

logger = logging.getLogger(__name__)

# Words of a folder's name that say what kind of file it holds, and not which photos.
_CONTAINER = re.compile(
    r"(jpe?g|png)?(image|img|photo|picture|pic)s?|jpe?gs?|pngs?|data|default|obj"
    r"|(label|annotation|annot|ann|xml|json|txt)s?|yolo|voc|labelme|sam"
)
_MASK_FOLDER = re.compile(r"(.*[\W_])?masks?|segmentation(class|object).*|labels?|annotations?")
OF_ANOTHER_MACHINE = re.compile(r"/|\.\./|\w+:")
_MAX_CANDIDATES = 8  # of equally near namesakes; two are enough to make a name ambiguous

_Place = tuple[str, ...]  # the folders that tell one photo from another of the same name


class ImageFolder:
    """A missing image is no error here: it gets a path, and fails alone when it is read."""

    def __init__(self, root: Path, only: Sequence[Path] = ()) -> None:
        """`only` limits it to some of the folders in `root`."""
        self.root = root
        self._searched = only or [root]
        self._by_place: dict[str, dict[_Place, list[Path]]] = {}  # filled as names are asked for

    @cached_property
    def files(self) -> list[Path]:
        """Every image below the root, but for the overlays that we drew."""
        files = {path for folder in self._searched for path in walk(folder)}
        images = (path for path in files if path.suffix.lower() in SUFFIXES)
        return sorted(path for path in images if not is_output(path))

    def locate(self, names: Iterable[str]) -> dict[str, Path]:
        """The images that one file names.

        Tools write their own folders, separators and URL escapes into names, so a name that is no
        path here is sought by its last part. That never leads to another folder's photo.
        """
        written = {name: _as_path(name) for name in names}
        direct = {name: self._direct(path) for name, path in written.items()}
        found = {name: path or self._sought(written[name]) for name, path in direct.items()}
        claims: dict[Path | None, set[_Place]] = {}
        for name, path in found.items():
            claims.setdefault(path, set()).add(place_of(written[name].parent))
        for name, path in found.items():
            # Names from several folders cannot all mean one file: only its own folder's does.
            if path and not direct[name] and len(claims[path]) > 1:
                own = place_of(path.parent.relative_to(self.root))
                stated = place_of(written[name].parent)
                found[name] = path if own and stated[-len(own) :] == own else None
        for name, path in found.items():
            if not path and (known := self._known_name(written[name])):
                logger.warning(
                    "%s is missing, and %s is not taken for it; if it is the same photo, correct "
                    "the name or give its folder as --image-dir",
                    name,
                    self._by_name[known][0],
                )
                break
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
        own = within = place_of(_below(label.parent, data, labels))
        if not (own and own[-1] in self._folders and labels != data):
            within = place_of(_below(label.parent, labels))
        for namesakes in self._nearest_first(folded(label.stem), label.parent.absolute()):
            places = {
                path: place_of(_below(path.parent, data, self.root))
                for path in namesakes
                if path.parent == label.parent or not self.is_mask(path)
            }
            exact = [path for path, place in places.items() if place == own]
            if found := exact or [path for path, place in places.items() if _agree(place, within)]:
                return found
        return []

    def has_stem(self, stem: str) -> bool:
        return folded(stem) in self._by_name

    def is_mask(self, path: Path) -> bool:
        """Whether an image lies where data sets keep their label images."""
        folders = path.parent.relative_to(self.root).parts
        return any(_MASK_FOLDER.fullmatch(folded(name)) for name in folders)

    def _direct(self, named: Path) -> Path | None:
        places = (self.root, self.root.parent) if len(named.parts) > 1 else (self.root,)
        return next((place / named for place in places if os.path.isfile(place / named)), None)

    def _known_name(self, named: Path) -> str | None:
        """The key of `_by_name` that a written name stands for, if any image has it."""
        names = [named.name, unquote(named.name), without_point(named.name)]
        if _is_upload(named):
            names.append(re.sub(r"^[0-9a-f]{8}-", "", unquote(named.name)))
        return next((name for name in map(folded, names) if name in self._by_name), None)

    def _nearest_first(self, name: str, folder: Path) -> Iterator[list[Path]]:
        """The images called `name`, in groups: first those that share most of `folder`'s end.

        Video frames repeat one name in thousands of folders, so the groups are indexed.
        """
        namesakes = self._by_name.get(name, [])
        if len(namesakes) <= 1:
            yield namesakes
            return
        if name not in self._by_place:
            groups = self._by_place[name] = {}
            places = {path: place_of(path.parent.absolute()) for path in namesakes}
            for path in sorted(namesakes, key=lambda path: len(places[path])):
                for ending in endings(places[path]):
                    groups.setdefault(ending, []).append(path)
        for ending in endings(place_of(folder)):
            yield self._by_place[name].get(ending, [])[:_MAX_CANDIDATES]

    def _sought(self, named: Path) -> Path | None:
        name, named = self._known_name(named), Path(unquote(str(named)))
        matches: list[Path] = []
        for namesakes in self._nearest_first(name or "", named.parent):
            if matches := [path for path in namesakes if self._may_be(named, path)]:
                break
        # Of several files in one place, such as images/ and labels/, the one in the named folder.
        for depth in range(2, len(named.parts) + 1):
            if len(matches) > 1:
                folders = named.parts[-depth:-1]
                matches = [path for path in matches if path.parts[-depth:-1] == folders]
        return matches[0] if len(matches) == 1 else None

    def _may_be(self, named: Path, path: Path) -> bool:
        if _is_upload(named):
            return True
        stated, actual = place_of(named.parent), place_of(path.parent.relative_to(self.root))
        nearest = set(stated[-max(len(actual), 1) :])
        if (nearest & self._folders) - set(place_of(path.absolute().parent)):
            return False  # its own folder is here, and lacks it
        if _agree(stated, actual):
            return True
        # There, the outer folders had other names, or the photos were not yet in folders.
        sorted_since = not place_of(Path(named.parent.name)) and place_of(Path(path.parent.name))
        is_foreign = OF_ANOTHER_MACHINE.match(named.as_posix())
        return bool(is_foreign and (stated[-1] == actual[-1] or sorted_since))

    @cached_property
    def _folders(self) -> set[str]:
        """The names of the folders that hold images, and of any other that lies beside them."""
        holding = {path.parent for path in self.files}
        outer = {self.root, *(folder.parent for folder in holding if folder != self.root)}
        if place_of(Path(self.root.name)) and not place_of(Path(self.root.parent.name)):
            outer.add(self.root.parent)  # images/val lies beside images/train
        beside = (each for folder in outer for each in folder.glob("*/"))
        below = (folder.relative_to(self.root) for folder in holding)
        return {
            name for each in (*below, *(Path(b.name) for b in beside)) for name in place_of(each)
        }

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
    """Every file below `root`, through links too, and without hidden ones or our own folders."""
    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        ours = output_folders(Path(folder)) if STAMPS in folders else set()
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in ours)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def path_within(path: Path, root: Path) -> Path | None:
    """`path` from `root`, or None if it lies outside.

    A link in the folder counts as inside, since people link their photos into data sets.
    """
    if path.is_relative_to(root) and ".." not in (below := path.relative_to(root)).parts:
        return None if below.is_absolute() else below
    if "\0" in str(path):
        return None
    path, root = Path(os.path.realpath(path.parent), path.name), Path(os.path.realpath(root))
    return path.relative_to(root) if path.is_relative_to(root) else None


def folded(name: str) -> str:
    """Windows ignores case, and macOS splits accents off their letters."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=4096)  # asked again for every file in a folder
def place_of(folder: Path) -> _Place:
    """("train",) for images/train, train/labels and train_images alike."""
    words = (re.split(r"[\W_]+", folded(name)) for name in folder.parts)
    names = (" ".join(w for w in each if w and not _CONTAINER.fullmatch(w)) for each in words)
    return tuple(filter(None, names))


def endings(place: _Place) -> list[_Place]:
    """From the whole of it down to none of it."""
    return [place[start:] for start in range(len(place) + 1)]


def _as_path(name: str) -> Path:
    """A name as a path, also if it is a Windows path, or an address with a query."""
    if "local-files/?d=" in name:  # Label Studio's address for a file on its own disk
        name = unquote(name.partition("?d=")[2])
    elif name.startswith(("http:/", "https:/")):
        name = name.partition("?")[0]
    return Path(name.replace("\\", "/"))


def _is_upload(named: Path) -> bool:
    """Label Studio stores a photo as upload/<project>/<8 hex digits>-<its name>."""
    return "upload" in named.parts[-3:-1]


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
