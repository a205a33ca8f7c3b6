"""A data set that is exported and read back is the same, to us and to the tools that it is for."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import supervision as sv
import yaml
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from lookhere.datasets import DataFiles, load_dataset
from lookhere.datasets.coco import segmentation_mask
from tests.support.data import png, write_json
from tests.support.labelled import FORMATS, SIZE, about, files_in, made_up, put, read, write


@pytest.fixture
def exported(job, cli, later, tmp_path):
    """Annotates a data set once for each set of `flags`, and exports it."""

    def run(data, kind, *options, flags=(), expect=0):
        name = "-".join([data.name, *flags])
        if not (lines := tmp_path / f"{name}.jsonl").exists():
            job("annotate", data, lines, later, *flags)
        out = tmp_path / f"{name}-{kind}{'.json' * (kind in ('coco', 'label-studio'))}"
        code, _, logged = cli("export", lines, "--format", kind, "--out", out, *options)
        assert code == expect, logged
        return logged if expect else out

    return run


def by_supervision(folder, split="", **options):
    paths = folder / "images" / split, folder / "labels" / split, folder / "data.yaml"
    return sv.DetectionDataset.from_yolo(*map(str, paths), **options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", FORMATS)
def test_any_data_set_comes_back_the_same(exported, tmp_path, kind, seed):
    classes, images = made_up(seed)
    data = write(tmp_path / "data", kind, classes, images)
    if kind == "csv":  # a table has no way to list an image with no regions
        images = {name: regions for name, regions in images.items() if regions}
    assert read(data) == about(images)
    yolo, coco = exported(data, "yolo"), exported(data, "coco")
    assert read(yolo) == about(images) == read(coco, images=data / "images")
    assert read(yolo / "data.yaml").keys() == images.keys()
    used = {category for regions in images.values() for category, _ in regions}
    numbered = load_dataset(DataFiles(yolo)).class_ids
    in_coco = [each["name"] for each in sorted(COCO(coco).cats.values(), key=lambda c: c["id"])]
    if kind == "voc":  # it declares no classes
        assert list(numbered.values()) == in_coco == sorted(used)
    elif kind == "csv":
        assert all(numbered[classes.index(name)] == name for name in used)
        assert in_coco == [name for name in classes if name in used]
    else:
        assert list(numbered.values()) == in_coco == classes


def test_splits_have_the_same_ids_even_once_the_data_is_gone(exported, cli, tmp_path):
    images = {"train/a.png": [("leaf", [1, 2, 9, 9])], "val/b.png": [("brick", [8, 12, 16, 12])]}
    data = write(tmp_path / "data", "yolo", ["brick", "leaf", "twig"], images)
    files = [exported(data, "coco", flags=("--split", split)) for split in ("train", "val")]
    whole = exported(data, "yolo")
    config = yaml.safe_load((whole / "data.yaml").read_text())
    assert (config["train"], config["val"]) == ("images/train", "images/val")
    theirs = by_supervision(whole, "val")
    [found] = theirs.annotations.values()
    assert (theirs.classes, found.class_id.tolist()) == (["brick", "leaf", "twig"], [0])
    assert found.xyxy[0] == pytest.approx([8, 12, 24, 24], abs=0.01)
    data.rename(tmp_path / "gone")
    files.append(exported(data, "coco", flags=("--split", "val")))
    for file in files:
        names = {number: each["name"] for number, each in COCO(file).cats.items()}
        assert names == {1: "brick", 2: "leaf", 3: "twig"}


def test_a_list_of_one_split_has_only_its_own_backgrounds(exported, tmp_path):
    images = {
        "0.png": [("a", [1, 2, 9, 9])],
        "2.png": [],
        "3.png": [("a", [1, 2, 9, 9])],
        "4.png": [],
    }
    data = write(tmp_path / "data", "yolo", ["a"], images)
    put(data / "train.txt", "./images/0.png\n./images/2.png\n")
    put(data / "val.txt", "./images/3.png\n./images/4.png\n")
    config = put(data / "data.yaml", "train: train.txt\nval: val.txt\nnames: [a]")
    listed = COCO(exported(config, "coco", flags=("--split", "val"))).imgs.values()
    assert [image["file_name"] for image in listed] == ["3.png", "4.png"]


def test_outlines_and_plain_boxes_both_give_masks(exported, tmp_path):
    put(tmp_path / "data/images/a.png", png(size=SIZE))
    put(tmp_path / "data/labels/a.txt", "0 .125 .25 .375 .25 .125 .5\n0 .75 .625 .25 .25\n")
    put(tmp_path / "data/classes.txt", "brick")
    coco = COCO(exported(tmp_path / "data", "coco"))
    for annotation, area in zip(coco.anns.values(), (96, 192), strict=True):
        assert annotation["area"] == coco.annToMask(annotation).sum() == pytest.approx(area, abs=8)
    theirs = sv.DetectionDataset.from_coco(
        str(tmp_path / "data/images"), str(tmp_path / "data-coco.json"), force_masks=True
    )
    assert next(iter(theirs.annotations.values())).mask.shape == (2, 48, 64)
    rows = (exported(tmp_path / "data", "yolo") / "labels/a.txt").read_text().splitlines()
    assert rows == [
        "0 0.125 0.25 0.375 0.25 0.125 0.5",
        "0 0.625 0.5 0.875 0.5 0.875 0.75 0.625 0.75",
    ]
    boxes = exported(tmp_path / "data", "yolo", "--shapes", "boxes") / "labels/a.txt"
    assert boxes.read_text() == "0 0.25 0.375 0.25 0.25\n0 0.75 0.625 0.25 0.25\n"


def test_a_mask_with_parts_and_a_hole_is_one_polygon_and_a_crowd_none(exported, tmp_path):
    pixels = np.zeros((48, 64), np.uint8, order="F")
    pixels[0:30, 0:30], pixels[8:20, 8:20], pixels[35:46, 40:60] = 1, 0, 1
    runs = {"size": [48, 64], "counts": coco_mask.encode(pixels)["counts"].decode()}
    own = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 60, 46], "segmentation": runs}
    content = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "b"}]}
    content["annotations"] = [own | {"id": 1}, own | {"id": 2, "iscrowd": 1}]
    write_json(tmp_path / "data/instances.json", content)
    put(tmp_path / "data/a.png", png(size=SIZE))
    out = exported(tmp_path / "data", "yolo", "--shapes", "polygons")
    [region] = load_dataset(DataFiles(out)).samples[0].annotations
    assert (segmentation_mask(region.segmentation, SIZE).to_array() != pixels).sum() < 40
    [found] = by_supervision(out, force_masks=True).annotations.values()
    assert (found.mask[0, 3, 3], found.mask[0, 15, 15], found.mask[0, 40, 50]) == (
        True,
        False,
        True,
    )


def test_a_column_of_numbers_is_numbers_and_folders_stay(exported, tmp_path):
    for day in (1, 2):
        put(tmp_path / f"data/images/day{day}/a.png", png(day))
    rows = "image,x,y,w,h,label,score,code,size\nday2/a.png,1,2,9,9,b,-0.5,007,1\n"
    put(tmp_path / "data/regions.csv", rows + "day2/a.png,3,4,9,9,a,2,8,XL\n")
    table = pq.read_table(exported(tmp_path / "data", "parquet")).to_pydict()
    assert (table["score"], table["code"], table["size"]) == ([-0.5, 2], ["007", "8"], ["1", "XL"])
    content = json.loads(exported(tmp_path / "data", "coco").read_text())
    assert (content["images"][0]["file_name"], content["annotations"][0]["score"]) == (
        "day2/a.png",
        -0.5,
    )
    tasks = exported(tmp_path / "data", "label-studio")
    assert read(tasks, images=tmp_path / "data/images") == about(read(tmp_path / "data"))


def test_a_folder_replaces_only_an_unedited_one_of_ours(exported, cli, tmp_path):
    data = write(tmp_path / "data", "yolo", *made_up(0))
    before, out = read(data), exported(data, "yolo")
    assert files_in(exported(data, "yolo")).keys() == files_in(out).keys()
    put(out / "notes.txt", "mine")
    assert "has been changed" in exported(data, "yolo", expect=2)
    assert (out / "notes.txt").read_text() == "mine"
    words = "export", tmp_path / "data.jsonl", "--format", "yolo", "--out"
    assert "holds an input" in cli(*words, data)[2]
    assert "no folder that lookhere wrote" in cli(*words, data / "labels")[2]
    assert cli(*words, data / "copy")[0] == 0
    assert read(data) == before
    assert not list(tmp_path.rglob(".lookhere-*"))
