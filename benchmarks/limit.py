"""The hardware's limit: a job's matrix products, at the rate that one large product reaches."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.internals import Hardware, Int8Linear, Linear, load_answerer, load_captioner
from benchmarks.workload import QUESTIONS, Job
from lookhere import Target

Shape = Sequence[int]


def _of_a_product(inputs: Shape, *_: Any, out_shape: Shape, **__: Any) -> int:
    """Each row of the output takes one row of the inputs, whichever way they are laid out."""
    return 2 * math.prod(inputs) * out_shape[-1]


def _of_a_convolution(inputs: Shape, *_: Any, out_shape: Shape, **__: Any) -> int:
    return 2 * math.prod(inputs) * out_shape[1]


def _of_attention(queries: Shape, keys: Shape, *_: Any, **__: Any) -> int:
    return 4 * math.prod(queries) * keys[-2]


def operations(work: Callable[[], object]) -> float:
    """The multiplications and additions in the matrix products of `work`, on a CPU."""
    unknown_to_torch = {
        torch.ops.mkldnn._linear_pointwise: _of_a_product,
        torch.ops.onednn.qlinear_pointwise: _of_a_product,
        torch.ops.onednn.qconv_pointwise: _of_a_convolution,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _of_attention,
    }
    with FlopCounterMode(display=False, custom_mapping=unknown_to_torch) as counter:
        work()
    return float(counter.get_total_flops())


def operations_by_task(
    captioner: tuple[str, Path | None, str],
    vqa: str,
    precision: str,
    jobs: Sequence[Job],
    boxed: Sequence[Job],
) -> dict[str, float]:
    """Of one image, by the tasks that `Ours` times. `captioner` is a model, adapter and namer."""
    precision = "int8" if precision == "int8" else "fp32"  # bf16 does the same products as fp32
    model, adapter, namer = captioner
    local = load_captioner(model, "cpu", precision, adapter, namer, finder="none")

    def of_captions(image: bytes, targets: Sequence[Target]) -> float:
        return operations(lambda: local.caption(image, targets))

    first, second, third = jobs  # each is new to the cache
    own_boxes = [of_captions(each.jpeg, list(map(Target, each.boxes))) for each in boxed]
    answerer = load_answerer(vqa, "cpu", precision)
    return {
        "forced": of_captions(first.jpeg, first.targets),
        "merged": of_captions(second.jpeg, second.merging_targets),
        "one": of_captions(third.jpeg, [Target(third.boxes[0])]),
        "defaults": sum(own_boxes) / len(own_boxes),
        "vqa": operations(lambda: answerer.answer(first.jpeg, QUESTIONS)),
    }


def multiply_rate(hardware: Hardware) -> float:
    """Operations a second: the best of large products by torch's default and by packed weights."""
    side = 8192 if hardware.is_gpu else 2048
    matrix = torch.randn(side, side).to(hardware.device, hardware.dtype)
    layer = Int8Linear if hardware.precision == "int8" else Linear
    packed = layer(matrix, matrix[0].contiguous(), side)
    best = float("inf")
    for multiply in (matrix.matmul, packed) * 6:
        started = time.perf_counter()
        multiply(matrix)[0, 0].item()  # reading a value waits for a GPU
        best = min(best, time.perf_counter() - started)
    return 2 * side**3 / best
