"""Whether a caption is about the thing pointed at, and whether its confidence can be trusted."""

from collections.abc import Iterator

import numpy as np

from lookhere.results import SURE
from lookhere_eval.journal import Manifest, Record
from lookhere_eval.records import (
    IN_ORDER,
    LABELLED,
    MASK,
    POINT,
    STEERED,
    UNFORCED,
    UNLISTED,
    WITHOUT_NAMER,
    ZOOMED,
    ImageRecords,
)
from lookhere_eval.scoring.mentions import Mentions, plain
from lookhere_eval.scoring.steering import NO_NAMER, UNZOOMED, captions_of, compare
from lookhere_eval.scoring.subjects import Subjects
from lookhere_eval.scoring.tally import Key, Statistic, Sums, Tally

THRESHOLDS = tuple(step / 10 for step in range(10))
_CALIBRATION_BINS = 10
_AUC_BINS = 100  # confidences within one count as tied


def _auc(sums: Sums) -> Sums:
    """From a histogram of the right names' confidences, then one of the wrong names'."""
    right, wrong = sums[..., :_AUC_BINS], sums[..., _AUC_BINS:-1]
    outranked = wrong.cumsum(-1) - wrong / 2
    area: Sums = (right * outranked).sum(-1) / (right.sum(-1) * wrong.sum(-1))
    return area


_AUC = Statistic("share", _auc)
# From each bin's sum of hits less confidences.
_CALIBRATION_ERROR = Statistic("share", lambda sums: abs(sums[..., :-1]).sum(-1) / sums[..., -1])


