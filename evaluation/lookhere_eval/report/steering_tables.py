"""The default experiment's tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lookhere_eval.journal import Manifest
from lookhere_eval.records import CROP, CROP_MARGIN, STEERED, UNFORCED, UNIFORM
from lookhere_eval.report.plot import coverage_plots, strength_plots
from lookhere_eval.report.table import Bars, Cell, Table, at, cell
from lookhere_eval.scoring.steering import BASELINE, NO_NAMER, OTHER, UNZOOMED
from lookhere_eval.scoring.tally import Key

Metrics = Mapping[str, Any]

_CONTROLS = (UNFORCED, UNIFORM, OTHER, CROP)
_TITLES = {
    UNFORCED: "Unforced",
    UNIFORM: "Uniform map",
    OTHER: "Another's map",
    CROP: "Crop",
    CROP_MARGIN: "Crop with margin",
    BASELINE: "Forcing alone",
    UNZOOMED: "No zoom",
    NO_NAMER: "--namer none",
    STEERED: "Steered",
}
_SINGLE_SUBJECT = {
    "Large boxes": ("large", "single"),
    "Small boxes": ("small", "single"),
    "Small boxes, with zoom": ("zoomed", "single"),
    "Boxes with a neighbour of their class": ("same_class", "single"),
    "Masks of large objects": ("masks:large", "single"),
    "Masks of small objects": ("masks:small", "single"),
    "Points in large objects": ("points:large", "single"),
}
_OUTSIDE_COCO = {
    "Boxes outside COCO's classes": ("outside", "subject"),
    "Boxes outside COCO's classes, with zoom": ("zoomed", "subject"),
}
_BESIDE_IT = {
    "Right name, large boxes": ("large", "name"),
    "Right name, small boxes": ("small", "name"),
    "Right name": ("outside", "name"),
    "Right name, with zoom": ("zoomed", "name"),
    "Right name, masks": ("masks", "name"),
    "Right name, points": ("points", "name"),
    "Unsure names": ("boxes", "unsure"),
    "Bare names": ("boxes", "bare"),
    "Bare names, among sure ones": ("boxes", "bare_sure"),
    "Captions that name an absent object (CHAIR)": ("boxes", "chair_captions"),
    "Questions: the caption holds the answer": ("questions:other", "answer"),
    "Questions: it names an absent object": ("questions:other", "chair_captions"),
    "Best label is right, large boxes": ("large", "label"),
    "Best label is right, small boxes": ("small", "label"),
    "Best label is right": ("outside", "label"),
    "No label, where none is right": ("boxes", "no_label"),
    "No label, though the best was right": ("boxes", "label_lost"),
    "Two objects: both named": ("pairs", "both"),
    "Two objects: both named, in order": ("pairs", "in_order"),
}
_LOWER_IS_BETTER = ("bare", "chair_captions")
_POINTERS = {"boxes": "Boxes", "masks": "Masks", "points": "Points", "zoomed": "Zoomed boxes"}
_POINTERS |= {f"{group}:{NO_NAMER}": f"{label}, --namer none" for group, label in _POINTERS.items()}
_ANYWHERE = {
    "Large boxes: names the object": ("large", "names"),
    "Large boxes that unforced missed: names it": ("large", "names_new"),
    "Large boxes that unforced missed: by exact k@1": ("large", "exact_new"),
    "Small boxes: names the object": ("small", "names"),
    "Small boxes that unforced missed: names it": ("small", "names_new"),
    '"Other" questions: holds the answer': ("questions:other", "answer"),
    "Number questions: holds the answer": ("questions:number", "answer"),
}
_GROUPS = {"large": "Large boxes", "small": "Small boxes", "questions:other": '"Other" questions'}
_PRICES = {
    "repeats": "Repeats",
    "chair_objects": "CHAIR, objects",
    "chair_captions": "CHAIR, captions",
    "bleu4": "BLEU-4",
    "cider": "CIDEr",
    "cut_off": "Cut off",
}
_LEAST_OF_A_TYPE = 5


def leading_measures(settings: Manifest) -> list[tuple[Key, str]]:
    """The keys of the figures that may lead a report, in order, with what each counts."""
    leading = _OUTSIDE_COCO if settings["outside_coco"] else _SINGLE_SUBJECT
    rows = [(label, path, "was about the thing pointed at") for label, path in leading.items()]
    rows.append(("Questions", ("questions:other", "answer"), "held the answer"))
    measures: list[tuple[Key, str]] = []
    for label, path, outcome in rows:
        counted = f"For {label[0].lower()}{label[1:]}, the steered caption {outcome}"
        measures.append((("steering", *path, STEERED), counted))
    return measures


def headline(metrics: Metrics, settings: Manifest) -> str | None:
    """The first table's first row, as a sentence."""
    for key, counted in leading_measures(settings):
        if (ours := at(metrics, *key)).get("value") is not None:
            unforced = at(metrics, *key[:-1], UNFORCED)["value"]
            return (
                f"{counted} in {ours['n']} of {ours['of']} cases ({ours['value']:.0f}%), "
                f"against {unforced:.0f}% unforced."
            )
    return None


