"""Seeded data sets in each format that is written back, and what any reader should find in them."""

import csv
import json
import random
from xml.sax.saxutils import escape

import pytest

from lookhere.datasets import DataFiles, load_dataset
from tests.support.data import png

SIZE = (64, 48)
NAMES = ["zebra", "no", "café table", "a&b <c>", 'say "hi", then', "007", "自転車", "apple"]
FORMATS = ("yolo", "voc", "coco", "csv")


def made_up(seed):
    """The classes, and by image its regions: a class and a box. Some of each have none."""
    chance = random.Random(seed)
    classes = chance.sample(NAMES, chance.randint(3, 6))
    folders = chance.choice([[""], ["day 2/"], ["train/", "val/"], ["a/x/", "b/x/", ""]])
    images = {}
    for folder in folders:
        for number in range(chance.randint(2, 3)):
            count = chance.randint(0, 3) if number else chance.randint(2, 4)
            regions = [(chance.choice(classes[1:]), any_box(chance)) for _ in range(count)]
            images[f"{folder}{number}.png"] = regions
    return classes, images


def any_box(chance):
    x, y = chance.randrange(SIZE[0] - 4), chance.randrange(SIZE[1] - 4)
    return [x, y, chance.randint(2, SIZE[0] - x), chance.randint(2, SIZE[1] - y)]


def write(folder, kind, classes, images):
    for number, name in enumerate(images):
        put(folder / "images" / name, png(number, SIZE))
    {"yolo": _yolo, "voc": _voc, "coco": _coco, "csv": _csv}[kind](folder, classes, images)
    return folder


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(data, **options):
    """In the form of `made_up`'s images."""
    dataset = load_dataset(DataFiles(data, **options))
    return {
        sample.name: [(each.category, list(each.box().xywh)) for each in sample.annotations]
        for sample in (*dataset.samples, *dataset.backgrounds)
    }


def about(images, within=0.01):
    return {
        name: [(category, pytest.approx(box, abs=within)) for category, box in regions]
        for name, regions in images.items()
    }


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _yolo(folder, classes, images):
    put(folder / "data.yaml", f"# Ours\nnames: {json.dumps(classes, ensure_ascii=False)}\n")
    for name, regions in images.items():
        rows = [
            f"{classes.index(c)} {(x + w / 2) / 64} {(y + h / 2) / 48} {w / 64} {h / 48}\r\n"
            for c, (x, y, w, h) in regions
        ]
        if rows or name.endswith("1.png"):  # a background may have an empty file, or none
            put((folder / "labels" / name).with_suffix(".txt"), "".join(rows))


def _voc(folder, _, images):
    for name, regions in images.items():
        text = '<?xml version="1.0"?>\n<annotation>\n  <!-- checked -->\n'
        text += f"  <filename>{name.rpartition('/')[2]}</filename>\n"
        text += "  <size><width>64</width><height>48</height><depth>3</depth></size>\n"
        for c, (x, y, w, h) in regions:
            box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
            text += f"  <object><name>{escape(c)}</name><bndbox>{box}</bndbox></object>\n"
        put((folder / "annotations" / name).with_suffix(".xml"), text + "</annotation>\n")


def _coco(folder, classes, images):
    content = {"info": {"year": 2024}, "images": [], "annotations": []}
    content["categories"] = [{"id": 3 * at + 2, "name": name} for at, name in enumerate(classes)]
    for number, (name, regions) in enumerate(images.items(), 10):
        content["images"].append({"id": number, "file_name": name, "width": 64, "height": 48})
        for category, box in regions:
            ids = {"id": 2**60 + len(content["annotations"]), "image_id": number}
            own = {"category_id": 3 * classes.index(category) + 2, "bbox": box, "iscrowd": 0}
            content["annotations"].append(ids | own | {"area": box[2] * box[3], "by": "Ann"})
    put(folder / "instances.json", json.dumps(content, indent=2))


def _csv(folder, classes, images):
    with (folder / "regions.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = csv.writer(file, delimiter=";")
        rows.writerow(["File", "class_id", "Label", "xmin", "ymin", "xmax", "ymax", "Shelf"])
        for name, regions in images.items():
            for c, (x, y, w, h) in regions:
                rows.writerow([name, classes.index(c), c, x, y, x + w, f"{y + h},0", "007\nb"])
