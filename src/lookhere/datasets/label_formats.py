"""YOLO, Pascal VOC, labelme, CVAT and SAM files.

globox reads each box. Its readers of whole files are not used: they drop other shapes unsaid, read
text in the locale's encoding, and stop at one bad box without saying which.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import yaml
from globox import BoundingBox, ParsingError  # type: ignore[import-untyped]

from lookhere.datasets import coco
from lookhere.datasets.image_folder import ImageFolder, folded
from lookhere.datasets.json_file import Entry, read_json
from lookhere.datasets.label_search import Kind, LabelFiles, row_values
from lookhere.datasets.samples import Annotation, Sample, id_text
from lookhere.datasets.text_file import read_text
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat
from lookhere.regions import Size

logger = logging.getLogger(__name__)

_BOX_FORMATS = {Kind.YOLO: BoxFormat("cxcywh", normalised=True), Kind.SAM: BoxFormat("xywh")}
_NAME_FILES = ("data.y*ml", "*.y*ml", "classes.txt", "*.names", "*.labels", "labels.txt")
_NAME_FILES_ABOVE = ("data.y*ml", "classes.txt")  # any other may be another data set's


@dataclass
class Labels:
    """What the files hold. Boxes are as `box_format` says, and so are YOLO's polygons."""

    box_format: BoxFormat
    samples: list[Sample] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Page:
    """One image's labels. `name` and `size` are the image's, where the file states them."""

    regions: list[Annotation]
    name: str | None = None
    size: Size | None = None


@dataclass(frozen=True)
class _Classes:
    """YOLO's names by number. With `keypoints`, what follows a box is not a polygon."""

    names: dict[int, str] = field(default_factory=dict)
    keypoints: bool = False
    source: Path | None = None
    digest: str = ""


def read_labels(files: LabelFiles, images: ImageFolder, data: Path, names: Path | None) -> Labels:
    """`data` is the data set's folder, and `names` a YOLO data.yaml that the user chose."""
    labels = Labels(_BOX_FORMATS.get(files.kind, BoxFormat("xyxy")))
    classes_in = cache(partial(_classes_near, data=data, chosen=names))
    pages: list[tuple[Path, _Page]] = []
    for path in files.paths:
        if files.kind is Kind.YOLO:
            read, digest = _yolo(path, classes_in(path.parent))
        else:
            read, digest = _READERS[files.kind](path)
        pages += [(path, page) for page in read]
        labels.digests.append(f"{path.relative_to(files.root).as_posix()} {digest}")
    if files.kind is Kind.YOLO:
        known = [classes_in(folder) for folder in dict.fromkeys(p.parent for p in files.paths)]
        labels.categories = [name for each in known for name in each.names.values()]
        labels.digests += [each.digest for each in known]
        if not all(each.names for each in known):
            logger.warning("found no data.yaml or classes.txt, so classes keep their numbers")
    count = 0
    for (_, page), sample in zip(pages, _samples(pages, files, images, data), strict=True):
        numbered = enumerate(page.regions, count + 1)
        sample.annotations = [replace(region, id=number) for number, region in numbered]
        count += len(page.regions)
        labels.samples.append(sample)
        labels.categories += [region.category for region in page.regions if region.category]
    labels.categories = list(dict.fromkeys(labels.categories))
    return labels


def yolo_root(config: Path) -> Path:
    """The folder that a data.yaml describes: its `path` if that is here, else its own."""
    stated = _yaml(config)[0].get("path")
    place = config.parent / stated if isinstance(stated, str) else config.parent
    return place if place.is_dir() else config.parent


