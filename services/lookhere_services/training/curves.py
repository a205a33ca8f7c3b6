"""A training run's history, as JSON and as a plot."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lookhere.stored.files import write_atomically

HISTORY, CURVES = "history.json", "curves.png"


class Epoch(NamedTuple):
    number: int
    loss: float
    training_accuracy: float
    validation: dict[str, float]
    seconds: float


def save_curves(history: Sequence[Epoch], folder: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    write_atomically(folder / HISTORY, json.dumps([e._asdict() for e in history], indent=1))
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    loss, scores = figure.subplots(1, 2)
    numbers = [epoch.number for epoch in history]
    loss.plot(numbers, [epoch.loss for epoch in history], marker=".")
    for name in history[0].validation:
        values = [epoch.validation[name] for epoch in history]
        scores.plot(numbers, values, marker=".", label=name)
    scores.legend(frameon=False)
    for axes, label in ((loss, "Training loss"), (scores, "Validation (%)")):
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_atomically(folder / CURVES, picture.getvalue())
