"""Fit the audit's weights to the files of `recipes.audit_examples`, by planting faults in them.

It prints what a cross-validation over the images finds.
"""

import argparse
import json
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import planting
from lookhere import Box
from lookhere.datasets import DataFiles, load_dataset
from lookhere.geometry import iou
from lookhere.results import Found
from lookhere.stored.files import write_atomically
from lookhere_eval.findings import judging
from lookhere_eval.findings.evidence import SAME_PLACE, Scene, Seen, Signals
from lookhere_eval.findings.judging import DUPLICATE, EMPTY, LOOSE, MISSING, OK, WRONG_CLASS
from lookhere_eval.jobs.sampling import valid_boxes

_ROUNDS = 16  # of planting in each image
_FOLDS = 5
# The scores are chances in a data set whose boxes are right, or have each fault, so often.
_PRIOR = {OK: 0.7, WRONG_CLASS: 0.1, EMPTY: 0.1, LOOSE: 0.1}
_DECAY = 4e-3

Fitted = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Row:
    image: int
    truth: str
    signals: Signals
    is_headline: bool = False  # over 32 pixels a side, looked at, and among all of COCO's classes


class Planter:
    """One image, under one choice of classes and of faults."""

    def __init__(
        self, stored: dict[str, Any], alike: dict[str, list[str]], chance: random.Random
    ) -> None:
        self.size, self.entries, self.chance = tuple(stored["size"]), stored["boxes"], chance
        self.classes = set(alike)
        # Most users have a few classes, and then the best of them says less.
        if chance.random() < 1 / 3:
            present = sorted({entry["category"] for entry in self.entries if "category" in entry})
            self.classes = set(chance.sample(present, min(len(present), chance.randint(1, 3))))
            for name in sorted(self.classes):
                self.classes.update(chance.sample(alike[name], min(len(alike[name]), 1)))
            self.classes.update(chance.sample(sorted(alike), chance.randint(1, 5)))
        known = set(self.classes)
        if chance.random() < 1 / 3:  # a user's classes may be strange to the finder
            known = set(chance.sample(sorted(known), len(known) // 2))
        self.alike, self.has_all = alike, len(known) == len(alike)
        found = (Found(query, Box(*xywh), score) for query, xywh, score in stored["found"])
        self.found = [each for each in found if each.query in known]
        labelled = (entry for entry in self.entries if entry["kind"] in ("right", "crowd"))
        self.labelled = [entry for entry in labelled if entry["category"] in self.classes]

    def seen(self, entry: dict[str, Any], category: str) -> Seen:
        shares = {n: p for n, p in entry.get("scores", {}).items() if n in self.classes}
        total = sum(shares.values())
        fits_none = not entry.get("label") or total < 0.3  # the best of all is none of these
        shares = {name: share / total for name, share in shares.items()}
        return Seen(Box(*entry["xywh"]), category, shares, fits_none, entry["kind"] == "crowd")

    def others(self, entry: dict[str, Any]) -> list[Seen]:
        """The labelled regions, but for the one that `entry` is or was made from."""
        rest = (other for other in self.labelled if other["id"] != entry.get("id"))
        return [self.seen(other, other["category"]) for other in rest]

    def cases(self) -> Iterator[tuple[str, Seen, list[Seen]]]:
        """Each box's truth, the box, and the image's other regions."""
        for entry in (each for each in self.entries if each["kind"] != "crowd"):
            if entry["kind"] == "nothing":
                # People draw the classes that they are used to, or that the photo has.
                usual = ["person", *(other["category"] for other in self.labelled)]
                usual = [name for name in usual if name in self.classes]
                names = usual if usual and self.chance.random() < 0.4 else sorted(self.classes)
                yield EMPTY, self.seen(entry, self.chance.choice(names)), self.others(entry)
            elif entry.get("category") in self.classes:
                own, others = entry["category"], self.others(entry)
                yield LOOSE if entry["kind"] == "shifted" else OK, self.seen(entry, own), others
                wrong = [name for name in self.alike[own] if name in self.classes]
                if not wrong or self.chance.random() < 0.15:
                    wrong = sorted(self.classes - {own})
                if entry["kind"] == "right" and wrong:
                    yield WRONG_CLASS, self.seen(entry, self.chance.choice(wrong)), others

    def proposals(self) -> Iterator[tuple[str, Signals]]:
        """With one box removed. The look at a labelled box stands for that at one like it."""
        right = [e for e in self.labelled if e["kind"] == "right" and "scores" in e]
        if not right:
            return
        removed = self.chance.choice(right)
        scene = Scene(self.size, self.others(removed), self.found)
        looked_at = [removed, *(each for each in self.entries if each["kind"] == "proposed")]
        for found in scene.proposals():
            there = (e for e in looked_at if iou(Box(*e["xywh"]), found.box) >= SAME_PLACE)
            entry = next(there, None)
            if entry is None or "scores" not in entry:
                continue  # an audit looks at every box that it proposes
            is_it = entry is removed and found.query == removed["category"]
            proposed = replace(self.seen(entry, found.query), box=found.box)
            yield MISSING if is_it else OK, scene.missing_signals(proposed)


def planted_rows(folder: Path, alike: dict[str, list[str]]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {"with_finder": [], "without_finder": [], "missing": []}
    for image, path in enumerate(sorted(folder.glob("*.json"))):
        stored, chance = json.loads(path.read_bytes()), random.Random(path.name)
        for _ in range(_ROUNDS):
            planter = Planter(stored, alike, chance)
            for truth, region, others in planter.cases():
                is_large = min(region.box.width, region.box.height) > 32
                counts = planter.has_all and is_large and bool(region.shares)
                for part, found in (("with_finder", planter.found), ("without_finder", None)):
                    signals = Scene(planter.size, [*others, region], found).signals(region)
                    if found is not None or signals["seen"]:
                        rows[part].append(Row(image, truth, signals, counts))
            for truth, signals in planter.proposals():
                rows["missing"].append(Row(image, truth, signals, planter.has_all))
    return rows


def duplicate_rows(coco: Path, skip: int) -> list[Row]:
    """Real neighbours of one class, and a tenth of the boxes drawn twice. It needs no model."""
    rows, chance = [], random.Random(0)
    for image, sample in enumerate(load_dataset(DataFiles(coco)).samples[skip:]):
        assert sample.size
        boxes = [(a.category, box) for a, box in valid_boxes(sample) if not a.is_crowd]
        for place, (category, box) in enumerate(boxes):
            if earlier := [other for name, other in boxes[:place] if name == category]:
                nearest = max(earlier, key=lambda other: iou(other, box))
                rows.append(Row(image, OK, judging.twin_signals(nearest, box)))
            if min(box.width, box.height) > 4 and chance.random() < 0.1:
                again = planting.doubled(box, sample.size, chance)
                rows.append(Row(image, DUPLICATE, judging.twin_signals(box, again)))
    return rows


def fit(rows: Sequence[Row], decay: float = _DECAY) -> Fitted:
    """A multinomial logistic regression, in which "ok" has a score of zero."""
    keys, counts = list(rows[0].signals), Counter(row.truth for row in rows)
    kinds = [OK, *sorted(counts.keys() - {OK})]
    x = torch.tensor([[float(row.signals[key]) for key in keys] for row in rows]).double()
    truths = torch.tensor([kinds.index(row.truth) for row in rows])
    has_prior = counts.keys() == _PRIOR.keys()
    worth = torch.tensor([_PRIOR[kind] / counts[kind] if has_prior else 1 for kind in kinds])
    spread = x.std(0)
    scale, is_decayed = torch.where(spread > 0, spread, 1), spread > 0
    weights = torch.zeros(len(keys), len(kinds), dtype=x.dtype, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=500, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        total = F.cross_entropy(x / scale @ weights, truths, worth.double())
        total = total + decay * weights[is_decayed].square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    found = ((weights - weights[:, :1]) / scale[:, None]).detach().numpy().round(3)
    columns = enumerate(kinds[1:], 1)
    return {kind: dict(zip(keys, found[:, at].tolist(), strict=True)) for at, kind in columns}


def cross_validate(name: str, rows: Sequence[Row]) -> None:
    outcomes: dict[str, Counter[str]] = {}
    for fold in range(_FOLDS):
        fitted = fit([row for row in rows if row.image % _FOLDS != fold])
        for row in (each for each in rows if each.image % _FOLDS == fold and each.is_headline):
            if name == "missing":
                is_missing = judging.chances(row.signals, fitted)[MISSING] >= judging.LIKELY
                found = MISSING if is_missing else OK
            else:
                found, _ = judging.likeliest(row.signals, fitted)
            outcomes.setdefault(row.truth, Counter())[found] += 1
    for truth, counts in outcomes.items():
        shares = ", ".join(f"{n / counts.total():.0%} {kind}" for kind, n in counts.most_common())
        print(f"{name}: {truth} is found as {shares}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="the folder that the examples are from")
    parser.add_argument("examples", type=Path)
    parser.add_argument("--skip", type=int, default=300, help="leave out its first images")
    arguments = parser.parse_args()
    categories = json.loads((arguments.coco / "instances.json").read_bytes())["categories"]
    rows = planted_rows(arguments.examples, planting.look_alikes(categories))
    for name, own in rows.items():
        cross_validate(name, own)
    parts: dict[str, Any] = {"format_version": judging.FORMAT_VERSION}
    parts |= {name: fit(own) for name, own in rows.items()}
    parts["duplicate"] = fit(duplicate_rows(arguments.coco, arguments.skip), decay=1e-5)
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in parts.items()]
    write_atomically(judging.WEIGHTS_FILE, "{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
