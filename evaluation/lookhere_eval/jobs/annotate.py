"""Bulk captioning: one JSONL line for each region, question or image of a data set."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from lookhere.datasets import Annotation, Dataset, Sample
from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.samples import id_text
from lookhere.descriptions import Finding
from lookhere.errors import InvalidInput
from lookhere.formats import line_fields
from lookhere.geometry import bounds
from lookhere.queries import Query
from lookhere.regions import Box, Mask, Region, Size
from lookhere.results import DEFAULT_LEVEL, Caption, ModelInfo
from lookhere.targets import Decoding, Steering, Target
from lookhere_eval.jobs import resuming, things
from lookhere_eval.jobs.client import Addresses, BulkClient, check_supported
from lookhere_eval.jobs.fan_out import Spread, fan_out
from lookhere_eval.jobs.sampling import usable_box
from lookhere_eval.journal import Journal, Manifest, Record, read_lines

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_LABELS_IN_AN_AUDIT = 3

Unit = Literal["regions", "questions", "images"]

# Format 1 holds the last three, which are always empty.
_TARGET_SETTINGS = (
    *("policy", "zoom", "distinct", "labels", "segment"),
    *("regions", "avoid", "return_attention"),
)


@dataclass(frozen=True)
class Count:
    """`captioned + errors == total`. `earlier` of those lines were there before this attempt."""

    total: int
    captioned: int
    errors: int
    earlier: int


@dataclass(frozen=True)
class Options:
    """What a user states. The rest is as recorded on resuming, and else the default."""

    like: Target = field(default_factory=Target)
    questions: bool = False
    masks: bool = False
    level: str | None = None
    limit: int | None = None
    describe: bool = False
    finding: Mapping[str, Any] = field(default_factory=dict)  # fields of `Finding`


@dataclass(frozen=True)
class Annotator:
    """A task for `fan_out`. `like` has the policy and the options of every caption."""

    unit: Unit
    like: Target
    masks: bool = False  # point with a region's segmentation, where it has one
    level: str = DEFAULT_LEVEL
    repeats_input: bool = True  # lines have the file, box and category that came in
    folder: Path | None = None  # what `file` is relative to; unset, it is the bare name
    outlines: bool = False  # lines have the segmentation, as no COCO file holds it
    audits: bool = False  # lines say how likely their own category is
    describe: Mapping[str, Any] | None = None  # fields of `Finding`: an image gets a line a thing

    @property
    def needs_segmenter(self) -> bool:
        return self.describe is not None or self.like.segment

    def settings(self) -> dict[str, Any]:
        return {
            **{
                name: getattr(self, name)
                for name in ("unit", "masks", "level", "repeats_input", "audits", "describe")
            },
            **{name: getattr(self.like, name) for name in _TARGET_SETTINGS},
            "steering": asdict(self.like.steering),
            "decoding": asdict(self.like.decoding),
        }

    def ids(self, sample: Sample) -> list[Record]:
        """What tells each of a sample's lines from the others."""
        image = {"image_id": sample.id}
        if self.unit == "regions":
            return [{**image, "annotation_id": each.id} for each in sample.annotations]
        if self.unit == "questions":
            return [{**image, "question_id": each.id} for each in sample.questions]
        return [image]

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]:
        nothing = things.NOTHING if self.describe else {}
        return [{**line, **nothing, "error": str(error)} for line in self._started(sample)]

    def __call__(
        self, sample: Sample, image: bytes, size: Size, client: BulkClient
    ) -> list[Record]:
        lines = self._started(sample)
        for line in lines if self.repeats_input else ():
            line |= {"image_width": size[0], "image_height": size[1]}
        if self.describe:
            finding = Finding(**self.describe, like=self.like)
            return things.lines_of(lines[0], client.describe(image, finding))
        unforced = Target(decoding=self.like.decoding)
        if self.unit == "images":
            return [lines[0] | line_fields(client.caption(image, [unforced]).results[0])]
        if self.unit == "regions":
            pointed = self._regions(lines, sample.annotations, size)
        else:
            pointed = self._answers(lines, sample, image, client)
        if pointed:
            targets = [replace(self.like, regions=(region,)) for _, region in pointed]
            # Last, so that it cannot push a region into another request.
            *results, plain = client.caption(image, [*targets, unforced]).results
            for (line, _), result in zip(pointed, results, strict=True):
                described = line_fields(result)
                if "note" in line and "note" in described:
                    described["note"] = f"{line['note']}; {described['note']}"
                line |= described
                if self.audits and isinstance(result, Caption):
                    line |= _verdict(line, result)
                if isinstance(result, Caption) and isinstance(plain, Caption):
                    line["same_as_unforced"] = result.text == plain.text
        return lines

    def _started(self, sample: Sample) -> list[Record]:
        lines = self.ids(sample)
        if not self.repeats_input:
            return lines
        file = sample.path.name
        if self.folder and (path := Path(os.path.abspath(sample.path))).is_relative_to(self.folder):
            file = path.relative_to(self.folder).as_posix()
        if self.unit == "questions":
            asked = zip(lines, sample.questions, strict=True)
            return [line | {"file": file, "question": each.text} for line, each in asked]
        if self.unit == "images":
            return [line | {"file": file} for line in lines]
        pairs = zip(lines, sample.annotations, strict=True)
        return [line | {"file": file} | self._as_it_came(each) for line, each in pairs]

    def _as_it_came(self, annotation: Annotation) -> Record:
        box = _as_json(annotation.given_bbox or annotation.bbox)
        optional = {
            "is_crowd": annotation.is_crowd,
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
            if self.masks or (annotation.bbox in (None, []) and annotation.segmentation):
                try:
                    pointed.append((line, segmentation_mask(annotation.segmentation, size)))
                    line["region"] = "mask"
                    continue
                except InvalidInput as error:
                    line["note"] = f"fell back to the box ({error})"
            try:
                pointed.append((line, usable_box(annotation, size).clipped(size)))
                line["region"] = "box"
                if notes := [
                    each for each in (line.get("note"), annotation.note_within(size)) if each
                ]:
                    line["note"] = "; ".join(notes)
            except InvalidInput as error:
                line["error"] = str(error)
        for line, region in pointed if self.repeats_input else ():
            assert isinstance(region, Box | Mask)
            line["xywh"] = [round(value, 3) for value in bounds(region, size).xywh]
        return pointed

    def _answers(
        self, lines: list[Record], sample: Sample, image: bytes, client: BulkClient
    ) -> list[tuple[Record, Region]]:
        asked = []
        for line, question in zip(lines, sample.questions, strict=True):
            try:
                asked.append((line, Query(question.text, alternatives=0)))
            except InvalidInput as error:
                line["error"] = str(error)
        results = client.answer(image, [query for _, query in asked]).results if asked else ()
        pointed: list[tuple[Record, Region]] = []
        for (line, _), result in zip(asked, results, strict=True):
            if isinstance(result, InvalidInput):
                line["error"] = str(result)
            else:
                line |= {"answer": result.text, "confidence": round(result.confidence, 4)}
                pointed.append((line, result.attention[self.level]))
        return pointed


def plan(dataset: Dataset, out: Path, options: Options) -> tuple[Annotator, list[Sample]]:
    """What to do, and the samples that will get lines. It needs no model."""
    earlier = _earlier(out)
    annotator = _annotator(dataset, options, earlier["settings"] if earlier else {})
    samples = [sample for sample in dataset.samples[: options.limit] if annotator.ids(sample)]
    if earlier and options.limit is None and len(samples) > earlier["data"]["images"]:
        samples = samples[: earlier["data"]["images"]]
        if earlier["data"].get("annotations_hash") == dataset.digest:
            resuming.warn_of_limit(len(samples))
    _check_inputs(annotator, samples)
    return annotator, samples


def _annotator(dataset: Dataset, options: Options, recorded: Mapping[str, Any]) -> Annotator:
    unit: Unit = "regions" if dataset.has_instances or options.masks else "images"
    if options.questions or (unit == "images" and any(s.questions for s in dataset.samples)):
        unit = "questions"
    like = options.like
    if recorded:
        like = replace(
            like,
            policy=like.policy or recorded.get("policy"),
            steering=like.steering.over(resuming.recorded_group(Steering, recorded["steering"])),
            decoding=like.decoding.over(resuming.recorded_group(Decoding, recorded["decoding"])),
            zoom=like.zoom or recorded["zoom"],
            distinct=like.distinct or recorded["distinct"],
            segment=like.segment or recorded["segment"],
            labels=like.labels or tuple(recorded["labels"]),
        )
    folders = {os.path.abspath(each.path.parent) for each in dataset.samples if not each.problem}
    if not (options.questions or options.masks):
        unit = "images" if options.describe else recorded.get("unit", unit)
    describe = None
    if unit == "images" and (options.describe or recorded.get("describe")):
        finding = Finding(**{**(recorded.get("describe") or {}), **options.finding})
        describe = {"max_regions": finding.max_regions, "min_confidence": finding.min_confidence}
    elif options.finding:
        raise InvalidInput(next(iter(options.finding)).replace("_", "-"), "is for --describe")
    return Annotator(
        unit,
        like,
        options.masks or recorded.get("masks", False),
        options.level or recorded.get("level", DEFAULT_LEVEL),
        recorded.get("repeats_input", True),
        Path(os.path.commonpath(list(folders))) if folders else None,
        outlines=dataset.coco_file is None,
        describe=describe,
    )


def _check_inputs(annotator: Annotator, samples: Sequence[Sample]) -> None:
    """Logs what is already known to fail."""
    if not samples:
        raise InvalidInput("data", f"has no {annotator.unit}")
    if missing := resuming.check_images(samples):
        logger.warning("%d images are missing, such as %s", len(missing), missing[0].path)
    problems = []
    for sample in samples if annotator.unit == "regions" else ():
        for annotation in sample.annotations:
            try:
                usable_box(annotation, sample.size)
            except InvalidInput as error:
                problems.append(f"{annotation.id!r} of image {sample.id!r} ({error})")
    if problems:
        logger.warning("%d regions have no usable box, such as %s", len(problems), problems[0])


def annotate(
    annotator: Annotator,
    dataset: Dataset,
    samples: Sequence[Sample],
    out: Path,
    addresses: Addresses,
    spread: Spread,
) -> Count:
    """Append to `out` the lines that it lacks. Its settings are kept in a file beside it."""
    total = sum(len(annotator.ids(sample)) for sample in samples)
    with closing(BulkClient(addresses)) as client:
        served = client.models(annotator.needs_segmenter)
    annotator = _for_models(annotator, served)
    with Journal(out) as journal:
        earlier = _earlier(out)
        models = resuming.as_recorded(served, earlier)
        settings = annotator.settings()
        manifest = resuming.new_manifest(FORMAT_VERSION, settings, dataset, samples, models)
        # For exports, and no part of what must stay the same on resuming.
        coco = dataset.coco_file and os.path.abspath(dataset.coco_file)
        coco = None if annotator.describe else coco  # found things are not its annotations
        manifest["source"] = {"images": annotator.folder and str(annotator.folder), "coco": coco}
        resuming.claim(journal, manifest_path(out), manifest, earlier)
        failed, end = {}, 0
        for line, offset in read_lines(out):
            if not things.has_more_to_come(line):  # an image whose lines were cut short starts anew
                failed[_identity(line)], end = "error" in line, offset
        journal.truncate(end)
        done = len(failed)

        def write(lines: list[Record]) -> int:
            new = [line for line in lines if _identity(line) not in failed]
            journal.append(new)
            failed.update({_identity(line): "error" in line for line in new})
            return len(set(map(_identity, new))) if annotator.describe else len(new)

        if remaining := [
            sample
            for sample in samples
            if any(_identity(line) not in failed for line in annotator.ids(sample))
        ]:
            results = fan_out(annotator, remaining, addresses, spread, served)
            resuming.write_the_rest(
                results, write, done, total, "image" if annotator.describe else "line"
            )
    errors = sum(failed.values())
    return Count(total, len(failed) - errors, errors, done)


def _for_models(annotator: Annotator, models: Mapping[str, ModelInfo]) -> Annotator:
    """With every default spelled out, so that a service restarted with others changes nothing."""
    like, captioner = annotator.like, models["captioner"]
    policy = like.policy or captioner.default_policy
    check_supported(policy, captioner)
    captioner.require(Finding(like=like).needs if annotator.describe else like.needs)
    if "vqa" in models and annotator.level not in models["vqa"].levels:
        raise InvalidInput("level", f"the VQA model has only {', '.join(models['vqa'].levels)}")
    steering = like.steering.over(captioner.steering)
    captioner.check_decoding(decoding := like.decoding.over(captioner.decoding))
    return replace(
        annotator, like=replace(like, policy=policy, steering=steering, decoding=decoding)
    )


def manifest_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.manifest.json")


def _earlier(out: Path) -> Manifest | None:
    if out.is_dir():
        raise InvalidInput("out", f"cannot write {out}: it is a folder")
    return resuming.earlier_manifest("annotate", out, manifest_path(out), FORMAT_VERSION)


def _as_json(value: Any) -> Any:
    """None for what JSON cannot hold, such as NaN."""
    with suppress(TypeError, ValueError, RecursionError):
        json.dumps(value, allow_nan=False)
        return value
    return None


def _verdict(line: Record, caption: Caption) -> Record:
    own = [each.confidence for each in caption.label_scores if each.text == line["category"]]
    # Significant digits, since the most doubtful labels are told apart far below 0.0001.
    chance = {"category_probability": float(f"{own[0]:.3g}")} if own else {}
    return {"label_scores": line["label_scores"][:_LABELS_IN_AN_AUDIT], **chance}


def _identity(line: Record) -> tuple[str, str]:
    item: Any = line.get("annotation_id", line.get("question_id", ""))
    return id_text(line["image_id"]), id_text("" if things.is_described(line) else item)
