"""The lines of `annotate --describe`: one for each thing found, or one to say that none was."""

from pycocotools import mask as coco_masks

from lookhere.descriptions import Description
from lookhere_eval.journal import Record

# How many things its image has. They are numbered from 1, so the last line has this for an id.
_COUNT = "image_regions"
NOTHING: Record = {"annotation_id": 0, _COUNT: 0}


def lines_of(start: Record, found: Description) -> list[Record]:
    """`start` has what is known of the image."""
    shared = {"image_caption": found.caption, _COUNT: len(found.regions)}
    lines = []
    for number, thing in enumerate(found.regions, 1):
        record = thing.record(found.receipt.image_size)
        runs = record.pop("segmentation")
        # COCO's own compression, as a list of runs would not fit in a spreadsheet's cell.
        packed = coco_masks.frPyObjects(runs, *runs["size"])["counts"].decode()
        placed = {"xywh": record["bbox"], "segmentation": runs | {"counts": packed}}
        lines.append(start | {"annotation_id": number} | record | shared | placed)
    return lines or [start | NOTHING | shared]


def is_described(line: Record) -> bool:
    return _COUNT in line


def has_more_to_come(line: Record) -> bool:
    return is_described(line) and line["annotation_id"] != line[_COUNT]
