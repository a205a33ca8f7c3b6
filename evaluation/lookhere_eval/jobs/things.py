"""The lines of `annotate --describe`: one for each thing found, or one to say that none was."""

from pycocotools import mask as coco_masks

from lookhere.descriptions import Description
from lookhere.records import span_records
from lookhere_eval.identity import THING_COUNT
from lookhere_eval.journal import Record

NOTHING: Record = {"annotation_id": 0, THING_COUNT: 0}


def lines_of(start: Record, found: Description) -> list[Record]:
    """`start` has what is known of the image."""
    shared = {"image_caption": found.caption, THING_COUNT: len(found.regions)}
    if found.spans:
        shared["image_spans"] = span_records(found.spans)
    lines = []
    for number, thing in enumerate(found.regions, 1):
        record = placed(thing.record(found.receipt.image_size))
        lines.append(start | {"annotation_id": number} | record | shared)
    return lines or [start | NOTHING | shared]


def placed(record: Record) -> Record:
    """A thing's JSON with its box and any mask as a line has them."""
    record = record | {"xywh": record["bbox"]}
    if runs := record.get("segmentation"):
        # COCO's own compression, as a list of runs would not fit in a spreadsheet's cell.
        packed = coco_masks.frPyObjects(runs, *runs["size"])["counts"].decode()
        record["segmentation"] = runs | {"counts": packed}
    return record
