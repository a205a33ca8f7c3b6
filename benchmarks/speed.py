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
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import torch
import transformers

from benchmarks import limit
from benchmarks.evaluator import evaluator_seconds
from benchmarks.internals import (
    DEFAULT_ANSWERER,
    DEFAULT_CAPTIONER,
    Hardware,
    engine_seconds,
    load_captioner,
    reuse_freed_memory,
)
from benchmarks.peers import StockAnswerer, StockCaptioner
from benchmarks.processes import served
from benchmarks.random_blip import write_full_size
from benchmarks.workload import CAPTIONS, QUESTIONS, Job, jobs
from lookhere import Client, ImageKey
from lookhere_eval.report.table import Cell, Table

# Label, numerator and denominator. Both sides of a row get the same images.
_ROWS = (
    (f"Latency of {CAPTIONS} captions, against stock", "stock alone", "ours alone"),
    (f"Latency of {CAPTIONS} captions, against crop", "crop", "ours alone"),
    ("Latency of one caption, against stock", "stock one", "ours one"),
    ("Latency of a follow-up on a cached image, against a first call", "ours one", "follow-up"),
    (f"Throughput of {CAPTIONS} captions an image, against stock", "stock", "ours"),
    ("Throughput of VQA, 3 questions with all maps, against stock", "stock vqa", "ours vqa"),
    (f"Throughput of {CAPTIONS} captions an image, against the limit", "limit", "engine"),
    ("Throughput of the evaluator, against the bare engine", "bare", "evaluator"),
)
_PEER_BATCH = 8  # images; stock holds keys and values for every row, so more may not fit


class _Contest:
    """Seconds an image, by contender."""

    def __init__(self) -> None:
        self.times: defaultdict[str, list[float]] = defaultdict(list)
        self._jobs: Iterator[Job] = jobs()

    def take(self, count: int) -> list[Job]:
        return list(itertools.islice(self._jobs, count))

    def latency(self, name: str, action: Callable[[Job], object], job: Job) -> None:
        started = time.perf_counter()
        action(job)
        self.times[name].append(time.perf_counter() - started)

    def our_throughput(self, name: str, call: Callable[[Job], object], batch: list[Job]) -> None:
        """A client for each image, all at once; the server forms its own batches."""
        with ThreadPoolExecutor(len(batch)) as threads:
            started = time.perf_counter()
            list(threads.map(call, batch))
            self.times[name].append((time.perf_counter() - started) / len(batch))

    def peer_throughput(
        self, name: str, run: Callable[[list[Job]], object], batch: list[Job]
    ) -> None:
        """The faster of image by image and in batches, which depends on the machine."""
        seconds = []
        for step in (1, _PEER_BATCH):
            started = time.perf_counter()
            for at in range(0, len(batch), step):
                run(batch[at : at + step])
            seconds.append(time.perf_counter() - started)
        self.times[name].append(min(seconds) / len(batch))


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
            contest.times["limit"].append(operations / limit.multiply_rate(hardware))
            _round(contest, client, stock, stock_vqa, batch := contest.take(clients))
            if hardware.is_gpu:
                contest.times["engine"].append(engine_seconds(engine, batch))
            [lone] = contest.take(1)
            contest.latency("ours alone", lambda j: list(client.caption(j.jpeg, j.targets)), lone)
            contest.latency("stock alone", lambda job: stock.whole([job], CAPTIONS), lone)
            if hardware.is_gpu or number == (rounds + 1) // 2:  # most of a minute on a CPU
                contest.latency("crop", stock.crops, lone)
            if not number:
                contest.times.clear()
        contest.times.setdefault("engine", contest.times["ours"])
        batch = contest.take(images)
        contest.times["bare"].append(engine_seconds(engine, batch[: len(batch) // 2]))
        contest.times["evaluator"].append(evaluator_seconds(batch, captioner.address))
        contest.times["bare"].append(engine_seconds(engine, batch[len(batch) // 2 :]))
        memory = f"{captioner.megabytes('VmHWM'):.0f} and {vqa.megabytes('VmHWM'):.0f} MB"
    seconds = {name: statistics.median(times) for name, times in contest.times.items()}
    note = (
        f"{_machine(hardware)}, {hardware.precision}, torch {torch.__version__}, transformers "
        f"{transformers.__version__}; medians of {rounds} rounds. Latency is for one image alone; "
        f"throughput is for {clients} images at once, and the evaluator's for {images}. The job is "
        f"{operations / 1e9:.0f} GFLOP, and matrices multiply at "
        f"{operations / seconds['limit'] / 1e9:.0f} GFLOP/s. Peak memory of the captioner and the "
        f"VQA service: {memory}."
    )
    return _table(seconds, note).markdown()


def _round(
    contest: _Contest,
    client: Client,
    stock: StockCaptioner,
    stock_vqa: StockAnswerer,
    batch: list[Job],
) -> None:
    contest.our_throughput("ours", lambda job: list(client.caption(job.jpeg, job.targets)), batch)
    contest.peer_throughput("stock", lambda part: stock.whole(part, CAPTIONS), batch)
    contest.our_throughput("ours vqa", lambda job: list(client.answer(job.jpeg, QUESTIONS)), batch)
    contest.peer_throughput("stock vqa", stock_vqa.answers, batch)
    [lone] = contest.take(1)
    contest.latency("stock one", lambda job: stock.whole([job], 1), lone)
    contest.latency("ours one", lambda job: client.caption(job.jpeg, job.targets[:1])[0], lone)
    contest.latency(
        "follow-up", lambda job: client.caption(ImageKey.of(job.jpeg), job.targets[1:2])[0], lone
    )


def _table(seconds: dict[str, float], note: str) -> Table:
    rows = []
    for label, theirs, ours in _ROWS:
        times = f"{seconds[theirs]:.3g} / {seconds[ours]:.3g}"
        rows.append([*map(Cell, (label, times, f"{seconds[theirs] / seconds[ours]:.3g}x"))])
    return Table("Speed", note, ["Through gRPC", "Seconds an image, theirs / ours", "Ratio"], rows)


def _machine(hardware: Hardware) -> str:
    if hardware.is_gpu:
        return torch.cuda.get_device_name(hardware.device)
    listing = Path("/proc/cpuinfo").read_text()
    name = listing.partition("model name")[2].partition("\n")[0].strip("\t :")
    return f"{len(os.sched_getaffinity(0))} cores of {name or platform.machine()}"


if __name__ == "__main__":
    main()
