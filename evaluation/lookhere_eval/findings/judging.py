"""From the evidence to each box's finding. `recipes/audit_weights.py` fits the weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lookhere.geometry import iou
from lookhere.regions import Box
from lookhere.stored.files import read_versioned
from lookhere_eval.findings.evidence import SAME_PLACE, Scene, Seen, Signals
from lookhere_eval.journal import Record

FORMAT_VERSION = 1
WEIGHTS_FILE = Path(__file__).with_name("weights.json")

OK, WRONG_CLASS, EMPTY, DUPLICATE, LOOSE, MISSING = FINDINGS = (
    *("ok", "wrong-class", "empty", "duplicate", "loose", "missing"),
)
LIKELY = 0.5
_DOUBTED = 0.65  # a box with less chance of being right is flagged: about one right box in twenty
_SAME_BOX = 0.8  # IoU

Fitted = Mapping[str, Mapping[str, float]]  # for each finding, a weight for each signal


@dataclass(frozen=True)
class Verdict:
    """`score` is the chance that the finding is right. `twin` is a place among the regions."""

    finding: str
    score: float | None = None
    suggestion: Record | None = None
    twin: int | None = None

    def fields(self) -> Record:
        score = None if self.score is None else round(self.score, 4)
        return {"finding": self.finding, "finding_score": score, "suggestion": self.suggestion}


@cache
def weights() -> Mapping[str, Any]:
    return read_versioned(WEIGHTS_FILE, FORMAT_VERSION)


def judge(scene: Scene) -> list[Verdict]:
    """For each labelled region."""
    return [_verdict(scene, place) for place in range(len(scene.regions))]


def judge_proposal(scene: Scene, proposed: Seen, verdicts: Sequence[Verdict]) -> Verdict | None:
    """None unless it is missing. It is not if a loose box is to move there."""
    for suggestion in (verdict.suggestion for verdict in verdicts if verdict.finding == LOOSE):
        if suggestion and iou(Box(*suggestion["xywh"]), proposed.box) >= SAME_PLACE:
            return None
    score = chances(scene.missing_signals(proposed), weights()["missing"])[MISSING]
    suggestion = {"action": "add", "category": proposed.category, "xywh": _rounded(proposed.box)}
    return Verdict(MISSING, score, suggestion) if score >= LIKELY else None


def suggestion_text(suggestion: Record) -> str:
    action = suggestion["action"]
    if action == "move":
        return f"move to {','.join(f'{value:.0f}' for value in suggestion['xywh'])}"
    return f"{action} as {suggestion['category']}" if "category" in suggestion else str(action)


def twin_signals(one: Box, other: Box) -> Signals:
    return {"constant": 1, "overlap": iou(one, other)}


def likeliest(signals: Signals, fitted: Fitted) -> tuple[str, float]:
    """A labelled box's finding and its chance.

    The finder is blind to many classes, so its silence alone never counts against a box.
    """
    is_outvoted = signals["other"] > math.exp(signals["own"])
    possible = {
        WRONG_CLASS: is_outvoted,
        EMPTY: is_outvoted or signals["none"],
        LOOSE: signals.get("found_beside", 0) > 0,
    }
    likely = chances(signals, {kind: own for kind, own in fitted.items() if possible[kind]})
    faults = likely.keys() - {OK}
    # Two faults may share the doubt, so it is the chance of none that decides.
    finding = max(sorted(faults), key=lambda kind: likely[kind]) if likely[OK] < _DOUBTED else OK
    return finding, likely[finding]


def _verdict(scene: Scene, place: int) -> Verdict:
    region = scene.regions[place]
    if region.is_exempt or region.category is None:
        return Verdict(OK)
    if duplicate := _as_duplicate(scene, place):
        return duplicate
    fitted = weights()["with_finder" if scene.has_finder else "without_finder"]
    finding, score = likeliest(scene.signals(region), fitted)
    if finding == OK:
        return Verdict(OK, score)
    if finding == LOOSE and (better := scene.better_box(region)):
        return Verdict(LOOSE, score, {"action": "move", "xywh": _rounded(better.box)})
    if finding == WRONG_CLASS:
        other = scene.best_other_class(region)
        for at, twin in enumerate(scene.regions):
            if twin.category == other and iou(twin.box, region.box) >= _SAME_BOX:
                return Verdict(DUPLICATE, score, {"action": "delete"}, at)  # once it is relabelled
        return Verdict(WRONG_CLASS, score, {"action": "relabel", "category": other})
    return Verdict(EMPTY, score, {"action": "delete"})


def _as_duplicate(scene: Scene, place: int) -> Verdict | None:
    """Of two boxes on one thing, the later is the duplicate."""
    region = scene.regions[place]
    earlier = [
        (iou(other.box, region.box), at)
        for at, other in enumerate(scene.regions[:place])
        if other.category == region.category and not other.is_exempt
    ]
    if not earlier:
        return None
    _, twin = max(earlier)
    signals = twin_signals(scene.regions[twin].box, region.box)
    score = chances(signals, weights()["duplicate"])[DUPLICATE]
    return Verdict(DUPLICATE, score, {"action": "delete"}, twin) if score >= LIKELY else None


def chances(signals: Signals, fitted: Fitted) -> dict[str, float]:
    """A softmax over the findings, in which "ok" has a score of zero."""
    scores = {OK: 0.0}
    for finding, own in fitted.items():
        scores[finding] = sum(own[name] * value for name, value in signals.items())
    odds = {finding: math.exp(score - max(scores.values())) for finding, score in scores.items()}
    return {finding: each / sum(odds.values()) for finding, each in odds.items()}


def _rounded(box: Box) -> list[float]:
    return [
        max(round(value, 1), least) for value, least in zip(box.xywh, (0, 0, 1, 1), strict=True)
    ]
