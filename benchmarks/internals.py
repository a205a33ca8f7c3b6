"""All that the benchmarks take from inside `lookhere_services`."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.workload import Job
from lookhere_services import load_captioner
from lookhere_services.allocator import reuse_freed_memory
from lookhere_services.hardware import Hardware
from lookhere_services.model import Features
from lookhere_services.models.blip.captioner import PROMPT
from lookhere_services.models.layers import Linear
from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER, load_nameable
from lookhere_services.serving.batcher import TIDY_SECONDS
from lookhere_services.serving.local import LocalCaptioner

__all__ = [
    "DEFAULT_ANSWERER",
    "DEFAULT_CAPTIONER",
    "PROMPT",
    "TIDY_SECONDS",
    "Features",
    "Hardware",
    "Linear",
    "engine_seconds",
    "load_captioner",
    "reuse_freed_memory",
    "write_untrained_adapter",
]


def write_untrained_adapter(model: Path, out: Path) -> Path:
    """So that random weights too can run the default policy."""
    out.mkdir()
    captioner = load_nameable(str(model), Hardware.choose("cpu", "fp32"), None, True)
    captioner.new_namer().adapter.save(out, {})
    return out


@torch.inference_mode()
def engine_seconds(captioner: LocalCaptioner, batch: Sequence[Job]) -> float:
    """Seconds an image in the model alone, in the batches that a server would form."""
    model = captioner.model
    policy = captioner.info().default_policy
    prepared, sizes = [model.encoder.prepare(job.jpeg) for job in batch], model.identity.batch_sizes
    started = time.perf_counter()
    for at in range(0, len(batch), sizes.run_images):
        part = prepared[at : at + sizes.run_images]
        groups = (
            part[i : i + sizes.encode_images] for i in range(0, len(part), sizes.encode_images)
        )
        encoded = [values for each in groups for values in model.encoder.encode(each)]
        checked: list[object] = []
        for values, job in zip(encoded, batch[at:], strict=False):
            checked += map(
                model.checker(Features(values, (640, 480))), job.targets_with(policy=policy)
            )
        model.run(checked)
    return (time.perf_counter() - started) / len(batch)
