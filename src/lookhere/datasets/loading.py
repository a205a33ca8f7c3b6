"""Joining a data set's files into samples."""

import hashlib
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from lookhere.datasets import coco, label_search, tables, vqa
from lookhere.datasets.boxes import set_upright
from lookhere.datasets.discovery import DataFiles, completed, data_folder, image_root
from lookhere.datasets.image_folder import ImageFolder, path_within
from lookhere.datasets.json_file import Entry, JsonFile
from lookhere.datasets.label_search import Kind, LabelFiles
from lookhere.datasets.samples import Dataset, LabelSource, Sample, id_text, without_point
from lookhere.datasets.table_file import SUFFIXES, TableFile, has_questions
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat
from lookhere.stored.outputs import output_folders

logger = logging.getLogger(__name__)

_File = JsonFile | TableFile
_YAML = (".yaml", ".yml")


@dataclass
class _Sources:
    """A data set's files, opened. Regions come from `instances` or from `labels`."""

    images: ImageFolder
    instances: _File | None = None
    labels: LabelFiles | None = None
    captions: JsonFile | None = None
    questions: _File | None = None
    answers: JsonFile | None = None
    listed: dict[Path, set[str]] = field(default_factory=dict)  # the images in a data.yaml's lists

    @property
    def files(self) -> list[_File]:
        return [f for f in (self.instances, self.captions, self.questions, self.answers) if f]

    @property
    def are_plain_images(self) -> bool:
        return not (self.instances or self.labels or self.captions or self.questions)


def load_dataset(files: DataFiles) -> Dataset:
    """Read a data set in any format that we know. A folder with no labels is plain images."""
    stated = BoxFormat.parse(files.box_format) if files.box_format else None
    config = files.folder if files.folder and files.folder.suffix.lower() in _YAML else None
    if files.folder and (ours := output_folders(files.folder)):
        message = "%s is lookhere's own output, and is left out; to read it, give it as DATA"
        logger.info(message, files.folder / min(ours))
    files, sources = _yolo_sources(files, config) if config else _sources(files)
    instances, captions, questions = sources.instances, sources.captions, sources.questions
    index = _Index(sources.images)
    parts = [file.digest for file in sources.files]
    categories: list[str] = []
    class_ids: dict[str, str] = {}
    class_files: dict[Path, Path] = {}
    unlabelled: list[Sample] = []
    if listing := next((f for f in (instances, captions) if isinstance(f, JsonFile)), None):
        index.samples = coco.read_images(listing, index.folder.locate)
    if isinstance(instances, JsonFile):
        class_ids = coco.add_instances(instances, index.samples)
        categories = list(dict.fromkeys(class_ids.values()))
    elif instances:
        index.expect(instances.entries)
        stated = tables.add_regions(instances, stated, index.sample_of)
        regions = [each for sample in index.samples.values() for each in sample.annotations]
        categories = list(dict.fromkeys(each.category for each in regions if each.category))
        class_ids = tables.class_ids(instances, regions)
    elif sources.labels:
        # Here, since the client's own install has neither globox nor PyYAML.
        from lookhere.datasets.label_sets import backgrounds, read_labels

        data = files.folder if files.folder and files.folder.is_dir() else index.folder.root
        labels = read_labels(sources.labels, index.folder, data, config, files.split)
        if stated and (
            stated.layout != labels.box_format.layout
            or (labels.box_format.normalised and not stated.normalised)
        ):
            raise InvalidInput("box-format", f"{sources.labels.kind} are not {stated}")
        index.add(labels.samples)
        stated, categories = stated or labels.box_format, labels.categories
        parts += labels.digests
        class_ids, class_files = labels.class_ids, labels.class_files
        if sources.labels.kind is Kind.YOLO:
            class_ids = class_ids or {name: name for name in categories}  # they may be numbers
            unlabelled = backgrounds(labels.samples, index.folder, sources.listed)
    if captions:
        coco.add_captions(captions, index.samples)
    if isinstance(questions, JsonFile):
        asked = list(vqa.read_questions(questions, sources.answers))
        index.expect(entry for entry, _ in asked)
        for entry, question in asked:
            index.sample_of(entry).questions.append(question)
    elif questions:
        index.expect(questions.entries)
        tables.add_questions(questions, index.sample_of)
    root = index.folder.root
    if sources.are_plain_images:
        parts = [path.relative_to(root).as_posix() for path in index.folder.files]
        index.samples = {name: Sample(name, root / name) for name in parts}
    if not (samples := list(index.samples.values())):
        raise InvalidInput("data", f"found no images in {files.folder or root}")
    _set_names(samples, root, files.folder)
    source = instances.path if instances else sources.labels and sources.labels.root
    written = None
    if source:
        kind = "COCO" if isinstance(instances, JsonFile) else Kind.REGIONS
        kind = sources.labels.kind if sources.labels else kind
        written = LabelSource(kind, source, stated or BoxFormat(), class_files)
        set_upright(samples, str(source), stated or BoxFormat(), files.stored_frame)
        parts += [str(stated or BoxFormat()), "stored" if files.stored_frame else "upright"]
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()
    are_numbered = all(key.isdecimal() and len(key) < 19 for key in class_ids)
    dataset = Dataset(
        samples,
        categories,
        digest,
        has_instances=source is not None,
        image_dir=root,
        class_ids={int(key): name for key, name in class_ids.items()} if are_numbered else {},
        backgrounds=unlabelled,
        source=written,
    )
    if not isinstance(instances, JsonFile):
        return replace(
            dataset, partly_labelled=bool(instances and tables.is_open_images(instances))
        )
    synonyms, in_coco = coco.category_facts(instances)
    partly = bool(in_coco) or coco.is_partly_labelled(instances)
    return replace(
        dataset,
        synonyms=synonyms,
        in_coco=in_coco,
        supercategories=coco.supercategories(instances),
        coco_file=instances.path,
        partly_labelled=partly,
    )


