"""Bulk captioning: one JSONL line for each region, question or image of a data set."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lookhere.asking import checked_like
from lookhere.datasets import DataFiles, Dataset, Sample
from lookhere.datasets.samples import id_text
from lookhere.descriptions import Finding
from lookhere.errors import InvalidInput
from lookhere.results import DEFAULT_LEVEL, ModelInfo
from lookhere.stored.outputs import manifest_beside
from lookhere.targets import Target
from lookhere_eval import migrate
from lookhere_eval.identity import (
    has_every_thing,
    is_described,
    is_unlabelled,
    item_of,
    repeats_the_same,
)
from lookhere_eval.jobs import resuming
from lookhere_eval.jobs.annotator import Annotator, Unit
from lookhere_eval.jobs.auditor import Auditor
from lookhere_eval.jobs.client import Addresses, BulkClient, check_supported, takes_second_look
from lookhere_eval.jobs.fan_out import Spread, checked_size, fan_out
from lookhere_eval.jobs.resuming import Sorted
from lookhere_eval.jobs.sampling import usable_box
from lookhere_eval.journal import ImageIndex, Journal, Manifest, Record, read_lines
from lookhere_eval.manifests import classes_record, new_manifest, recorded_options

logger = logging.getLogger(__name__)

# A line repeats these from its input, but its caption does not depend on them.
_PASSED_THROUGH = ("file", "outside", "is_crowd", "is_ignored", "segmentation", "columns")


@dataclass(frozen=True)
class Count:
    """`captioned + errors == total`. `earlier` of those lines were kept from an earlier attempt."""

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
class Job:
    """`samples` are those of `dataset` that get lines in `out`."""

    annotator: Annotator
    dataset: Dataset
    samples: list[Sample]
    limit: int | None
    out: Path


def plan(
    dataset: Dataset,
    out: Path,
    options: Options,
    adapted: Callable[[Annotator], Annotator] = lambda annotator: annotator,
) -> Job:
    """It needs no model."""
    earlier = earlier_manifest(out)
    annotator = adapted(_annotator(dataset, options, earlier["settings"] if earlier else {}))
    used = [bool(annotator.ids(sample)) for sample in dataset.samples]
    limit = options.limit
    if earlier and limit is None:
        limit = migrate.recorded_limit(earlier, dataset, used)
        if limit and any(used[limit:]):
            resuming.warn_of_limit(limit, "give a larger --limit")
    begun = ImageIndex(out).places if earlier and limit else {}  # no limit takes lines away
    samples = []
    for number, sample in enumerate(dataset.samples):
        if used[number] and (limit is None or number < limit or id_text(sample.id) in begun):
            samples.append(sample)
    _check_inputs(annotator, samples)
    return Job(annotator, dataset, samples, limit, out)


def earlier_manifest(out: Path) -> Manifest | None:
    return resuming.earlier_manifest(out, manifest_beside(out))


def _annotator(dataset: Dataset, options: Options, recorded: Mapping[str, Any]) -> Annotator:
    unit: Unit = "regions" if dataset.has_instances or options.masks else "images"
    if options.questions or (unit == "images" and any(s.questions for s in dataset.samples)):
        unit = "questions"
    if not (options.questions or options.masks):
        unit = "images" if options.describe else recorded.get("unit", unit)
    describe = None
    if unit == "images" and (options.describe or recorded.get("describe")):
        finding = Finding(**{**(recorded.get("describe") or {}), **options.finding})
        describe = {"max_regions": finding.max_regions, "min_confidence": finding.min_confidence}
    elif options.finding:
        raise InvalidInput(next(iter(options.finding)).replace("_", "-"), "is for --describe")
    states_penalty = options.like.decoding.list_penalty is not None
    return Annotator(
        unit,
        options.like.over(recorded_options(recorded)),
        masks=options.masks or recorded.get("masks", False),
        level=options.level or recorded.get("level", DEFAULT_LEVEL),
        list_penalty_stated=states_penalty or recorded.get("list_penalty_stated", False),
        folder=image_folder(dataset),
        outlines=dataset.coco_file is None,
        describe=describe,
    )


def image_folder(dataset: Dataset) -> Path | None:
    """What a line's `file` is relative to."""
    inside = [sample for sample in dataset.samples if not (sample.problem or sample.outside)]
    parents = {sample.path.parent for sample in inside} | {dataset.image_dir}
    folders = [os.path.abspath(parent) for parent in parents if parent]
    return Path(os.path.commonpath(folders)) if folders else None


