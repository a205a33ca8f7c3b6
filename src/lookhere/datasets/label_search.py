"""Finding label files by what they hold, so that none is passed over in silence."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from pathlib import Path

from lookhere.datasets import table_file
from lookhere.datasets.image_folder import ImageFolder, folded, walk
from lookhere.datasets.splits import files_of_split
from lookhere.errors import InvalidInput
from lookhere.images import SUFFIXES
from lookhere.stored.outputs import is_output

logger = logging.getLogger(__name__)


class Kind(StrEnum):
    YOLO = "YOLO labels"
    VOC = "Pascal VOC labels"
    LABELME = "labelme labels"
    SAM = "SAM masks"
    CVAT = "CVAT labels"
    LABEL_STUDIO = "Label Studio's tasks"
    RESULTS = "a detector's results"
    REGIONS = "a table of regions"
    QUESTIONS = "a table of questions"
    OTHER = "labels"


_ONE_AN_IMAGE = (Kind.YOLO, Kind.VOC, Kind.LABELME, Kind.SAM)
WHOLE_SETS = (Kind.CVAT, Kind.LABEL_STUDIO)
_FORMATS = (*_ONE_AN_IMAGE, *WHOLE_SETS)
_GLIMPSE = 2**15  # bytes from each end of a file
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_LABEL_WORDS = re.compile(r"label|annot|box|region|(^|_)(gt|det)($|_)")
_GEOMETRY = re.compile(  # the quotation marks are doubled where JSON is in a cell of a CSV file
    r'"(bbox(es)?|segmentation|shape_attributes|(rectangle|polygon|brush)labels|box2d|bndbox'
    r'|bounding_?box(es)?|x_?min|xyxy|exterior|conversations|question(s|_id)?)"+\s*:'
    r'|"(box(es)?|segments|obb)"+\s*:\s*[\[{]\s*[\["]|"box"+\s*:\s*\['
    r'|"(label|class)"+\s*:[^{}]{0,500}"(coordinates|points)"+\s*:'
    r'|"predictions"\s*:\s*\[\s*\{\s*"|region_shape_attributes|<(bndbox|box|polygon)\b'
)
_WAYS_OUT = (
    "export them as COCO, name other labels with --instances-file or --questions-file, or, to "
    "caption the images alone, give --image-dir in place of DATA"
)


@dataclass(frozen=True)
class LabelFiles:
    """Files of one kind. `root` is the folder in which they were sought."""

    kind: Kind
    paths: list[Path]
    root: Path


def named_labels(source: Path, images: ImageFolder, split: str | None) -> LabelFiles | None:
    """Those of a file, a folder or a pattern. None for a COCO file or a table."""
    if source.is_file() or not (source.is_dir() or "*" in source.name):
        kind = _kind(source, of_an_image=True)
        return LabelFiles(kind, [source], source.parent) if kind and kind in _FORMATS else None
    root, pattern = (source, "*") if source.is_dir() else (source.parent, source.name)
    paths = [path for path in walk(root) if path.match(pattern)]
    if not (labels := labels_among(paths, root, images, split)):
        known = "YOLO, Pascal VOC, labelme, CVAT, Label Studio or SAM"
        raise InvalidInput(str(source), f"has no {known} files{f' of {split!r}' if split else ''}")
    return labels


def found_labels(folder: Path, images: ImageFolder, split: str | None) -> list[LabelFiles]:
    """The regions and the questions of a folder that has no file of a well-known name."""
    labels = _chosen(_by_kind(walk(folder), images), folder, split)
    if not labels and split:
        raise InvalidInput("split", f"{folder} has no annotation file for {split!r}")
    if not labels:
        exports = (path for path in walk(folder) if path.suffix.lower() in (".json", ".csv"))
        for path in exports:
            if is_output(path) and _kind(path, of_an_image=False) and "manifest" not in path.name:
                logger.warning("%s is lookhere's own output; to read it, give it as DATA", path)
                break
        photos = {path.stem for path in images.files if not images.is_mask(path)}
        masks = (path for path in images.files if images.is_mask(path))
        if images.root != folder:  # they may lie beside images/
            whole = ImageFolder(folder)
            masks = (path for path in whole.files if whole.is_mask(path))
        if mask := next((p for p in masks if p.stem.removesuffix("_mask") in photos), None):
            raise InvalidInput(str(mask), f"looks like a mask, and masks are not read; {_WAYS_OUT}")
    return labels


def warn_of_unread(folder: Path, images: ImageFolder, read: list[Path]) -> None:
    """For a folder that has its labels in a second form, beside the files that were read."""
    others = (path for path in walk(folder) if path not in read and os.access(path, os.R_OK))
    for path, kind in _kinds(others, images):
        if kind in _FORMATS or (kind is Kind.REGIONS and path.parent == read[0].parent):
            message = "%s holds %s, but %s is read instead; choose with --instances-file"
            logger.warning(message, path, kind, read[0].name)
            return


def labels_among(
    paths: list[Path], root: Path, images: ImageFolder, split: str | None = None
) -> LabelFiles | None:
    """The label files among `paths`, which lie in `root`."""
    found = {kind: files for kind, files in _by_kind(paths, images).items() if kind in _FORMATS}
    return next(iter(_chosen(found, root, split)), None)


def _has_subsets(path: Path) -> bool:
    return bool(re.search(r"<image\b[^>]*\bsubset=|<subsets>", glimpse(path)))


def _chosen(found: dict[Kind, list[Path]], root: Path, split: str | None) -> list[LabelFiles]:
    """One kind of regions and one table of questions at most, or a refusal."""
    if split:
        for kind, paths in found.items():
            # One file of CVAT's may hold every split, and its reader chooses among its images.
            found[kind] = files_of_split(paths, root, split) or [
                path for path in paths if kind is Kind.CVAT and _has_subsets(path)
            ]
    found = {kind: paths for kind, paths in found.items() if paths}
    unread = found.pop(Kind.OTHER, [])
    if found.keys() & {*_FORMATS, Kind.REGIONS}:
        if unread := unread + found.pop(Kind.RESULTS, []):
            logger.warning("%s seems to hold labels too, and is not read", unread[0])
    elif unread:
        problem = f"seems to hold labels, in a format that is not read; {_WAYS_OUT}"
        raise InvalidInput(str(unread[0]), problem)
    elif Kind.RESULTS in found:
        found[Kind.REGIONS] = found.pop(Kind.RESULTS)
    if len(regions := [kind for kind in found if kind is not Kind.QUESTIONS]) > 1:
        both = " and ".join(f"{kind} ({found[kind][0].relative_to(root)})" for kind in regions)
        example = found[regions[0]][0]
        choice = f"--instances-file '{example.with_stem('*')}'"
        raise InvalidInput("data", f"{root} holds {both}; choose, as with {choice}")
    for kind, flag in ((Kind.REGIONS, "instances"), (Kind.QUESTIONS, "questions")):
        if len(found.get(kind, ())) > 1:
            names = ", ".join(str(path.relative_to(root)) for path in found[kind][:3])
            raise InvalidInput("data", f"holds {names}; choose with --split or --{flag}-file")
    return [LabelFiles(kind, paths, root) for kind, paths in found.items()]


def _by_kind(paths: Iterable[Path], images: ImageFolder) -> dict[Kind, list[Path]]:
    kinds = dict(_kinds(paths, images))
    # An empty or damaged file shows no kind, and belongs with the files around it.
    around = {(p.parent, p.suffix.lower()): k for p, k in kinds.items() if k in _ONE_AN_IMAGE}
    found: dict[Kind, list[Path]] = {}
    for path, kind in kinds.items():
        if kind in (None, Kind.OTHER) and images.has_stem(path.stem):
            kind = around.get((path.parent, path.suffix.lower()), kind)
        if kind:
            found.setdefault(kind, []).append(path)
    return found


def _kinds(paths: Iterable[Path], images: ImageFolder) -> Iterator[tuple[Path, Kind | None]]:
    for path in paths:
        if path.suffix.lower() not in SUFFIXES and not is_output(path):
            in_labels = "labels" in map(folded, path.parts[-3:-1])
            yield path, _kind(path, of_an_image=in_labels or images.has_stem(path.stem))


def _kind(path: Path, of_an_image: bool) -> Kind | None:
    """`of_an_image`: its name or its place ties it to one image."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".mat", ".tfrecord"):
        return Kind.OTHER if _LABEL_WORDS.search(folded(path.stem)) or "tf" in suffix else None
    if suffix not in (".txt", ".xml", ".json", *table_file.SUFFIXES):
        return None
    text = glimpse(path)
    if suffix == ".xml":
        if re.search(r"<annotations\b", text) and re.search(r"<(image|track)\b", text):
            return Kind.CVAT
        if re.search(r"<annotation\b", text) and re.search(r"<(object|size|filename)\b", text):
            return Kind.VOC
    elif suffix == ".json":
        if re.search(r'"shapes"\s*:', text) and re.search(r'"(imagepath|shape_type)"\s*:', text):
            return Kind.LABELME
        if re.search(r'"(from_name|cancelled_annotations)"\s*:', text) and '"data"' in text:
            return Kind.LABEL_STUDIO
        if text.startswith("[") and '"image_id"' in text and '"bbox"' in text:
            return Kind.RESULTS
        is_list = text.startswith("[") and '"image_id"' not in text
        is_sa1b = re.search(r'"image"\s*:\s*\{', text) and '"images"' not in text
        if '"segmentation"' in text and ((is_list and of_an_image) or is_sa1b):
            return Kind.SAM
    elif columns := table_file.glimpsed_columns(text, suffix):
        if table_file.has_regions(columns):
            return Kind.REGIONS
        if table_file.has_questions(columns):
            return Kind.QUESTIONS
    elif kind := _kind_of_rows(text, path, is_sidecar=of_an_image and suffix == ".txt"):
        return kind
    return Kind.OTHER if _GEOMETRY.search(text) else None


