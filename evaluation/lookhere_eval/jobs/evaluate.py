"""Running an experiment into a run folder, from wherever an earlier attempt stopped."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from lookhere.datasets import Dataset
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.results import ModelInfo
from lookhere.text import words
from lookhere_eval.jobs import resuming as inputs
from lookhere_eval.jobs.client import Addresses, BulkClient
from lookhere_eval.jobs.experiment import Experiment
from lookhere_eval.jobs.fan_out import Spread, fan_out
from lookhere_eval.jobs.sampling import draw_crops
from lookhere_eval.jobs.settings import Options, resolve
from lookhere_eval.journal import Journal, Record
from lookhere_eval.records import FORMAT_VERSION, RunFolder
from lookhere_eval.scoring.mentions import Mentions
from lookhere_eval.scoring.study import NEIGHBOURS

_EXAMPLES = 12


def check_dataset(dataset: Dataset, options: Options) -> None:
    samples = dataset.samples[: options.limit]
    if not any(sample.annotations or sample.questions for sample in samples):
        raise InvalidInput(
            "data", "has no boxes or questions; expected instances.json or questions.json"
        )
    inputs.check_images(samples)


def evaluate(
    dataset: Dataset, out: Path, options: Options, addresses: Addresses, spread: Spread
) -> None:
    """Write the run's manifest and records. Scoring them is `report.write.write_report`."""
    check_dataset(dataset, options)
    run, samples = RunFolder(out), dataset.samples[: options.limit]
    # Locked first: a second run must be told at once, not after queueing behind the first.
    with Journal(run.records_path) as journal:
        experiment, manifest, models = _plan(dataset, options, addresses)
        journal.claim(run.manifest_path, manifest)
        finished = {id_text(each.image["image_id"]): each.end_offset for each in run.images()}
        journal.truncate(max(finished.values(), default=0))
        remaining = [sample for sample in samples if id_text(sample.id) not in finished]
        if not remaining:
            return
        with (
            tqdm(total=len(samples), initial=len(finished), unit="image", smoothing=0) as progress,
            closing(fan_out(experiment, remaining, addresses, spread, models)) as results,
        ):
            for records in results:
                journal.append(records)
                progress.update()


def _plan(
    dataset: Dataset, options: Options, addresses: Addresses
) -> tuple[Experiment, Record, dict[str, ModelInfo]]:
    """The experiment, its manifest, and the models that it will run on."""
    samples = dataset.samples[: options.limit]
    with closing(BulkClient(addresses)) as services:
        models = services.models()
        name_words = sorted({word for name in dataset.categories for word in words(name)})
        neighbours = services.nearest_words(name_words, NEIGHBOURS)
    settings = resolve(options, dataset, models)
    experiment = Experiment(
        settings,
        Mentions(dataset.categories),
        dataset.has_instances,
        crops=draw_crops(samples, settings.seed, settings.crops),
        examples=frozenset(id_text(sample.id) for sample in samples[:_EXAMPLES]),
        known_answers=frozenset(models["vqa"].answers if "vqa" in models else ()),
    )
    manifest = inputs.manifest(FORMAT_VERSION, asdict(settings), dataset, samples, models)
    manifest |= {"categories": dataset.categories, "neighbours": neighbours}
    return experiment, manifest, models