def _samples(
    pages: list[tuple[Path, _Page]], files: LabelFiles, images: ImageFolder, data: Path
) -> Iterator[Sample]:
    """A file's own name comes before the one that it states, which renaming leaves behind."""
    namesakes = [
        [] if files.kind is Kind.CVAT else images.of_label(path, data, files.root)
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
            sample.problem = InvalidInput(str(path), f"may label {found[0]} or {found[1]}")
        yield sample


def _region(where: str, category: Any, read: Callable[[], Annotation]) -> Annotation:
    """A bad shape is a region that fails alone, with its place in the file."""
    category = None if category is None else id_text(category).strip() or None
    try:
        return replace(read(), category=category)
    except InvalidInput as error:
        problem = error.problem
    except AssertionError as error:  # globox checks the order of corners, and the score
        problem = str(error).replace("`", "").rstrip(".")
    except (ParsingError, LookupError, TypeError, ValueError, OverflowError):
        problem = "lacks a coordinate, or has one that is not a number"
    return Annotation(0, category, InvalidInput(where, problem))


def _corners(box: BoundingBox, outline: list[float] | None = None, **more: Any) -> Annotation:
    return Annotation(0, None, list(box.ltrb), [outline] if outline else None, **more)


def _around(points: list[Any]) -> BoundingBox:
    """The box that holds (x, y) points."""
    box = BoundingBox.from_labelme({"label": "", "points": [[*map(float, p)] for p in points]})
    if not box.area:
        raise InvalidInput("shape", "is a point or a straight line, and has no area")
    return box


def _polygon(points: list[Any], **more: Any) -> Annotation:
    return _corners(_around(points), [float(value) for point in points for value in point], **more)


def _ellipse(x: float, y: float, across: float, down: float, turn: float = 0) -> list[Any]:
    """Points on its outline. `turn` is clockwise, in degrees."""
    axis = complex(math.cos(math.radians(turn)), math.sin(math.radians(turn)))
    angles = (step * math.tau / 32 for step in range(32))
    offsets = (complex(across * math.cos(a), down * math.sin(a)) * axis for a in angles)
    return [(round(x + each.real, 6), round(y + each.imag, 6)) for each in offsets]


def _yolo(path: Path, classes: _Classes) -> tuple[list[_Page], str]:
    text, digest = read_text(path)
    regions = []
    for number, line in enumerate(text.splitlines(), 1):
        if not (line := line.strip("\ufeff\x1a \t")) or line.startswith("#"):
            continue
        where, values = f"{path}, line {number}", row_values(line)
        try:
            category = _class_name(values[0], classes)
        except InvalidInput as error:
            regions.append(Annotation(0, None, InvalidInput(where, error.problem)))
            continue
        shape = values[:5] if classes.keypoints else values
        regions.append(_region(where, category, partial(_yolo_shape, shape)))
    return [_Page(regions)], digest


def _class_name(value: str, classes: _Classes) -> str:
    try:
        number = float(value)
    except ValueError:
        return value
    if not number.is_integer():
        raise InvalidInput("class", f"starts with {value}, which is no class number")
    if classes.names and int(number) not in classes.names:
        raise InvalidInput("class", f"class {value} is not in {classes.source}")
    return classes.names.get(int(number), str(int(number)))


def _yolo_shape(values: list[str]) -> Annotation:
    """After the class: a box, or the points of a polygon; then perhaps a score."""
    if len(values) < 5:
        raise InvalidInput("row", f"has {len(values)} values; a class and a box are 5")
    extra = {"score": float(values[-1])} if len(values) % 2 == 0 else {}
    values = values[: len(values) - len(extra)]
    numbers = [float(value) for value in values[1:]]
    if not all(-0.5 <= number <= 1.5 for number in numbers):
        raise InvalidInput("row", "has numbers that are not fractions of the image's sides")
    is_box = len(numbers) == 4
    read = BoundingBox.from_yolo_v5 if is_box else BoundingBox.from_yolo_seg
    box = read(" ".join(["0", *values[1:]]), image_size=(1, 1))
    centred = [round(value, 12) for value in box.xywh]
    return Annotation(0, None, centred, None if is_box else [numbers], extra=extra)


def _classes_near(folder: Path, data: Path, chosen: Path | None) -> _Classes:
    """From the nearest file of names, up to the folder above the data set's."""
    if chosen:
        return _classes(chosen)
    folder, top = folder.absolute(), data.absolute().parent
    above = [each for each in folder.parents if each.is_relative_to(top)] or folder.parents[:2]
    for place in (folder, *above):
        listed = sorted(each for each in place.glob("[!.]*") if each.is_file())
        for pattern in _NAME_FILES_ABOVE if place == top else _NAME_FILES:
            matches = (path for path in listed if Path(folded(path.name)).match(pattern))
            if found := [each for each in map(_classes, matches) if each.names]:
                if any(each.names != found[0].names for each in found):
                    both = " and ".join(str(each.source) for each in found[:2])
                    raise InvalidInput("data", f"{both} name other classes; give one as DATA")
                return found[0]
    return _Classes()


def _classes(path: Path) -> _Classes:
    if path.suffix.lower() not in (".yaml", ".yml"):
        text, digest = read_text(path)
        lines = enumerate(line.strip() for line in text.strip().splitlines())
        return _Classes({number: name for number, name in lines if name}, False, path, digest)
    content, digest = _yaml(path)
    names = content.get("names") or {}
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(str(number).isdecimal() for number in names):
        raise InvalidInput(str(path), "'names' must be a list, or names by number")
    by_number = {int(number): str(name) for number, name in names.items()}
    return _Classes(by_number, "kpt_shape" in content, path, digest)


def _yaml(path: Path) -> tuple[dict[str, Any], str]:
    text, digest = read_text(path)
    try:
        content = yaml.load(text, yaml.BaseLoader)  # all text: a class may be called "no" or 007
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidInput(
            str(path), f"is not valid YAML: {' '.join(str(error).split())}"
        ) from error
    return content if isinstance(content, dict) else {}, digest


def _xml(path: Path) -> tuple[Element, str]:
    """With tags in lower case, and without namespaces."""
    text, digest = read_text(path)
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise InvalidInput(str(path), f"is not valid XML: {error}") from error
    for node in root.iter():
        node.tag = node.tag.rpartition("}")[2].lower()
        node.text = (node.text or "").strip()
    return root, digest


def _size(where: object, width: Any, height: Any) -> Size | None:
    return Entry(str(where), {"width": width, "height": height}).size("width", "height")


def _voc(path: Path) -> tuple[list[_Page], str]:
    root, digest = _xml(path)
    regions = [
        _region(f"{path}, object {number}", node.findtext("name"), partial(_voc_shape, node))
        for number, node in enumerate(root.iter("object"), 1)
    ]
    size = _size(path, root.findtext("size/width"), root.findtext("size/height"))
    return [_Page(regions, root.findtext("filename"), size)], digest


def _voc_shape(node: Element) -> Annotation:
    extra: dict[str, Any] = {
        each.tag: each.text for each in node if each.text and each.tag != "name"
    }
    for each in node.iterfind("attributes/attribute"):  # as CVAT exports them
        extra.setdefault("attributes", {})[each.findtext("name")] = each.findtext("value")
    if (turned := node.find("robndbox")) is not None:  # roLabelImg
        keys = ("cx", "cy", "w", "h", "angle")
        x, y, width, height, angle = (float(turned.findtext(key, "")) for key in keys)
        box = _around([(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)])
        return _corners(box, extra=extra, rotation=math.degrees(angle))
    if node.find("name") is None:  # globox needs one
        ElementTree.SubElement(node, "name")
    for each in node.iterfind("bndbox/*"):
        each.text = (each.text or "").replace(",", ".")
    outline = [float(each.text) for each in node.iterfind("polygon/*") if each.text]
    return _corners(BoundingBox.from_xml(node), outline, extra=extra, rotation=coco.rotation(extra))


def _cvat(path: Path) -> tuple[list[_Page], str]:
    root, digest = _xml(path)
    if root.find("track") is not None:
        raise InvalidInput(str(path), "holds a video's tracks; export it as 'CVAT for images'")
    pages = []
    for number, image in enumerate(root.iter("image"), 1):
        if not (name := image.get("name")):
            raise InvalidInput(f"{path}, image {number}", "has no name")
        regions = [
            _region(f"{path}, {name}, shape {n}", node.get("label"), partial(_cvat_shape, node))
            for n, node in enumerate((each for each in image if each.tag != "tag"), 1)
        ]
        size = _size(f"{path}, {name}", image.get("width"), image.get("height"))
        # A project's images are exported into a folder for each subset.
        pages.append(_Page(regions, str(Path(image.get("subset", ""), name)), size))
    return pages, digest


def _cvat_shape(node: Element) -> Annotation:
    extra = {each.get("name", ""): each.text for each in node.iterfind("attribute")}
    turn = float(node.get("rotation", 0))
    if node.tag == "box":
        return _corners(BoundingBox.from_cvat(node), extra=extra, rotation=turn)
    if node.tag == "ellipse":
        x, y, across, down = (float(node.attrib[key]) for key in ("cx", "cy", "rx", "ry"))
        return _polygon(_ellipse(x, y, across, down, turn), extra=extra)
    if node.tag == "mask":
        x, y, width, height = (float(node.attrib[k]) for k in ("left", "top", "width", "height"))
        box = _around([(x, y), (x + width, y + height)])
        return _corners(box, extra=extra, note="its mask is not read; its box is used")
    if node.tag not in ("polygon", "polyline", "points"):
        raise InvalidInput("shape", f"is a {node.tag}, which is not read")
    points = [pair.split(",") for pair in node.attrib["points"].strip("; ").split(";")]
    if node.tag == "polygon":
        return _polygon(points, extra=extra)
    return _corners(_around(points), extra=extra)


def _labelme(path: Path) -> tuple[list[_Page], str]:
    content, digest = read_json(path)
    shapes = content.get("shapes") if isinstance(content, dict) else None
    if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
        raise InvalidInput(str(path), "has no list of objects named 'shapes', as labelme writes")
    regions = [
        _region(f"{path}, shapes[{index}]", shape.get("label"), partial(_labelme_shape, shape))
        for index, shape in enumerate(shapes)
    ]
    name = Entry(str(path), content).optional_text("imagePath")
    size = _size(path, content.get("imageWidth"), content.get("imageHeight"))
    return [_Page(regions, name, size)], digest


def _labelme_shape(shape: dict[str, Any]) -> Annotation:
    kind, points = str(shape.get("shape_type") or "polygon").lower(), shape["points"]
    own = ("label", "points", "shape_type", "mask")
    extra = {k: v for k, v in shape.items() if k not in own and v not in (None, "", {})}
    if kind == "circle":
        (x, y), edge = ([*map(float, point)] for point in points)
        radius = math.dist((x, y), edge)
        return _polygon(_ellipse(x, y, radius, radius), extra=extra)
    if kind in ("polygon", "rotation", "oriented_rectangle"):
        return _polygon(points, extra=extra)
    note = "its mask is not read; its box is used" if kind == "mask" else None
    return _corners(_around(points), extra=extra, note=note)


def _sam(path: Path) -> tuple[list[_Page], str]:
    """The automatic mask generator's list, or a file of SA-1B."""
    content, digest = read_json(path)
    stated = content.get("image") if isinstance(content, dict) else None
    image = Entry(f"{path}, image", stated if isinstance(stated, dict) else {})
    masks = content.get("annotations") if isinstance(content, dict) else content
    if not isinstance(masks, list) or not all(isinstance(mask, dict) for mask in masks):
        raise InvalidInput(str(path), "is not a list of masks, as SAM writes")
    regions, size = [], image.size("width", "height")
    for mask in masks:
        extra = {key: value for key, value in mask.items() if key not in ("bbox", "segmentation")}
        runs = mask.get("segmentation")
        regions.append(Annotation(0, None, mask.get("bbox"), runs, extra=extra))
        if not size and isinstance(runs, dict) and isinstance(shape := runs.get("size"), list):
            size = _size(path, *shape[::-1]) if len(shape) == 2 else None
    return [_Page(regions, image.optional_text("file_name"), size)], digest


_READERS = {Kind.VOC: _voc, Kind.CVAT: _cvat, Kind.LABELME: _labelme, Kind.SAM: _sam}
