"""The benchmark's job through the evaluator's whole path: files, Ray, gRPC and a JSONL journal."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.workload import Job
from lookhere.datasets import Annotation, Sample
from lookhere_eval.jobs.annotator import Annotator
from lookhere_eval.jobs.client import Addresses, BulkClient
from lookhere_eval.jobs.fan_out import Spread, fan_out
from lookhere_eval.journal import Journal


def evaluator_seconds(batch: Sequence[Job], captioner: str) -> float:
    """Seconds an image, from reading the first image to writing the last line."""
    annotator = Annotator("regions", replace(batch[0].targets[0], regions=()))
    addresses, drawn_at = Addresses(captioner), []

    def timed(sample: Sample) -> Sample:
        drawn_at.append(time.perf_counter())
        return sample

    with tempfile.TemporaryDirectory() as folder, closing(BulkClient(addresses)) as services:
        samples = [_sample(Path(folder), number, job) for number, job in enumerate(batch)]
        # Ray's daemons are up when the first sample is drawn. Its workers' start is counted.
        drawn = map(timed, samples)
        with Journal(Path(folder, "out.jsonl")) as journal:
            for lines in fan_out(annotator, drawn, addresses, Spread(), services.models()):
                if failed := [line for line in lines if "error" in line]:
                    raise RuntimeError(failed[0])
                journal.append(lines)
                ended = time.perf_counter()
    return (ended - drawn_at[0]) / len(batch)


def _sample(folder: Path, number: int, job: Job) -> Sample:
    path = folder / f"{number}.jpg"
    path.write_bytes(job.jpeg)
    # The unforced caption that `annotate` adds makes up the same number of rows.
    boxes = [Annotation(index, None, box.xywh) for index, box in enumerate(job.boxes[1:])]
    return Sample(number, path, annotations=boxes)
