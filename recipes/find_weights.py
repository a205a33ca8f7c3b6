"""Fit the weights of a search's scores, on a data set in which every class is fully labelled.

Each image is searched for all of the class names. With --redis, a second run encodes nothing.
"""

import argparse
import asyncio
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from lookhere.datasets import DataFiles, Sample, load_dataset
from lookhere_eval.jobs.sampling import valid_boxes
from lookhere_services.detecting import SAME_THING, corners_of, overlaps
from lookhere_services.pipeline.finding import calibration
from lookhere_services.pipeline.finding.candidates import Candidates
from lookhere_services.pipeline.finding.searcher import Searcher
from lookhere_services.registry import load_servicers
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call

_DECAY = 1.0  # in units of each signal's spread
_NEWTON_STEPS = 25

Examples = list[tuple[calibration.Signals, NDArray[np.bool_]]]


async def collect(
    samples: Sequence[Sample], classes: Sequence[str], redis: str | None
) -> dict[str, Examples]:
    models: dict[str, str | None] = dict.fromkeys(("finder", "namer"))
    [factory] = load_servicers(models, "auto", "auto", CacheOptions(redis), max_queue=1)
    searcher = factory(batcher := Batcher()).role
    assert isinstance(searcher, Searcher)
    examples: dict[str, Examples] = {calibration.CHECKED: [], calibration.ALONE: []}
    for sample in tqdm(samples, unit="image"):
        photo = await searcher.open(Call(sample.read()))
        for kind, found in examples.items():
            evidence = await searcher.evidence(photo, classes, alone=kind == calibration.ALONE)
            found.append((evidence.signals(), are_right(evidence.candidates, sample, classes)))
    await searcher.close()
    await batcher.close()
    return examples


def are_right(candidates: Candidates, sample: Sample, classes: Sequence[str]) -> NDArray[np.bool_]:
    """As COCO matches: the best candidates first, and each labelled box once."""
    labelled = [(each.category, box) for each, box in valid_boxes(sample) if not each.is_crowd]
    shared = overlaps(candidates.corners, corners_of([box for _, box in labelled]))
    is_right = np.zeros(len(shared), bool)
    for at, text in enumerate(candidates.texts):
        own = shared[at] * [name == classes[text] for name, _ in labelled]
        if own.max(initial=0) >= SAME_THING:
            is_right[at], shared[:, own.argmax()] = True, 0
    return is_right


def fit(examples: Examples) -> dict[str, float]:
    """A logistic regression, by Newton's method."""
    names = list(examples[0][0])
    truths = np.concatenate([is_right for _, is_right in examples])
    columns = [np.concatenate([signals[name] for signals, _ in examples]) for name in names]
    x = np.stack([np.ones(len(truths)), *columns], 1)
    decay, weights = np.diag(_DECAY * x.var(0) + 1e-9), np.zeros(x.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = 1 / (1 + np.exp(-x @ weights))
        curvature = (x.T * chances * (1 - chances)) @ x + decay
        weights -= np.linalg.solve(curvature, x.T @ (chances - truths) + decay @ weights)
    return dict(zip(["constant", *names], weights.round(2).tolist(), strict=True))


def main(data: Path, skip: int, count: int | None, redis: str | None) -> None:
    dataset = load_dataset(DataFiles(data))
    examples = asyncio.run(collect(dataset.samples[skip:][:count], dataset.categories, redis))
    calibration.save(weights := {kind: fit(found) for kind, found in examples.items()})
    print(weights)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--skip", type=int, default=0, help="images to leave for measuring")
    parser.add_argument("--count", type=int, help="images to fit on")
    parser.add_argument("--redis", metavar="URL")
    main(**vars(parser.parse_args()))
