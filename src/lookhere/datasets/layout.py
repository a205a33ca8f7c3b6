"""Finding a data set's files, and joining them into samples."""

import hashlib
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

from lookhere.datasets import coco, vqa
from lookhere.datasets.json_file import JsonFile
from lookhere.datasets.samples import Dataset, Sample
from lookhere.errors import InvalidInput
from lookhere.images import SUFFIXES

# Ours first, then the names that COCO, CVAT, Roboflow, Label Studio and VQA give their files.
_FILE_NAMES = {
    "instances": ("instances.json", "instances_*.json", "_annotations.coco.json", "result.json"),
    "captions": ("captions.json", "captions_*.json"),
    "questions": ("questions.json", "*OpenEnded_mscoco_*_questions.json"),
    "answers": ("annotations.json", "*mscoco_*_annotations.json"),
}


@dataclass(frozen=True)
class DataFiles:
    """Where a data set is. What is not named is looked for in `folder`."""

    folder: Path | None = None
    images: Path | None = None
    instances: Path | None = None
    captions: Path | None = None
    questions: Path | None = None
    answers: Path | None = None


def load_dataset(files: DataFiles) -> Dataset:
    """Read COCO and VQA files. A folder with neither is a plain folder of images."""
    files = _completed(files)
    assert files.images
    folder = _ImageFolder(files.images)
    instances, captions, questions, answers = (
        JsonFile(path) if path else None
        for path in (files.instances, files.captions, files.questions, files.answers)
    )
    if answers and not instances and "images" in answers.content:
        instances, answers = answers, None  # a COCO file that is called annotations.json
    listing = instances or captions
    samples = coco.read_images(listing, folder.locate) if listing else {}
    categories = coco.add_instances(instances, samples) if instances else []
    if captions:
        coco.add_captions(captions, samples)
    for record, question in vqa.read_questions(questions, answers) if questions else ():
        key = record.key("image_id")
        if key not in samples:
            samples[key] = Sample(record.id("image_id"), folder.locate_id(key))
        samples[key].questions.append(question)
    parts = [file.digest for file in (instances, captions, questions, answers) if file]
    if not (listing or questions):
        parts = [path.relative_to(folder.root).as_posix() for path in folder.files]
        samples = {name: Sample(name, folder.root / name) for name in parts}
    if not samples:
        raise InvalidInput("data", f"found no images in {files.folder or files.images}")
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()
    return Dataset(list(samples.values()), categories, digest, instances is not None)


def _completed(files: DataFiles) -> DataFiles:
    for field in fields(files):
        path = getattr(files, field.name)
        if path and field.name in ("folder", "images") and not path.is_dir():
            raise InvalidInput("data", f"{path} is not a folder")
    if files.folder is None:
        if files.images is None:
            raise InvalidInput("data", "name a data folder, or --image-dir and the files")
        return files
    found = {
        kind: _find(files.folder, kind)
        for kind in _FILE_NAMES
        # Answers found by name belong to the questions found by name.
        if not getattr(files, kind) and not (kind == "answers" and files.questions)
    }
    nested = files.folder / "images"
    if nested.is_symlink() and not nested.exists() and not files.images:
        raise InvalidInput("data", f"{nested} links to {nested.readlink()}, which is not there")
    images = files.images or (nested if nested.is_dir() else files.folder)
    return replace(files, images=images, **found)


def _find(folder: Path, kind: str) -> Path | None:
    for pattern in _FILE_NAMES[kind]:
        matches = sorted([*folder.glob(pattern), *folder.glob(f"annotations/{pattern}")])
        if len(matches) > 1:
            names = ", ".join(path.name for path in matches)
            raise InvalidInput("data", f"{folder} holds {names}; choose with --{kind}-file")
        if matches:
            return matches[0]
    return None


class _ImageFolder:
    """A missing image is no error here: it gets a path, and fails alone when it is read."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        return sorted(
            path
            for path in self.root.rglob("*")
            if path.suffix.lower() in SUFFIXES
            and not any(part.startswith(".") for part in path.relative_to(self.root).parts)
            and path.is_file()
        )

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """By file name, by stem, and by the number that ends a name like COCO_val2014_00042."""
        index: dict[str, list[Path]] = {}
        for path in self.files:
            ending = path.stem.rpartition("_")[2]
            number = [f"#{int(ending)}"] if ending.isdecimal() else []
            for name in {path.name, path.stem, *number}:
                index.setdefault(name, []).append(path)
        return index

    def locate(self, file_name: str) -> Path:
        named = Path(file_name.replace("\\", "/"))
        direct = self.root / named
        return direct if direct.exists() else self._only(named.name) or direct

    def locate_id(self, image_id: str) -> Path:
        by_number = self._only(f"#{int(image_id)}") if image_id.isdecimal() else None
        return self._only(image_id) or by_number or self.root / f"{image_id}.jpg"

    def _only(self, name: str) -> Path | None:
        matches = self._by_name.get(name, [])
        return matches[0] if len(matches) == 1 else None
