"""Plant faults of each kind in a COCO file's boxes, and count what `audit` finds.

Only boxes over 32 pixels a side are counted. Other flags, such as --captioner, go to `audit`.
"""

import argparse
import json
import random
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from benchmarks import planting
from benchmarks.processes import LOOKHERE
from lookhere import Box
from lookhere.geometry import iou
from lookhere_eval.findings.judging import DUPLICATE, EMPTY, LOOSE, MISSING, OK, WRONG_CLASS

_LEAST_SIDE = 32  # pixels
_LARGE_AREA = 96**2  # COCO's
_SHARE = 0.12  # of the boxes, for each kind of fault

Entry = dict[str, Any]


class Planted:
    """Changes `coco` in place. `truths` has each box's right finding, and its entry before."""

    def __init__(self, coco: Entry, images: int, seed: int) -> None:
        coco["images"] = coco["images"][:images]
        self._sizes = {image["id"]: (image["width"], image["height"]) for image in coco["images"]}
        entries = [each for each in coco["annotations"] if each["image_id"] in self._sizes]
        self._before: dict[int, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._before[entry["image_id"]].append(dict(entry))
        self._chance, self._next_id = random.Random(seed), max(each["id"] for each in entries) + 1
        self.names = {each["id"]: each["name"] for each in coco["categories"]}
        self._alike = planting.look_alikes(coco["categories"])
        counted = [e for e in entries if min(e["bbox"][2:]) > _LEAST_SIDE and not e["iscrowd"]]
        self.truths = {entry["id"]: (OK, dict(entry)) for entry in counted}
        self._added: list[Entry] = []
        free, count = self._chance.sample(counted, len(counted)), round(_SHARE * len(counted))
        for plant in (self._remove, self._swap, self._shift, self._double, self._add_empty):
            planted = 0
            for entry in list(free):
                if planted < count and plant(entry):
                    planted += 1
                    if plant != self._add_empty:
                        free.remove(entry)
        kept = [each for each in entries if self.truths.get(each["id"], (OK,))[0] != MISSING]
        coco["annotations"] = kept + self._added

    def _mark(self, entry: Entry, truth: str) -> bool:
        self.truths[entry["id"]] = truth, self.truths[entry["id"]][1]
        return True

    def _add(self, like: Entry, box: Box, truth: str, **fields: Any) -> bool:
        entry = like | {"id": self._next_id + len(self._added), "bbox": list(box.xywh), **fields}
        self._added.append(entry)
        self.truths[entry["id"]] = truth, entry
        return True

    def _remove(self, entry: Entry) -> bool:
        return entry["bbox"][2] * entry["bbox"][3] >= _LARGE_AREA and self._mark(entry, MISSING)

    def _swap(self, entry: Entry) -> bool:
        if not (others := self._alike[self.names[entry["category_id"]]]):
            return False
        name = self._chance.choice(others)
        entry["category_id"] = next(key for key, each in self.names.items() if each == name)
        return self._mark(entry, WRONG_CLASS)

    def _shift(self, entry: Entry) -> bool:
        image, own = entry["image_id"], entry["category_id"]
        alike = [Box(*each["bbox"]) for each in self._before[image] if each["category_id"] == own]
        if moved := planting.shifted(Box(*entry["bbox"]), self._sizes[image], alike, self._chance):
            entry["bbox"] = list(moved.xywh)
        return bool(moved) and self._mark(entry, LOOSE)

    def _double(self, entry: Entry) -> bool:
        again = planting.doubled(Box(*entry["bbox"]), self._sizes[entry["image_id"]], self._chance)
        return self._add(entry, again, DUPLICATE)

    def _add_empty(self, like: Entry) -> bool:
        """In a random image, with the class of a random box."""
        image = self._chance.choice(list(self._sizes))
        labelled = [Box(*each["bbox"]) for each in self._before[image]]
        box = planting.on_nothing(self._sizes[image], labelled, self._chance)
        return box is not None and self._add(like, box, EMPTY, image_id=image)


def report(planted: Planted, lines: list[Entry]) -> None:
    by_id = {line["annotation_id"]: line for line in lines}
    missing = [line for line in lines if line["finding"] == MISSING]
    unexplained = list(missing)
    found: dict[str, Counter[str]] = defaultdict(Counter)
    fixed: Counter[str] = Counter()
    scored = []  # each finding's score, and whether it is right
    for number, (truth, before) in planted.truths.items():
        box, name = Box(*before["bbox"]), planted.names[before["category_id"]]
        line = by_id.get(number, {"finding": OK})
        for other in missing if truth == MISSING else ():
            if other["image_id"] == before["image_id"] and iou(Box(*other["xywh"]), box) >= 0.5:
                line, unexplained = other, [each for each in unexplained if each is not other]
        found[truth][line["finding"]] += 1
        if fix := line.get("suggestion"):
            scored.append((line["finding_score"], line["finding"] == truth))
            is_placed = iou(Box(*fix.get("xywh", box.xywh)), box) >= 0.5
            fixed[truth] += scored[-1][1] and is_placed and fix.get("category", name) == name
    for truth, counts in found.items():
        shares = ", ".join(f"{n / counts.total():.1%} {kind}" for kind, n in counts.most_common())
        right = f"; {fixed[truth]} of {counts[truth]} suggestions are right" * (truth != OK)
        print(f"{counts.total()} {truth}: {shares}{right}")
    print(f"{len(unexplained)} other boxes are called missing")
    scored += [(line["finding_score"], False) for line in unexplained]
    for low, high in ((0, 0.6), (0.6, 0.9), (0.9, 1)):
        if own := [(score, hit) for score, hit in scored if low < score <= high]:
            mean, right_share = (sum(column) / len(own) for column in zip(*own, strict=True))
            print(f"{len(own)} findings with a mean score of {mean:.2f}: {right_share:.0%} right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with instances.json and images/")
    parser.add_argument("--out", type=Path, required=True, help="a folder; run it again to resume")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments, flags = parser.parse_known_args()
    coco = json.loads((arguments.data / "instances.json").read_bytes())
    planted = Planted(coco, arguments.images, arguments.seed)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (labels := arguments.out / "planted.json").write_text(json.dumps(coco))
    out, images = arguments.out / "audit.jsonl", arguments.data / "images"
    command = [*LOOKHERE, "audit", str(labels), "--image-dir", str(images), "--out", str(out)]
    subprocess.run([*command, "--no-captions", "--show", "0", *flags], check=True)
    report(planted, [json.loads(line) for line in out.read_text().splitlines()])


if __name__ == "__main__":
    main()