def _check_inputs(annotator: Annotator, samples: Sequence[Sample]) -> None:
    """Logs what is already known to fail."""
    if not samples:
        raise InvalidInput("data", f"has no {annotator.unit}")
    if missing := resuming.check_images(samples):
        logger.warning("%d images are missing, such as %s", len(missing), missing[0].path)
    if annotator.unit != "regions":
        return
    problems = []
    for sample in samples:
        for annotation in sample.annotations:
            try:
                usable_box(annotation, sample.size)
            except InvalidInput as error:
                problems.append(f"{annotation.id!r} of image {sample.id!r} ({error})")
    if problems:
        logger.warning("%d regions have no usable box, such as %s", len(problems), problems[0])


def annotate(job: Job, files: DataFiles, addresses: Addresses, spread: Spread) -> Count:
    """Make the lines that `job.out` lacks. Their manifest is beside it, and records `files`."""
    samples, out = job.samples, job.out
    planned = {_key(ids) for sample in samples for ids in job.annotator.ids(sample)}
    total = len(planned)
    with closing(BulkClient(addresses)) as client:
        models = client.models(job.annotator.hosted_roles)
        annotator = _for_models(job.annotator, models, is_new=earlier_manifest(out) is None)
        client.check_readable(annotator.like)
        if annotator.unit == "questions":
            models |= client.finder_if_served()
    if annotator.like.skip_second_look:
        models.pop("namer", None)
    if annotator.unit != "questions" and "finder" not in annotator.hosted_roles:
        models.pop("finder", None)
    with Journal(out) as journal:
        manifest = new_manifest(annotator.settings(), job.dataset, samples, models)
        manifest["data"] |= {"limit": job.limit, "items": total}
        manifest["source"] = _source(annotator, job.dataset, files)
        if earlier := earlier_manifest(out):
            if annotator.unit == "questions" and "finder" in models:
                # Lines that were made with no finder name no thing, so a job may gain one.
                earlier["models"].setdefault("finder", manifest["models"]["finder"])
            resuming.check_resumable(out, earlier, manifest, models)
            _keep_current(journal, replace(job, annotator=annotator), earlier)
        resuming.write_manifest(manifest_beside(out), manifest)
        done = {_key(line) for line, _ in read_lines(out)}
        kept = len(done & planned)  # an audit's missing boxes were not planned
        failed: set[tuple[str, str]] = set()

        def write(lines: list[Record]) -> int:
            new = [line for line in lines if _key(line) not in done]
            journal.append(new)
            done.update(map(_key, new))
            failed.update(_key(line) for line in new if "error" in line)
            return len(planned.intersection(map(_key, new)))

        def arranged(sample: Sample, lines: list[Record]) -> list[Record]:
            places = {_key(ids): place for place, ids in enumerate(annotator.ids(sample))}
            return sorted(lines, key=lambda line: places.get(_key(line), -1))

        if remaining := [s for s in samples if not done.issuperset(map(_key, annotator.ids(s)))]:
            results = fan_out(annotator, remaining, addresses, spread, models, bool(kept))
            unit = "image" if annotator.describe else "line"
            resuming.write_the_rest(results, write, kept, total, unit)
            if kept:
                resuming.put_in_order(journal, samples, arranged)
    return Count(total, len(done & planned) - len(failed), len(failed), kept)


def _key(line: Record) -> tuple[str, str]:
    """What is done or not as a whole: a region, a question or an image."""
    return id_text(line["image_id"]), "" if is_described(line) else item_of(line)