def _kind_of_rows(text: str, path: Path, is_sidecar: bool) -> Kind | None:
    """YOLO's rows are a class and numbers. KITTI's, DOTA's and others' are mostly numbers too."""
    rows = (line for line in text.splitlines() if line.strip() and not line.startswith("#"))
    first = next(rows, "")
    words = row_values(first)
    numbers = [word for word in words if _NUMBER.fullmatch(word)]
    if is_sidecar and len(words) >= 5 and numbers[-len(words) + 1 :] == words[1:]:
        fractions = sum(abs(float(word)) <= 1.5 for word in words[1:5])
        return Kind.YOLO if fractions == 4 and _is_class(words) else Kind.OTHER
    # WIDER FACE has a line for the image, one for the count, and then the boxes.
    first_rows = [re.split(r"[\s,;]+", row.strip()) for row in (first, *islice(rows, 2))]
    names_image = any(os.path.splitext(word)[1] in SUFFIXES for word in first_rows[0])
    if is_sidecar or names_image or _LABEL_WORDS.search(folded(path.stem)):
        for words in first_rows:
            count = sum(bool(_NUMBER.fullmatch(word)) for word in words)
            if len(words) > 4 and count >= 4 and count > len(words) / 2:
                return Kind.OTHER
    return None


def _is_class(words: list[str]) -> bool:
    """A class is a number, or, before a box alone, a name."""
    return bool(re.fullmatch(r"\d+(\.0*|\.\d+e\+\d+)?", words[0])) or len(words) <= 6


def row_values(line: str) -> list[str]:
    """A row's values, between spaces, tabs, semicolons or commas, with either decimal sign."""
    values = re.split(r"\s*;\s*|\s*,?\s+", line.strip().strip(";,"))
    if len(values) < 5 and ";" not in line:
        return [value.strip() for value in re.split(r"\s*,\s*|\s+", line.strip().strip(","))]
    return [v.replace(",", ".") if _NUMBER.fullmatch(v.lower()) else v for v in values]


def is_json_list(path: Path) -> bool:
    return path.suffix.lower() == ".json" and glimpse(path).startswith("[")


def glimpse(path: Path) -> str:
    """Both ends of a file in lower case. Only ASCII matters, so wide text just loses its zeros."""
    if not path.is_file():
        return ""
    try:
        with path.open("rb") as file:
            data = file.read(_GLIMPSE)
            file.seek(max(len(data), path.stat().st_size - _GLIMPSE))
            data += file.read()
    except OSError as error:
        raise InvalidInput(str(path), f"cannot be read: {error.strerror}") from error
    return data.replace(b"\0", b"").decode("ascii", "ignore").lower().lstrip()
