"""Swap a tenth of a COCO file's labels within their supercategory, and see what `audit` finds.

Other flags, such as --captioner, are passed on to it.
"""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.processes import LOOKHERE

_LEAST_SIDE = 16  # pixels


def swapped(coco: dict[str, Any], images: int) -> set[int]:
    """Change `coco` in place; gives the ids of the annotations that are now wrong."""
    coco["images"] = coco["images"][:images]
    kept, chance = {each["id"] for each in coco["images"]}, random.Random(0)
    coco["annotations"] = boxes = [
        each
        for each in coco["annotations"]
        if each["image_id"] in kept and min(each["bbox"][2:]) > _LEAST_SIDE and not each["iscrowd"]
    ]
    groups = {each["id"]: each["supercategory"] for each in coco["categories"]}
    kin = {own: [k for k in groups if k != own and groups[k] == groups[own]] for own in groups}
    chosen = chance.sample([each for each in boxes if kin[each["category_id"]]], len(boxes) // 10)
    for each in chosen:
        each["category_id"] = chance.choice(kin[each["category_id"]])
    return {each["id"] for each in chosen}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with instances.json and images/")
    parser.add_argument("--images", type=int, default=300)
    arguments, flags = parser.parse_known_args()
    coco = json.loads((arguments.data / "instances.json").read_bytes())
    wrong = swapped(coco, arguments.images)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "instances.json").write_text(json.dumps(coco))
        out, images = Path(folder, "audit.jsonl"), arguments.data / "images"
        command = [*LOOKHERE, "audit", folder, "--image-dir", str(images), "--out", str(out)]
        subprocess.run([*command, *flags], check=True)
        lines = [json.loads(line) for line in out.read_text().splitlines()]
    lines.sort(key=lambda line: line["category_probability"])
    found = wrong & {line["annotation_id"] for line in lines[: len(lines) // 5]}
    print(f"{len(found)} of {len(wrong)} swapped labels are in the worst fifth of {len(lines)}")


if __name__ == "__main__":
    main()
