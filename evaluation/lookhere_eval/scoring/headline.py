"""Whether a caption is about the thing pointed at, and whether its confidence can be trusted."""

from collections.abc import Iterator

import numpy as np

from lookhere_eval.journal import Manifest, Record
from lookhere_eval.records import (
    IN_ORDER,
    LABELLED,
    MASK,
    POINT,
    STEERED,
    UNFORCED,
    ZOOMED,
    ImageRecords,
)
from lookhere_eval.scoring.mentions import Mentions, plain
from lookhere_eval.scoring.steering import UNZOOMED, captions_of, compare
from lookhere_eval.scoring.subjects import Subjects
from lookhere_eval.scoring.tally import Statistic, Sums, Tally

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
        self._is_outside = self._settings.get("outside_coco", False)
        categories, synonyms = manifest["categories"], manifest.get("synonyms", {})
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
        for group in groups:
            for measure, hits in measures.items():
                compare(tally, (group, measure), hits)
        if (confidence := captions[STEERED].get("name_confidence")) is not None:
            is_right = measures[headline_measure(self._settings)][STEERED]
            _tally_confidence(tally, groups[0], confidence, is_right)

    def _label(self, image: ImageRecords, box: Record, tally: Tally) -> None:
        caption = image.caption(LABELLED, self._policy, box["id"])
        if caption and "label" in caption:
            is_right = plain(caption["label"]) == plain(box["category"])
            tally.rate(("steering", self._size(box), "label", STEERED), is_right)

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
    return "subject" if settings.get("outside_coco") else "single"


def _tally_confidence(tally: Tally, group: str, confidence: float, is_right: bool) -> None:
    def histogram(bins: int, weight: float) -> Sums:
        sums = np.zeros(bins)
        sums[min(int(confidence * bins), bins - 1)] = weight
        return sums

    by_outcome = (*histogram(_AUC_BINS, is_right), *histogram(_AUC_BINS, not is_right))
    tally.add(("confidence", group, "auc"), _AUC, (*by_outcome, 1))
    gaps = histogram(_CALIBRATION_BINS, is_right - confidence)
    tally.add(("confidence", group, "calibration_error"), _CALIBRATION_ERROR, (*gaps, 1))
    for threshold in THRESHOLDS if group == "boxes" else ():
        is_kept = confidence >= threshold
        tally.rate(("confidence", group, "coverage", str(threshold)), is_kept)
        tally.rate(("confidence", group, "precision", str(threshold)), is_kept * is_right, is_kept)
