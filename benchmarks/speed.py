"""Run lookhere beside the alternatives, and print the ratios.

The contenders take turns within each round, so that a machine whose speed drifts is fair to all.
"""

import argparse
import itertools
import os
import platform
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import torch
import transformers

from benchmarks import limit
from benchmarks.evaluator import evaluator_seconds
from benchmarks.peers import StockAnswerer, StockCaptioner
from benchmarks.processes import served
from benchmarks.random_blip import write_full_size
from benchmarks.workload import CAPTIONS, QUESTIONS, Job, jobs
from lookhere import Client, ImageKey
from lookhere_eval.report.table import Cell, Table
from lookhere_services import load_captioner
from lookhere_services.captioning.engine import CaptionEngine
from lookhere_services.hardware import Hardware, reuse_freed_memory
from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER
from lookhere_services.runtime.engine import Work
from lookhere_services.runtime.features import Features

# Label, numerator, denominator, and the targets on a CPU and on an H100.
_ROWS = (
    (f"{CAPTIONS} captions an image, against stock", "stock", "ours", 2.2, 5),
    ("The same, against crop", "crop", "ours", 25, 15),
    ("The same, share of the limit", "limit", "engine", 0.65, 0.35),
    ("One caption, latency against stock", "stock one", "ours one", 1.3, 4),
    ("A follow-up on a cached image, against a first call", "ours one", "follow-up", 4, 1),
    ("VQA, 3 questions with all maps, against stock", "stock vqa", "ours vqa", 1.3, 3),
    ("Evaluator's throughput, share of the bare engine's", "bare", "evaluator", 0.9, 0.8),
)


class _Contest:
    """Seconds an image, by contender."""

    def __init__(self) -> None:
        self.times: defaultdict[str, list[float]] = defaultdict(list)
        self._jobs: Iterator[Job] = jobs()

    def take(self, count: int) -> list[Job]:
        return list(itertools.islice(self._jobs, count))

    def time(self, name: str, action: Callable[[Job], object], batch: Sequence[Job]) -> None:
        """Several jobs run at once, as concurrent clients."""
        with ThreadPoolExecutor(len(batch)) as threads:
            started = time.perf_counter()
            if len(batch) == 1:
                action(batch[0])
            else:
                list(threads.map(action, batch))
            self.times[name].append((time.perf_counter() - started) / len(batch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--evaluator-images", type=int, help="default 40; on a GPU 1024")
    parser.add_argument("--model", default=DEFAULT_CAPTIONER)
    parser.add_argument("--vqa-model", default=DEFAULT_ANSWERER)
    parser.add_argument("--random-weights", action="store_true", help="needs no network")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    hardware = Hardware.choose(arguments.device, arguments.precision)
    with tempfile.TemporaryDirectory() as folder:
        models = {"captioner": arguments.model, "vqa": arguments.vqa_model}
        if arguments.random_weights:
            models = {role: str(write_full_size(Path(folder, role), role)) for role in models}
        images = arguments.evaluator_images or (1024 if hardware.is_gpu else 40)
        print(_measure(models, hardware, arguments.rounds, images))


def _measure(models: dict[str, str], hardware: Hardware, rounds: int, images: int) -> str:
    flags = ("--device", str(hardware.device), "--precision", hardware.precision)
    contest, clients = _Contest(), 64 if hardware.is_gpu else 4
    with ExitStack() as stack:
        captioner, vqa = (
            stack.enter_context(served(role, "--model", model, *flags))
            for role, model in models.items()
        )
        client = stack.enter_context(Client(captioner.address, vqa.address))
        stock = StockCaptioner(models["captioner"], hardware)
        stock_vqa = StockAnswerer(models["vqa"], hardware)
        engine = load_captioner(models["captioner"], str(hardware.device), hardware.precision)
        reuse_freed_memory()  # the peers get the allocator settings that the servers have
        operations = limit.operations(stock.model.config)
        for number in range(rounds + 1):
            print(f"round {number}" if number else "warming up", file=sys.stderr)
            batch, lone = contest.take(clients), contest.take(1)
            contest.times["limit"].append(operations / limit.multiply_rate(hardware))
            contest.time("ours", lambda job: list(client.caption(job.jpeg, job.targets)), batch)
            contest.time("stock", lambda job: stock.whole(job, CAPTIONS), batch[:1])
            contest.time("stock one", lambda job: stock.whole(job, 1), lone)
            contest.time("ours one", lambda job: client.caption(job.jpeg, job.targets[:1])[0], lone)
            contest.time(
                "follow-up",
                lambda job: client.caption(ImageKey.of(job.jpeg), job.targets[1:2])[0],
                lone,
            )
            contest.time("stock vqa", stock_vqa.answers, batch[:1])
            contest.time("ours vqa", lambda job: list(client.answer(job.jpeg, QUESTIONS)), batch)
            if hardware.is_gpu:
                contest.times["engine"].append(_bare(engine, batch))
                contest.time("crop", stock.crops, batch[:1])
            elif number == (rounds + 1) // 2:  # it takes most of a minute
                contest.time("crop", stock.crops, batch[:1])
            if not number:
                contest.times.clear()
        contest.times.setdefault("engine", contest.times["ours"])
        batch = contest.take(images)
        contest.times["bare"].append(_bare(engine, batch[: len(batch) // 2]))
        contest.times["evaluator"].append(evaluator_seconds(batch, captioner.address))
        contest.times["bare"].append(_bare(engine, batch[len(batch) // 2 :]))
        memory = f"{captioner.megabytes('VmHWM'):.0f} and {vqa.megabytes('VmHWM'):.0f} MB"
    seconds = {name: statistics.median(times) for name, times in contest.times.items()}
    note = (
        f"{_machine(hardware)}, {hardware.precision}, torch {torch.__version__}, transformers "
        f"{transformers.__version__}; medians of {rounds} rounds. The job is "
        f"{operations / 1e9:.0f} GFLOP, and matrices multiply at "
        f"{operations / seconds['limit'] / 1e9:.0f} GFLOP/s. Peak memory of the captioner and the "
        f"VQA service: {memory}."
    )
    return _table(seconds, hardware, note).markdown()


def _bare(engine: CaptionEngine, batch: Sequence[Job]) -> float:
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


def _table(seconds: dict[str, float], hardware: Hardware, note: str) -> Table:
    rows = []
    for label, theirs, ours, *targets in _ROWS:
        ratio, target = seconds[theirs] / seconds[ours], targets[hardware.is_gpu]
        style = "{:.0%}" if target < 1 else "{:.3g}x"
        times = f"{seconds[theirs]:.3g} / {seconds[ours]:.3g}"
        met = "yes" if ratio >= target else "no"
        rows.append([*map(Cell, (label, times, style.format(ratio), style.format(target), met))])
    return Table("Speed", note, ["Through gRPC", "Seconds", "Ratio", "Target", "Met"], rows)


def _machine(hardware: Hardware) -> str:
    if hardware.is_gpu:
        return torch.cuda.get_device_name(hardware.device)
    listing = Path("/proc/cpuinfo").read_text()
    name = listing.partition("model name")[2].partition("\n")[0].strip("\t :")
    return f"{len(os.sched_getaffinity(0))} cores of {name or platform.machine()}"


if __name__ == "__main__":
    main()