def _set_names(samples: list[Sample], images: Path, data: Path | None) -> None:
    """Give each sample a name with no local path in it, and mark those outside the data set."""
    roots = [images]
    if data:
        roots.append(data_folder(data))
    for sample in samples:
        if (name := path_within(sample.path, images)) is not None:
            sample.name = name.as_posix()
        elif os.path.isfile(sample.path):
            sample.outside = all(path_within(sample.path, root) is None for root in roots)
    if outside := [sample.path for sample in samples if sample.outside]:
        logger.warning(
            "%d images lie outside the data set, such as %s. They are read, but left out of "
            "galleries; to include them, give their folder as --image-dir",
            len(outside),
            outside[0],
        )


def _yolo_sources(given: DataFiles, config: Path) -> tuple[DataFiles, _Sources]:
    """Only the folders that a data.yaml names are read."""
    from lookhere.datasets.yolo_config import read_layout

    layout = read_layout(config, given.split)
    root, folders = layout.root, layout.image_folders
    if given.instances or not folders:
        return _sources(replace(given, folder=root), follow_yaml=False)
    places = (image_root(root, given.split), image_root(root, None), root)
    images = next(p for p in places if all(folder.is_relative_to(p) for folder in folders))
    files, sources = _sources(replace(given, folder=None, images=given.images or images))
    if not given.images:
        sources.images = ImageFolder(images, only=folders)
    sources.listed = layout.listed
    sources.labels = label_search.labels_among(layout.files, root, sources.images)
    if not sources.labels:
        problem = f"no labels were found for {folders[0]}; they belong in labels/, beside images/"
        raise InvalidInput(str(config), problem)
    return replace(files, folder=root), sources


