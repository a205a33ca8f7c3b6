"""`apply`: the copy differs from the original by the decisions, and by nothing else."""

import json
import random

import pytest
import supervision as sv
import yaml
from pycocotools.coco import COCO

from lookhere.datasets import DataFiles, load_dataset
from lookhere.stored.outputs import OutputFolder
from lookhere.targets import Target
from lookhere_eval.corrections.decisions import labels_hash
from lookhere_eval.identity import image_hash
from lookhere_eval.jobs.annotator import Annotator
from tests.inputs.test_label_formats import cvat
from tests.support.data import blocks, png, turned, write_json
from tests.support.labelled import (
    FORMATS,
    SIZE,
    about,
    any_box,
    files_in,
    made_up,
    put,
    read,
    write,
)

BOX = [8, 12, 16, 12]


@pytest.fixture
def apply(cli, tmp_path):
    """Each decision is an image's name, a place among its regions or None, and its fields."""

    def run(data, decided, then=None, expect=0, **reading):
        dataset = load_dataset(DataFiles(data, **reading))
        samples = {sample.name: sample for sample in (*dataset.samples, *dataset.backgrounds)}
        entries = []
        for name, place, fields in decided:
            lines = Annotator("regions", Target()).inputs(sample := samples[name])
            entry = {"image_id": str(sample.id), "labels_hash": labels_hash(lines), **fields}
            if place is not None:
                entry["annotation_id"] = str(lines[place]["annotation_id"])
                entry["was"] = {key: lines[place][key] for key in ("bbox", "category")}
            entries.append(entry | {"file": name, "image_hash": image_hash(sample.read())})
        head = {"format_version": 1, "kind": "decisions", "lines": "audit.jsonl", **reading}
        path = write_json(tmp_path / "decisions.json", head | {"decisions": entries})
        if then:
            then()
        code, printed, logged = cli("apply", path, "--data", data, "--out", tmp_path / "out")
        assert code == expect, logged
        return logged if expect else printed

    return run


def any_decisions(images, chance):
    """With the regions that they should leave."""
    used = sorted({category for regions in images.values() for category, _ in regions})
    decided, expected = [], {}
    for name, regions in images.items():
        expected[name] = []
        for place, (category, box) in enumerate(regions):
            fields = {"action": chance.choice([None, None, "keep", "relabel", "delete", "move"])}
            if fields["action"] == "relabel":
                category = fields["category"] = chance.choice(used)
            if fields["action"] == "move":
                box = fields["xywh"] = any_box(chance)
            decided += [(name, place, fields)] * bool(fields["action"])
            expected[name] += [(category, box)] * (fields["action"] != "delete")
        if chance.random() < 0.5:
            expected[name].append(new := (chance.choice(used), any_box(chance)))
            decided.append((name, None, {"action": "add", "category": new[0], "xywh": new[1]}))
    return decided, expected


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", FORMATS)
def test_any_decisions_change_that_and_no_more(apply, tmp_path, kind, seed):
    def listed(images):
        return {name: regions for name, regions in images.items() if regions or kind != "csv"}

    classes, images = made_up(seed)
    data = write(tmp_path / "data", kind, classes, images)
    put(data / "README.md", "Photos of our shop.")
    before = files_in(data)
    decided, expected = any_decisions(listed(images), random.Random(seed))
    printed = apply(data, decided)
    assert f"{len(decided)} decisions = " in printed
    assert read(tmp_path / "out") == about(listed(expected))
    assert files_in(data) == before
    after = files_in(tmp_path / "out")
    changed = {name for name in after if after[name] != before.get(name)}
    touched = {name[:-4] for name, _, fields in decided if fields["action"] != "keep"}
    if kind in ("yolo", "voc"):
        assert {name.partition("/")[2][:-4] for name in changed} <= touched
    else:
        assert changed <= {"instances.json", "regions.csv"}
    assert after.keys() >= before.keys()


def one_relabelled(apply, tmp_path, kind):
    images = {"a.png": [("cat", BOX), ("dog", [1, 2, 3, 4])]}
    data = write(tmp_path / "data", kind, ["dog", "cat"], images)
    printed = apply(data, [("a.png", 0, {"action": "relabel", "category": "dog"})])
    assert "relabelled cat as dog" in printed
    return files_in(data), files_in(tmp_path / "out")


