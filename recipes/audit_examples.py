"""Collect what the models see of right and planted boxes, for `recipes.audit_weights` to fit to.

Each image gets a file of its own, so an interrupted run resumes. After a change to the finder,
run it again: only the finder's part is redone.
"""

import argparse
import json
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from benchmarks import planting
from benchmarks.processes import served
from lookhere import Box
from lookhere.client.remote import RemoteCaptioner
from lookhere.datasets import DataFiles, Sample, load_dataset
from lookhere.results import Found
from lookhere.stored.files import write_atomically
from lookhere_eval.findings.evidence import Scene, Seen
from lookhere_eval.jobs.audit import NO_CAPTION
from lookhere_eval.jobs.auditor import SEARCH
from lookhere_eval.jobs.sampling import valid_boxes

# The second look is what costs, so it gets so many of an image's boxes: by kind, and by whether
# they are over 32 pixels a side.
_LOOKS = {("right", True): 4, ("right", False): 1, ("shifted", True): 2, ("nothing", True): 2}
_ON_NOTHING = 4

Stored = dict[str, Any]  # an image's size, its boxes, and what the finder found


def boxes_of(sample: Sample) -> list[dict[str, Any]]:
    """Every labelled box, a shifted twin of each, and boxes on nothing. Some are `to_look_at`."""
    assert sample.size
    chance = random.Random(str(sample.id))
    labelled = valid_boxes(sample)
    chance.shuffle(labelled)
    entries: list[dict[str, Any]] = []
    for annotation, box in labelled:
        own = {"category": annotation.category, "id": annotation.id}
        entries.append(
            {"kind": "crowd" if annotation.is_crowd else "right", "xywh": box.xywh} | own
        )
        alike = [other for a, other in labelled if a.category == annotation.category]
        can_move = not annotation.is_crowd and min(box.width, box.height) >= 4
        if can_move and (moved := planting.shifted(box, sample.size, alike, chance)):
            entries.append({"kind": "shifted", "xywh": moved.xywh} | own)
    for _ in range(_ON_NOTHING):
        if empty := planting.on_nothing(sample.size, [box for _, box in labelled], chance):
            entries.append({"kind": "nothing", "xywh": empty.xywh})
    room = dict(_LOOKS)
    for entry in entries:
        group = entry["kind"], min(entry["xywh"][2:]) > 32
        entry["to_look_at"] = room.get(group, 0) > 0
        room[group] = room.get(group, 0) - 1
    return entries


def found_in(client: RemoteCaptioner, sample: Sample, classes: list[str]) -> list[Found]:
    return list(client.find(sample.read(), classes, **vars(SEARCH)))


def proposals_for(stored: Stored, found: list[Found]) -> list[dict[str, Any]]:
    """What an audit would propose, but for the boxes that have been looked at."""
    labelled = [entry for entry in stored["boxes"] if entry["kind"] in ("right", "crowd")]
    regions = [
        Seen(Box(*entry["xywh"]), entry["category"], is_exempt=entry["kind"] == "crowd")
        for entry in labelled
    ]
    proposed = Scene(stored["size"], regions, found).proposals()
    boxes = [list(each.box.xywh) for each in proposed]
    known = [entry["xywh"] for entry in stored["boxes"]]
    return [
        {"kind": "proposed", "xywh": box, "to_look_at": True} for box in boxes if box not in known
    ]


def look(
    client: RemoteCaptioner, sample: Sample, entries: list[dict[str, Any]], classes: list[str]
) -> None:
    if not (new := [entry for entry in entries if entry["to_look_at"] and "scores" not in entry]):
        return
    targets = [
        replace(NO_CAPTION, regions=(Box(*entry["xywh"]),), labels=tuple(classes)) for entry in new
    ]
    for entry, result in zip(new, client.caption(sample.read(), targets), strict=True):
        entry["label"] = result.label
        entry["scores"] = {each.text: each.confidence for each in result.label_scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="a folder with instances.json and images/")
    parser.add_argument("--skip", type=int, default=300, help="leave out its first images")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--looks", type=int, default=100, help="images for the second look")
    parser.add_argument("--out", type=Path, required=True)
    arguments, flags = parser.parse_known_args()
    dataset = load_dataset(DataFiles(arguments.coco))
    samples, classes = dataset.samples[arguments.skip :][: arguments.count], dataset.categories
    with (
        served("captioner", *flags) as server,
        RemoteCaptioner(server.address, timeout=600) as client,
    ):
        revision = client.finder_info().revision
        for number, sample in enumerate(tqdm(samples, unit="image")):
            path = arguments.out / f"{sample.id}.json"
            stored: Stored = {"size": sample.size, "boxes": boxes_of(sample)}
            stored = json.loads(path.read_bytes()) if path.exists() else stored
            if stored.get("finder") != revision:
                found = found_in(client, sample, classes)
                stored["found"] = [[each.query, each.box.xywh, each.score] for each in found]
                stored["boxes"] += proposals_for(stored, found)
            if number < arguments.looks:
                look(client, sample, stored["boxes"], classes)
            write_atomically(path, json.dumps(stored | {"finder": revision}))


if __name__ == "__main__":
    main()
