"""Editing YOLO, Pascal VOC and COCO files. What is not decided stays as it was written."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.dom.minidom import Element, Node

import defusedxml.minidom

from lookhere.datasets import Dataset
from lookhere.datasets.label_search import row_values
from lookhere.datasets.samples import id_text
from lookhere.datasets.text_file import read_text
from lookhere.datasets.yolo_config import read_classes
from lookhere.datasets.yolo_rows import numbered_rows
from lookhere.errors import InvalidInput
from lookhere.framing import BoxFormat
from lookhere.regions import Box
from lookhere_eval.corrections.decisions import Change
from lookhere_eval.export.coco import rectangle
from lookhere_eval.export.yolo import corner_values, row_text


def line_end(text: str) -> str:
    found = re.search(r"\r\n|\r|\n", text)
    return found[0] if found else "\n"


def in_whole_pixels(box: Box) -> Box:
    left, top = round(box.x), round(box.y)
    right, bottom = round(box.x + box.width), round(box.y + box.height)
    return Box(left, top, max(right - left, 1), max(bottom - top, 1))


def edit_yolo(text: str, path: Path, changes: Sequence[Change], dataset: Dataset) -> str:
    assert dataset.source
    lines, rows, end = text.splitlines(keepends=True), numbered_rows(text), line_end(text)
    added = []
    for change in changes:
        if change.annotation is None:
            added.append(_new_row(_class_number(change, path, dataset), change, dataset) + end)
            continue
        number, values = rows[change.annotation.position]
        line = lines[number - 1]
        if change.action == "delete":
            lines[number - 1] = ""
        elif change.action == "relabel":
            new = _class_number(change, path, dataset)
            lines[number - 1] = new.join(re.split(r"[^\s,;\ufeff]+", line, maxsplit=1))
        else:
            is_polygon = bool(change.annotation.segmentation)
            # Keypoints, a score or a track id follow the shape.
            rest = values[len(values) - len(change.annotation.extra) if is_polygon else 5 :]
            lines[number - 1] = " ".join([_shape_row(values[0], change, is_polygon), *rest]) + end
    kept = "".join(lines)
    if added and kept and not kept.endswith(("\r", "\n")):
        kept += end
    return kept + "".join(added)


def _class_number(change: Change, path: Path, dataset: Dataset) -> str:
    """By the file of names that is in force for `path`. With none, a class is its number."""
    assert dataset.source
    class_file = dataset.source.class_files.get(path.parent)
    names = read_classes(class_file).names if class_file else dataset.class_ids
    number = next((number for number, name in names.items() if name == change.category), None)
    if number is None and class_file:
        raise InvalidInput(str(path), f"{change.category!r} is not in {class_file.name}")
    return str(change.category if number is None else number)


def _shape_row(number: str, change: Change, is_polygon: bool) -> str:
    assert change.box
    values = corner_values if is_polygon else BoxFormat("cxcywh", normalised=True).values
    return row_text(number, values(change.box, change.size))


def _new_row(number: str, change: Change, dataset: Dataset) -> str:
    """Of the same form as a row that is there, since a trainer refuses a mixture."""
    for sample in (change.sample, *dataset.samples):
        for model in sample.annotations:
            if isinstance(model.bbox, InvalidInput) or not sample.label_file:
                continue
            row = _shape_row(number, change, bool(model.segmentation))
            if model.segmentation or model.extra:
                return f"{row} 1" if "score" in model.extra else row
            _, values = numbered_rows(read_text(sample.label_file)[0])[model.position]
            return row + " 0" * (len(values) - len(row_values(row)))  # keypoints, all unlabelled
    return _shape_row(number, change, False)


def edit_voc(text: str, path: Path, changes: Sequence[Change], dataset: Dataset) -> str:
    document = defusedxml.minidom.parseString(text.strip(), forbid_dtd=True)
    root = document.documentElement
    assert root
    objects = [node for node in _descendants(root) if _tag(node) == "object"]
    for change in changes:
        if change.annotation is None:
            node = _append(root, "object")
            fields = {
                "name": change.category,
                "pose": "Unspecified",
                "truncated": 0,
                "difficult": 0,
            }
            for tag, value in fields.items():
                _set(node, tag, str(value))
        else:
            node = objects[change.annotation.position]
        if change.action == "delete":
            _remove(node)
        elif change.action == "relabel":
            _set(node, "name", str(change.category))
        else:
            _set_voc_box(node, change)
    # The parser forgets what stands before the root, and turns every line's end into \n.
    start = re.match(r"(?s)(\s|<\?.*?\?>|<!--.*?-->)*", text)
    body = root.toxml().replace("\n", line_end(text))
    return (start[0] if start else "") + body + text[len(text.rstrip()) :]


def _set_voc_box(node: Element, change: Change) -> None:
    assert change.box
    for child in _children(node, "robndbox", "polygon"):
        _remove(child)
    for attribute in (each for each in _descendants(node) if _tag(each) == "attribute"):
        if any(">rotation<" in name.toxml() for name in _children(attribute, "name")):
            _set(attribute, "value", "0")
    box = next(iter(_children(node, "bndbox")), None) or _append(node, "bndbox")
    # Many readers of VOC take no fractions.
    corners = BoxFormat("xyxy").values(in_whole_pixels(change.box), change.size)
    for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True):
        _set(box, tag, str(round(value)))


def _tag(node: Element) -> str:
    return node.tagName.rpartition(":")[2].lower()


def _descendants(node: Element) -> Iterator[Element]:
    yield from node.getElementsByTagName("*")


def _children(node: Element, *tags: str) -> list[Element]:
    return [each for each in node.childNodes if isinstance(each, Element) and _tag(each) in tags]


def _set(node: Element, tag: str, value: str) -> None:
    child = next(iter(_children(node, tag)), None) or _append(node, tag)
    while child.firstChild:
        child.removeChild(child.firstChild)
    assert node.ownerDocument
    child.appendChild(node.ownerDocument.createTextNode(value))


def _append(node: Element, tag: str) -> Element:
    """A last child, indented as the first one is."""
    assert node.ownerDocument
    child = node.ownerDocument.createElement(tag)
    closing = node.lastChild if _is_space(node.lastChild) else None
    if node.firstChild and _is_space(node.firstChild):
        node.insertBefore(node.ownerDocument.createTextNode(node.firstChild.toxml()), closing)
    node.insertBefore(child, closing)
    return child


def _remove(node: Element) -> None:
    parent: Any = node.parentNode
    if _is_space(node.previousSibling):
        parent.removeChild(node.previousSibling)
    parent.removeChild(node)


def _is_space(node: Any) -> bool:
    return bool(node and node.nodeType == Node.TEXT_NODE and not node.data.strip())


def edit_coco(text: str, path: Path, changes: Sequence[Change], dataset: Dataset) -> str:
    assert dataset.source
    content = json.loads(text)
    entries = content["annotations"]
    classes = _coco_classes(content)
    numbers = (id_text(entry.get("id", "")) for entry in entries)
    last_id = max((int(number) for number in numbers if number.isdecimal()), default=0)
    has_ids = not entries or "id" in entries[0]
    outlines = [entry["segmentation"] for entry in entries if "segmentation" in entry]
    deleted = set()
    for change in changes:
        if change.annotation is None:
            last_id += 1
            entry: dict[str, Any] = {"id": last_id} if has_ids else {}
            entry |= {"image_id": change.sample.id, "area": 0, "iscrowd": 0}
            if outlines and change.box:  # as its other entries have it
                entry["segmentation"] = rectangle(change.box) if any(outlines) else []
            entries.append(entry)
        else:
            entry = entries[change.annotation.position]
        if change.annotation and change.action == "delete":
            deleted.add(change.annotation.position)
        if change.category is not None:
            entry["category_id"] = classes[change.category]["id"]
            if change.annotation is None and (points := classes[change.category].get("keypoints")):
                entry |= {"keypoints": [0, 0, 0] * len(points), "num_keypoints": 0}
        if change.box:
            _set_coco_box(entry, change, dataset.source.box_format)
    content["annotations"] = [entry for at, entry in enumerate(entries) if at not in deleted]
    indent = re.match(r"\s*\{\r?\n([ \t]*)", text)
    written = json.dumps(content, indent=indent[1] if indent else None, ensure_ascii=text.isascii())
    return written.replace("\n", line_end(text)) + text[len(text.rstrip()) :]


def _coco_classes(content: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By name; of namesakes, the one most used. Roboflow's unused root may have a class's name."""
    uses = Counter(id_text(entry.get("category_id", "")) for entry in content["annotations"])

    def rank(category: dict[str, Any]) -> tuple[int, bool]:
        return -uses[id_text(category["id"])], category.get("supercategory") == "none"

    classes: dict[str, dict[str, Any]] = {}
    for category in sorted(content.get("categories") or [], key=rank):
        classes.setdefault(id_text(category["name"]).strip(), category)
    return classes


def _set_coco_box(entry: dict[str, Any], change: Change, box_format: BoxFormat) -> None:
    assert change.box
    entry["bbox"] = box_format.values(change.box, change.size)
    if "area" in entry:
        entry["area"] = round(change.box.width * change.box.height, 2)
    if entry.get("segmentation"):
        entry["segmentation"] = rectangle(change.box)
    if isinstance(attributes := entry.get("attributes"), dict) and attributes.get("rotation"):
        attributes["rotation"] = 0
