"""Whether a search finds what is there, keeps quiet about what is not, and knows how sure it is."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lookhere_eval.journal import Manifest, Record
from lookhere_eval.records import ImageRecords
from lookhere_eval.scoring.headline import tally_calibration
from lookhere_eval.scoring.tally import Tally

PRESET = "find"
CHECKED, ALONE = "checked", "alone"  # with the second look, and without

_ON_THE_THING = 0.5  # IoU
_LEAST_CALIBRATED = 0.1  # the many fainter boxes would make any scores look calibrated
_AP_FIGURES = {"ap": 0, "ap50": 1, "ap75": 2}  # places in pycocotools' summary


class FindScorer:
    """Files figures under ("find", measure, condition)."""

    def __init__(self, manifest: Manifest) -> None:
        self._least: float = manifest["settings"]["min_score"]
        self._classes = {name: number for number, name in enumerate(manifest["categories"], 1)}
        self._groups: dict[str, str] = manifest["supercategories"]
        # Where only some classes are labelled in an image, no box can be shown to be wrong.
        self._knows_absence = not manifest["partly_labelled"]
        self._images = 0
        self._labelled: list[Record] = []
        self._found: dict[str, list[Record]] = {}

    def __call__(self, image: ImageRecords, tally: Tally) -> None:
        if not image.by_kind["search"]:
            return
        self._images += 1
        boxes = image.by_kind["box"]
        for box in boxes:
            is_crowd = int(_is_left_out(box))
            self._labelled.append(self._as_coco(box["category"], box) | {"iscrowd": is_crowd})
        for search in image.by_kind["search"]:
            condition, regions = search["condition"], search["regions"]
            self._best_boxes(boxes, search["best"], condition, tally)
            if self._knows_absence:
                self._absent_classes(image.image["categories"], regions, condition, tally)
                self._listed_boxes(boxes, regions, condition, tally)
                found = [self._as_coco(r["query"], r) | {"score": r["score"]} for r in regions]
                self._found.setdefault(condition, []).extend(found)

    def finish(self, tally: Tally) -> None:
        """Average precision ranks the boxes of all images together."""
        for condition, found in self._found.items():
            summary = self._coco_summary(found)
            for measure, place in _AP_FIGURES.items():
                if summary[place] >= 0:  # it is -1 with no labelled box
                    tally.whole(("find", measure, condition), 100 * summary[place], self._images)

    def _best_boxes(
        self, boxes: Sequence[Record], best: Sequence[Record], condition: str, tally: Tally
    ) -> None:
        by_class = {region["query"]: region for region in best}
        for name in sorted({box["category"] for box in boxes if not _is_left_out(box)}):
            own = [box for box in boxes if box["category"] == name and not box["is_crowd"]]
            region = by_class.get(name)
            is_right = bool(region and _overlaps([region], own).max() >= _ON_THE_THING)
            is_listed = bool(region and region["score"] >= self._least)
            tally.rate(("find", "best_box", condition), is_right)
            tally.rate(("find", "best_box_listed", condition), is_right and is_listed)

    def _absent_classes(
        self, present: Sequence[str], regions: Sequence[Record], condition: str, tally: Tally
    ) -> None:
        """A data set with no supercategories is one group."""
        groups = {self._groups.get(name) for name in present}
        absent = set(self._classes) - set(present)
        siblings = {name for name in absent if self._groups.get(name) in groups}
        listed = {region["query"] for region in regions if region["score"] >= self._least}
        tally.rate(("find", "absent_sibling", condition), len(listed & siblings), len(siblings))
        tally.rate(("find", "absent", condition), len(listed & absent), len(absent))

    def _listed_boxes(
        self, boxes: Sequence[Record], regions: Sequence[Record], condition: str, tally: Tally
    ) -> None:
        """As COCO matches: the best first, each labelled box once, and crowds do not count."""
        regions = [each for each in regions if each["score"] >= min(_LEAST_CALIBRATED, self._least)]
        is_left_out = np.array([_is_left_out(box) for box in boxes], bool)
        is_taken, listed_hits = np.zeros(len(boxes), bool), 0
        for region, overlaps in zip(regions, _overlaps(regions, boxes), strict=True):
            is_own = np.array([box["category"] == region["query"] for box in boxes], bool)
            is_near = is_own & (overlaps >= _ON_THE_THING)
            is_open = is_near & ~is_left_out & ~is_taken
            if is_right := bool(is_open.any()):
                is_taken[np.argmax(overlaps * is_open)] = True
            elif (is_near & is_left_out).any():
                continue
            tally_calibration(tally, ("find", "calibration", condition), region["score"], is_right)
            if region["score"] >= self._least:
                tally.rate(("find", "precision", condition), is_right)
                listed_hits += is_right
        tally.rate(("find", "recall", condition), listed_hits, int((~is_left_out).sum()))

    def _as_coco(self, name: str, record: Record) -> Record:
        box = record["bbox"]
        ids = {"image_id": self._images, "category_id": self._classes[name]}
        return ids | {"bbox": box, "area": box[2] * box[3]}

    def _coco_summary(self, found: Sequence[Record]) -> Sequence[float]:
        def indexed(annotations: Sequence[Record]) -> Any:
            coco = COCO()
            coco.dataset = {
                "images": [{"id": number + 1} for number in range(self._images)],
                "categories": [{"id": number} for number in self._classes.values()],
                "annotations": [each | {"id": at} for at, each in enumerate(annotations, 1)],
            }
            coco.createIndex()
            return coco

        with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
            scorer = COCOeval(indexed(self._labelled), indexed(found), "bbox")
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
        return list(map(float, scorer.stats))


def _is_left_out(box: Record) -> bool:
    return bool(box["is_crowd"] or box["is_ignored"])


def _overlaps(regions: Sequence[Record], boxes: Sequence[Record]) -> np.ndarray:
    """(regions, boxes): IoU; with a crowd, the share of the region that lies inside it."""
    if not (regions and boxes):
        return np.zeros((len(regions), len(boxes)))
    some, others = (np.array([each["bbox"] for each in part], float) for part in (regions, boxes))
    return np.asarray(coco_masks.iou(some, others, [int(box["is_crowd"]) for box in boxes]))
