"""Running an experiment into a run folder, from wherever an earlier attempt stopped."""

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from lookhere.datasets import Dataset, Sample
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.results import ModelInfo
from lookhere.text import words
from lookhere_eval.jobs import resuming, sampling
from lookhere_eval.jobs.client import Addresses, BulkClient
from lookhere_eval.jobs.experiment import Experiment
from lookhere_eval.jobs.fan_out import Spread, fan_out
from lookhere_eval.jobs.settings import Options, resolve
from lookhere_eval.journal import Journal, Manifest, Record
from lookhere_eval.records import FORMAT_VERSION, RunFolder
from lookhere_eval.scoring.study import NEIGHBOURS


def needs_vqa(dataset: Dataset, out: Path, options: Options) -> bool:
    """It also refuses unusable data, before a model is loaded for it."""
    scoped = _scoped(options, _earlier(RunFolder(out)))
    return any(sample.questions for sample in _samples(dataset, scoped))


def evaluate(
    dataset: Dataset, out: Path, options: Options, addresses: Addresses, spread: Spread
) -> None:
    """Write the run's manifest and records. Scoring them is `report.write.write_report`."""
    run = RunFolder(out)
    # Locked first: a second run must be told at once, not after queueing behind the first.
    with Journal(run.records_path) as journal:
        earlier = _earlier(run)
        scoped = _scoped(options, earlier)
        if options.limit is None and (scoped.limit or len(dataset.samples)) < len(dataset.samples):
            resuming.warn_of_limit(scoped.limit or 0)
        samples = _samples(dataset, scoped)
        experiment, manifest, models = _plan(dataset, samples, options, addresses, earlier)
        resuming.claim(journal, run.manifest_path, manifest, earlier)
        finished = {id_text(each.image["image_id"]): each.end_offset for each in run.images()}
        journal.truncate(max(finished.values(), default=0))

        def write(records: list[Record]) -> int:
            journal.append(records)
            return 1

        if remaining := [sample for sample in samples if id_text(sample.id) not in finished]:
            results = fan_out(experiment, remaining, addresses, spread, models)
            resuming.write_the_rest(results, write, len(finished), len(samples), "image")


def _earlier(run: RunFolder) -> Manifest | None:
    return resuming.earlier_manifest(
        "evaluate", run.records_path, run.manifest_path, FORMAT_VERSION
    )


def _scoped(options: Options, earlier: Manifest | None) -> Options:
    """With the recorded options that choose the images, which matter before any model is up."""
    recorded = earlier["settings"] if earlier else {}
    return Options(
        limit=options.limit or recorded.get("limit"),
        outside_coco=options.outside_coco or recorded.get("outside_coco"),
    )


def _samples(dataset: Dataset, options: Options) -> list[Sample]:
    samples = dataset.samples[: options.limit]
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
        served = client.models()
        models = resuming.as_recorded(served, earlier)
        name_words = sorted({word for name in dataset.categories for word in words(name)})
        neighbours = client.nearest_words(name_words, NEIGHBOURS)
    settings = resolve(options, dataset, models, earlier["settings"] if earlier else None)
    known_answers = models["vqa"].answers if "vqa" in models else ()
    experiment = Experiment.planned(settings, dataset, samples, known_answers)
    manifest = resuming.new_manifest(FORMAT_VERSION, asdict(settings), dataset, samples, models)
    manifest |= {
        "categories": dataset.categories,
        "synonyms": dict(dataset.synonyms),
        # Such data, as LVIS, labels only some classes in each image: it cannot show one absent.
        "partly_labelled": bool(dataset.in_coco) or settings.outside_coco,
        "neighbours": neighbours,
    }
    return experiment, manifest, served
