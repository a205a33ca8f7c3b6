"""Joining a data set's files into samples, with regions in upright pixels."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lookhere.datasets import coco, tables, vqa
from lookhere.datasets.discovery import DataFiles, completed
from lookhere.datasets.image_folder import ImageFolder
from lookhere.datasets.json_file import Entry, JsonFile
from lookhere.datasets.samples import Annotation, Dataset, Sample, size_mismatch
from lookhere.datasets.tables import TableFile
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat, Frame
from lookhere.images import image_orientation, image_size, read_image_file
from lookhere.regions import Box, Mask

_File = JsonFile | TableFile


def load_dataset(files: DataFiles) -> Dataset:
    """Read COCO files, VQA files and tables. A folder with none is a plain folder of images."""
    stated = BoxFormat.parse(files.box_format) if files.box_format else None
    files = completed(files)
    assert files.images
    instances, captions, questions, answers = _opened(files)
    index = _Index(ImageFolder(files.images))
    if listing := next((f for f in (instances, captions) if isinstance(f, JsonFile)), None):
        index.samples = coco.read_images(listing, index.folder.locate)
    categories: list[str] = []
    if isinstance(instances, JsonFile):
        categories = coco.add_instances(instances, index.samples)
    elif instances:
        stated = tables.add_regions(instances, stated, index.sample_of)
        named = (each.category for s in index.samples.values() for each in s.annotations)
        categories = list(dict.fromkeys(filter(None, named)))
    if captions:
        coco.add_captions(captions, index.samples)
    if isinstance(questions, JsonFile):
        for entry, question in vqa.read_questions(questions, answers):
            index.sample_of(entry).questions.append(question)
    elif questions:
        tables.add_questions(questions, index.sample_of)
    parts = [file.digest for file in (instances, captions, questions, answers) if file]
    if not (instances or captions or questions):
        parts = [path.relative_to(files.images).as_posix() for path in index.folder.files]
        index.samples = {name: Sample(name, files.images / name) for name in parts}
    if not (samples := list(index.samples.values())):
        raise InvalidInput("data", f"found no images in {files.folder or files.images}")
    if instances:
        _set_upright(samples, str(instances.path), stated or BoxFormat(), files.stored_frame)
        parts += [str(stated or BoxFormat()), "stored" if files.stored_frame else "upright"]
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()
    facts = coco.category_facts(instances) if isinstance(instances, JsonFile) else ({}, {})
    return Dataset(samples, categories, digest, instances is not None, *facts)


def _opened(
    files: DataFiles,
) -> tuple[_File | None, JsonFile | None, _File | None, JsonFile | None]:
    instances, questions = _read(files.instances), _read(files.questions)
    captions, answers = (
        JsonFile(path) if path else None for path in (files.captions, files.answers)
    )
    if answers and not instances and "images" in answers.content:
        instances, answers = answers, None  # a COCO file that is called annotations.json
    if files.folder and files.folder.is_file() and (given := _read(files.folder)):
        keys = given.columns if isinstance(given, TableFile) else given.content.keys()
        asks = "question" in keys or "questions" in keys
        questions = questions or (given if asks else None)
        if not asks or keys & {"bbox", "x", "x1", "cx"}:
            instances = instances or given
    return instances, captions, questions, answers


def _read(path: Path | None) -> _File | None:
    if path is None:
        return None
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InvalidInput(str(path), "is a workbook; save the sheet as CSV")
    return TableFile(path) if path.suffix.lower() in (*tables.SUFFIXES, ".txt") else JsonFile(path)


class _Index:
    """Samples by the text of their id, made as entries name them."""

    def __init__(self, folder: ImageFolder) -> None:
        self.folder = folder
        self.samples: dict[str, Sample] = {}
        self._by_path: dict[Path, Sample] = {}

    def sample_of(self, entry: Entry) -> Sample:
        """By the entry's `image_id`, its `image` (a file name), or both."""
        name = entry.fields.get("image")
        path = self.folder.locate(str(name)) if isinstance(name, str | int) else None
        if "image_id" not in entry.fields and path:
            self._by_path = self._by_path or {s.path: s for s in self.samples.values()}
            if path not in self._by_path:
                self._by_path[path] = self.samples[str(path)] = Sample(entry.id("image"), path)
            return self._by_path[path]
        if "image_id" not in entry.fields:
            raise entry.error("names no image")
        key = entry.key("image_id")
        sample = self.samples.get(key) or Sample(
            entry.id("image_id"), path or self.folder.locate_id(key)
        )
        if path and path != sample.path:
            raise entry.error(f"image_id {key} is both {sample.path.name} and {path.name}")
        return self.samples.setdefault(key, sample)


def _set_upright(
    samples: Sequence[Sample], source: str, boxes: BoxFormat, stored_frame: bool
) -> None:
    """Only fractions and the stored frame need the images to be opened."""
    listed = (each.numbers for sample in samples for each in sample.annotations)
    usable = [box for box in listed if box and all(isinstance(v, int | float) for v in box)]
    boxes.check_plausible(source, usable)
    if boxes.layout == "xywh" and not boxes.normalised and not stored_frame:
        return
    for sample in (each for each in samples if each.annotations):
        frame = Frame(sample.size or (1, 1))
        if stored_frame or boxes.normalised:
            try:
                data = read_image_file(sample.path)
                frame = Frame(image_size(data), image_orientation(data) if stored_frame else 1)
            except InvalidInput as error:
                sample.problem = error
                continue
            if sample.size == frame.size:
                sample.size = frame.upright_size
            elif sample.size and frame.size != frame.upright_size:
                sample.problem = size_mismatch(sample, frame.size, "; leave --frame stored out")
        sample.annotations = [_upright(each, boxes, frame) for each in sample.annotations]


def _upright(annotation: Annotation, boxes: BoxFormat, frame: Frame) -> Annotation:
    if annotation.numbers:
        try:
            box = frame.upright(boxes.box(annotation.numbers, frame.size))
            assert isinstance(box, Box)
            annotation = replace(annotation, bbox=list(box.xywh))
        except InvalidInput as error:
            annotation = replace(annotation, bbox=error)
    if annotation.segmentation and frame.orientation != 1:
        with suppress(InvalidInput):  # it fails again on use, where it gets its line
            mask = frame.upright(coco.segmentation_mask(annotation.segmentation, frame.size))
            assert isinstance(mask, Mask)
            runs = {"size": [mask.height, mask.width], "counts": mask.runs}
            annotation = replace(annotation, segmentation=runs)
    return annotation
