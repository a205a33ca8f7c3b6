"""Fit the curves in `lookhere_services/models/blip/confidence.py`, and print them.

    python -m recipes.answer_confidence DATA --skip 300 --images 200

Fit on images that no result is reported on.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np

from lookhere.datasets import DataFiles, load_dataset
from lookhere.results import Alternative
from lookhere.scores.vqa_accuracy import accuracy
from lookhere_services import load_answerer
from lookhere_services.models.blip import confidence

_RIDGE = 0.3  # keeps a small sample with few wrong answers from giving a step


def fit(answers: Sequence[tuple[float, bool]], has_intercept: bool) -> confidence.Fit:
    """From each answer's `own_chance`, and whether it was right. By Newton's method."""
    inputs = np.array([[confidence.logit(own), has_intercept] for own, _ in answers])
    is_right = np.array([right for _, right in answers], float)
    weights = unchanged = np.array([1.0, 0.0])
    for _ in range(50):
        chances = 1 / (1 + np.exp(-inputs @ weights))
        gradient = inputs.T @ (chances - is_right) + _RIDGE * (weights - unchanged)
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + _RIDGE * np.eye(2)
        weights = weights - np.linalg.solve(curvature, gradient)
    return round(float(weights[0]), 2), round(float(weights[1]), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--images", type=int)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    answerer = load_answerer(arguments.model)
    samples = load_dataset(DataFiles(arguments.data)).samples[arguments.skip :][: arguments.images]
    closed: list[tuple[float, bool]] = []
    others: list[tuple[float, bool]] = []
    with patch.dict(confidence.FITS, clear=True):  # so that the model gives its own probabilities
        for sample in samples:
            if questions := [each for each in sample.questions if each.answer is not None]:
                answers = answerer.answer(sample.read(), [each.text for each in questions])
                for question, answer in zip(questions, answers, strict=True):
                    is_right = accuracy(answer.text, question.answer or "", question.answers) >= 0.5
                    kind = closed if confidence.is_yes_or_no(answer.text) else others
                    ranked = Alternative(answer.text, answer.confidence), *answer.alternatives
                    kind.append((confidence.own_chance(ranked), is_right))
    # An even chance of yes and no should stay one, so that curve has no intercept.
    print(answerer.model.identity.fingerprint[:16], (fit(closed, False), fit(others, True)))


if __name__ == "__main__":
    main()
