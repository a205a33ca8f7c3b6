"""Reading one YOLO, Pascal VOC, labelme, CVAT, Label Studio or SAM file.

globox reads each box. Its readers of whole files are not used: they drop other shapes unsaid, read
text in the locale's encoding, and stop at one bad box without saying which.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import defusedxml.ElementTree
from globox import BoundingBox, ParsingError  # type: ignore[import-untyped]

from lookhere.datasets import coco
from lookhere.datasets.json_file import Entry, read_json
from lookhere.datasets.label_search import Kind
from lookhere.datasets.samples import Annotation, id_text
from lookhere.datasets.text_file import (
    MAX_IMAGE_JSON_BYTES,
    MAX_SET_BYTES,
    MAX_TEXT_BYTES,
    read_text,
)
from lookhere.datasets.yolo_config import Classes
from lookhere.datasets.yolo_rows import RowFormat, numbered_rows, read_row
from lookhere.errors import InvalidInput
from lookhere.images import SUFFIXES
from lookhere.regions import Size


@dataclass(frozen=True)
class Page:
    """One image's labels. `name` and `size` are the image's, where the file states them."""

    regions: list[Annotation]
    name: str | None = None
    size: Size | None = None
    subset: str | None = None  # CVAT's name for a split
    classes: tuple[str, ...] = ()  # all that its file declares, in their order


def _region(where: str, category: Any, read: Callable[[], Annotation]) -> Annotation:
    """A bad shape is a region that fails alone, with its place in the file."""
    category = None if category is None else id_text(category).strip() or None
    try:
        region = read()
        if category == "__ignore__":  # labelme's mark for what is no class
            return replace(region, is_ignored=True)
        return replace(region, category=category, is_ignored=coco.is_ignored(region.extra))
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


def read_yolo(path: Path, classes: Classes, form: RowFormat) -> tuple[list[Page], str]:
    text, digest = read_text(path)
    if classes.keypoints:
        form = RowFormat(keypoints=True)
    elif form != RowFormat():
        digest += f" {form}"  # a run that took these rows for polygons must not resume
    regions = []
    for number, values in numbered_rows(text):
        where = f"{path.name}, line {number}"
        try:
            category = _class_name(values[0], classes)
        except InvalidInput as error:
            regions.append(Annotation(0, None, InvalidInput(where, error.problem)))
            continue
        regions.append(_region(where, category, partial(read_row, values, form)))
    return [Page(regions)], digest


def _class_name(value: str, classes: Classes) -> str:
    try:
        number = float(value)
    except ValueError:
        return value
    if not number.is_integer():
        raise InvalidInput("class", f"starts with {value}, which is no class number")
    if classes.names and int(number) not in classes.names:
        raise InvalidInput("class", f"class {value} is not in {classes.file_name}")
    return classes.names.get(int(number), str(int(number)))


def _xml(path: Path, limit: int) -> tuple[Element, str]:
    """With tags in lower case, and without namespaces."""
    text, digest = read_text(path, limit)
    try:
        root = defusedxml.ElementTree.fromstring(text.strip(), forbid_dtd=True)
    except defusedxml.DefusedXmlException as error:
        problem = "has a DOCTYPE, whose entities could expand without limit; remove it"
        raise InvalidInput(str(path), problem) from error
    except ElementTree.ParseError as error:
        raise InvalidInput(str(path), f"is not valid XML: {error}") from error
    for node in root.iter():
        node.tag = node.tag.rpartition("}")[2].lower()
        node.text = (node.text or "").strip()
    return root, digest


def _size(where: object, width: Any, height: Any) -> Size | None:
    return Entry(str(where), {"width": width, "height": height}).size("width", "height")


def _voc(path: Path) -> tuple[list[Page], str]:
    root, digest = _xml(path, MAX_TEXT_BYTES)
    regions = [
        _region(f"{path.name}, object {number}", node.findtext("name"), partial(_voc_shape, node))
        for number, node in enumerate(root.iter("object"), 1)
    ]
    size = _size(path, root.findtext("size/width"), root.findtext("size/height"))
    return [Page(regions, root.findtext("filename"), size)], digest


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


def _cvat(path: Path) -> tuple[list[Page], str]:
    root, digest = _xml(path, MAX_SET_BYTES)
    if root.find("track") is not None:
        raise InvalidInput(str(path), "holds a video's tracks; export it as 'CVAT for images'")
    pages = []
    declared = (node.text for node in root.iterfind("meta/*/labels/label/name"))
    classes = tuple(dict.fromkeys(filter(None, declared)))
    for number, image in enumerate(root.iter("image"), 1):
        if not (name := image.get("name")):
            raise InvalidInput(f"{path}, image {number}", "has no name")
        regions = [
            _region(f"{name}, shape {n}", node.get("label"), partial(_cvat_shape, node))
            for n, node in enumerate((each for each in image if each.tag != "tag"), 1)
        ]
        size = _size(f"{path}, {name}", image.get("width"), image.get("height"))
        # A project's images are exported into a folder for each subset.
        subset = image.get("subset", "")
        pages.append(Page(regions, str(Path(subset, name)), size, subset, classes))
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


def _labelme(path: Path) -> tuple[list[Page], str]:
    content, digest = read_json(path, MAX_IMAGE_JSON_BYTES)
    shapes = content.get("shapes") if isinstance(content, dict) else None
    if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
        raise InvalidInput(str(path), "has no list of objects named 'shapes', as labelme writes")
    regions = [
        _region(f"{path.name}, shapes[{index}]", shape.get("label"), partial(_labelme_shape, shape))
        for index, shape in enumerate(shapes)
    ]
    if len(joined := _join_groups(regions)) < len(regions):
        regions, digest = joined, f"{digest} grouped"  # ids differ from a run's that split them
    name = Entry(str(path), content).optional_text("imagePath")
    size = _size(path, content.get("imageWidth"), content.get("imageHeight"))
    return [Page(regions, name, size)], digest


def _join_groups(regions: list[Annotation]) -> list[Annotation]:
    """labelme's shapes with one label and one group_id are parts of one thing."""
    groups: dict[object, list[Annotation]] = {}
    for position, region in enumerate(regions):
        group = region.extra.get("group_id")
        key = position if group is None else (region.category, str(group))
        groups.setdefault(key, []).append(region)
    joined = []
    for first, *others in groups.values():
        if not others:
            joined.append(first)
            continue
        corners = []
        outlines: list[list[float]] = []
        for part in (first, *others):
            left, top, right, bottom = part.bbox
            corners += [(left, top), (right, bottom)]
            outlines += part.segmentation or [[left, top, right, top, right, bottom, left, bottom]]
        joined.append(replace(first, bbox=list(_around(corners).ltrb), segmentation=outlines))
    return joined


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


