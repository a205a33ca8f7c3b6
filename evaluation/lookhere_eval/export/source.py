"""Checking lines against the data that they were made from, as far as that is still there."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from lookhere.datasets import DataFiles, Dataset, Sample, load_dataset
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput, attempt
from lookhere.targets import Target
from lookhere_eval.export.lines import Lines
from lookhere_eval.identity import (
    file_hashes,
    has_every_thing,
    is_described,
    is_unlabelled,
    item_of,
    repeats_the_same,
)
from lookhere_eval.jobs.annotator import Annotator
from lookhere_eval.journal import Manifest, Record

logger = logging.getLogger(__name__)

NOT_PATHS = ("split", "box_format", "stored_frame")  # of the fields of `DataFiles`
_AGAIN = "run its `annotate` or `audit` command again"


@dataclass
class Checked:
    unfinished: str = ""  # how far the job has come, unless it is finished
    dataset: Dataset | None = None  # the lines' labels, if they are still there
    outside: set[str] = field(default_factory=set)  # images that lie outside their data set


def check(lines: Lines) -> Checked:
    """Refuse lines that are doubled, or whose image, region or question has changed."""
    dataset = _labels(lines)
    samples = {id_text(sample.id): sample for sample in dataset.samples} if dataset else None
    checked = Checked(dataset=dataset)
    checked.outside = {image for image, sample in (samples or {}).items() if sample.outside}
    problems = list(_changed_images(lines))
    done, has_gaps = 0, False
    for image, own in lines.index.read():
        if not (own := [line for line in own if not is_unlabelled(line)]):
            done += 1  # an audit of an image with no regions
            continue
        items = set(map(item_of, own))
        if len(items) < len(own) and (lines.manifest or "image_hash" in own[0]):
            problems.append(f"image {image} has a line twice")
        if is_described(own[0]):
            done += has_every_thing(own)
            has_gaps |= not has_every_thing(own)
            continue
        done += len(items)
        if samples is not None:
            inputs = _inputs(lines, own[0], samples.get(image))
            has_gaps |= not items.issuperset(inputs)
            problems += _changed_labels(lines, own, inputs, samples.get(image))
    if problems:
        more = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
        problem = f"{lines.path} no longer matches its data: {problems[0]}{more}; {_AGAIN}"
        raise InvalidInput("lines", problem)
    if dataset and "file" not in next(lines.all()):
        _check_bare_lines(lines, dataset)
    planned = lines.manifest.get("data", {})
    if done < planned.get("items", 0):
        unit = lines.manifest["settings"]["unit"]
        checked.unfinished = f"it has {done} of {planned['items']} {unit}"
    elif len(lines.index.places) < planned.get("images", 0):
        checked.unfinished = f"it has {len(lines.index.places)} of {planned['images']} images"
    elif has_gaps or lines.index.is_torn:
        checked.unfinished = "some lines are missing"
    return checked


def recorded_files(manifest: Manifest) -> dict[str, Any]:
    """The fields of `DataFiles` that a job was given."""
    recorded = manifest.get("source", {}).get("files", {})
    named: dict[str, Any] = {}
    for name in (each.name for each in fields(DataFiles)):
        if value := recorded.get(name):
            named[name] = value if name in NOT_PATHS else Path(value)
    return named


def _labels(lines: Lines) -> Dataset | None:
    """The data set of regions or questions; None for whole images, or if it is gone."""
    first = next(lines.all())
    if is_described(first) or not first.keys() & {"annotation_id", "question_id"}:
        return None
    named = recorded_files(lines.manifest)
    if lines.coco and "annotation_id" in first:
        images = lines.images if lines.images and lines.images.is_dir() else lines.coco.parent
        named = {name: named.get(name) for name in ("box_format", "stored_frame")}
        named |= {"images": images, "instances": lines.coco}
    if not named:
        return None
    if gone := [path for path in named.values() if isinstance(path, Path) and not path.exists()]:
        logger.info("The lines are not checked against %s, which is gone", gone[0])
        return None
    try:
        return loaded_quietly(DataFiles(**named))
    except InvalidInput as error:
        if lines.coco:  # captions are about to be put into it
            raise
        logger.warning("The lines are not checked against their labels (%s)", error)
        return None


def loaded_quietly(files: DataFiles) -> Dataset:
    """`annotate` has already given its warnings."""
    loading = logging.getLogger("lookhere.datasets")
    level = loading.level
    loading.setLevel(logging.ERROR)
    try:
        return load_dataset(files)
    finally:
        loading.setLevel(level)


def _changed_images(lines: Lines) -> Iterator[str]:
    photos, recorded = {}, set()
    for line in lines.all():
        if "image_hash" in line and not line.get("outside") and (path := lines.photo(line)):
            photos[line["file"]] = path
            recorded.add((line["file"], line["image_hash"]))
    hashes = file_hashes(photos)
    for file, before in sorted(recorded):
        if hashes[file] not in (None, before):
            yield f"{file} has changed"


def _inputs(lines: Lines, line: Record, sample: Sample | None) -> dict[str, Record]:
    """What `annotate` would start an image's lines with today."""
    settings = lines.manifest.get("settings", {})
    annotator = Annotator(
        "regions" if "annotation_id" in line else "questions",
        Target(distinct=settings.get("distinct", False)),
        settings.get("masks", False),
        audits=settings.get("audits", False),
    )
    return {item_of(now): now for now in annotator.inputs(sample)} if sample else {}


def _changed_labels(
    lines: Lines, own: list[Record], inputs: dict[str, Record], sample: Sample | None
) -> Iterator[str]:
    # A hash depends on the job's settings, and on the image where boxes had to be converted.
    has_hashes = lines.manifest and sample and not sample.problem
    for line in own:
        if "error" in line:
            continue
        kind = "annotation" if "annotation_id" in line else "question"
        name = f"{kind} {item_of(line)} of image {id_text(line['image_id'])}"
        if (now := inputs.get(item_of(line))) is None:
            yield f"{name} is gone"
        elif has_hashes and "region_hash" in line:
            if line["region_hash"] != now["region_hash"]:
                yield f"{name} has changed"
        elif not repeats_the_same(line, now):
            yield f"{name} has changed"


def _check_bare_lines(lines: Lines, dataset: Dataset) -> None:
    """Lines that hold only ids can be checked only by the hash of all the label files."""
    recorded = lines.manifest.get("data", {}).get("annotations_hash", dataset.digest)
    if lines.coco is None or recorded == dataset.digest:
        return
    for folder in (lines.coco.parent, lines.coco.parent.parent):
        files = DataFiles(folder, instances=lines.coco)
        whole = attempt(loaded_quietly, files)
        if isinstance(whole, Dataset) and whole.digest == recorded:
            return
    raise InvalidInput("lines", f"{lines.path} was made from other labels than these; {_AGAIN}")
