"""From signals to the chance that a box is right. `recipes/find_weights.py` fits the weights."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lookhere.stored.files import read_versioned, write_atomically

FORMAT_VERSION = 1
FILE = Path(__file__).with_name("weights.json")
CHECKED, ALONE = "checked", "alone"  # with the second look, and without

# By name, a number for each candidate.
Signals: TypeAlias = dict[str, NDArray[np.floating]]


def chances(signals: Signals) -> NDArray[np.float64]:
    """A logistic regression."""
    weights = _shipped()[CHECKED if "second_look" in signals else ALONE]
    scores = weights["constant"] + sum(weights[name] * values for name, values in signals.items())
    return np.exp(-np.logaddexp(0, -np.asarray(scores, np.float64)))


def digest() -> str:
    return hashlib.sha256(FILE.read_bytes()).hexdigest()


def save(weights: Mapping[str, Mapping[str, float]]) -> None:
    write_atomically(
        FILE, json.dumps({"format_version": FORMAT_VERSION, **weights}, indent=1) + "\n"
    )
    _shipped.cache_clear()


@cache
def _shipped() -> Mapping[str, Mapping[str, float]]:
    return read_versioned(FILE, FORMAT_VERSION)