def _label_studio(path: Path) -> tuple[list[Page], str]:
    """Each task's last annotation; or, where nobody has labelled it, its last prediction."""
    content, digest = read_json(path)
    pages = []
    for number, task in enumerate(content if isinstance(content, list) else [content], 1):
        where = f"{path.name}, task {number}"
        try:
            pages.append(_label_studio_task(where, task))
        except (LookupError, TypeError, AttributeError) as error:
            raise InvalidInput(where, "is not a task as Label Studio exports it") from error
    return pages, digest


def _label_studio_task(where: str, task: dict[str, Any]) -> Page:
    texts = [value for value in task["data"].values() if isinstance(value, str)]
    names = [text for text in texts if Path(text.rstrip()).suffix.lower() in SUFFIXES]
    name = str(task["data"].get("image") or (names or texts)[0])
    done = [entry for entry in task.get("annotations") or [] if not entry.get("was_cancelled")]
    # An export has only the ids of predictions, unless they were asked for.
    predicted = [entry for entry in task.get("predictions") or [] if isinstance(entry, dict)]
    shapes: dict[object, dict[str, Any]] = {}
    size = None
    for position, result in enumerate((done or predicted or [{}])[-1].get("result") or []):
        if "original_width" in result:  # else it is about the whole image, or a relation
            size = _size(where, result["original_width"], result["original_height"])
            # A region's shape, its labels and its texts are results with one id.
            shape = shapes.setdefault(result.get("id", position), {})
            shape.update(result["value"])
            if result.get("from_name") == "category":  # a text, in our own labelling config
                shape.setdefault("labels", result["value"].get("text"))
    regions = []
    for number, shape in enumerate(shapes.values(), 1):
        labels = [values[0] for key, values in shape.items() if key.endswith("labels") and values]
        read = partial(_label_studio_shape, shape, size)
        regions.append(_region(f"{where}, region {number}", labels[0] if labels else None, read))
    return Page(regions, name, size)


def _label_studio_shape(shape: dict[str, Any], size: Any) -> Annotation:
    """Numbers are percentages of the image's sides."""
    across, down = size[0] / 100, size[1] / 100
    if "rle" in shape:
        raise InvalidInput("shape", "is a brush mask, which is not read")
    if "points" in shape:
        return _polygon([(x * across, y * down) for x, y in shape["points"]])
    x, y, turn = shape["x"] * across, shape["y"] * down, shape.get("rotation") or 0
    if "radiusX" in shape:
        return _polygon(_ellipse(x, y, shape["radiusX"] * across, shape["radiusY"] * down, turn))
    width, height = shape["width"] * across, shape.get("height", 0) * down  # a keypoint has none
    # It turns clockwise about its top left corner.
    axis = complex(math.cos(math.radians(turn)), math.sin(math.radians(turn)))
    offsets = (0, width, complex(width, height), complex(0, height))
    turned = [complex(x, y) + offset * axis for offset in offsets]
    corners = [(round(point.real, 6), round(point.imag, 6)) for point in turned]
    return _polygon(corners) if turn else _corners(_around(corners))


def _sam(path: Path) -> tuple[list[Page], str]:
    """The automatic mask generator's list, or a file of SA-1B."""
    content, digest = read_json(path, MAX_IMAGE_JSON_BYTES)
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
    return [Page(regions, image.optional_text("file_name"), size)], digest


READERS = {
    Kind.LABEL_STUDIO: _label_studio,
    Kind.VOC: _voc,
    Kind.CVAT: _cvat,
    Kind.LABELME: _labelme,
    Kind.SAM: _sam,
}
