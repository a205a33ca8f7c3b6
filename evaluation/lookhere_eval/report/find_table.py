"""The table of the `find` experiment."""

from collections.abc import Iterator, Mapping
from typing import Any

from lookhere_eval.journal import Manifest
from lookhere_eval.report.table import Bars, Cell, Table, at, cell
from lookhere_eval.scoring.finding import ALONE, CHECKED
from lookhere_eval.scoring.tally import Key

_CONDITIONS = {CHECKED: "With the second look", ALONE: "Detector alone"}
_MEASURES = {
    "best_box": "Class is present: the best box is on one",
    "best_box_listed": "The same, and it is listed",
    "absent_sibling": "Absent class, of a supercategory that is present: a box is listed",
    "absent": "Any absent class: a box is listed",
    "precision": "Listed boxes that are right",
    "recall": "Labelled things that are listed",
    "ap": "COCO AP",
    "ap50": "COCO AP at IoU 0.5",
    "ap75": "COCO AP at IoU 0.75",
    "calibration": "Calibration error, of scores from 0.1",
}


def find_tables(metrics: Mapping[str, Any], settings: Manifest) -> Iterator[Table]:
    figures, conditions = at(metrics, "find"), settings["conditions"]
    rows = [
        [Cell(title), *(cell(at(figures, measure, condition)) for condition in conditions)]
        for measure, title in _MEASURES.items()
        if measure in figures
    ]
    note = (
        "Each image is searched for all of the data set's class names. A box is right at an IoU of "
        f"0.5, and is listed with a score of {settings['min_score']} or more. Figures are percent, "
        "but for the calibration error."
    )
    if rows:
        columns = ["Measure", *(_CONDITIONS[condition] for condition in conditions)]
        bars = Bars([0], range(1, len(columns)))
        yield Table("Finding", note, columns, rows, bars=bars, is_main=True)


def find_measures() -> list[tuple[Key, str]]:
    """The keys of the figures that may lead a comparison, with what each counts."""
    counted = "the best box for a class that is present was on one"
    return [
        (("find", "best_box", key), f"{title}, {counted}") for key, title in _CONDITIONS.items()
    ]


def find_headline(metrics: Mapping[str, Any], settings: Manifest) -> str:
    def value(measure: str) -> float | None:
        found: float | None = at(metrics, "find", measure, settings["conditions"][0]).get("value")
        return found

    if (best := value("best_box")) is None:
        return "This run has no labelled box to judge a search by."
    headline = f"The best box for a class that is present is on one for {best:.0f}% of classes."
    if (absent := value("absent_sibling")) is not None:
        headline += f" A related class that is absent gets a box for {absent:.0f}%."
    return headline
