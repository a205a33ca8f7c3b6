"""COCO: the user's own file with captions added, or a new one made of the lines."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from lookhere.datasets import Dataset
from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.json_file import read_json
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.regions import Box
from lookhere_eval.export.contents import Contents, numbers_by_name
from lookhere_eval.export.lines import Lines
from lookhere_eval.identity import is_described, is_unlabelled
from lookhere_eval.journal import Record

_ADDED = ("caption", "name", "name_confidence", "label", "category_probability", "finding", "score")


def write_coco(lines: Lines, dataset: Dataset | None, out: Path) -> None:
    if "annotation_id" not in next(lines.all()):
        raise InvalidInput("format", "coco takes lines of regions; use csv for these")
    if lines.coco and is_described(next(lines.all())):
        raise InvalidInput(
            "instances-file", "these regions were found by --describe, not in a file"
        )
    with out.open("w", encoding="ascii") as file:
        if lines.coco:
            json.dump(_with_captions(lines, lines.coco), file)
        else:
            _write_new(Contents(lines, dataset), file)


def write_array(file: TextIO, entries: Iterable[Any]) -> None:
    file.write("[")
    for number, entry in enumerate(entries):
        file.write(f"{',' if number else ''}\n{json.dumps(entry)}")
    file.write("\n]")


def _added(lines: Lines, line: Record) -> Record:
    return {} if lines.is_unsure(line) else {key: line[key] for key in _ADDED if key in line}


def _with_captions(lines: Lines, source: Path) -> Any:
    if not source.is_file():
        raise InvalidInput("instances-file", f"{source} is gone; say where the COCO file is now")
    content, _ = read_json(source)
    try:
        annotations = {
            (id_text(each["image_id"]), id_text(each.get("id", number))): each
            for number, each in enumerate(content["annotations"], 1)
        }
    except (KeyError, TypeError) as error:
        raise InvalidInput("instances-file", f"{source} is not COCO ({error!r})") from error
    for line in lines.all():
        image, region = id_text(line["image_id"]), id_text(line["annotation_id"])
        if "error" in line or is_unlabelled(line):
            continue
        if (annotation := annotations.get((image, region))) is None:
            raise InvalidInput(
                "instances-file", f"{source} has no annotation {region} in image {image}"
            )
        added = _added(lines, line)
        # A field of the user's own with one of our names is kept, beside ours.
        for key, value in added.items():
            if annotation.get(key, value) != value:
                annotation[f"input_{key}"] = annotation[key]
        annotation |= added
    return content


def rectangle(box: Box) -> list[list[float]]:
    """The segmentation of a plain box. pycocotools makes no mask of an empty one."""
    left, top, right, bottom = box.x, box.y, box.x + box.width, box.y + box.height
    return [[round(value, 3) for value in (left, top, right, top, right, bottom, left, bottom)]]


def _outline(line: Record) -> Record:
    """`segmentation` as pycocotools reads it, and `area`, which is the mask's if there is one."""
    size: tuple[int, int] = line["image_width"], line["image_height"]
    if given := line.get("segmentation"):
        with suppress(InvalidInput):
            mask = segmentation_mask(given, size)
            pixels = int(sum(mask.runs[1::2]))  # runs outside and inside take turns
            area = round(pixels * size[0] * size[1] / (mask.width * mask.height))
            is_bare = isinstance(given, list) and not isinstance(given[0], list)
            return {"segmentation": [given] if is_bare else given, "area": area}
    box = Box(*line["xywh"])
    return {"segmentation": rectangle(box), "area": round(box.width * box.height, 3)}


def _write_new(contents: Contents, file: TextIO) -> None:
    """COCO's ids are numbers, so images and regions get new ones; the user's are in `input_id`."""
    classes = contents.coco_classes()
    class_ids = numbers_by_name(classes)

    def images() -> Iterator[Record]:
        for number, (image, _) in enumerate(contents.images(), 1):
            yield {
                "id": number,
                "file_name": image["file"],
                "width": image["image_width"],
                "height": image["image_height"],
                "input_id": image["image_id"],
                **({"caption": image["image_caption"]} if "image_caption" in image else {}),
            }

    def annotations() -> Iterator[Record]:
        numbers = itertools.count(1)
        for image_number, (_, regions) in enumerate(contents.images(), 1):
            for line in regions:
                ours = {
                    "id": next(numbers),
                    "image_id": image_number,
                    "category_id": class_ids[contents.class_of(line)],
                    "bbox": line["xywh"],
                    **_outline(line),
                    "iscrowd": int(line.get("is_crowd", False)),
                    "input_id": line["annotation_id"],
                    **_added(contents.lines, line),
                }
                for key, value in line.get("columns", {}).items():
                    ours[f"input_{key}" if key in ours else key] = value
                yield ours | ({"ignore": 1} if line.get("is_ignored") else {})

    file.write('{"info": {}, "images": ')
    write_array(file, images())
    file.write(', "annotations": ')
    write_array(file, annotations())
    file.write(', "categories": ')
    write_array(file, ({"id": number, "name": name} for number, name in classes.items()))
    file.write("}\n")
