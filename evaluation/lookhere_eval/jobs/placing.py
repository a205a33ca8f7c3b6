"""An image's records for the measures of `describe`, `ground` and `distinct`."""

from collections.abc import Sequence
from dataclasses import replace

from lookhere.datasets import Annotation, Sample
from lookhere.descriptions import Finding
from lookhere.errors import InvalidInput
from lookhere.records import caption_record
from lookhere.regions import Box
from lookhere.targets import Target
from lookhere_eval.jobs import sampling
from lookhere_eval.jobs.client import BulkClient
from lookhere_eval.journal import Record


def objects(sample: Sample, large: Sequence[float]) -> Record:
    """What the other records here are judged against: every labelled thing, but no crowd."""
    labelled = [
        {
            "id": annotation.id,
            "category": annotation.category,
            "bbox": box.xywh,
            "large": sampling.reaches(box, large),
        }
        for annotation, box in sampling.valid_boxes(sample)
        if not annotation.is_crowd
    ]
    return {"kind": "objects", "objects": labelled}


def described(image: bytes, like: Target, client: BulkClient) -> Record:
    found = client.describe(image, Finding(like=like))
    things = []
    for thing in found.regions:
        box = [round(value, 1) for value in thing.box.xywh]
        things.append({"bbox": box, **caption_record(thing.caption)})
    return {"kind": "described", "text": found.caption, "things": things}


def grounded(
    image: bytes, boxes: Sequence[tuple[Annotation, Box]], like: Target, client: BulkClient
) -> list[Record]:
    """The whole photo's caption, which has no `id`, and each box's, told apart as well."""
    like = replace(like, ground=True)
    targets = [like, *(replace(like, regions=(box,), distinct=True) for _, box in boxes)]
    ids = [None, *(annotation.id for annotation, _ in boxes)]
    records = []
    for own, result in zip(ids, client.caption(image, targets).results, strict=True):
        kind = "error" if isinstance(result, InvalidInput) else "grounded"
        records.append({"kind": kind, "id": own, **caption_record(result)})
    return records
