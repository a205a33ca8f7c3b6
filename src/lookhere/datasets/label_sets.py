"""From a data set's label files to its samples: which image each one labels, and its classes."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from lookhere.datasets.image_folder import ImageFolder, folded
from lookhere.datasets.label_formats import READERS, Page, read_yolo
from lookhere.datasets.label_search import WHOLE_SETS, Kind, LabelFiles, glimpse
from lookhere.datasets.samples import Sample
from lookhere.datasets.splits import is_split
from lookhere.datasets.yolo_config import Classes, class_finder, labels_folder
from lookhere.datasets.yolo_rows import RowFormat, row_format
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat

logger = logging.getLogger(__name__)

_BOX_FORMATS = {Kind.YOLO: BoxFormat("cxcywh", normalised=True), Kind.SAM: BoxFormat("xywh")}


@dataclass
class Labels:
    """What the files hold. Boxes are as `box_format` says, and so are YOLO's polygons."""

    box_format: BoxFormat
    samples: list[Sample] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    class_ids: dict[str, str] = field(default_factory=dict)  # names by id
    class_files: dict[Path, Path] = field(default_factory=dict)  # by folder of labels


def read_labels(
    files: LabelFiles, images: ImageFolder, data: Path, names: Path | None, split: str | None
) -> Labels:
    """`data` is the data set's folder, and `names` a YOLO data.yaml that the user chose."""
    labels = Labels(_BOX_FORMATS.get(files.kind, BoxFormat("xyxy")))
    classes_in = class_finder(data, names)
    formats = _row_formats(files.paths, classes_in) if files.kind is Kind.YOLO else {}
    pages: list[tuple[Path, Page]] = []
    for path in files.paths:
        if files.kind is Kind.YOLO:
            read, digest = read_yolo(path, classes_in(path.parent), formats[path.parent])
        else:
            read, digest = READERS[files.kind](path)
        subsets = {page.subset for page in read if page.subset}
        if split and subsets:
            if not (chosen := [page for page in read if is_split(page.subset or "", split)]):
                raise InvalidInput("split", f"{path} holds only {', '.join(sorted(subsets))}")
            digest += f" {chosen[0].subset}" if len(chosen) < len(read) else ""
            read = chosen
        pages += [(path, page) for page in read]
        labels.digests.append(f"{path.relative_to(files.root).as_posix()} {digest}")
    if files.kind is Kind.YOLO:
        known = [classes_in(folder) for folder in formats]
        for classes in {classes.digest: classes for classes in known}.values():
            labels.categories += classes.names.values()
        labels.digests += [each.digest for each in known]
        if not all(each.names for each in known):
            logger.warning("found no data.yaml or classes.txt, so classes keep their numbers")
        labels.class_files = {f: c.path for f, c in zip(formats, known, strict=True) if c.path}
        if all(each.names == known[0].names for each in known):
            labels.class_ids = {str(number): name for number, name in known[0].names.items()}
    elif pages and (declared := pages[0][1].classes):
        labels.categories += declared
        labels.class_ids = {str(number): name for number, name in enumerate(declared, 1)}
    count = 0
    for (path, page), sample in zip(pages, _samples(pages, files, images, data), strict=True):
        sample.label_file = path
        for position, region in enumerate(page.regions):
            sample.annotations.append(replace(region, id=count + position + 1, position=position))
        count += len(page.regions)
        labels.samples.append(sample)
        labels.categories += [region.category for region in page.regions if region.category]
    labels.categories = list(dict.fromkeys(labels.categories))
    return labels


def _samples(
    pages: list[tuple[Path, Page]], files: LabelFiles, images: ImageFolder, data: Path
) -> Iterator[Sample]:
    """A file's own name comes before the one that it states, which renaming leaves behind."""
    namesakes = [
        [] if files.kind in WHOLE_SETS else images.of_label(path, data, files.root)
        for path, _ in pages
    ]
    # A stated name is read from the label's folder, so that it cannot mean another split's photo.
    stated = [
        (path.parent.relative_to(files.root) / (page.name or f"{path.stem}.jpg").replace("\\", "/"))
        for path, page in pages
    ]
    located = images.locate(
        str(name) for name, found in zip(stated, namesakes, strict=True) if not found
    )
    labelled_by: dict[Path, Path] = {}
    for (path, page), name, found in zip(pages, stated, namesakes, strict=True):
        if page.name:  # of a.jpg and a.png, the one that it states
            found = [each for each in found if folded(each.name) == folded(name.name)] or found
        image = found[0] if found else located[str(name)]
        if image in labelled_by:
            problem = f"labels {image}, as {labelled_by[image]} does; choose with --instances-file"
            raise InvalidInput(str(path), problem)
        labelled_by[image] = path
        inside = image.is_relative_to(images.root)
        sample = Sample(
            (image.relative_to(images.root) if inside else name).as_posix(), image, page.size
        )
        if len(found) > 1:
            both = " or ".join(photo.relative_to(images.root).as_posix() for photo in found[:2])
            sample.problem = InvalidInput(path.name, f"may label {both}")
        yield sample


def backgrounds(
    samples: list[Sample], images: ImageFolder, listed: Mapping[Path, set[str]]
) -> list[Sample]:
    """To YOLO, an image with no label file shows nothing. `listed` is as `Layout` has it."""
    read = {sample.label_file for sample in samples}
    labelled = {sample.path for sample in samples}
    known = {s.path.parent: s.label_file.parent for s in samples if s.label_file}

    @cache
    def labels_of(folder: Path) -> Path:
        if (labels := known.get(folder) or labels_folder(folder)) != folder or folder in known:
            return labels
        # Backgrounds may have a folder of their own among labelled images, and none in labels/.
        outer = next((each for each in folder.parents if known.get(each, each) != each), None)
        if not outer or outer.absolute() in listed or not is_read_whole(outer):
            return folder
        return known[outer] / folder.relative_to(outer)

    @cache
    def is_read_whole(folder: Path) -> bool:
        """If not, its other images may be another split's, or may never have been labelled."""
        if folder not in known and labels_of(folder) == folder:
            return False
        unread = (path for path in labels_of(folder).glob("*.txt") if path not in read)
        return not any(images.has_stem(path.stem) and glimpse(path) for path in unread)

    found = []
    for path in (each for each in images.files if each not in labelled):
        if images.is_mask(path) and not labels_of(path.parent).is_dir():
            continue
        stems = listed.get(path.absolute().parent)
        if is_read_whole(path.parent) if stems is None else folded(path.stem) in stems:
            name = path.relative_to(images.root).as_posix()
            label_file = labels_of(path.parent) / f"{path.stem}.txt"
            found.append(Sample(name, path, name=name, label_file=label_file))
    return found


def _row_formats(paths: list[Path], classes_in: Callable[[Path], Classes]) -> dict[Path, RowFormat]:
    """By folder."""
    by_folder: dict[Path, list[Path]] = {}
    for path in paths:
        by_folder.setdefault(path.parent, []).append(path)
    formats = {folder: row_format(files) for folder, files in by_folder.items()}
    if any(form.keypoints and not classes_in(f).keypoints for f, form in formats.items()):
        logger.warning("the rows hold keypoints after each box, and only the boxes are read")
    return formats
