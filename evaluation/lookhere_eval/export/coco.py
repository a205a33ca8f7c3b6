"""COCO: the user's own file with captions added, or a new one made of the lines."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from lookhere.datasets.json_file import read_json
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere_eval.export.lines import Lines
from lookhere_eval.jobs.things import is_described
from lookhere_eval.journal import Record

_ADDED = ("caption", "name", "name_confidence", "label", "category_probability")


def write_coco(lines: Lines, out: Path) -> None:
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
            _write_new(lines, file)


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
        if (annotation := annotations.get((image, region))) is None:
            raise InvalidInput(
                "instances-file", f"{source} has no annotation {region} in image {image}"
            )
        added = _added(lines, line)
        # A field of the user's own with one of our names is kept, beside ours.
        annotation |= {
            f"input_{k}": annotation[k] for k in added if annotation.get(k, added[k]) != added[k]
        }
        annotation |= added
    return content


def _write_new(lines: Lines, file: TextIO) -> None:
    """COCO's ids are numbers, so all are numbered anew; the user's are kept as `input_id`."""
    lines.need_places()
    images: dict[str, int] = {}
    categories: dict[str, int] = {}

    def placed() -> Iterable[Record]:
        return (line for line in lines.all() if "xywh" in line)

    def new_images() -> Iterable[Record]:
        for line in placed():
            if (key := id_text(line["image_id"])) not in images:
                images[key] = len(images) + 1
                size = {"width": line["image_width"], "height": line["image_height"]}
                yield {
                    "id": images[key],
                    "file_name": line["file"],
                    **size,
                    "input_id": line["image_id"],
                    **({"caption": line["image_caption"]} if is_described(line) else {}),
                }

    def annotation(number: int, line: Record) -> Record:
        name = _added(lines, line).get("name") if is_described(line) else line["category"]
        category = categories.setdefault(name or "object", len(categories) + 1)
        ours = {
            "id": number,
            "image_id": images[id_text(line["image_id"])],
            "category_id": category,
            "bbox": line["xywh"],
            "area": line["xywh"][2] * line["xywh"][3],
            "iscrowd": int(line.get("is_crowd", False)),
            "input_id": line["annotation_id"],
            **({"segmentation": line["segmentation"]} if "segmentation" in line else {}),
            **_added(lines, line),
        }
        return ours | {
            f"input_{k}" if k in ours else k: v for k, v in line.get("columns", {}).items()
        }

    file.write('{"info": {}, "images": ')
    write_array(file, new_images())
    file.write(', "annotations": ')
    write_array(file, (annotation(*each) for each in enumerate(placed(), 1)))
    file.write(', "categories": ')
    write_array(file, ({"id": number, "name": name} for name, number in categories.items()))
    file.write("}\n")
