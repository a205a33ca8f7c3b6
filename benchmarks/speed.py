"""Run lookhere beside the alternatives, and print the ratios.

The contenders take turns within each round, so that a machine whose speed drifts is fair to all.
"""

import argparse
import itertools
import os
import platform
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

from benchmarks import engines, limit
from benchmarks.contest import Ours, Stock, Times
from benchmarks.evaluator import evaluator_seconds
from benchmarks.internals import (
    DEFAULT_ANSWERER,
    DEFAULT_CAPTIONER,
    DEFAULT_NAMER,
    Hardware,
    engine_seconds,
    load_captioner,
    reuse_freed_memory,
    write_untrained_adapter,
)
from benchmarks.peers import StockAnswerer, StockCaptioner
from benchmarks.processes import Server, served, served_from
from benchmarks.random_blip import write_full_size
from benchmarks.workload import CAPTIONS, FORCING, Job, jobs, labelled_jobs
from lookhere import Client
from lookhere_eval.report.table import Cell, Table


class _Ratio(NamedTuple):
    label: str
    their_task: str
    our_task: str
    average: Callable[[Times, str], float] = Times.median


_RATIOS = (
    _Ratio(f"{CAPTIONS} captions under {FORCING}, against stock", "forced", "forced"),
    _Ratio("... with `--merge-tokens`", "forced", "merged"),
    _Ratio("An image's own boxes under the defaults, against crop", "crop", "defaults", Times.mean),
    _Ratio("One box's caption under the defaults, against stock", "one", "one"),
    _Ratio("VQA, 3 questions with all maps, against stock", "vqa", "vqa"),
)


class _Column(NamedTuple):
    ours: Ours
    captioner: Server
    vqa: Server
    hardware: Hardware
    earlier: Ours | None  # the captioner of another commit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto", help="stock's; on a CPU, int8 runs too")
    parser.add_argument("--steps", nargs="+", help="a column for each LOOKHERE_STEPS instead")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--images", type=int, help="at once; default 4, on a GPU 64")
    parser.add_argument("--data", type=Path, help="images with their own boxes; default the demo's")
    parser.add_argument("--boxed-images", type=int, default=10)
    parser.add_argument("--against", metavar="COMMIT", help="also time those boxes with its code")
    parser.add_argument("--evaluator-images", type=int, help="default 12, on a GPU 512; or 0")
    parser.add_argument("--model", default=DEFAULT_CAPTIONER)
    parser.add_argument("--adapter", type=Path)
    parser.add_argument("--namer", default=DEFAULT_NAMER, help="the second look, or none")
    parser.add_argument("--vqa-model", default=DEFAULT_ANSWERER)
    parser.add_argument("--random-weights", action="store_true", help="needs no network")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    hardware = Hardware.choose(arguments.device, arguments.precision)
    if hardware.precision == "int8":
        parser.error("stock has no int8; it gets a column beside the precision that you give")
    arguments.images = arguments.images or (64 if hardware.is_gpu else 4)
    if arguments.evaluator_images is None:
        arguments.evaluator_images = 512 if hardware.is_gpu else 12
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if arguments.random_weights:
            model, vqa = (
                write_full_size(Path(folder, role), role) for role in ("captioner", "vqa")
            )
            arguments.model, arguments.vqa_model = str(model), str(vqa)
            arguments.namer = "none"
            arguments.adapter = write_untrained_adapter(model, Path(folder, "adapter"))
        _measure(arguments, hardware, _columns(arguments, hardware, stack))
    if not (hardware.is_gpu or arguments.random_weights) and find_spec("openvino"):
        print(f"\n{engines.table(arguments.model, arguments.data, arguments.rounds).markdown()}")


def _columns(
    arguments: argparse.Namespace, hardware: Hardware, stack: ExitStack
) -> dict[str, _Column]:
    if arguments.steps:
        kinds = {steps: (hardware.precision, steps) for steps in arguments.steps}
    else:
        precisions = [hardware.precision, *([] if hardware.is_gpu else ["int8"])]
        kinds = {precision: (precision, hardware.steps) for precision in precisions}
    adapter = ("--adapter", arguments.adapter) if arguments.adapter else ()
    models = (
        ("captioner", "--model", arguments.model, "--namer", arguments.namer, *adapter),
        ("vqa", "--model", arguments.vqa_model),
    )
    columns = {}
    for name, (precision, steps) in kinds.items():
        flags = "--device", str(hardware.device), "--precision", precision
        captioner, vqa = (
            stack.enter_context(served(*words, *flags, LOOKHERE_STEPS=steps)) for words in models
        )
        client = stack.enter_context(Client(captioner.address, vqa.address))
        earlier = None
        if arguments.against:
            words = "captioner", "--model", arguments.model, *adapter, *flags
            address = stack.enter_context(served_from(arguments.against, *words)).address
            earlier = Ours(stack.enter_context(Client(address)))
        used = replace(hardware, precision=precision)
        columns[name] = _Column(Ours(client), captioner, vqa, used, earlier)
    return columns