@pytest.mark.parametrize(
    ("kind", "name", "old", "new"),
    [
        ("yolo", "labels/a.txt", b"1 0.25", b"0 0.25"),
        ("voc", "annotations/a.xml", b"cat", b"dog"),
        ("coco", "instances.json", b'"category_id": 5', b'"category_id": 2'),
        ("csv", "regions.csv", b"1;cat", b"0;dog"),
    ],
)
def test_all_other_bytes_stay(apply, tmp_path, kind, name, old, new):
    before, after = one_relabelled(apply, tmp_path, kind)
    assert old in before[name]
    assert after == before | {name: before[name].replace(old, new)}


def test_their_tools_read_an_added_box(apply, tmp_path):
    added = [("a.png", None, {"action": "add", "category": "cat", "xywh": BOX})]
    images, out = {"a.png": [("dog", [1, 2, 3, 4])]}, tmp_path / "out"
    apply(write(tmp_path / "coco", "coco", ["dog", "cat"], images), added)
    new = COCO(out / "instances.json").anns[2**60 + 1]
    assert (new["category_id"], new["bbox"], new["area"], new["iscrowd"]) == (5, BOX, 192, 0)
    apply(write(tmp_path / "voc", "voc", [], {"a.png": [("cat", [1, 2, 3, 4])]}), added)
    theirs = sv.DetectionDataset.from_pascal_voc(str(out / "images"), str(out / "annotations"))
    [found] = theirs.annotations.values()
    assert found.xyxy[1] == pytest.approx([8, 12, 24, 24], abs=1)  # it takes VOC to count from 1


@pytest.mark.parametrize(
    ("row", "moved", "added"),
    [
        ("0 .5 .5 .2 .2 .9 7", "0 0.25 0.375 0.25 0.25 .9 7", "0 0.25 0.375 0.25 0.25 1"),
        ("0 .5 .5 .2 .2 .5 .5 2", "0 0.25 0.375 0.25 0.25 .5 .5 2", "0 0.25 0.375 0.25 0.25 0 0 0"),
        ("0 .1 .1 .9 .2 .4 .8", *["0 0.125 0.25 0.375 0.25 0.375 0.5 0.125 0.5"] * 2),
    ],
)
def test_yolo_rows_keep_their_form(apply, tmp_path, row, moved, added):
    data = write(tmp_path / "data", "yolo", ["dog"], {"a.png": []})
    put(data / "labels/a.txt", f"# by Ann\n{row}".encode("utf-16"))
    decided = [("a.png", 0, {"action": "move", "xywh": BOX})]
    apply(data, [*decided, ("a.png", None, {"action": "add", "category": "dog", "xywh": BOX})])
    written = (tmp_path / "out/labels/a.txt").read_bytes()
    assert written == f"# by Ann\n{moved}\n{added}\n".encode("utf-16")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_goes_back_into_the_stored_frame_and_its_format(apply, tmp_path, orientation):
    put(tmp_path / "data/a.jpg", turned(blocks(size=SIZE), orientation))
    put(tmp_path / "data/regions.csv", 'image,bbox\na.jpg,"[0.5, 0.5, 0.2, 0.2]"\n')
    reading = {"box_format": "cxcywh-normalised", "stored_frame": True}
    apply(tmp_path / "data", [("a.jpg", 0, {"action": "move", "xywh": BOX})], **reading)
    assert read(tmp_path / "out", **reading) == about({"a.jpg": [(None, BOX)]})


def test_the_copys_yaml_and_lists_lead_to_the_copy(apply, tmp_path):
    images = {f"{split}/a.png": [("cat", BOX)] for split in ("train", "val")}
    data = write(tmp_path / "data", "yolo", ["dog", "cat"], images)
    (data / "data.yaml").unlink()
    put(data / "train.txt", f"{data}/images/train/a.png\n")
    text = f"path: {data}  # ours\ntrain: train.txt\nval: &v {data}/images/val\ntest: *v\n"
    config = put(tmp_path / "configs/pets.yaml", text + "names: [dog, cat]\n")
    apply(config, [("a.png", 0, {"action": "delete"})], split="val")
    copy = tmp_path / "out/pets.yaml"
    assert (yaml.safe_load(copy.read_text())["test"], "# ours" in copy.read_text()) == (
        "images/val",
        True,
    )
    assert read(copy) == about(images | {"val/a.png": []})
    assert load_dataset(DataFiles(copy)).samples[0].path.is_relative_to(tmp_path / "out")


