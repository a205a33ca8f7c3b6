"""What a YOLO data set says of itself, in its data.yaml or its list of classes."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from lookhere.datasets.image_folder import OF_ANOTHER_MACHINE, folded, place_of, walk
from lookhere.datasets.label_search import glimpse
from lookhere.datasets.splits import is_split, read_list, split_in
from lookhere.datasets.text_file import MAX_YAML_BYTES, read_text
from lookhere.errors import InvalidInput
from lookhere.limits import check_limit

logger = logging.getLogger(__name__)

SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_NULLS: tuple[object, ...] = (None, "", "null", "~", [])
_NAME_FILES = ("data.y*ml", "*.y*ml", "classes.txt", "*.names", "*.labels", "labels.txt")
_NAME_FILES_ABOVE = ("data.y*ml", "classes.txt")  # any other may be another data set's
_MAX_DEPTH = 64
_MAX_ALIASES = 8  # `test: *val` is ordinary; aliases of aliases grow exponentially


@dataclass(frozen=True)
class Classes:
    """YOLO's names by number. With `keypoints`, what follows a box is not a polygon."""

    names: dict[int, str] = field(default_factory=dict)
    keypoints: bool = False
    path: Path | None = None
    digest: str = ""

    @property
    def file_name(self) -> str:
        return self.path.name if self.path else ""


@dataclass(frozen=True)
class Layout:
    """Where a data.yaml puts its data. The lists are empty if it names no splits."""

    root: Path  # it holds all of the splits
    start: Path  # what the file's own paths start from
    image_folders: list[Path]
    files: list[Path]  # those that lie where Ultralytics looks for labels
    listed: dict[Path, set[str]] = field(default_factory=dict)  # stems, where only a list says
    places: dict[str, Path] = field(default_factory=dict)  # each split's, by how it is written


def read_layout(config: Path, split: str | None) -> Layout:
    """Follows `path`, `train`, `val` and `test`. A split is folders of images, or lists of them."""
    content, home = _read_yaml(config)[0], config.absolute().parent
    stated = "" if content.get("path") in _NULLS else str(content["path"]).replace("\\", "/")
    starts = (home, Path.cwd(), home / "datasets", Path.cwd() / "datasets")
    roots = [_normal(start / stated) for start in starts if os.path.isdir(start / stated)]
    root = roots[0] if roots else home
    keys = [key for key in SPLIT_KEYS if content.get(key) not in _NULLS]
    entries: list[object] = []
    for key in keys:
        if not split or is_split(key, split):
            entries += content[key] if isinstance(content[key], list) else [content[key]]
    if not entries:
        if not roots and not any(os.path.isdir(home / name) for name in ("images", "labels")):
            raise InvalidInput(str(config), f"its path, {stated}, was not found")
        return Layout(root, root, [], [])
    places = {str(entry): find_place(root, str(entry)) for entry in entries}
    missing = [entry for entry, place in places.items() if not place]
    if len(missing) == len(places):
        problem = f"{missing[0]} is not in {stated or home}; correct it, or give a folder as DATA"
        raise InvalidInput(str(config), problem)
    if missing:
        logger.warning("%s: %s was not found, and is left out", config, missing[0])
    folders: set[Path] = set()
    files: set[Path] = set()
    listed: dict[Path, set[str]] = {}
    found = {entry: place for entry, place in places.items() if place}
    for place in found.values():
        if place.is_dir():
            folders.add(place)
            files.update(walk(place), walk(labels_folder(place)))
            continue
        for folder, stems in _listed_images(place, root).items():
            folders.add(folder)
            listed.setdefault(folder, set()).update(stems)
            for where in (folder, labels_folder(folder)):
                files.update(path for path in where.glob("*") if folded(path.stem) in stems)
    # Only YOLO's own files: other formats name their photos, and could name any in these folders.
    texts = (path for path in files if path.suffix.lower() == ".txt" and path.is_file())
    in_order = sorted(texts, key=lambda path: (path.parent, path.name))
    used = folders | {path.parent for path in in_order}
    is_inside = all(folder.is_relative_to(root) for folder in used)
    outer = root if is_inside else Path(os.path.commonpath(list(used)))
    return Layout(outer, root, sorted(folders), in_order, listed, found)


def _listed_images(listing: Path, root: Path) -> dict[Path, set[str]]:
    """The images' stems, by folder. A line that starts with ./ starts from the list's folder."""
    resolve = cache(find_place)
    stems: dict[Path, set[str]] = {}
    for line in read_list(listing):
        image, start = Path(line), listing.parent if line.startswith("./") else root
        if not (folder := resolve(start, image.parent.as_posix())):
            raise InvalidInput(str(listing), f"lists {line}, whose folder was not found")
        stems.setdefault(folder, set()).add(folded(image.stem))
    return stems


