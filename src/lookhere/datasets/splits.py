"""Which files belong to a split, such as train or val2017."""

import re
from pathlib import Path

from lookhere.datasets.image_folder import endings, folded, place_of
from lookhere.datasets.text_file import MAX_SET_BYTES, read_text
from lookhere.images import SUFFIXES

_SYNONYMS = ({"val", "valid", "validation"}, {"train", "training"})
_USUAL_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test)\d*")


def is_split(name: str, split: str) -> bool:
    """Whether `name` is that split's, in any case: val, valid and validation are one."""
    pair = {folded(name), folded(split)}
    return len(pair) == 1 or any(pair <= synonyms for synonyms in _SYNONYMS)


def split_in(name: str) -> str | None:
    """The split that a file's or a folder's name states, as val2017 in instances_val2017."""
    if folded(name).startswith("instances_"):  # COCO's and CVAT's, with any split's name
        return name.partition("_")[2]
    return next((word for word in _words(name) if _USUAL_SPLIT.fullmatch(word)), None)


def split_folder(parent: Path, split: str) -> Path | None:
    if (parent / split).is_dir():
        return parent / split
    return next((path for path in sorted(parent.glob("*/")) if is_split(path.name, split)), None)


def files_of_split(paths: list[Path], root: Path, split: str) -> list[Path]:
    """By a folder's name; else by a list such as ImageSets/Main/val.txt; else by their own."""

    def mentions_split(name: str) -> bool:
        return any(is_split(word, split) for word in (name, *_words(name)))

    folders = {path.parent for path in paths}
    folders = {f for f in folders if any(map(mentions_split, f.relative_to(root).parts))}
    if folders:
        return [path for path in paths if path.parent in folders]
    for listing in (*root.glob("*.txt"), *root.glob("**/ImageSets/Main/*.txt")):
        if is_split(listing.stem, split):
            return _listed_files(paths, root, listing)
    return [path for path in paths if mentions_split(path.stem)]


def read_list(listing: Path) -> list[str]:
    """A split's list of images, one to a line."""
    lines = read_text(listing, MAX_SET_BYTES)[0].replace("\\", "/").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _listed_files(paths: list[Path], root: Path, listing: Path) -> list[Path]:
    """The labels of the listed images. The folders of one must end in those of the other."""
    listed = set()
    listed_endings: set[tuple[str, tuple[str, ...]]] = set()
    for image in map(Path, read_list(listing)):
        stem = folded(image.stem if image.suffix.lower() in SUFFIXES else image.name)
        listed.add((stem, place_of(image.parent)))
        listed_endings.update((stem, ending) for ending in endings(place_of(image.parent)))
    found = []
    for path in paths:
        stem, place = folded(path.stem), place_of(path.parent.relative_to(root))
        if (stem, place) in listed_endings or any((stem, end) in listed for end in endings(place)):
            found.append(path)
    return found


def _words(name: str) -> list[str]:
    return re.split(r"[\W_]+", folded(name))
