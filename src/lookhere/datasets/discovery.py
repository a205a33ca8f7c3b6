"""Finding a data set's files in the folder that a user names."""

from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from lookhere.datasets import table_file
from lookhere.datasets.image_folder import walk
from lookhere.datasets.splits import split_folder, split_in
from lookhere.datasets.text_file import MAX_SET_BYTES, read_bytes
from lookhere.errors import InvalidInput
from lookhere.images import SUFFIXES
from lookhere.stored.outputs import is_output, output_folders

# Ours first, then the names that COCO, CVAT, Roboflow, Label Studio, VQA and scripts use.
_FILE_NAMES = {
    "instances": (
        *("instances.json", "instances_*.json", "*coco.json", "result.json"),
        *(
            f"{stem}{suffix}"
            for stem in ("regions", "*annotations")
            for suffix in table_file.SUFFIXES
        ),
    ),
    "captions": ("captions.json", "captions_*.json"),
    "questions": (
        *("questions.json", "*openended_*_questions.json"),
        *(f"questions{suffix}" for suffix in table_file.SUFFIXES),
    ),
    "answers": ("annotations.json", "*mscoco_*_annotations.json"),
}
_SUBFOLDERS = ("annotations", "questions")


@dataclass(frozen=True)
class DataFiles:
    """Where a data set is, and how to read its boxes. What is not named is sought in `folder`.

    `folder` may also be one file of labels, with its images beside it, or a YOLO data.yaml.
    `instances` may also be a folder of label files, or a pattern such as labels/*.xml.
    """

    folder: Path | None = None
    images: Path | None = None
    instances: Path | None = None
    captions: Path | None = None
    questions: Path | None = None
    answers: Path | None = None
    split: str | None = None  # such as val2014, where the folder holds several
    box_format: str | None = None
    stored_frame: bool = False  # regions refer to the pixels as stored, before EXIF orientation


def completed(files: DataFiles) -> DataFiles:
    """With `images` and every file that can be found filled in."""
    folder = files.folder
    if files.images and not files.images.is_dir():
        raise InvalidInput("image-dir", f"{files.images} is not a folder")
    if folder is None:
        if files.images is None:
            raise InvalidInput("data", "name a data folder, or --image-dir and the files")
        return files
    if folder.is_file():
        return _with_images(files, data_folder(folder), files.instances or folder)
    if not folder.is_dir():
        raise InvalidInput("data", f"{folder} is not a folder or a file")
    if files.split and (inner := split_folder(folder, files.split)):
        inside = _candidates(inner)  # Roboflow has a whole set in each split's folder
        if (inside and inner.name == files.split) or _find(inside, "instances", None):
            return completed(replace(files, folder=inner, split=None))
    listed = _candidates(folder)
    found = {
        kind: _find(listed, kind, files.split)
        for kind in _FILE_NAMES
        # Answers found by name belong to the questions found by name.
        if not getattr(files, kind) and not (kind == "answers" and files.questions)
    }
    files = replace(files, **found)  # type: ignore[arg-type]
    named = {getattr(files, kind) for kind in _FILE_NAMES} - {None}
    others = [path for path in _of_split(listed, files.split) if path not in named]
    files = replace(files, instances=files.instances or _unusual_coco_file(others))
    if not (named or files.instances or files.split):
        _check_no_splits(folder)
    return _with_images(files, folder, files.instances)


def _with_images(files: DataFiles, folder: Path, labels: Path | None) -> DataFiles:
    """A file that is named for a split, as instances_val.json, has that split's photos only."""
    if files.images:
        return files
    root = image_root(folder, files.split)
    is_whole_set = labels and labels.suffix.lower() in (".json", *table_file.SUFFIXES)
    split = split_in(labels.stem) if labels and is_whole_set else None
    inner = split_folder(root, split) if split else None
    if inner and any(path.suffix.lower() in SUFFIXES for path in walk(inner)):
        root = inner
    return replace(files, images=root)


def data_folder(data: Path) -> Path:
    """The data set's folder, given that folder or a file of labels in it."""
    if not data.is_file():
        return data
    return data.parent.parent if data.parent.name.lower() in _SUBFOLDERS else data.parent


def image_root(folder: Path, split: str | None) -> Path:
    nested = folder / "images"
    if nested.is_symlink() and not nested.exists():
        raise InvalidInput("data", f"{nested} links to {nested.readlink()}, which is not there")
    places = [nested / split, folder / split] if split else []
    return next((place for place in (*places, nested) if place.is_dir()), folder)


def _candidates(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    entries = list(folder.iterdir())
    for entry in list(entries):
        if entry.name.lower() in _SUBFOLDERS and entry.is_dir():
            entries += entry.iterdir()
    suffixes = (".json", *table_file.SUFFIXES)
    files = [path for path in entries if path.suffix.lower() in suffixes and path.name[0] != "."]
    return sorted(path for path in files if not is_output(path))


def _find(listed: list[Path], kind: str, split: str | None) -> Path | None:
    for pattern in _FILE_NAMES[kind]:
        matches = [path for path in _of_split(listed, split) if fnmatch(path.name.lower(), pattern)]
        if len(matches) > 1:
            names = ", ".join(path.name for path in matches)
            raise InvalidInput("data", f"holds {names}; choose with --split or --{kind}-file")
        if matches:
            return matches[0]
    return None


def _of_split(listed: list[Path], split: str | None) -> list[Path]:
    return [path for path in listed if (split or "").lower() in path.name.lower()]


def _unusual_coco_file(listed: list[Path]) -> Path | None:
    def holds_regions(path: Path) -> bool:
        data = read_bytes(path, MAX_SET_BYTES).replace(b"\0", b"") if path.is_file() else b""
        return b'"images"' in data and (b'"bbox"' in data or b'"segmentation"' in data)

    coco = [path for path in listed if path.suffix.lower() == ".json" and holds_regions(path)]
    if len(coco) > 1:
        names = ", ".join(path.name for path in coco)
        raise InvalidInput("data", f"holds {names}; choose with --instances-file")
    return coco[0] if coco else None


def _check_no_splits(folder: Path) -> None:
    ours = output_folders(folder)
    subfolders = sorted(each for each in folder.glob("[!.]*/") if each.name not in ours)
    if splits := [each.name for each in subfolders if _find(_candidates(each), "instances", None)]:
        raise InvalidInput("data", f"{folder} holds {', '.join(splits)}; choose with --split")