def steering_tables(metrics: Metrics, settings: Manifest) -> Iterator[Table]:
    tables = [
        *_subject_tables(metrics, settings),
        _confidence(metrics),
        _thresholds(metrics),
        _named_anywhere(metrics, settings),
        _paired(metrics),
        _price(metrics),
        _absent_objects(metrics),
        _strength(metrics, settings["box_policies"]),
        _vqa(metrics),
        _question_types(metrics),
    ]
    return (table for table in tables if table.rows)


def _columns(
    metrics: Metrics, section: str, path: Sequence[str], conditions: Sequence[str] = _CONTROLS
) -> list[Metrics]:
    """A row's figures under each condition, with the better of the two crops as the crop."""
    crops = {
        crop: value
        for crop in (CROP, CROP_MARGIN)
        if (value := at(metrics, "steering", *path, crop).get("value")) is not None
    }
    best = min if path[-1] in _LOWER_IS_BETTER else max
    best_crop = best(crops, key=crops.__getitem__, default=CROP)
    return [at(metrics, section, *path, best_crop if c == CROP else c) for c in conditions]


def _subject_tables(metrics: Metrics, settings: Manifest) -> Iterator[Table]:
    is_outside = settings["outside_coco"]
    leading = _OUTSIDE_COCO if is_outside else _SINGLE_SUBJECT
    paths = {
        label: path
        for label, path in (leading | _BESIDE_IT).items()
        if at(metrics, "steering", *path, STEERED)
    }
    controls = [
        each
        for each in (*_CONTROLS, BASELINE, UNZOOMED, NO_NAMER)
        if any(at(metrics, "steering", *path, each) for path in paths.values())
    ]
    titles = [_TITLES[each] for each in controls]
    note = (
        f"Percent, under {settings['policy']}. A region's caption counts if its opening noun "
        f"phrase names the category or a synonym{'' if is_outside else ', as one thing'}; rows "
        "for other measures say so."
    )
    sampled = {
        "crops": CROP in controls,
        "zoom": any(path[0] == "zoomed" for path in paths.values()),
        "labels": any(path[1] == "label" for path in paths.values()),
        "pairs": any(path[0] == "pairs" for path in paths.values()),
    }
    if ran := [name for name, did in sampled.items() if did]:
        note += f" On random samples only: {', '.join(ran)}."
    if any(path[1] == "name" for path in paths.values()):
        note += " A right name is judged in the same way, on the name where a caption has one."
    if BASELINE in controls:
        note += f" Forcing alone is {settings['baseline']}."
    rows = [
        [Cell(label), *map(cell, _columns(metrics, "steering", path, [*controls, STEERED]))]
        for label, path in paths.items()
    ]
    title = "Subject" if is_outside else "Single subject"
    bars = Bars(range(len(paths.keys() & leading.keys())), range(1, len(controls) + 2))
    yield Table(title, note, ["Measure", *titles, _TITLES[STEERED]], rows, bars=bars, is_main=True)
    rows = [
        [Cell(label), *(cell(f, signed=True) for f in _columns(metrics, "paired", path, controls))]
        for label, path in paths.items()
        if at(metrics, "paired", *path)
    ]
    note = "Steered minus each control, in points, on the items that have both captions."
    yield Table(f"{title}, paired", note, ["Measure", *titles], rows)


def _confidence(metrics: Metrics) -> Table:
    rows = [
        [Cell(label), cell(figures["auc"]), cell(figures["calibration_error"])]
        for group, label in _POINTERS.items()
        if (figures := at(metrics, "confidence", group))
    ]
    note = (
        "How well name_confidence foretells a right name. AUC is the chance that a right name is "
        "surer than a wrong one. Calibration error is the mean gap between confidence and the "
        "share that is right, over ten bins."
    )
    plots = coverage_plots(at(metrics, "confidence", "boxes"))
    return Table("Confidence", note, ["Regions", "AUC", "Calibration error"], rows, plots=plots)


def _thresholds(metrics: Metrics) -> Table:
    figures = at(metrics, "confidence", "boxes")
    rows = [
        [Cell(threshold), cell(coverage), cell(figures["precision"][threshold])]
        for threshold, coverage in at(figures, "coverage").items()
    ]
    note = "Percent of boxes whose name is at least this sure, and percent of those that are hits."
    columns = ["Threshold", "Coverage", "Precision"]
    return Table("Precision and coverage", note, columns, rows, detail=True)


