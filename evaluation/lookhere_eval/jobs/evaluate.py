"""Running an experiment into a run folder, from wherever an earlier attempt stopped."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from lookhere.datasets import Dataset, Sample
from lookhere.datasets.samples import id_text, log_left_out
from lookhere.errors import InvalidInput
from lookhere.results import ModelInfo
from lookhere.text import words
from lookhere_eval import migrate
from lookhere_eval.jobs import resuming, sampling
from lookhere_eval.jobs.client import Addresses, BulkClient
from lookhere_eval.jobs.experiment import Experiment
from lookhere_eval.jobs.fan_out import ImageTask, Spread, fan_out
from lookhere_eval.jobs.recording import Recording
from lookhere_eval.jobs.resuming import Sorted
from lookhere_eval.jobs.settings import Options, Settings, resolve
from lookhere_eval.journal import ImageIndex, Journal, Manifest, Record
from lookhere_eval.manifests import new_manifest
from lookhere_eval.records import RunFolder
from lookhere_eval.scoring.study import NEIGHBOURS


def needs_vqa(dataset: Dataset, out: Path, options: Options) -> bool:
    """It also refuses unusable data, before a model is loaded for it."""
    scoped = _scoped(options, earlier_manifest(RunFolder(out)))
    return any(sample.questions for sample in _samples(dataset, scoped))


def hosted_roles(options: Options, earlier: Manifest | None) -> list[str]:
    """The models that the captioner's service must run, but for the second look."""
    recorded = earlier["settings"] if earlier else {}
    if options.describes or recorded.get("describes"):
        return ["segmenter", "finder"]
    finds = options.grounds or options.asks or recorded.get("grounds") or recorded.get("asks")
    return ["finder"] if finds else []


def earlier_manifest(run: RunFolder) -> Manifest | None:
    """It refuses a folder in which the run would replace another's file."""
    earlier = resuming.earlier_manifest(run.records_path, run.manifest_path)
    run.check_reports()
    return earlier


def evaluate(
    dataset: Dataset, out: Path, options: Options, addresses: Addresses, spread: Spread
) -> None:
    """Write the run's manifest and records. Scoring them is `report.write.write_report`."""
    run = RunFolder(out)
    # Locked first: a second run must be told at once, not after queueing behind the first.
    with Journal(run.records_path) as journal:
        earlier = earlier_manifest(run)
        scoped = _scoped(options, earlier)
        if options.limit is None and scoped.limit and scoped.limit < len(dataset.samples):
            resuming.warn_of_limit(scoped.limit, "use another --out")
        samples = _samples(dataset, scoped)
        experiment, manifest, models = _plan(dataset, samples, options, addresses, earlier)
        log_left_out(samples, keeps_crowds=experiment.is_thesis)
        if earlier:
            recorded = Settings.from_record(earlier["settings"]).record() | earlier["settings"]
            resuming.check_resumable(out, earlier | {"settings": recorded}, manifest, models)
            _keep_current(journal, experiment, dataset, samples, earlier)
        resuming.write_manifest(run.manifest_path, manifest)
        record_the_rest(journal, Recording(experiment), samples, addresses, spread, models)


def record_the_rest(
    journal: Journal,
    task: ImageTask,
    samples: list[Sample],
    addresses: Addresses,
    spread: Spread,
    models: Mapping[str, ModelInfo],
) -> None:
    """Run `task` on the samples that the journal lacks."""
    finished = ImageIndex(journal.path).places.keys()

    def write(records: list[Record]) -> int:
        journal.append(records)
        return 1

    if remaining := [sample for sample in samples if id_text(sample.id) not in finished]:
        results = fan_out(task, remaining, addresses, spread, models, bool(finished))
        resuming.write_the_rest(results, write, len(finished), len(samples), "image")
        if finished:
            resuming.put_in_order(journal, samples)


def sorted_records(records: list[Record], image_hash: str | None, labels_hash: str) -> Sorted:
    """An image's records stay if they are all there, and its pixels and labels are the same."""
    images = [record for record in records if record.get("kind") == "image"]
    if not any("width" in image for image in images):  # it was interrupted, or it failed
        return Sorted([], [])
    image = images[0]
    is_current = (
        image.get("records") == len(records)
        and image.get("labels_hash") == labels_hash
        and image_hash in (None, image.get("image_hash"))
    )
    return Sorted(records, []) if is_current else Sorted([], records)


def _keep_current(
    journal: Journal,
    experiment: Experiment,
    dataset: Dataset,
    samples: list[Sample],
    earlier: Manifest,
) -> None:
    migration = None
    if migrate.is_old(earlier):
        migration = migrate.Migration(earlier, journal.path, dataset, samples)

    def sort(sample: Sample, records: list[Record], image_hash: str | None) -> Sorted:
        labels_hash = experiment.labels_hash(sample)
        if migration:
            hashes = {"image_hash": image_hash, "labels_hash": labels_hash}
            records = migration.records(records, sample, hashes)
        return sorted_records(records, image_hash, labels_hash)

    labels_changed = earlier["data"]["annotations_hash"] != dataset.digest
    resuming.keep_current(journal, samples, sort, labels_changed)


def _scoped(options: Options, earlier: Manifest | None) -> Options:
    """With the recorded options that choose the images, which matter before any model is up."""
    recorded = earlier["settings"] if earlier else {}
    return Options(
        limit=options.limit or recorded.get("limit"),
        outside_coco=options.outside_coco or recorded.get("outside_coco"),
        no_questions=options.no_questions or recorded.get("no_questions"),
    )


def _samples(dataset: Dataset, options: Options) -> list[Sample]:
    samples = dataset.samples[: options.limit]
    if options.no_questions:
        samples = [replace(sample, questions=[]) for sample in samples]
    if options.outside_coco:
        outside = sampling.categories_outside_coco(dataset)
        samples = [
            replace(sample, questions=[])
            for sample in samples
            if sampling.draw_outside_coco(sample, 0, outside)
        ]
        if not samples:
            raise InvalidInput("data", "has no box of 1,024 pixels or more outside COCO's classes")
    if not any(sample.annotations or sample.questions for sample in samples):
        raise InvalidInput(
            "data", "has no boxes or questions; expected instances.json or questions.json"
        )
    resuming.check_images(samples)
    return samples


def _plan(
    dataset: Dataset,
    samples: list[Sample],
    options: Options,
    addresses: Addresses,
    earlier: Manifest | None,
) -> tuple[Experiment, Manifest, dict[str, ModelInfo]]:
    """The experiment, its manifest, and the models that it will run on."""
    with closing(BulkClient(addresses)) as client:
        models = client.models(hosted_roles(options, earlier))
        settings = resolve(options, dataset, models, earlier["settings"] if earlier else None)
        known_answers = models["vqa"].answers if "vqa" in models else ()
        experiment = Experiment.planned(settings, dataset, samples, known_answers)
        client.check_readable(replace(settings.like, labels=experiment.labels))
        name_words = sorted({word for name in dataset.categories for word in words(name)})
        neighbours = client.nearest_words(name_words, NEIGHBOURS)
    if not settings.has_second_look:
        models.pop("namer", None)
    manifest = new_manifest(settings.record(), dataset, samples, models)
    manifest |= {
        "categories": dataset.categories,
        "synonyms": dict(dataset.synonyms),
        # Such data, as LVIS, labels only some classes in each image: it cannot show one absent.
        "partly_labelled": dataset.partly_labelled or settings.outside_coco,
        "neighbours": neighbours,
    }
    return experiment, manifest, models