def _for_models(annotator: Annotator, models: Mapping[str, ModelInfo], is_new: bool) -> Annotator:
    """A new job spells out every default, so that a service restarted with others changes none."""
    like, captioner = annotator.like, models["captioner"]
    if isinstance(annotator, Auditor) and annotator.finds and "finder" not in models:
        logger.warning("There is no finder, so loose and missing boxes will not be found")
        annotator = replace(annotator, finds=False)
    defaults = Target(
        policy=captioner.default_policy, steering=captioner.steering, decoding=captioner.decoding
    )
    filled = like.over(defaults)
    check_supported(filled.policy or captioner.default_policy, captioner)
    captioner.require(Finding(like=like).needs if annotator.describe else like.needs)
    captioner.check_steering(filled.steering)
    captioner.check_decoding(filled.decoding)
    if annotator.unit == "questions":
        checked_like(like)
    if "vqa" in models and annotator.level not in models["vqa"].levels:
        raise InvalidInput("level", f"the VQA model has only {', '.join(models['vqa'].levels)}")
    if not is_new:
        return annotator
    describes = annotator.describe is not None
    has_things = describes or annotator.unit != "images" or like.ground
    if not (has_things and takes_second_look(filled, models, describes)):
        filled = replace(filled, skip_second_look=True)  # nor will it if the service gains one
    return replace(annotator, like=filled)


def _source(annotator: Annotator, dataset: Dataset, files: DataFiles) -> Manifest:
    """Where an export finds the data, to check the lines against it."""

    def absolute(value: Any) -> Any:
        return os.path.abspath(value) if isinstance(value, Path) else value

    return {
        "images": absolute(annotator.folder),
        # Things that were found are not the file's annotations.
        "coco": None if annotator.describe else absolute(dataset.coco_file),
        "classes": None if annotator.describe else classes_record(dataset),
        "files": {name: absolute(value) for name, value in vars(files).items()},
    }


def _keep_current(journal: Journal, job: Job, earlier: Manifest) -> None:
    annotator, migration = job.annotator, None
    if migrate.is_old(earlier):
        migration = migrate.Migration(earlier, job.out, job.dataset, job.samples)

    def sort(sample: Sample, lines: list[Record], image_hash: str | None) -> Sorted:
        results = [line for line in lines if "error" not in line]
        if migration:
            results = migration.lines(results, _blanks(annotator, sample))
        if not isinstance(annotator, Auditor):
            return _sorted_lines(annotator, sample, results, image_hash)
        of_regions = [line for line in results if not is_unlabelled(line)]
        others = _sorted_lines(annotator, sample, of_regions, image_hash)
        return annotator.resumed(sample, list(filter(is_unlabelled, results)), others, image_hash)

    labels_changed = earlier["data"]["annotations_hash"] != job.dataset.digest
    resuming.keep_current(journal, job.samples, sort, labels_changed)


def _blanks(annotator: Annotator, sample: Sample) -> list[Record]:
    try:
        image = sample.read()
        lines, _ = annotator.blanks(sample, image, checked_size(sample, image))
    except InvalidInput:
        return []
    return [line for line in lines if "error" not in line]


def _sorted_lines(
    annotator: Annotator, sample: Sample, lines: list[Record], image_hash: str | None
) -> Sorted:
    inputs = {_key(line): line for line in annotator.inputs(sample)}
    kept: dict[str, Record] = {}
    outdated = []
    for line in lines:
        now = inputs.get(_key(line))
        if now is None or not _is_current(line, now, image_hash):
            outdated.append(line)
            continue
        # A found thing's or an answer's `segmentation` is a result.
        if image_hash and not is_described(line) and annotator.unit != "questions":
            line = {k: v for k, v in line.items() if k in now or k not in _PASSED_THROUGH}
        if image_hash:
            line = line | {key: now[key] for key in _PASSED_THROUGH if key in now}
        if kept.setdefault(item_of(line), line) != line:  # a mere copy is dropped
            outdated.append(line)
    current = list(kept.values())
    if annotator.describe and current and not has_every_thing(current):
        return Sorted([], current + outdated)  # an image's things are found together
    return Sorted(current, outdated)


def _is_current(line: Record, now: Record, image_hash: str | None) -> bool:
    if image_hash is None:  # a photo that is away takes no result with it
        return is_described(line) or repeats_the_same(line, now)
    same_input = all(line.get(key) == now.get(key) for key in ("region_hash", "question"))
    return same_input and line.get("image_hash") == image_hash