def _measure(
    arguments: argparse.Namespace, hardware: Hardware, columns: dict[str, _Column]
) -> None:
    endless = jobs()

    def take(count: int) -> list[Job]:
        return list(itertools.islice(endless, count))

    stock = Stock(
        StockCaptioner(arguments.model, hardware), StockAnswerer(arguments.vqa_model, hardware)
    )
    reuse_freed_memory()  # the peers get the allocator settings that the servers have
    ours = [column.ours for column in columns.values()]
    earlier = [column.earlier for column in columns.values() if column.earlier]
    first = take(arguments.images if hardware.is_gpu else 1)
    stock.warm_up(first)
    for each in ours:
        each.warm_up(first)
    for each in earlier:
        each.warm_up_naming(first)
    for number in range(arguments.rounds):
        print(f"round {number + 1}", file=sys.stderr)
        batch, [lone] = take(arguments.images), take(1)
        stock.round(batch, lone)
        for column in columns.values():
            column.ours.add("operation", 1 / limit.multiply_rate(column.hardware))
            column.ours.round(batch, lone)
    boxed = labelled_jobs(arguments.data, arguments.boxed_images)
    for job in boxed:
        stock.crop(job)
        for each in (*ours, *earlier):
            each.own_boxes(job)
    models = (arguments.model, arguments.adapter, arguments.namer), arguments.vqa_model
    operations = {
        precision: limit.operations_by_task(*models, precision, take(3), boxed)
        for precision in {column.hardware.precision for column in columns.values()}
    }
    note = (
        f"{_machine(hardware)}, torch {torch.__version__}, transformers {transformers.__version__}"
        f"{', random weights' * arguments.random_weights}; medians of {arguments.rounds} rounds, "
        f"with {arguments.images} images at once. The own boxes are "
        f"{sum(len(job.boxes) for job in boxed)}, on {len(boxed)} images. A percentage is the "
        "share of the limit: the time that the job's matrix products would take as one large one."
    )
    heads = ["Through gRPC", f"Theirs, in {hardware.precision}", *columns]
    rows = _rows(stock, list(columns.values()), operations, arguments.against)
    table = Table("Speed", note, heads, [list(map(Cell, row)) for row in rows])
    print(table.markdown(), flush=True)
    if arguments.evaluator_images:
        name, column = list(columns.items())[-1]
        share = _evaluator_share(arguments, column.captioner, take(arguments.evaluator_images))
        print(
            f"\nThrough Ray, the evaluator runs at {share:.0%} of the bare engine's speed ({name})."
        )


def _evaluator_share(arguments: argparse.Namespace, captioner: Server, batch: list[Job]) -> float:
    with Client(captioner.address) as client:
        info = client.info()["captioner"]
    if arguments.steps:  # the engine must decode as that server does
        os.environ["LOOKHERE_STEPS"] = arguments.steps[-1]
    engine = load_captioner(
        arguments.model, info.device, info.precision, arguments.adapter, arguments.namer
    )
    engine_seconds(engine, batch[: max(len(batch) // 16, 1)])  # to warm up
    before = engine_seconds(engine, batch[: len(batch) // 2 or 1])
    through_ray = evaluator_seconds(batch, captioner.address)
    return (before + engine_seconds(engine, batch[len(batch) // 2 :])) / 2 / through_ray


def _rows(
    stock: Stock,
    columns: list[_Column],
    operations: dict[str, dict[str, float]],
    commit: str | None,
) -> list[list[str]]:
    rows = []
    for label, their_task, task, average in _RATIOS:
        theirs = average(stock, their_task)
        row = [label, f"{theirs:.3g} s"]
        for column in columns:
            took = average(column.ours, task)
            least = operations[column.hardware.precision][task] * column.ours.median("operation")
            row.append(f"{theirs / took:.3g}x ({took:.3g} s, {least / took:.0%})")
        rows.append(row)
    if commit:
        cells = []
        for column in columns:
            assert column.earlier
            theirs, took = column.earlier.mean("defaults"), column.ours.mean("defaults")
            cells.append(f"{theirs / took:.3g}x (it took {theirs:.3g} s)")
        rows.append([f"The own boxes, against {commit} in the same precision", "", *cells])
    follow_ups = (f"{each.ours.median('follow-up'):.3g} s" for each in columns)
    rows.append(["That one box again, by the image's key", "", *follow_ups])
    for label, role in (("The captioner's", "captioner"), ("The VQA service's", "vqa")):
        peaks = (getattr(each, role).megabytes("VmHWM") / 1000 for each in columns)
        rows.append([f"{label} peak memory", "", *(f"{peak:.2f} GB" for peak in peaks)])
    return rows


def _machine(hardware: Hardware) -> str:
    if hardware.is_gpu:
        return torch.cuda.get_device_name(hardware.device)
    listing = Path("/proc/cpuinfo").read_text()
    name = listing.partition("model name")[2].partition("\n")[0].strip("\t :")
    return f"{len(os.sched_getaffinity(0))} cores of {name or platform.machine()}"


if __name__ == "__main__":
    main()
