"""Bulk captioning: one JSONL line for each region, question or image of a data set."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from lookhere.datasets import Annotation, Dataset, Sample
from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.queries import Query
from lookhere.regions import Region, Size
from lookhere.results import DEFAULT_LEVEL, Caption
from lookhere.targets import Target
from lookhere_eval.jobs import resuming as inputs
from lookhere_eval.jobs.client import Addresses, BulkClient
from lookhere_eval.jobs.fan_out import Spread, fan_out
from lookhere_eval.jobs.settings import check_supported
from lookhere_eval.journal import Journal, Record, read_lines

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

Unit = Literal["regions", "questions", "images"]


@dataclass(frozen=True)
class Count:
    """`captioned + errors == total`. `earlier` of those lines were there before this attempt."""

    total: int
    captioned: int
    errors: int
    earlier: int


@dataclass(frozen=True)
class Annotator:
    """A job for `fan_out`. `like` has the policy and the options of every caption."""

    unit: Unit
    like: Target
    masks: bool = False  # point with a region's segmentation, where it has one
    level: str = DEFAULT_LEVEL

    def ids(self, sample: Sample) -> list[Record]:
        """The start of each of a sample's lines."""
        image = {"image_id": sample.id}
        if self.unit == "regions":
            return [{**image, "annotation_id": each.id} for each in sample.annotations]
        if self.unit == "questions":
            return [{**image, "question_id": each.id} for each in sample.questions]
        return [image]

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]:
        return [{**line, "error": str(error)} for line in self.ids(sample)]

    def __call__(
        self, sample: Sample, image: bytes, size: Size, services: BulkClient
    ) -> list[Record]:
        lines = self.ids(sample)
        unforced = Target(decoding=self.like.decoding)
        if self.unit == "images":
            return [lines[0] | _described(services.caption(image, [unforced]).results[0])]
        if self.unit == "regions":
            pointed = self._regions(lines, sample.annotations, size)
        else:
            pointed = self._answers(lines, sample, image, services)
        if pointed:
            targets = [replace(self.like, regions=(region,)) for _, region in pointed]
            plain, *results = services.caption(image, [unforced, *targets]).results
            for (line, _), result in zip(pointed, results, strict=True):
                line |= _described(result)
                if isinstance(result, Caption) and isinstance(plain, Caption):
                    line["same_as_unforced"] = result.text == plain.text
        return lines

    def _regions(
        self, lines: list[Record], annotations: Sequence[Annotation], size: Size
    ) -> list[tuple[Record, Region]]:
        pointed: list[tuple[Record, Region]] = []
        for line, annotation in zip(lines, annotations, strict=True):
            if self.masks or (annotation.bbox in (None, []) and annotation.segmentation):
                try:
                    pointed.append((line, segmentation_mask(annotation.segmentation, size)))
                    line["region"] = "mask"
                    continue
                except InvalidInput as error:
                    line["note"] = f"fell back to the box ({error})"
            try:
                pointed.append((line, annotation.box().clipped(size)))
                line["region"] = "box"
            except InvalidInput as error:
                line["error"] = str(error)
        return pointed

    def _answers(
        self, lines: list[Record], sample: Sample, image: bytes, services: BulkClient
    ) -> list[tuple[Record, Region]]:
        asked = []
        for line, question in zip(lines, sample.questions, strict=True):
            try:
                asked.append((line, Query(question.text, alternatives=0)))
            except InvalidInput as error:
                line["error"] = str(error)
        results = services.answer(image, [query for _, query in asked]).results if asked else ()
        pointed: list[tuple[Record, Region]] = []
        for (line, _), result in zip(asked, results, strict=True):
            if isinstance(result, InvalidInput):
                line["error"] = str(result)
            else:
                line |= {"answer": result.text, "confidence": round(result.confidence, 4)}
                pointed.append((line, result.attention[self.level]))
        return pointed


def check_inputs(annotator: Annotator, dataset: Dataset, limit: int | None) -> list[Sample]:
    """The samples that will get lines. Logs what is already known to fail."""
    samples = [sample for sample in dataset.samples[:limit] if annotator.ids(sample)]
    if not samples:
        raise InvalidInput("data", f"has no {annotator.unit}")
    if missing := inputs.check_images(samples):
        logger.warning("%d images are missing, such as %s", len(missing), missing[0].path)
    problems = []
    for sample in samples if annotator.unit == "regions" else ():
        for annotation in sample.annotations:
            try:
                box = annotation.box()
                if sample.size:
                    box.clipped(sample.size)
            except InvalidInput as error:
                problems.append(f"{annotation.id!r} of image {sample.id!r} ({error})")
    if problems:
        logger.warning("%d regions have no usable box, such as %s", len(problems), problems[0])
    return samples


def annotate(
    annotator: Annotator,
    dataset: Dataset,
    samples: Sequence[Sample],
    out: Path,
    addresses: Addresses,
    spread: Spread,
) -> Count:
    """Append to `out` the lines that it lacks. Its settings are kept in a file beside it."""
    with closing(BulkClient(addresses)) as services:
        models = services.models()
    policy = str(annotator.like.policy or models["captioner"].default_policy)
    check_supported(policy, models["captioner"])
    if "vqa" in models and annotator.level not in models["vqa"].levels:
        raise InvalidInput("level", f"the VQA model has only {', '.join(models['vqa'].levels)}")
    settings = {**asdict(annotator), "like": {**asdict(annotator.like), "policy": policy}}
    settings |= settings.pop("like")
    manifest = inputs.manifest(FORMAT_VERSION, settings, dataset, samples, models)
    total = sum(len(annotator.ids(sample)) for sample in samples)
    with Journal(out) as journal:
        journal.claim(out.with_name(f"{out.name}.manifest.json"), manifest)
        failed, end = {}, 0
        for line, end in read_lines(out):  # noqa: B007 - the last offset is where to go on
            failed[_identity(line)] = "error" in line
        journal.truncate(end)
        earlier = len(failed)
        remaining = [
            sample
            for sample in samples
            if any(_identity(line) not in failed for line in annotator.ids(sample))
        ]
        with (
            tqdm(total=total, initial=earlier, unit="line", smoothing=0) as progress,
            closing(fan_out(annotator, remaining, addresses, spread, models)) as results,
        ):
            for lines in results if remaining else ():
                new = [line for line in lines if _identity(line) not in failed]
                journal.append(new)
                failed |= {_identity(line): "error" in line for line in new}
                progress.update(len(new))
    errors = sum(failed.values())
    return Count(total, len(failed) - errors, errors, earlier)


def _described(result: Caption | InvalidInput) -> Record:
    if isinstance(result, InvalidInput):
        return {"error": str(result)}
    others = [other.text for other in result.alternatives]
    return {
        "caption": result.text,
        "log_probability": round(result.log_probability, 4),
        "cut_off": result.cut_off,
        **({"alternatives": others} if others else {}),
    }


def _identity(line: Record) -> tuple[str, str]:
    item: Any = line.get("annotation_id", line.get("question_id", ""))
    return id_text(line["image_id"]), id_text(item)
