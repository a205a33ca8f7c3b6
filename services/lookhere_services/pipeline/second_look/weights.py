"""The few fitted numbers that weigh the evidence. `recipes/second_look_weights.py` fits them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lookhere.stored.files import read_versioned, write_atomically

FORMAT_VERSION = 1
FILE = Path(__file__).with_name("weights.json")

# By name: one number, or one for each candidate.
Signals: TypeAlias = dict[str, ArrayLike]


@dataclass(frozen=True)
class Weights:
    """Four linear models, each with a weight for each of its signals."""

    name: Mapping[str, float]  # which candidate is the name
    confidence: Mapping[str, float]  # whether that name is right
    label: Mapping[str, float]  # which label fits best
    listed: Mapping[str, float]  # whether the thing is of any listed class


@cache
def shipped(has_first_look: bool) -> Weights:
    return Weights(**read_versioned(FILE, FORMAT_VERSION)["both" if has_first_look else "alone"])


@cache
def mentions() -> Mapping[str, int]:
    """How often COCO's captions say each noun. Of two that fit, people say the commoner."""
    return dict(read_versioned(FILE, FORMAT_VERSION)["mentions"])


def digest() -> str:
    return hashlib.sha256(FILE.read_bytes()).hexdigest()


def update(**parts: object) -> None:
    """Replace some of the file's parts: "both", "alone" or "mentions". Each is one line."""
    content = read_versioned(FILE, FORMAT_VERSION) | parts
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    write_atomically(FILE, "{\n" + ",\n".join(lines) + "\n}\n")
    shipped.cache_clear()
    mentions.cache_clear()


def shares(signals: Signals, weights: Mapping[str, float]) -> NDArray[np.float64]:
    """A softmax over the candidates."""
    scores = _scores(signals, weights)
    odds: NDArray[np.float64] = np.exp(scores - scores.max())
    return odds / float(odds.sum())


def chance(signals: Signals, weights: Mapping[str, float]) -> float:
    return float(1 / (1 + np.exp(-_scores(signals, weights))))


def logit(probability: float) -> float:
    return float(np.log((probability + 0.005) / (1.005 - min(probability, 1))))


def _scores(signals: Signals, weights: Mapping[str, float]) -> NDArray[np.float64]:
    terms = [weights[name] * np.asarray(values, np.float64) for name, values in signals.items()]
    return np.asarray(np.sum(terms, axis=0))
