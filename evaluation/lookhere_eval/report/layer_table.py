"""The table and plot of a sweep of layers."""

from collections.abc import Iterator, Mapping
from typing import Any

from lookhere_eval.journal import Manifest
from lookhere_eval.records import UNFORCED
from lookhere_eval.report.plot import layer_plot
from lookhere_eval.report.table import Cell, Table, at, cell
from lookhere_eval.scoring.layers import ALONE, ONWARD

_SERIES = {ALONE: "Alone", ONWARD: "From it on"}
_MEASURES = {"names": "Names the object", "k1": "Controllability, k@1"}


def layer_tables(metrics: Mapping[str, Any], settings: Manifest) -> Iterator[Table]:
    if not (figures := at(metrics, "layers")):
        return
    layers = [str(layer) for layer in range(settings["layer_count"])]
    columns = [(measure, series) for measure in _MEASURES for series in _SERIES]
    rows = [[Cell("None"), *(cell(figures[measure][UNFORCED]) for measure, _ in columns)]]
    for layer in layers:
        rows.append([Cell(layer), *(cell(at(figures, *column, layer)) for column in columns)])
    plots = []
    for measure, title in _MEASURES.items():
        own = figures[measure]
        lines = {name: [own[series][layer] for layer in layers] for series, name in _SERIES.items()}
        plots.append(layer_plot(title, lines, own[UNFORCED]["value"]))
    note = (
        f"Percent of large boxes whose caption names the object, under {settings['sweep_policy']}, "
        "with one layer forced alone, or together with all after it. k@1 is the study's "
        "controllability: the exact name."
    )
    titles = ["Layer", *_SERIES.values(), *(f"{label}, k@1" for label in _SERIES.values())]
    yield Table("Layers", note, titles, rows, plots=plots, is_main=True)
