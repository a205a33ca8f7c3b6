"""Measure the inputs of BLIP's linear layers, and store them for `--precision int8`."""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from tqdm import tqdm

from lookhere import Target
from lookhere.datasets import DataFiles, Sample, load_dataset
from lookhere_services import load_answerer, load_captioner
from lookhere_services.hardware import Hardware
from lookhere_services.models.blip import scales
from lookhere_services.models.blip.checkpoint import Checkpoint
from lookhere_services.models.int8 import Spread
from lookhere_services.models.layers import Dense
from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER

_REGIONS_AN_IMAGE = 6


@dataclass(frozen=True)
class _Watched:
    layer: Dense
    seen: list[Tensor]  # for each call: the sum, count, least and most of each input

    def __call__(self, x: Tensor) -> Tensor:
        return self.layer(self._noted(x))

    def then_gelu(self, x: Tensor) -> Tensor:
        return self.layer.then_gelu(self._noted(x))

    def _noted(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        count = torch.full_like(rows[0], len(rows))
        self.seen.append(torch.stack([rows.sum(0), count, rows.amin(0), rows.amax(0)]))
        return x


def _spread(seen: list[Tensor]) -> Spread:
    sums, counts, least, most = torch.stack(seen).unbind(1)
    mean = sums.sum(0) / counts.sum(0)
    return Spread(mean, torch.maximum(most.amax(0) - mean, mean - least.amin(0)))


def measure(role: str, name: str, samples: list[Sample]) -> Path:
    """Runs the model in fp32 on the samples' own boxes or questions."""
    seen: dict[str, list[Tensor]] = defaultdict(list)
    plain = Checkpoint.dense

    def watched(checkpoint: Checkpoint, layer: str, *rest: Any) -> Dense:
        return _Watched(plain(checkpoint, layer, *rest), seen[layer])

    with patch.object(Checkpoint, "dense", watched):
        model: Any = (load_captioner if role == "captioner" else load_answerer)(name, "cpu", "fp32")
    for sample in tqdm(samples, role):
        if role == "captioner":
            boxes = [each.box() for each in sample.annotations[:_REGIONS_AN_IMAGE]]
            model.caption(sample.read(), [Target(), *boxes])
        else:
            model.answer(sample.read(), [each.text for each in sample.questions] or ["What is it?"])
    digest = Checkpoint(name, Hardware.choose("cpu", "fp32")).digest
    return scales.save(digest, {layer: _spread(calls) for layer, calls in seen.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with boxes and questions")
    parser.add_argument("--skip", type=int, default=0, help="images to leave for evaluation")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--model", default=DEFAULT_CAPTIONER)
    parser.add_argument("--vqa-model", default=DEFAULT_ANSWERER)
    arguments = parser.parse_args()
    chosen = load_dataset(DataFiles(arguments.data)).samples[arguments.skip :][: arguments.images]
    for each in (("captioner", arguments.model), ("vqa", arguments.vqa_model)):
        print(measure(*each, list(chosen)))
