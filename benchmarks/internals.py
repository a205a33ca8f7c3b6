"""All that the benchmarks take from inside `lookhere_services`."""

import time
from collections.abc import Sequence

from benchmarks.workload import Job
from lookhere_services import load_captioner
from lookhere_services.blip.layers import Linear
from lookhere_services.captioning.blip import PROMPT
from lookhere_services.captioning.engine import CaptionEngine
from lookhere_services.hardware import Hardware, reuse_freed_memory
from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER
from lookhere_services.runtime.engine import Work
from lookhere_services.runtime.features import Features

__all__ = [
    "DEFAULT_ANSWERER",
    "DEFAULT_CAPTIONER",
    "PROMPT",
    "Hardware",
    "Linear",
    "engine_seconds",
    "load_captioner",
    "reuse_freed_memory",
]


def engine_seconds(engine: CaptionEngine, batch: Sequence[Job]) -> float:
    """Seconds an image in the engine alone, in the batches that a server would form."""
    prepared, sizes = [engine.prepare(job.jpeg) for job in batch], engine.batch_sizes
    started = time.perf_counter()
    for at in range(0, len(batch), sizes.run_images):
        part = prepared[at : at + sizes.run_images]
        groups = (
            part[i : i + sizes.encode_images] for i in range(0, len(part), sizes.encode_images)
        )
        encoded = [
            Features(values, (640, 480)) for each in groups for values in engine.encode(each)
        ]
        engine.run([Work(f, job.targets) for f, job in zip(encoded, batch[at:], strict=False)])
    return (time.perf_counter() - started) / len(batch)