def _sources(given: DataFiles, follow_yaml: bool = True) -> tuple[DataFiles, _Sources]:
    """What the user named comes first, then well-known names, then what files hold."""
    files = completed(given)
    assert files.images
    sources = _Sources(ImageFolder(files.images))
    lone = files.folder if files.folder and files.folder.is_file() else None
    if named := given.instances or lone:
        sources.labels = label_search.named_labels(named, sources.images, files.split)
    elif files.instances and label_search.is_json_list(files.instances):  # such as a result.json
        sources.labels = label_search.named_labels(files.instances, sources.images, None)
    if sources.labels and lone and named == lone:
        root, lone = sources.labels.root, None
        if root.name.lower() == "labels" and not given.images:
            sources.images = ImageFolder(image_root(root.parent, None))
    sources.instances = None if sources.labels else _read(files.instances)
    sources.questions = _read(files.questions)
    sources.captions = JsonFile(files.captions) if files.captions else None
    sources.answers = answers = JsonFile(files.answers) if files.answers else None
    if answers and not (sources.instances or sources.labels) and "images" in answers.content:
        sources.instances, sources.answers = answers, None  # COCO, called annotations.json
    if file := _read(lone):
        is_table = isinstance(file, TableFile)
        keys = file.columns if isinstance(file, TableFile) else set(file.content)
        asks = has_questions(keys) if is_table else bool(keys & {"question", "questions"})
        sources.questions = sources.questions or (file if asks else None)
        if not sources.labels and (not asks or keys & {"bbox", "x", "x1", "cx"}):
            sources.instances = sources.instances or file
    if files.folder and files.folder.is_dir() and not named:
        config = files.folder / "data.yaml"
        if follow_yaml and files.split and sources.are_plain_images and config.is_file():
            with suppress(InvalidInput):  # its paths may be stale, and the folders' names right
                described = _yolo_sources(given, config)
                if path_within(described[1].images.root, files.folder) is not None:
                    return described
        _search(files.folder, files.split, sources)
    return files, sources


def _search(folder: Path, split: str | None, sources: _Sources) -> None:
    if not sources.are_plain_images:
        read = [file.path for file in sources.files]
        read += sources.labels.paths if sources.labels else []
        label_search.warn_of_unread(folder, sources.images, read)
        return
    for found in label_search.found_labels(folder, sources.images, split):
        if found.kind not in (Kind.REGIONS, Kind.QUESTIONS):
            sources.labels = found
            continue
        table = TableFile(found.paths[0])
        if found.kind is Kind.REGIONS:
            sources.instances = table
        if found.kind is Kind.QUESTIONS or has_questions(table.columns):
            sources.questions = table


def _read(path: Path | None) -> _File | None:
    if path is None:
        return None
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InvalidInput(str(path), "is a workbook; save the sheet as CSV")
    if path.suffix.lower() == ".xml" and path.is_file():
        raise InvalidInput(str(path), "is neither Pascal VOC nor CVAT")
    is_table = path.suffix.lower() in (*SUFFIXES, ".txt") or label_search.is_json_list(path)
    return TableFile(path) if is_table else JsonFile(path)


class _Index:
    """Samples by the text of their id, made as entries name them."""

    def __init__(self, folder: ImageFolder) -> None:
        self.folder = folder
        self.samples: dict[str, Sample] = {}
        self._by_path: dict[Path, Sample] = {}
        self._located: dict[str, Path] = {}

    def add(self, samples: Iterable[Sample]) -> None:
        """An image that is already listed, by a file of captions, gets the regions."""
        self.expect(())
        for sample in samples:
            if listed := self._by_path.get(sample.path):
                listed.annotations, listed.size = sample.annotations, sample.size or listed.size
                listed.label_file = sample.label_file
            else:
                self.samples[id_text(sample.id)] = sample

    def expect(self, entries: Iterable[Entry]) -> None:
        """Find a file's images together, since its names bear on each other."""
        names = (entry.fields.get("image") for entry in entries)
        self._located = self.folder.locate(str(n) for n in names if isinstance(n, str | int))
        self._by_path = {sample.path: sample for sample in self.samples.values()}

    def sample_of(self, entry: Entry) -> Sample:
        """By the entry's `image_id`, its `image` (a file name), or both."""
        name = entry.fields.get("image")
        path = self._located[str(name)] if isinstance(name, str | int) else None
        if "image_id" not in entry.fields and path:
            if path not in self._by_path:
                self._by_path[path] = self.samples[str(path)] = Sample(entry.id("image"), path)
            return self._by_path[path]
        if "image_id" not in entry.fields:
            raise entry.error("names no image")
        key = entry.key("image_id")
        key = key if key in self.samples else without_point(key)
        if key not in self.samples:
            found = path or self.folder.locate_id(entry.key("image_id"))
            self.samples[key] = Sample(entry.id("image_id"), found)
            self._by_path.setdefault(found, self.samples[key])
        sample = self.samples[key]
        if path and path != sample.path:
            raise entry.error(f"image_id {key} is both {sample.path.name} and {path.name}")
        return sample
