"""A whole training run: from data sets to a folder that `--model` serves."""

import json
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from lookhere.datasets import Dataset, Sample
from lookhere.errors import InvalidInput
from lookhere.stored.files import check_unchanged, open_alone, read_versioned, write_atomically
from lookhere_services.hardware import Hardware
from lookhere_services.models.study.checkpoint import (
    DESCRIPTION,
    WEIGHTS,
    StudyCheckpoint,
    unpacked,
)
from lookhere_services.models.study.encoder import ImageEncoder
from lookhere_services.training.answerer import AnswererTask
from lookhere_services.training.captioner import CaptionerTask
from lookhere_services.training.curves import CURVES, HISTORY
from lookhere_services.training.features import Split, extract
from lookhere_services.training.loop import STATE, best_epoch, run_epochs, scored
from lookhere_services.training.settings import AnswererSettings, CaptionerSettings
from lookhere_services.training.task import Task

FORMAT_VERSION = 1
_HELD_BACK_SHARE, _HELD_BACK_MOST = 0.05, 5000


@dataclass(frozen=True)
class Data:
    """With no `validation`, a slice of `train` is held back. `test` never picks an epoch."""

    train: Sequence[Dataset]
    validation: Dataset | None = None
    test: Dataset | None = None
    limit: int | None = None  # the first so many images of each
    features: Path | None = None  # where they are stored; runs may share this


@dataclass(frozen=True)
class Outcome:
    epoch: int
    scores: dict[str, dict[str, float]]


def train(
    data: Data, settings: CaptionerSettings | AnswererSettings, out: Path, hardware: Hardware
) -> Outcome:
    """Run again with the same arguments, it resumes; only `epochs` may differ."""
    _check_labels(data, settings)
    with open_alone(out / "training" / "lock"):
        _claim(out, data, settings)
        torch.manual_seed(settings.seed)
        encoder = ImageEncoder.from_timm(settings.encoder, not settings.random_encoder, hardware)

        def split(*datasets: Dataset) -> Split:
            folder = data.features or out / "training" / "features"
            with open_alone(folder / "lock"):
                return extract(_samples(datasets, data.limit), encoder, folder)

        learn = split(*data.train)
        learn, validation = (
            (learn, split(data.validation)) if data.validation else _held_back(learn, settings.seed)
        )
        task: Task = (
            CaptionerTask(learn, settings, encoder)
            if isinstance(settings, CaptionerSettings)
            else AnswererTask(learn, settings, encoder)
        )
        task.description.save(out)
        best = best_epoch(run_epochs(task, validation, settings, encoder, out), task)
        kept = StudyCheckpoint(out, task.description.architecture)
        task.network.load_state_dict(unpacked(kept.tensors, "network"))
        name, final = ("test", split(data.test)) if data.test else ("validation", validation)
        scores = {"validation": best.validation, name: scored(task, final)}
        scores[f"{name}, images shuffled"] = scored(task, final.shuffled())
        for guess, value in task.baselines(final).items():
            scores[f"{name}, {guess}"] = {task.selected_by: value}
        return Outcome(best.number, scores)


def _samples(datasets: Sequence[Dataset], limit: int | None) -> list[Sample]:
    return [sample for dataset in datasets for sample in dataset.samples[:limit]]


def _check_labels(data: Data, settings: CaptionerSettings | AnswererSettings) -> None:
    """Before the features, which take long."""
    named = {"data": data.train, "validation": [data.validation], "test": [data.test]}
    for field, datasets in named.items():
        for samples in (each.samples[: data.limit] for each in datasets if each):
            if isinstance(settings, CaptionerSettings):
                if not any(sample.captions for sample in samples):
                    raise InvalidInput(field, "has no captions; expected captions.json")
            elif not any(question.answer for sample in samples for question in sample.questions):
                raise InvalidInput(
                    field, "has no answered questions; expected questions.json and annotations.json"
                )


def _claim(out: Path, data: Data, settings: CaptionerSettings | AnswererSettings) -> None:
    path = out / "training" / "settings.json"
    chosen = {key: value for key, value in asdict(settings).items() if key != "epochs"}
    digests = {
        "train": [dataset.digest for dataset in data.train],
        "validation": data.validation and data.validation.digest,
        "limit": data.limit,
    }
    manifest = {"format_version": FORMAT_VERSION, "settings": chosen, "data": digests}
    if (out / "training" / STATE).exists():
        check_unchanged(out, read_versioned(path, FORMAT_VERSION), manifest, ("settings", "data"))
    elif path.exists():
        # With weights and no state it is trained afresh, which may only repeat the same training.
        earlier = read_versioned(path, FORMAT_VERSION)
        if (out / WEIGHTS).exists():
            check_unchanged(out, earlier, manifest, ("settings", "data"))
    elif (out / WEIGHTS).exists():
        raise InvalidInput("out", f"{out} already holds a model; use another folder")
    elif taken := [name for name in (DESCRIPTION, HISTORY, CURVES) if (out / name).exists()]:
        raise InvalidInput("out", f"{out} already holds a {taken[0]}; use another folder")
    write_atomically(path, json.dumps(manifest, indent=1) + "\n")


def _held_back(whole: Split, seed: int) -> tuple[Split, Split]:
    positions = list(range(len(whole.samples)))
    if len(positions) < 2:
        raise InvalidInput("data", "has one image, so none can be held back; give --validation")
    random.Random(seed).shuffle(positions)
    count = min(max(round(_HELD_BACK_SHARE * len(positions)), 1), _HELD_BACK_MOST)
    return whole.part(sorted(positions[count:])), whole.part(sorted(positions[:count]))