@pytest.mark.parametrize(
    ("config", "listed"),
    [
        ("train: ../data/images/train\nval: val.txt", "../data/images/val/a.png"),
        ("path: {0}\ntrain: images/train\nval: val.txt\ntest: ../spare", "data/images/val/a.png"),
        ("path: {0}-link\ntrain: images/train\nval: val.txt", "{0}-link/images/val/a.png"),
    ],
    ids=["by way of the parent", "a split outside", "through a link"],
)
def test_no_spelling_of_a_path_leads_back_to_the_original(apply, tmp_path, config, listed):
    images = {f"{split}/a.png": [("cat", BOX)] for split in ("train", "val")}
    data = write(tmp_path / "data", "yolo", ["dog", "cat"], images)
    (tmp_path / "data-link").symlink_to(data)
    (tmp_path / "spare").mkdir()
    put(data / "val.txt", f"{listed.format(data)}\r\n")
    put(data / "data.yaml", f"{config.format(data)}\nnames: [dog, cat]\n")
    put(data / "labels/train.cache", "of the old labels")
    apply(data, [("train/a.png", 0, {"action": "relabel", "category": "dog"})])
    copy = files_in(tmp_path / "out")
    new = yaml.safe_load(copy["data.yaml"])
    assert (new.get("path", ""), new["train"], new["val"]) == ("", "images/train", "val.txt")
    assert new.get("test") in (None, str(tmp_path / "spare"))
    assert copy["val.txt"] == b"./images/val/a.png\r\n"
    assert "labels/train.cache" not in copy


def test_a_linked_folder_is_copied_and_corrected_under_each_name(apply, tmp_path):
    data = write(tmp_path / "data", "yolo", ["dog"], {"train/a.png": [("dog", BOX)]})
    (data / "images/train").rename(tmp_path / "photos")
    links = {"images/train": tmp_path / "photos", "images/val": "train", "labels/val": "train"}
    for name, target in (links | {"labels/up": ".."}).items():
        (data / name).symlink_to(target)
    (data / "images/test").mkdir()
    apply(data, [("train/a.png", 0, {"action": "delete"})])
    copy = files_in(tmp_path / "out")
    assert copy["labels/train/a.txt"] == copy["labels/val/a.txt"] == b""
    assert copy["images/train/a.png"] == copy["images/val/a.png"]
    assert (tmp_path / "out/images/test").is_dir()


def test_a_box_is_added_to_a_folder_of_backgrounds(apply, tmp_path):
    images = {"train/a.png": [("dog", BOX)], "train/empty/b.png": []}
    data = write(tmp_path / "data", "yolo", ["dog"], images)
    put(data / "images/train/masks/c.png", png(size=SIZE))
    assert read(data) == about(images)
    apply(data, [("train/empty/b.png", None, {"action": "add", "category": "dog", "xywh": BOX})])
    assert read(tmp_path / "out") == about(dict.fromkeys(images, images["train/a.png"]))


def test_an_added_box_gets_its_class_and_not_roboflows_root(apply, tmp_path):
    data = write(tmp_path / "data", "coco", ["cell"], {"a.png": [("cell", BOX)]})
    content = json.loads((data / "instances.json").read_text())
    content["categories"] = [
        {"id": 0, "name": "cell", "supercategory": "none"},
        {"id": 2, "name": "cell", "supercategory": "cell", "keypoints": ["core"]},
    ]
    write_json(data / "instances.json", content)
    apply(data, [("a.png", None, {"action": "add", "category": "cell", "xywh": BOX})])
    new = json.loads((tmp_path / "out/instances.json").read_text())["annotations"][1]
    assert (new["category_id"], new["keypoints"], new["num_keypoints"]) == (2, [0, 0, 0], 0)


@pytest.mark.parametrize(
    ("header", "row", "box_format", "new"),
    [
        ("width,height,bbox", '64,48,"[1, 2, 3, 4]"', "xywh", '64,48,"[8, 12, 16, 12]"'),
        ("width,height,x1,y1,x2,y2", "3,4,1,2,4,6", None, "16,12,8,12,24,24"),
        ("split,x,y,w,h", "val,1.5,2,3,4", None, "val,8.4,12,16,12"),
        (
            "width,height,x1,y1,x2,y2",
            "64,48,.1,.1,.5,.5",
            "xyxy-normalised",
            "64,48,0.13125,0.25,0.38125,0.5",
        ),
        (
            "segmentation",
            '"[[1,1,9,1,9,9]]"',
            None,
            '"[[8.0, 12.0, 24.0, 12.0, 24.0, 24.0, 8.0, 24.0]]"',
        ),
    ],
)
def test_a_new_box_fits_its_tables_columns(apply, tmp_path, header, row, box_format, new):
    put(tmp_path / "data/a.png", png(size=SIZE))
    put(tmp_path / "data/regions.csv", f"image,label,{header}\na.png,dog,{row}\n")
    box = {"xywh": [8.4, 12, 16, 12]}
    added = ("a.png", None, {"action": "add", "category": "dog", **box})
    apply(
        tmp_path / "data", [("a.png", 0, {"action": "move", **box}), added], box_format=box_format
    )
    assert (tmp_path / "out/regions.csv").read_text().splitlines()[1:] == [f"a.png,dog,{new}"] * 2