def find_place(root: Path, written: str) -> Path | None:
    """A path from `root`. One from another machine, or Roboflow's ../train, is found by its end."""
    path = Path(written.replace("\\", "/"))
    check_limit("data.yaml", len(path.parts), _MAX_DEPTH, "folders in a path")
    is_foreign = OF_ANOTHER_MACHINE.match(path.as_posix())
    found = _existing(root / path)
    for start in range(1, len(path.parts)):
        dropped, end = path.parts[start - 1], Path(*path.parts[start:])
        if found or split_in(dropped):  # what is left could be another split's
            break
        # A bare images/ is not taken for bricks/images, unless this folder is bricks.
        if is_foreign or dropped == root.name or place_of(end) or not place_of(Path(dropped)):
            found = _existing(root / end)
    return found and _normal(found)


def _existing(path: Path) -> Path | None:
    """In any letter case, as on Windows."""
    if os.path.exists(path):
        return path
    parent = _existing(path.parent) if path.name else None
    beside = sorted(parent.glob("*")) if parent else []
    return next((other for other in beside if folded(other.name) == folded(path.name)), None)


def _normal(path: Path) -> Path:
    """Without "..". Links are otherwise kept, since labels lie beside the link to the images."""
    return path.resolve() if ".." in path.parts else path


def labels_folder(images: Path) -> Path:
    """Ultralytics' rule: the last folder called images becomes labels."""
    swapped = re.sub(r"(?is)(.*)/images/", r"\1/labels/", f"./{images.as_posix()}/", count=1)
    return _existing(Path(swapped[2:])) or images


def class_finder(data: Path, chosen: Path | None) -> Callable[[Path], Classes]:
    """Gives a folder of labels the nearest file of names, up to the folder above `data`."""
    top = data.absolute().parent
    read = cache(read_classes)

    @cache
    def classes_in(place: Path) -> Classes | None:
        listed = sorted(place.glob("[!.]*"))
        for pattern in _NAME_FILES_ABOVE if place == top else _NAME_FILES:
            matches = [path for path in listed if fnmatch(folded(path.name), pattern)]
            found = [read(path) for path in matches if _may_name_classes(path)]
            found = [classes for classes in found if classes.names]
            if any(classes.names != found[0].names for classes in found):
                both = " and ".join(classes.file_name for classes in found[:2])
                raise InvalidInput(str(place), f"{both} name other classes; give one as DATA")
            if found:
                return found[0]
        return None

    @cache
    def nearest(folder: Path) -> Classes:
        if chosen:
            return read(chosen)
        folder = folder.absolute()
        above = [place for place in folder.parents if place.is_relative_to(top)]
        places = (folder, *(above or folder.parents[:2]))
        classes = next(filter(None, map(classes_in, places)), Classes())
        # A nearer classes.txt gives the names, and says nothing of keypoints.
        configs = [place / "data.yaml" for place in places if place != top]
        if any(read(config).keypoints for config in configs if config.is_file()):
            return replace(classes, keypoints=True)
        return classes

    return nearest


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def _may_name_classes(path: Path) -> bool:
    """Another program's YAML is not parsed, so it cannot get the data set refused."""
    if is_yaml(path) and folded(path.stem) != "data":
        return bool(re.search(r"\bnames\W?\s*:", glimpse(path)))
    return path.is_file()


def read_classes(path: Path) -> Classes:
    if not is_yaml(path):
        text, digest = read_text(path)
        lines = enumerate(line.strip() for line in text.strip().splitlines())
        return Classes({number: name for number, name in lines if name}, False, path, digest)
    content, digest = _read_yaml(path)
    names = content.get("names") or {}
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        re.fullmatch(r"\d{1,9}", str(number)) and isinstance(name, str)
        for number, name in names.items()
    ):
        raise InvalidInput(str(path), "'names' must be a list of names, or names by number")
    by_number = {int(number): name for number, name in names.items()}
    return Classes(by_number, "kpt_shape" in content, path, digest)


class _Loader(yaml.BaseLoader):
    """Builds only text, lists and dicts: a class may be called "no" or 007."""

    aliases = 0

    def fetch_alias(self) -> None:
        self.aliases += 1
        if self.aliases > _MAX_ALIASES:
            raise yaml.YAMLError(f"it has over {_MAX_ALIASES} aliases (*name); write them out")
        super().fetch_alias()


def _read_yaml(path: Path) -> tuple[dict[str, Any], str]:
    text, digest = read_text(path, MAX_YAML_BYTES)
    try:
        content = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise InvalidInput(str(path), f"cannot be read as YAML: {cause}") from error
    return content if isinstance(content, dict) else {}, digest
