"""A split, and a data.yaml, give their own photos and no others."""

import json

import pytest

from lookhere import InvalidInput
from tests.inputs.test_label_formats import CVAT_BOX, ROW, load, voc, write


def yolo(*images):
    files = {}
    for image in images:
        label = "/labels/".join(f"/{image}".rsplit("/images/", 1))[1:]
        files |= {f"{image}.png": None, f"{label}.txt": ROW}
    return files


def photos(root, data="", **options):
    """The photo of each sample with regions, from `root`; None where it is missing."""
    samples = [sample for sample in load(root / data, **options).samples if sample.annotations]
    assert not any(sample.outside for sample in samples)
    return [s.path.relative_to(root).as_posix()[:-4] if s.file_size else None for s in samples]


SETS = yolo("images/train/1", "images/val2017/1", "images/night/1", "other/images/1")


@pytest.mark.parametrize("data", ["", "data.yaml"])
@pytest.mark.parametrize(
    ("val", "expected"),
    [
        ("images/val2017", ["images/val2017/1"]),
        ("[images/val2017, ./images/night/]", ["images/night/1", "images/val2017/1"]),
        ("other", ["other/images/1"]),
        ("../images/night", ["images/night/1"]),  # as Roboflow writes it
        ("/content/drive/set/images/night", ["images/night/1"]),
        ("C:\\set\\images\\night", ["images/night/1"]),
        ("set/images/night", ["images/night/1"]),
        ("data/images/night", ["images/night/1"]),  # as CVAT writes it
        ("Images/NIGHT", ["images/night/1"]),
        ("lists/FOREIGN.TXT", ["images/night/1"]),
        ("images/autosplit_val.txt", ["images/night/1"]),
        ("lists/foreign.txt", ["images/night/1"]),
    ],
)
def test_a_split_is_what_the_yaml_says(tmp_path, data, val, expected):
    lists = {
        "images/autosplit_val.txt": "./night/1.png\n./night/background.png\n",
        "lists/foreign.txt": "D:\\set\\images\\night\\1.png\r\n",
    }
    config = f"train: images/train\nval: {val}\ntest:\nnames: [dog]"
    root = write(tmp_path / "set", {**SETS, **lists, "data.yaml": config})
    assert photos(root, data, split="val") == photos(root, data, split="Valid") == expected
    assert photos(root, "data.yaml") == sorted([*expected, "images/train/1"])


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("cats.yaml", "path: cats\ntrain: images"),
        ("cats.yaml", "train: datasets/cats/images\nval: datasets/cats/images"),
        ("cfg/cats.yaml", "path: ../datasets/cats\ntrain: images"),
        ("cfg/cats.yaml", "train: ../datasets/cats/images"),
        ("cfg/cats.yaml", "train: {root}/datasets/cats/images"),
        ("cfg/cats.yaml", "path: {root}/datasets/cats/images\ntrain: ."),
        ("datasets/cats/data.yaml", "path: /elsewhere\ntrain: images\ntest: ../test/images"),
    ],
)
def test_a_yaml_reads_only_its_own_data_set(tmp_path, name, config):
    files = yolo("datasets/cats/images/1", "datasets/cars/images/1", "datasets/cars/images/2")
    files["datasets/cats/runs/predictions.json"] = '[{"image_id": 1, "bbox": [1, 2, 3, 4]}]'
    write(tmp_path, {**files, name: config.format(root=tmp_path) + "\nnames: [cat]"})
    assert photos(tmp_path, name) == ["datasets/cats/images/1"]
    assert load(tmp_path / name).categories == ["cat"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("path: dogs\ntrain: images", "images is not in dogs"),
        ("path: dogs", "its path, dogs, was not found"),
        ("path: cars\nval: /x/valid/images", "/x/valid/images is not in cars"),
        ("path: cars\nval: bricks/images", "bricks/images is not in cars"),
        pytest.param("val: " + "a/" * 2000, "2,000 folders in a path", id="deep"),
        ("val: bare", "no labels were found for .*bare"),
    ],
)
def test_a_yaml_whose_folders_are_not_there_is_refused(tmp_path, config, message):
    write(tmp_path, {**yolo("cars/images/1"), "bare/1.png": None, "x.yaml": config})
    with pytest.raises(InvalidInput, match=rf"\.yaml: {message}"):
        load(tmp_path / "x.yaml")


@pytest.mark.parametrize("split", [None, "val"])
def test_a_yaml_and_its_folder_give_the_same_ids_and_digest(tmp_path, split):
    files = yolo("images/train/1", "images/val/2", "images/val/a/1", "images/val/z")
    files["data.yaml"] = "train: images/train\nval: images/val\nnames: [dog]"
    write(tmp_path, files)
    by_search = load(tmp_path, instances=tmp_path, split=split)
    assert load(tmp_path / "data.yaml", split=split) == load(tmp_path, split=split) == by_search


@pytest.mark.parametrize("line", ["./images/cam2/1.png", "cam2/1", "/home/ana/images/cam2/1.png"])
def test_a_list_goes_by_path(tmp_path, line):
    files = {"val.txt": line}
    for camera in ("cam1", "cam2"):
        files |= {f"images/{camera}/1.png": None, f"Annotations/{camera}/1.xml": voc()}
    assert photos(write(tmp_path, files), split="val") == ["images/cam2/1"]


COCO = json.dumps(
    {
        "images": [{"id": name, "file_name": f"{name}.png"} for name in "ab"],
        "annotations": [{"id": name, "image_id": name, "bbox": [8, 8, 9, 9]} for name in "ab"],
    }
)


@pytest.mark.parametrize(
    ("labels", "folder"),
    [
        ("annotations/instances_val.json", "images/val"),
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/instances_Validation.json", "images/Validation"),
        ("val.json", "images/valid"),
    ],
)
def test_a_coco_file_of_a_split_has_that_splits_photos(tmp_path, labels, folder):
    train = folder.replace(folder.rpartition("/")[2], "train")
    images = dict.fromkeys((f"{train}/a.png", f"{train}/b.png", f"{folder}/b.png"))
    write(tmp_path, {labels: COCO, **images})
    expected = [None, f"{folder}/b"]
    assert photos(tmp_path, labels) == photos(tmp_path) == photos(tmp_path, split="val") == expected


def test_val_is_roboflows_valid(tmp_path):
    for split in ("train", "valid"):
        write(tmp_path / split, {"_annotations.coco.json": COCO, "a.png": None, "b.png": None})
    assert photos(tmp_path, split="val") == ["valid/a", "valid/b"]


@pytest.mark.parametrize("data", ["", "annotations.xml"])
def test_cvats_subsets_are_splits(tmp_path, data):
    subsets = ("Train", "Validation")
    listed = "".join(f'<image name="a.png" subset="{name}">{CVAT_BOX}</image>' for name in subsets)
    files = dict.fromkeys(f"images/{name}/a.png" for name in subsets)
    write(tmp_path, {**files, "annotations.xml": f"<annotations>{listed}</annotations>"})
    for split in ("Validation", "val"):
        assert photos(tmp_path, data, split=split) == ["images/Validation/a"]
    assert len({load(tmp_path / data, split=split).digest for split in (None, *subsets)}) == 3
    with pytest.raises(InvalidInput, match="holds only Train, Validation"):
        load(tmp_path / data, split="test")