def test_a_copy_inside_the_data_is_left_out_and_named(tmp_path, caplog):
    images = {"a.png": [("dog", BOX)]}
    data = write(tmp_path / "data", "yolo", ["dog"], images)
    with OutputFolder(data / "fixed").writing() as draft:
        write(draft, "yolo", ["dog"], images)
    with caplog.at_level("INFO", "lookhere.datasets"):
        assert read(data) == about(images)
    assert "fixed is lookhere's own output" in caplog.text


def test_another_format_comes_back_as_coco(apply, tmp_path):
    put(tmp_path / "data/a.png", png(size=SIZE))
    labels = "".join(f"<label><name>{name}</name></label>" for name in ("tea", "café"))
    meta = f"<meta><task><labels>{labels}</labels></task></meta><image"
    put(tmp_path / "data/annotations.xml", cvat().replace("<image", meta))
    added = ("a.png", None, {"action": "add", "category": "tea", "xywh": [1, 2, 3, 4]})
    apply(tmp_path / "data", [added])
    assert read(tmp_path / "out") == {"a.png": [("café", BOX), ("tea", [1, 2, 3, 4])]}
    assert load_dataset(DataFiles(tmp_path / "out")).class_ids == {1: "tea", 2: "café"}


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("images/a.png", png(9, SIZE), "a.png is another photo now"),
        ("labels/a.txt", "0 0.25 0.375 0.25 0.25\n", "a.png has other labels now"),
        ("data.yaml", "names: [cat, dog]", "a.png has other labels now"),
        ("labels/0.txt", "", None),  # which only shifts the ids
    ],
    ids=["photo", "twin gone", "classes", "another image"],
)
def test_decisions_on_other_data_are_refused(apply, tmp_path, name, content, said):
    images = {"0.png": [("cat", BOX)], "a.png": [("dog", BOX), ("dog", BOX)]}
    data = write(tmp_path / "data", "yolo", ["dog", "cat"], images)
    decided = [("a.png", 1, {"action": "delete"})]
    logged = apply(data, decided, lambda: put(data / name, content), expect=2 if said else 0)
    if said:
        assert (said in logged, (tmp_path / "out").exists()) == (True, False)
    else:
        assert read(tmp_path / "out") == about({"0.png": [], "a.png": [("dog", BOX)]})


@pytest.mark.parametrize(
    ("decided", "said"),
    [
        ([{"action": "relabel", "category": "yak"}], "'yak' is not one of the data set's classes"),
        ([{"action": "move", "xywh": [900, 0, 5, 5]}], "lies outside"),
        ([{"action": "move", "xywh": "here"}], "four numbers"),
        ([{"action": "burn"}], "'burn' is not one of"),
        ([{"action": "keep"}, {"action": "delete"}], "already decided"),
    ],
)
def test_a_bad_decision_is_named(apply, tmp_path, decided, said):
    data = write(tmp_path / "data", "yolo", ["dog"], {"a.png": [("dog", BOX)]})
    assert said in apply(data, [("a.png", 0, fields) for fields in decided], expect=2)


def test_it_never_writes_over_the_original_and_names_what_it_lacks(apply, cli, tmp_path):
    data = write(tmp_path / "data", "yolo", ["dog"], {"a.png": [("dog", BOX)]})
    apply(data, [("a.png", 0, {"action": "delete"})])
    before, path = files_in(data), tmp_path / "decisions.json"
    (tmp_path / "link").symlink_to(data)
    for out in (data, tmp_path / "link", data / "labels", tmp_path):
        assert cli("apply", path, "--data", data, "--out", out)[0] == 2
    assert files_in(data) == before
    assert "name the data set with --data" in cli("apply", path, "--out", tmp_path / "o")[2]
    write_json(path, json.loads(path.read_text()) | {"format_version": 2})
    assert "upgrade lookhere" in cli("apply", path, "--out", tmp_path / "o")[2]
