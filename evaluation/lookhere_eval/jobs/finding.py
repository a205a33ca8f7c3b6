"""`annotate --find`: a line for each thing that fits one of the user's texts."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lookhere.datasets import DataFiles, Dataset, Sample
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.regions import Size
from lookhere.searches import Search, checked_queries, found_record
from lookhere.stored.outputs import manifest_beside
from lookhere.targets import Target
from lookhere_eval.identity import THING_COUNT, has_every_thing
from lookhere_eval.jobs import resuming, things
from lookhere_eval.jobs.annotate import Count, earlier_manifest, image_folder
from lookhere_eval.jobs.annotator import Annotator
from lookhere_eval.jobs.client import Addresses, BulkClient
from lookhere_eval.jobs.fan_out import Spread, fan_out
from lookhere_eval.jobs.resuming import Sorted
from lookhere_eval.journal import ImageIndex, Journal, Manifest, Record
from lookhere_eval.manifests import new_manifest


@dataclass(frozen=True)
class Finder:
    """A task for `fan_out`. An image with nothing gets one line, which has no box."""

    texts: tuple[str, ...]
    search: Search
    images: Annotator  # it starts each line with what is known of the image

    def settings(self) -> dict[str, Any]:
        return {"unit": "images", "find": {"texts": self.texts, **asdict(self.search)}}

    def __call__(
        self, sample: Sample, image: bytes, size: Size, client: BulkClient
    ) -> list[Record]:
        [start], _ = self.images.blanks(sample, image, size)
        found = client.find(image, self.texts, self.search)
        lines = []
        for number, each in enumerate(found, 1):
            record = things.placed(found_record(each, size))
            named = {"annotation_id": number, "category": record.pop("query")}
            lines.append(start | named | record | {THING_COUNT: len(found)})
        return lines or [start | things.NOTHING]

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]:
        return [self.images.inputs(sample)[0] | things.NOTHING | {"error": str(error)}]


@dataclass(frozen=True)
class FindJob:
    finder: Finder
    dataset: Dataset
    limit: int | None
    out: Path

    @property
    def samples(self) -> list[Sample]:
        """No limit takes lines away."""
        samples, limit = self.dataset.samples, self.limit or len(self.dataset.samples)
        begun = ImageIndex(self.out).places if self.out.exists() and samples[limit:] else {}
        return samples[:limit] + [each for each in samples[limit:] if id_text(each.id) in begun]


def is_begun(out: Path) -> bool:
    """Whether `out` has lines of a search."""
    earlier = earlier_manifest(out)
    return bool(earlier and "find" in earlier["settings"])


def plan(
    dataset: Dataset,
    out: Path,
    texts: Sequence[str] | None,
    options: Mapping[str, Any],
    limit: int | None,
) -> FindJob:
    """`options` are the stated fields of `Search`. The rest is as recorded, or the default."""
    dataset = replace(dataset, samples=[*dataset.samples, *dataset.backgrounds])
    recorded: dict[str, Any] = {}
    if earlier := earlier_manifest(out):
        if "find" not in earlier["settings"]:
            raise InvalidInput("out", f"{out} has lines that --find did not make; use another name")
        recorded = earlier["settings"]["find"]
        begun_with, total = earlier["data"].get("limit"), len(dataset.samples)
        limit = resuming.limit_to_use(limit, begun_with, total, "give a larger --limit")
    known = {name: recorded[name] for name in Search.__dataclass_fields__ if name in recorded}
    images = Annotator("images", Target(), folder=image_folder(dataset))
    queries = checked_queries(dict.fromkeys(texts or recorded.get("texts", ())))
    job = FindJob(Finder(queries, Search(**known | dict(options)), images), dataset, limit, out)
    resuming.check_images(job.samples)
    return job


def find_all(job: FindJob, files: DataFiles, addresses: Addresses, spread: Spread) -> Count:
    """Make the lines that `job.out` lacks. The count is of images."""
    finder, samples, out = job.finder, job.samples, job.out
    with closing(BulkClient(addresses)) as client:
        models = client.finding_models(finder.texts, finder.search)
    if "namer" not in models and earlier_manifest(out) is None:  # nor if the service gains one
        finder = replace(finder, search=replace(finder.search, skip_second_look=True))
    with Journal(out) as journal:
        manifest = new_manifest(finder.settings(), job.dataset, samples, models)
        manifest["data"] |= {"limit": job.limit, "items": len(samples)}
        manifest["source"] = _source(finder, files)
        if earlier := earlier_manifest(out):
            resuming.check_resumable(out, earlier, manifest, models)
            _keep_current(journal, job, earlier)
        resuming.write_manifest(manifest_beside(out), manifest)
        done, errors = ImageIndex(out).places.keys(), 0

        def write(lines: list[Record]) -> int:
            nonlocal errors
            journal.append(lines)
            errors += "error" in lines[0]
            return 1

        if remaining := [sample for sample in samples if id_text(sample.id) not in done]:
            results = fan_out(finder, remaining, addresses, spread, models, bool(done))
            resuming.write_the_rest(results, write, len(done), len(samples), "image")
            if done:
                resuming.put_in_order(journal, samples)
    return Count(len(samples), len(samples) - errors, errors, len(done))


def _source(finder: Finder, files: DataFiles) -> Manifest:
    """Where an export finds the photos, and its classes: the texts, used or not, in order."""
    named = {
        name: os.path.abspath(value) if isinstance(value, Path) else value
        for name, value in vars(files).items()
    }
    return {
        "images": finder.images.folder and str(finder.images.folder),
        "classes": {"kind": None, "ids": list(enumerate(finder.texts, 1)), "names": finder.texts},
        "files": named,
    }


def _keep_current(journal: Journal, job: FindJob, earlier: Manifest) -> None:
    """An image's lines stay if they are all there, and its pixels are the same."""

    def sort(sample: Sample, lines: list[Record], image_hash: str | None) -> Sorted:
        lines = [line for line in lines if "error" not in line]
        if not lines:
            return Sorted([], [])
        if not has_every_thing(lines) or image_hash not in (None, lines[0].get("image_hash")):
            return Sorted([], lines)
        now = job.finder.images.inputs(sample)[0] if image_hash else {}  # it may have moved
        return Sorted([line | now for line in lines], [])

    labels_changed = earlier["data"]["annotations_hash"] != job.dataset.digest
    resuming.keep_current(journal, job.samples, sort, labels_changed)
