"""The epochs: train, validate, keep the best, and leave a state to resume from."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from tqdm import tqdm

from lookhere.errors import InvalidInput, LookhereError
from lookhere.stored.files import write_atomically
from lookhere_services.hardware import Hardware
from lookhere_services.models.study.checkpoint import packed, save_weights, unpacked
from lookhere_services.models.study.encoder import ImageEncoder
from lookhere_services.training.averaging import Average
from lookhere_services.training.curves import Epoch, save_curves
from lookhere_services.training.features import Split
from lookhere_services.training.settings import Settings
from lookhere_services.training.task import Task

logger = logging.getLogger(__name__)

STATE = "state.safetensors"
_LEAST_GAIN = 0.01  # points of training accuracy


def run_epochs(
    task: Task, validation: Split, settings: Settings, encoder: ImageEncoder, out: Path
) -> list[Epoch]:
    """Each epoch has its own seed, so a resumed run ends as an unbroken one does."""
    state = out / "training" / STATE
    average = Average(task.network, settings.averaging)
    history = _restore(task, average, state) if state.exists() else []
    while len(history) < settings.epochs and not _has_stalled(history, task.patience):
        number, started = len(history) + 1, time.perf_counter()
        torch.manual_seed(settings.seed * 1_000_003 + number)
        loss, right = _train(task, average, settings.batch_size, encoder.hardware, number)
        with average.applied():
            scores = scored(task, validation)
            history.append(Epoch(number, loss, right, scores, time.perf_counter() - started))
            if best_epoch(history, task) is history[-1]:
                save_weights(out, task.network, encoder.weights())
        _save(task, average, history, state)
        save_curves(history, out)
        shown = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
        logger.info("Epoch %d: loss %.2f; validation %s", number, loss, shown)
    return history


def best_epoch(history: Sequence[Epoch], task: Task) -> Epoch:
    return max(history, key=lambda epoch: epoch.validation[task.selected_by])


@torch.no_grad()
def scored(task: Task, split: Split) -> dict[str, float]:
    task.network.eval()
    return task.scores(split)


def _train(
    task: Task, average: Average, batch_size: int, hardware: Hardware, number: int
) -> tuple[float, float]:
    task.network.train()
    sums = torch.zeros(2, dtype=torch.float64, device=hardware.device)
    predictions = 0
    batches = torch.randperm(task.examples).split(batch_size)
    for batch in tqdm(batches, f"Epoch {number}", unit="batch", leave=False):
        with hardware.autocast():
            loss, right = task.loss(batch.tolist())
        task.optimiser.zero_grad()
        loss.backward()
        task.optimiser.step()
        average.update()
        sums += torch.stack([loss.detach() * len(batch), right.sum()])
        predictions += len(right)
    total_loss, total_right = sums.tolist()
    if not math.isfinite(total_loss):
        raise LookhereError(f"training diverged in epoch {number}; lower --learning-rate")
    return total_loss / task.examples, 100 * total_right / predictions


def _has_stalled(history: Sequence[Epoch], patience: int | None) -> bool:
    if patience is None or len(history) <= patience:
        return False
    right = [epoch.training_accuracy for epoch in history]
    return max(right[-patience:]) < max(right[:-patience]) + _LEAST_GAIN


def _save(task: Task, average: Average, history: Sequence[Epoch], path: Path) -> None:
    moments = {
        f"{index}.{name}": tensor
        for index, entry in task.optimiser.state_dict()["state"].items()
        for name, tensor in entry.items()
    }
    tensors = packed(network=task.network.state_dict(), optimiser=moments, average=average.weights)
    metadata = {"history": json.dumps([epoch._asdict() for epoch in history])}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def _restore(task: Task, average: Average, path: Path) -> list[Epoch]:
    try:
        with safe_open(path, "pt") as file:
            history = [Epoch(**each) for each in json.loads(file.metadata()["history"])]
        tensors = safetensors.torch.load(path.read_bytes())
        task.network.load_state_dict(unpacked(tensors, "network"))
        for name, weight in average.weights.items():
            weight.copy_(tensors[f"average.{name}"])
    except (SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise InvalidInput("out", f"{path} is damaged; delete it to train afresh") from error
    moments: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in unpacked(tensors, "optimiser").items():
        index, name = key.split(".")
        moments[int(index)][name] = tensor.clone()
    task.optimiser.load_state_dict({**task.optimiser.state_dict(), "state": moments})
    logger.info("Resuming after epoch %d", len(history))
    return history
