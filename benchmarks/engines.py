"""Time BLIP's image encoder in int8: ours, and the same network in OpenVINO and ONNX Runtime.

It needs the extra `engines`. Each engine's features are compared with those of fp32, since int8
can always be made faster by making it worse.
"""

import argparse
import itertools
import logging
import os
import statistics
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks import limit
from benchmarks.contest import seconds
from benchmarks.internals import (
    DEFAULT_CAPTIONER,
    Hardware,
    VisionEncoder,
    load_encoder,
    reuse_freed_memory,
)
from benchmarks.peers import StockCaptioner
from benchmarks.workload import Job, jobs, labelled_jobs
from lookhere_eval.report.table import Cell, Table

# All three packages report their use over the network, unless these are set before the import.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")

OURS = "lookhere"
_CALIBRATION_IMAGES = 4

Array = NDArray[np.float32]
Engine = Callable[[Array], Array]  # normalised pixels to features


class Timing(NamedTuple):
    seconds: float
    cosine: float  # to the features of fp32, over all tokens


class _Features(torch.nn.Module):
    def __init__(self, vision: torch.nn.Module) -> None:
        super().__init__()
        self.vision = vision

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.vision(pixel_values=pixels)[0]
        return features


def onnx_runtime(exported: Path, spared: str | None) -> Engine:
    """With a scale for each input as it comes, which is its own advice for transformers."""
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    rounded = exported.with_name("int8.onnx")
    # Without VNNI its sums can saturate, unless the weights give up a bit.
    has_vnni = any(has for name, has in torch.cpu.get_capabilities().items() if "vnni" in name)
    nodes = onnx.load(exported, load_external_data=False).graph.node
    exact = [node.name for node in nodes if spared and spared in node.name]
    quantize_dynamic(
        exported,
        rounded,
        ["MatMul"],
        per_channel=True,
        reduce_range=not has_vnni,
        nodes_to_exclude=exact,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(rounded, options)
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def open_vino(exported: Path, calibration: Sequence[Array], spared: str | None) -> Engine:
    """With NNCF's fixed scales. Layers with `spared` in their names are not rounded."""
    import nncf
    import openvino

    nncf.set_log_level(logging.WARNING)  # it would list every layer between the tables
    core = openvino.Core()
    rounded = nncf.quantize(
        core.read_model(exported),
        nncf.Dataset(calibration),
        subset_size=len(calibration),
        model_type=nncf.ModelType.TRANSFORMER,
        ignored_scope=nncf.IgnoredScope(patterns=[f".*{spared}.*"] if spared else []),
    )
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(rounded, "CPU", settings)
    return lambda pixels: compiled(pixels)[0]


def compare(
    model: str, ours: VisionEncoder, calibration: Sequence[Job], images: int
) -> dict[str, Timing]:
    """The engines take turns on each image."""
    stock = StockCaptioner(model, Hardware.choose("cpu", "fp32"))
    network = _Features(stock.model.vision_model).requires_grad_(False)
    examples = [stock.pixels_of(job).numpy() for job in calibration]
    with tempfile.TemporaryDirectory() as folder:
        exported, example = Path(folder, "fp32.onnx"), (torch.from_numpy(examples[0]),)
        torch.onnx.export(network, example, exported, input_names=["pixels"], dynamo=False)
        peers = {}
        # That layer's inputs have outliers, which one scale for all of them cannot hold.
        for how, spared in (("", None), (", sparing each MLP's second layer", "fc2")):
            peers[f"ONNX Runtime{how}"] = onnx_runtime(exported, spared)
            peers[f"OpenVINO{how}"] = open_vino(exported, examples, spared)
    reuse_freed_memory()
    found: dict[str, list[Timing]] = {name: [] for name in (OURS, *peers)}
    for job in itertools.islice(jobs(), 1 + images):
        pixels = stock.pixels_of(job)
        truth = network(pixels)
        found[OURS].append(_timed(partial(ours, ours.prepare(job.jpeg)[None]), truth))
        for name, engine in peers.items():
            found[name].append(_timed(partial(engine, pixels.numpy()), truth))
    # The first image only warms them up.
    return {
        name: Timing(*map(statistics.median, zip(*timings[1:], strict=True)))
        for name, timings in found.items()
    }


def _timed(call: Callable[[], Array | torch.Tensor], truth: torch.Tensor) -> Timing:
    results = []
    took = seconds(lambda: results.append(call()))
    cosines = torch.cosine_similarity(torch.as_tensor(results[0]), truth, dim=-1)
    return Timing(took, float(cosines.mean()))


def table(model: str, data: Path | None, images: int) -> Table:
    hardware = Hardware.choose("cpu", "int8")
    ours = load_encoder(model, hardware)
    timings = compare(model, ours, labelled_jobs(data, _CALIBRATION_IMAGES), images)
    operations = limit.operations(partial(ours, ours.prepare(next(jobs()).jpeg)[None]))
    least = operations / limit.multiply_rate(hardware)
    rows = []
    for name, (took, cosine) in timings.items():
        ratio = f"{took / timings[OURS].seconds:.2f}x"
        rows.append([name, f"{took:.3g} s", ratio, f"{least / took:.0%}", f"{cosine:.3f}"])
    heads = ["Engine", "An image", "lookhere against it", "Share of the limit", "Cosine to fp32"]
    note = f"In int8; medians of {images} images."
    return Table("BLIP's encoder", note, heads, [list(map(Cell, row)) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_CAPTIONER)
    parser.add_argument("--data", type=Path, help="photos to calibrate on; default the demo's")
    parser.add_argument("--images", type=int, default=3)
    arguments = parser.parse_args()
    print(table(arguments.model, arguments.data, arguments.images).markdown())


if __name__ == "__main__":
    main()
