"""The hardware's limit: the job's floating-point operations over the matrix-multiply rate."""

import time
from typing import Any

import torch

from benchmarks.internals import Hardware, Int8Linear, Linear
from benchmarks.workload import CAPTIONS, STEPS

_PROMPT_TOKENS = 4


def operations(config: Any) -> float:
    """Of one image and its captions, counting matrix products only. `config` is a BlipConfig."""
    vision, text = config.vision_config, config.text_config
    cells = (vision.image_size // vision.patch_size) ** 2 + 1
    wide, narrow = vision.hidden_size, text.hidden_size
    block = 4 * wide**2 + 2 * wide * vision.intermediate_size + 2 * cells * wide
    encoder = cells * (vision.num_hidden_layers * block + 3 * vision.patch_size**2 * wide)
    keys_and_values = cells * text.num_hidden_layers * 2 * wide * narrow
    layer = 6 * narrow**2 + 2 * narrow * text.intermediate_size + 2 * cells * narrow
    tokens = _PROMPT_TOKENS + STEPS - 1
    caption = tokens * text.num_hidden_layers * layer + STEPS * narrow * (narrow + text.vocab_size)
    return float(2 * (encoder + keys_and_values + CAPTIONS * caption))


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
