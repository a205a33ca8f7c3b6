"""The tables of `evaluate --asks`, and of `report --reader`."""

from collections.abc import Iterator, Mapping
from typing import Any

from lookhere_eval.reader import NO_CAPTION
from lookhere_eval.records import AT_RANDOM, STEERED, UNFORCED, USUAL_COMPANION
from lookhere_eval.report.table import Cell, Table, at, cell

_ASK = {
    "Accuracy": ("ask", "accuracy"),
    "Accuracy of sure answers": ("ask", "accuracy:sure"),
    "Accuracy of unsure answers": ("ask", "accuracy:unsure"),
    "Calibration error": ("confidence", "answers", "calibration_error"),
    "AUC of the confidence": ("confidence", "answers", "auc"),
    '"Other" questions: the caption states the answer given': ("ask", "states"),
    '"Other" questions: it holds the human answer': ("ask", "holds"),
    "Captions at odds with their answer": ("ask", "at_odds"),
    "Denials with a box or a caption": ("ask", "denial_shown"),
    "A present class is named: the box is on one": ("ask", "box_on"),
    "A present class is named: the box is one's, at IoU 0.5": ("ask", "box_same"),
    "False premises refused": ("ask", "false_premise"),
    "False premises refused, of a random class": ("ask", f"false_premise:{AT_RANDOM}"),
    "False premises refused, of the likeliest class": ("ask", f"false_premise:{USUAL_COMPANION}"),
    "People's own premises refused": ("ask", "true_premise"),
}
_READ = {NO_CAPTION: "No caption", UNFORCED: "Unforced", STEERED: "Steered"}


def question_tables(metrics: Mapping[str, Any]) -> Iterator[Table]:
    if accuracies := at(metrics, "reader", "accuracy"):
        gains = [cell(at(metrics, "reader", "gain", name), signed=True) for name in _READ]
        rows = [
            [Cell("Right answers"), *(cell(accuracies[name]) for name in _READ)],
            [Cell("Points that steering gains"), *gains],
        ]
        note = 'Percent of "other" questions, answered by a language model that sees no picture.'
        yield Table(
            "A reader of the captions", note, ["Measure", *_READ.values()], rows, is_main=True
        )
    if at(metrics, "ask"):
        figures = {label: at(metrics, *path) for label, path in _ASK.items()}
        rows = [[Cell(label), cell(figure)] for label, figure in figures.items() if figure]
        note = (
            "Percent, but for the calibration error and the AUC. Here the caption is made from the "
            "question and the answer. A box is on a thing if half of it lies in that thing's box."
        )
        yield Table("Ask", note, ["Measure", "Value"], rows, is_main=True)