def _controls_run(metrics: Metrics) -> list[str]:
    paths = _ANYWHERE.values()
    return [c for c in _CONTROLS if any(at(metrics, "steering", *path, c) for path in paths)]


def _named_anywhere(metrics: Metrics, settings: Manifest) -> Table:
    conditions = [*_controls_run(metrics), STEERED]
    rows = [
        [Cell(label), *map(cell, _columns(metrics, "steering", path, conditions))]
        for label, path in _ANYWHERE.items()
        if at(metrics, "steering", *path, STEERED)
    ]
    note = (
        f"Percent, under {settings['policy']}. The name may be anywhere, in the plural or a close "
        "synonym."
    )
    if CROP in conditions:
        crops = "the better of tight and with a margin" if settings["crop_margin"] else "tight"
        note += f" Crops ({crops}) ran on a random sample of the boxes."
    return Table("Steering", note, ["Measure", *(_TITLES[c] for c in conditions)], rows)


def _paired(metrics: Metrics) -> Table:
    controls = _controls_run(metrics)
    rows = [
        [Cell(label), *(cell(f, signed=True) for f in _columns(metrics, "paired", path, controls))]
        for label, path in _ANYWHERE.items()
        if at(metrics, "paired", *path)
    ]
    note = "Points gained over each control, on the boxes or questions that have both captions."
    return Table("Paired differences", note, ["Measure", *(_TITLES[c] for c in controls)], rows)


def _price(metrics: Metrics) -> Table:
    rows = [
        [
            Cell(label),
            Cell(_TITLES[condition]),
            *(cell(at(metrics, "steering", group, measure, condition)) for measure in _PRICES),
        ]
        for group, label in _GROUPS.items()
        for condition in _TITLES
        if condition != OTHER and at(metrics, "steering", group, "repeats", condition)
    ]
    note = (
        "Repeats: captions with a content word's stem twice. CHAIR: named objects that are in "
        "neither the boxes nor the human captions, and captions with one. BLEU and CIDEr (x 100) "
        "compare with human captions of the whole image, so they fall as a caption narrows. They "
        "are undefined without such captions, and CIDEr with fewer than two images."
    )
    columns = ["Items", "Caption", *_PRICES.values()]
    return Table("The price of control", note, columns, rows, labels=2)


def _absent_objects(metrics: Metrics) -> Table:
    figures = at(metrics, "absent_objects")
    names = sorted((name for name in figures if figures[name]["n"]), key=lambda n: -figures[n]["n"])
    rows = [[Cell(name), cell(figures[name])] for name in names]
    note = (
        "What CHAIR counted in the steered captions of boxes and questions, the most frequent "
        "first. Of the captions that name the object, the percent whose image lacks it."
    )
    return Table("Absent objects (CHAIR)", note, ["Object", "Absent"], rows, detail=True)


def _strength(metrics: Metrics, policies: Sequence[str]) -> Table:
    measures = {"names": "Names the object", **_PRICES}
    rows = [
        [Cell(policy), *(cell(at(metrics, "strength", measure, policy)) for measure in measures)]
        for policy in policies
        if at(metrics, "strength", "names", policy)
    ]
    plots = strength_plots(metrics, policies) if rows else []
    columns = ["Policy", *measures.values()]
    return Table("Strength", "Large boxes, under each policy.", columns, rows, plots=plots)


def _vqa(metrics: Metrics) -> Table:
    rows = [
        [Cell(f"{label}, {name}"), cell(figure)]
        for label, path in (
            ("Accuracy", ("vqa", "accuracy")),
            ("Attention on the named object", ("attention_on_object",)),
        )
        for name, figure in at(metrics, *path).items()
    ]
    note = (
        "Accuracy is the VQA score where there are ten human answers, else a match with the "
        "majority answer; both sides are normalised. Attention is each level's share on the boxes "
        "of objects that the question names; a uniform map's share is their area."
    )
    return Table("The VQA model", note, ["Measure", "Percent"], rows)


def _question_types(metrics: Metrics) -> Table:
    types = sorted(at(metrics, "question_types").items(), key=lambda item: -item[1][STEERED]["of"])
    rows = [
        [Cell(name), cell(figures[UNFORCED]), cell(figures[STEERED])]
        for name, figures in types
        if figures[STEERED]["of"] >= _LEAST_OF_A_TYPE
    ]
    note = 'Percent of "other" questions whose caption holds the human answer, for common types.'
    return Table("By question type", note, ["Type", "Unforced", "Steered"], rows, detail=True)