class HeadlineScorer:
    """Files figures as `SteeringScorer` does, and under ("confidence", "boxes" or such, ...)."""

    def __init__(self, manifest: Manifest) -> None:
        self._settings = manifest["settings"]
        self._policy: str = self._settings["policy"]
        self._is_outside = self._settings["outside_coco"]
        categories, synonyms = manifest["categories"], manifest["synonyms"]
        self._subjects = Subjects(categories, synonyms)
        self._mentions = Mentions(categories, synonyms)

    def __call__(self, image: ImageRecords, tally: Tally) -> None:
        for box in image.by_kind["box"]:
            for groups, captions in self._rows(image, box):
                if STEERED in captions:
                    self._judge(box["category"], groups, captions, tally)
            self._label(image, box, tally)
        self._order(image, tally)

    def _rows(
        self, image: ImageRecords, box: Record
    ) -> Iterator[tuple[list[str], dict[str, Record]]]:
        """For each way of pointing at the object: the groups it counts in, and its captions."""
        size = self._size(box)
        boxed = captions_of(image, self._settings, box)
        yield ["boxes", size, *(["same_class"] if box.get("same_class") else [])], boxed
        for kind, group in ((MASK, "masks"), (POINT, "points")):
            yield [group, f"{group}:{size}"], captions_of(image, self._settings, box, kind=kind)
        if STEERED in boxed and (zoomed := image.caption(ZOOMED, self._policy, box["id"])):
            yield ["zoomed"], boxed | {UNZOOMED: boxed[STEERED], STEERED: zoomed}

    def _size(self, box: Record) -> str:
        return "outside" if self._is_outside else "large" if box["large"] else "small"

    def _judge(
        self, category: str, groups: list[str], captions: dict[str, Record], tally: Tally
    ) -> None:
        verdicts = {c: self._subjects.judge(each["text"], category) for c, each in captions.items()}
        measures = {
            "subject": {c: subject for c, (subject, _) in verdicts.items()},
            "single": {c: single for c, (_, single) in verdicts.items()},
            "bare": {
                c: self._subjects.is_bare(each["text"], each.get("name", ""))
                for c, each in captions.items()
            },
        }
        # An unsure caption says less than its name. One with no name is judged by its subject.
        named = dict(measures[headline_measure(self._settings)])
        for condition, caption in captions.items():
            if caption.get("name"):
                subject, single = self._subjects.judge(f"a {caption['name']}", category)
                named[condition] = subject if self._is_outside else single
        if captions[STEERED].get("name"):
            measures["name"] = named
        confidences = {
            condition: caption["name_confidence"]
            for condition, caption in captions.items()
            if condition in (STEERED, NO_NAMER) and caption.get("name_confidence") is not None
        }
        if STEERED in confidences:
            measures["unsure"] = {c: confidence < SURE for c, confidence in confidences.items()}
        for group in groups:
            for measure, hits in measures.items():
                compare(tally, (group, measure), hits)
        for condition, confidence in confidences.items():
            if confidence >= SURE:
                is_bare = measures["bare"][condition]
                tally.rate(("steering", groups[0], "bare_sure", condition), is_bare)
            group = groups[0] if condition == STEERED else f"{groups[0]}:{condition}"
            tally_confidence(tally, group, confidence, named[condition])

    def _label(self, image: ImageRecords, box: Record, tally: Tally) -> None:
        labelled = image.caption(LABELLED, self._policy, box["id"])
        if not labelled or "label" not in labelled:
            return
        control = image.caption(WITHOUT_NAMER[LABELLED], self._policy, box["id"])
        right = {}
        for condition, caption in ((STEERED, labelled), (NO_NAMER, control)):
            if caption:
                best = caption["label"] or caption["label_scores"][0]["text"]
                right[condition] = plain(best) == plain(box["category"])
        compare(tally, (self._size(box), "label"), right)
        if unlisted := image.caption(UNLISTED, self._policy, box["id"]):
            tally.rate(("steering", "boxes", "no_label", STEERED), unlisted["label"] is None)
            is_lost = right[STEERED] and labelled["label"] is None
            tally.rate(("steering", "boxes", "label_lost", STEERED), is_lost)

    def _order(self, image: ImageRecords, tally: Tally) -> None:
        ordered = image.caption(IN_ORDER, self._policy)
        if ordered is None:
            return
        categories = {box["id"]: plain(box["category"]) for box in image.by_kind["box"]}
        wanted = [categories[each] for each in ordered["ids"]]
        texts = {UNFORCED: image.text(UNFORCED) or "", STEERED: ordered["text"]}
        said = {
            condition: [name for name in self._mentions.in_order(text) if name in wanted]
            for condition, text in texts.items()
        }
        compare(tally, ("pairs", "both"), {c: len(each) == len(wanted) for c, each in said.items()})
        compare(tally, ("pairs", "in_order"), {c: each == wanted for c, each in said.items()})


def headline_measure(settings: Manifest) -> str:
    """Outside COCO many things come in pairs, such as shoes, so a plural counts too."""
    return "subject" if settings["outside_coco"] else "single"


def tally_calibration(tally: Tally, key: Key, confidence: float, is_right: bool) -> None:
    gaps = _histogram(_CALIBRATION_BINS, confidence, is_right - confidence)
    tally.add(key, _CALIBRATION_ERROR, (*gaps, 1))


def _histogram(bins: int, confidence: float, weight: float) -> Sums:
    sums = np.zeros(bins)
    sums[min(int(confidence * bins), bins - 1)] = weight
    return sums


def tally_confidence(tally: Tally, group: str, confidence: float, is_right: bool) -> None:
    right, wrong = (_histogram(_AUC_BINS, confidence, hit) for hit in (is_right, not is_right))
    tally.add(("confidence", group, "auc"), _AUC, (*right, *wrong, 1))
    tally_calibration(tally, ("confidence", group, "calibration_error"), confidence, is_right)
    if group != "boxes":
        return
    for threshold in THRESHOLDS:
        is_kept = confidence >= threshold
        tally.rate(("confidence", group, "coverage", str(threshold)), is_kept)
        tally.rate(("confidence", group, "precision", str(threshold)), is_kept * is_right, is_kept)
