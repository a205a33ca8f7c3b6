"""One image's share of `annotate`: what is asked of the services, and the lines that it gets."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lookhere.datasets import Annotation, Sample
from lookhere.datasets.coco import segmentation_mask
from lookhere.descriptions import Finding
from lookhere.errors import InvalidInput
from lookhere.geometry import bounds
from lookhere.records import line_fields
from lookhere.regions import Box, Mask, Region, Size
from lookhere.results import DEFAULT_LEVEL, Caption
from lookhere.targets import Target
from lookhere_eval.identity import image_hash, points_with_mask, region_hashes
from lookhere_eval.jobs import things
from lookhere_eval.jobs.client import BulkClient, unforced_target
from lookhere_eval.jobs.sampling import usable_box
from lookhere_eval.journal import Record
from lookhere_eval.manifests import options_record

Unit = Literal["regions", "questions", "images"]


@dataclass(frozen=True)
class Annotator:
    """A task for `fan_out`. `like` has the policy and the options of every caption."""

    unit: Unit
    like: Target
    masks: bool = False  # point with a region's segmentation, where it has one
    level: str = DEFAULT_LEVEL
    list_penalty_stated: bool = False
    folder: Path | None = None  # what `file` is relative to; unset, it is the bare name
    outlines: bool = False  # lines have the segmentation, as no COCO file holds it
    audits: bool = False  # it is an `Auditor`
    describe: Mapping[str, Any] | None = None  # fields of `Finding`: an image gets a line a thing

    @property
    def hosted_roles(self) -> list[str]:
        """The models that the captioner's service must run beside the captioner."""
        describes = self.describe is not None
        roles = ["segmenter"] if describes or self.like.segment else []
        return [*roles, "finder"] if self.like.uses_finder(describes) else roles

    def settings(self) -> dict[str, Any]:
        own = ("unit", "masks", "level", "audits", "describe", "list_penalty_stated")
        return {name: getattr(self, name) for name in own} | options_record(self.like)

    def ids(self, sample: Sample) -> list[Record]:
        """What tells each of a sample's lines from the others."""
        image = {"image_id": sample.id}
        if self.unit == "regions":
            return [{**image, "annotation_id": region.id} for region in sample.annotations]
        if self.unit == "questions":
            return [{**image, "question_id": question.id} for question in sample.questions]
        return [image]

    def file_of(self, sample: Sample) -> Record:
        file: Record = {"file": sample.path.name}
        path = Path(os.path.abspath(sample.path))
        if sample.outside:
            file["outside"] = True
        elif self.folder and path.is_relative_to(self.folder):
            file["file"] = path.relative_to(self.folder).as_posix()
        return file

    def inputs(self, sample: Sample) -> list[Record]:
        """A sample's lines, with what its labels say."""
        file = self.file_of(sample)
        lines = [ids | file for ids in self.ids(sample)]
        if self.unit == "questions":
            for line, question in zip(lines, sample.questions, strict=True):
                line["question"] = question.text
        elif self.unit == "regions":
            hashes = region_hashes(sample, self.masks, self.like.distinct or self.audits)
            for line, annotation, own in zip(lines, sample.annotations, hashes, strict=True):
                line |= self._as_it_came(annotation) | {"region_hash": own}
        return lines

    def blanks(
        self, sample: Sample, image: bytes, size: Size
    ) -> tuple[list[Record], list[tuple[Record, Region]]]:
        """The lines, with all that needs no model; and those that have a region, with it."""
        seen = image_fields(image, size)
        lines = [line | seen for line in self.inputs(sample)]
        if self.unit != "regions":
            return lines, []
        return lines, self._regions(lines, sample.annotations, size)

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]:
        nothing = things.NOTHING if self.describe else {}
        return [{**line, **nothing, "error": str(error)} for line in self.inputs(sample)]

    def __call__(
        self, sample: Sample, image: bytes, size: Size, client: BulkClient
    ) -> list[Record]:
        lines, pointed = self.blanks(sample, image, size)
        unforced = unforced_target(self.like, self.list_penalty_stated)
        if self.describe:  # its options also apply to the caption of the whole photo
            finding = Finding(**self.describe, like=replace(self.like, decoding=unforced.decoding))
            return things.lines_of(lines[0], client.describe(image, finding))
        if self.unit == "images":
            skips = self.like.ground and self.like.skip_second_look
            whole = replace(unforced, ground=self.like.ground, skip_second_look=skips)
            return [lines[0] | line_fields(client.caption(image, [whole]).results[0])]
        if self.unit == "questions":
            return self._answered(lines, sample, image, client)
        if pointed:
            targets = [replace(self.like, regions=(region,)) for _, region in pointed]
            # Last, so that it cannot push a region into another request.
            *results, plain = client.caption(image, [*targets, unforced]).results
            for (line, _), result in zip(pointed, results, strict=True):
                add_result(line, result, plain)
        return lines

    def _as_it_came(self, annotation: Annotation) -> Record:
        box = _as_json(annotation.given_bbox or annotation.bbox)
        optional = {
            "is_crowd": annotation.is_crowd,
            "is_ignored": annotation.is_ignored,
            "segmentation": self.outlines and _as_json(annotation.segmentation),
            "columns": {str(key): _as_json(value) for key, value in annotation.extra.items()},
        }
        stated = {key: value for key, value in optional.items() if value}
        return {"bbox": box, "category": annotation.category, **stated}

    def _regions(
        self, lines: list[Record], annotations: Sequence[Annotation], size: Size
    ) -> list[tuple[Record, Region]]:
        pointed: list[tuple[Record, Region]] = []
        for line, annotation in zip(lines, annotations, strict=True):
            if points_with_mask(annotation, self.masks):
                try:
                    pointed.append((line, segmentation_mask(annotation.segmentation, size)))
                    line["region"] = "mask"
                    continue
                except InvalidInput as error:
                    line["note"] = f"fell back to the box ({error})"
            try:
                pointed.append((line, usable_box(annotation, size).clipped(size)))
                line["region"] = "box"
                if notes := list(filter(None, (line.get("note"), annotation.note_within(size)))):
                    line["note"] = "; ".join(notes)
            except InvalidInput as error:
                line["error"] = str(error)
        for line, region in pointed:
            assert isinstance(region, Box | Mask)
            line["xywh"] = [round(value, 3) for value in bounds(region, size).xywh]
        return pointed

    def _answered(
        self, lines: list[Record], sample: Sample, image: bytes, client: BulkClient
    ) -> list[Record]:
        texts = [question.text for question in sample.questions]
        results = client.ask(image, texts, self.level, self.like, mask=self.like.segment)
        for line, result in zip(lines, results, strict=True):
            line |= (
                {"error": str(result)} if isinstance(result, InvalidInput) else result[1].record()
            )
        return lines


def image_fields(image: bytes, size: Size) -> Record:
    return {"image_hash": image_hash(image), "image_width": size[0], "image_height": size[1]}


def add_result(line: Record, result: Caption | InvalidInput, unforced: object) -> None:
    described = line_fields(result)
    if "note" in line and "note" in described:
        described["note"] = f"{line['note']}; {described['note']}"
    line |= described
    if isinstance(result, Caption) and isinstance(unforced, Caption):
        line["same_as_unforced"] = result.text == unforced.text


def _as_json(value: Any) -> Any:
    """None for what JSON cannot hold, such as NaN."""
    with suppress(TypeError, ValueError, RecursionError):
        json.dumps(value, allow_nan=False)
        return value
    return None
