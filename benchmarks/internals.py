"""All that the benchmarks take from inside `lookhere_services`."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.workload import Job
from lookhere_services import load_answerer, load_captioner
from lookhere_services.allocator import reuse_freed_memory
from lookhere_services.hardware import Hardware
from lookhere_services.model import Features
from lookhere_services.models.blip.captioner import PROMPT
from lookhere_services.models.blip.checkpoint import Checkpoint
from lookhere_services.models.blip.vision import VisionEncoder
from lookhere_services.models.int8 import Int8Linear
from lookhere_services.models.layers import Linear
from lookhere_services.pipeline.roles import Captioning
from lookhere_services.registry import (
    DEFAULT_ANSWERER,
    DEFAULT_CAPTIONER,
    DEFAULT_NAMER,
    load_nameable,
)
from lookhere_services.serving.batcher import TIDY_SECONDS
from lookhere_services.serving.engine import Call
from lookhere_services.serving.local import LocalCaptioner, run_here

__all__ = [
    "DEFAULT_ANSWERER",
    "DEFAULT_CAPTIONER",
    "DEFAULT_NAMER",
    "PROMPT",
    "TIDY_SECONDS",
    "Features",
    "Hardware",
    "Int8Linear",
    "Linear",
    "VisionEncoder",
    "engine_seconds",
    "load_answerer",
    "load_captioner",
    "load_encoder",
    "reuse_freed_memory",
    "write_untrained_adapter",
]


def load_encoder(model: str, hardware: Hardware) -> VisionEncoder:
    return VisionEncoder(Checkpoint(model, hardware))


def write_untrained_adapter(model: Path, out: Path) -> Path:
    """So that random weights too can run the default policy."""
    out.mkdir()
    captioner = load_nameable(str(model), Hardware.choose("cpu", "fp32"), None, True)
    captioner.new_namer().adapter.save(out, {})
    return out


def engine_seconds(captioner: LocalCaptioner, batch: Sequence[Job]) -> float:
    """Seconds an image with no socket or evaluator, in the batches that a server would form."""

    async def caption_all(role: Captioning) -> None:
        await asyncio.gather(*(role.caption(Call(job.jpeg), job.targets) for job in batch))

    started = time.perf_counter()
    run_here(captioner.role, caption_all)
    return (time.perf_counter() - started) / len(batch)
