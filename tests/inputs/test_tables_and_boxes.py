"""Labels that are easy to misread, each with its right value."""

import json
from pathlib import Path

import pytest

from lookhere import Box, InvalidInput, Point
from lookhere.datasets import DataFiles, load_dataset
from lookhere.datasets.coco import segmentation_mask
from lookhere.errors import attempt
from lookhere.framing import BoxFormat, warn_of_fractions
from tests.support.data import png, write_json

SAMPLES = Path(__file__).parent / "samples"


def load(path, **options):
    return load_dataset(DataFiles(SAMPLES / path, **options))


def only_region(path, **options):
    [sample] = load(path, **options).samples
    [region] = sample.annotations
    return region


def table(folder, text, images=("a.png",), name="regions.csv"):
    for image in images:
        (folder / image).parent.mkdir(parents=True, exist_ok=True)
        (folder / image).write_bytes(png(size=(64, 48)))
    (folder / name).write_text(text)
    return folder


def located(folder, names, images):
    rows = "".join(f"{name},8,8,9,9\n" for name in names)
    samples = load(table(folder, f"image,x,y,w,h\n{rows}", images)).samples
    return [s.path.relative_to(folder).as_posix() if s.file_size else None for s in samples]


def test_another_folders_photo_never_stands_in(caplog):
    monday, tuesday = load("same-name-other-folder").samples
    assert monday.read()
    with pytest.raises(InvalidInput, match=r"cannot read .*tuesday/0001\.png"):
        tuesday.read()
    assert "tuesday/0001.png is missing" in caplog.text


@pytest.mark.parametrize(
    ("names", "images", "expected"),
    [
        (["cam1/1.png"], ["cam2/1.png"], [None]),
        (["/mnt/cam1/1.png"], ["cam2/1.png"], [None]),
        (["D:\\cam1\\images\\1.png"], ["cam2/images/1.png"], [None]),
        (["val/1.png"], ["images/train/1.png"], [None]),
        (["a/cam/1.png"], ["b/cam/1.png"], [None]),
        (["cam1/1.png", "cam2/1.png"], ["1.png"], [None, None]),
        (["1.png", "cam2/1.png"], ["1.png"], ["1.png", None]),
        (["cam1/1.png"], ["1.png", "cam1/2.png"], [None]),
        (["/d/cam1/1.png", "/d/cam2/1.png"], ["cam1/1.png"], ["cam1/1.png", None]),
    ],
)
def test_a_missing_photo_stays_missing(tmp_path, names, images, expected):
    assert located(tmp_path, names, images) == expected


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("/home/ana/shoot/1.png", "images/1.png"),
        ("/home/ana/set/cam1/1.png", "copy/cam1/1.png"),
        ("C:\\Users\\ana\\Photos\\1.png", "trip/1.png"),
        ("/data/upload/3/1.png", "images/batch/1.png"),
        ("https://example.org/shoot/1.png", "images/default/1.png"),
        ("CAM1/1.PNG", "cam1/1.png"),
        ("JPEGImages/1.png", "images/train/1.png"),
        ("1.0", "1.png"),
        ("/data/local-files/?d=1.png", "images/1.png"),
        ("/data/local-files/?d=photos%5C1.png", "images/1.png"),
        ("/data/upload/3/0a1b2c3d-1.png", "1.png"),
        ("https://example.org/1.png?signature=a/b", "1.png"),
    ],
)
def test_an_exports_own_paths_resolve(tmp_path, name, image):
    assert located(tmp_path, [name], [image]) == [image]


def test_lvis_names_its_images_by_address():
    [sample] = load("lvis-no-file-name").samples
    assert sample.path == SAMPLES / "lvis-no-file-name/val2017/000000000042.png"
    assert sample.annotations[0].box() == Box(8, 8, 16, 16)


def test_a_rotated_box_is_turned_about_its_centre():
    region = only_region("cvat-rotated-box")
    assert (region.box(), region.given_bbox) == (Box(28, 4, 8, 40), [12, 20, 40, 8])


def test_a_rotation_is_clockwise_and_gives_a_polygon(tmp_path):
    content = json.loads((SAMPLES / "cvat-rotated-box/instances_default.json").read_text())
    content["annotations"][0]["attributes"]["rotation"] = 45
    region = only_region(write_json(tmp_path / "instances.json", content))
    mask = segmentation_mask(region.segmentation, (64, 48)).to_array()
    assert (mask[34, 42], mask[14, 42]) == (True, False)


def test_an_angle_of_unknown_meaning_is_noted(tmp_path, caplog):
    region = only_region(table(tmp_path, "image,x,y,w,h,Angle\na.png,8,8,9,9,0.5"))
    assert region.note_within((64, 48)) == "its Angle of 0.5 is ignored"
    assert "its Angle of 0.5 is ignored" in caplog.text


def test_a_clipped_box_is_noted(caplog):
    region = only_region("clipped-box-unsaid")
    assert region.note_within((64, 48)) == "clipped to 8,8,56,40"
    assert region.note_within((97, 78)) is None  # a pixel of rounding
    assert "clipped to 8,8,56,40" in caplog.text
    assert "corners" not in caplog.text


@pytest.mark.parametrize("sizes_stated", [True, False])
def test_corners_in_a_coco_file_are_pointed_out(tmp_path, caplog, sizes_stated):
    content = json.loads((SAMPLES / "corners-in-coco/instances.json").read_text())
    if not sizes_stated:
        content["images"] = [{"id": 1, "file_name": "a.png"}]
    table(tmp_path, json.dumps(content), name="instances.json")
    first, _ = load(tmp_path, box_format="xyxy").samples[0].annotations
    assert (first.box(), caplog.text) == (Box(24, 16, 12, 12), "")
    load(tmp_path)
    assert "fit as corners; if they are corners, give --box-format xyxy" in caplog.text


def test_swapped_corners_are_named():
    assert str(attempt(only_region("swapped-corners").box)) == "box: xmax (8) is below xmin (24)"


def test_a_table_states_its_images_size():
    assert load("table-image-size").samples[0].size == (128, 96)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("image,x,y,w,h,Image Width,Image Height\na.png,8,8,9,9,128.0,96.0", (128, 96)),
        ("image,x1,y1,x2,y2,width,height\na.png,8,8,24,30,16,22", None),  # the box's own
        ("image,x1,y1,x2,y2,width,height\na.png,8,8,24,30,,", None),
    ],
)
def test_size_columns(tmp_path, text, size):
    assert load(table(tmp_path, text)).samples[0].size == size


def test_two_sizes_for_one_image_fail_that_image(tmp_path):
    rows = "image,x1,y1,x2,y2,width,height\na.png,8,8,24,30,64,48\na.png,8,8,24,30,640,480"
    with pytest.raises(InvalidInput, match="line 3: says 640 x 480"):
        load(table(tmp_path, rows)).samples[0].read()


def test_whole_numbers_as_pandas_writes_them(tmp_path):
    [sample] = load("ids-with-point").samples
    assert (sample.path.name, sample.annotations[0].id) == ("7.png", "1.0")
    assert sample.questions[0].answer == "1"
    assert only_region(table(tmp_path, "image,x,y,w,h,class\na.png,8,8,9,9,3.0")).category == "3"


def test_a_list_of_answers_is_kept():
    [question] = load("answers-list-dropped").samples[0].questions
    assert (question.answer, question.answers) == ("red", ("red",) * 10)


@pytest.mark.parametrize(
    "cell",
    [
        '"[""blue"", ""red"", ""red""]"',
        "\"['blue', 'red', 'red']\"",
        "['blue' 'red' 'red']",
        "\"[{'answer': 'blue'}, {'answer': 'red'}, {'answer': 'red'}]\"",
        "blue|red|red",
    ],
)
def test_answers_in_one_cell(tmp_path, cell):
    table(tmp_path, f"image,question,answers\na.png,What?,{cell}", name="questions.csv")
    [question] = load(tmp_path).samples[0].questions
    assert (question.answer, question.answers) == ("red", ("blue", "red", "red"))


@pytest.mark.parametrize("data", ["llava-questions", "llava-questions/questions.jsonl"])
def test_llava_questions(data):
    [question] = load(data).samples[0].questions
    assert (question.id, question.text) == (1, "What colour is the block?")


def test_a_text_column_beside_boxes_is_no_question(tmp_path):
    table(tmp_path, "image,x,y,w,h,text,label,LabelName\na.png,8,8,9,9,STOP,sign,/m/1")
    [sample] = load(tmp_path / "regions.csv").samples
    assert (sample.questions, sample.annotations[0].category) == ([], "sign")
    assert sample.annotations[0].extra == {"text": "STOP", "LabelName": "/m/1"}


@pytest.mark.parametrize("box_format", [None, "xyxy-normalised"])
def test_open_images(box_format):
    region = only_region("open-images-csv", box_format=box_format)
    assert (region.box(), region.category) == (Box(8, 12, 16, 12), "/m/block")
    assert region.is_crowd


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("name", "text", "box_format", "category"),
    [
        ("found.json", '[{"image_id": 1, "category_id": 3, "bbox": [8, 12, 16, 12]}]', None, "3"),
        (
            "found.csv",
            ",xmin,ymin,xmax,ymax,class,name,image\n0,8,12,24,24,0,dog,1.png",
            None,
            "dog",
        ),
        ("found.csv", "x,y,width,height,class,image_path\n16,18,16,12,dog,1.png", "cxcywh", "dog"),
        (
            "metadata.jsonl",
            '{"file_name": "1.png", "objects": {"bbox": [[8, 12, 16, 12]], "categories": [0]}}',
            "xywh",
            "0",
        ),
    ],
    ids=["COCO results", "YOLOv5", "Roboflow", "Hugging Face"],
)
def test_detectors_tables(tmp_path, named, name, text, box_format, category):
    table(tmp_path, text, ["1.png"], name)
    instances = tmp_path / name if named else None
    [sample] = load(tmp_path, instances=instances, box_format=box_format).samples
    [region] = sample.annotations
    assert (sample.name, region.category, region.box()) == ("1.png", category, Box(8, 12, 16, 12))


def test_roboflows_centres_are_not_taken_for_corners(tmp_path):
    with pytest.raises(InvalidInput, match="x and y are centres; give --box-format cxcywh"):
        load(table(tmp_path, "x,y,width,height,detection_id,image\n16,18,16,12,d,a.png"))


def test_the_names_of_single_things_are_no_classes(tmp_path):
    table(tmp_path, "image,x,y,w,h,class,name\na.png,8,8,9,9,0,Rex\na.png,8,8,9,9,0,Fido")
    assert load(tmp_path).categories == ["0"]


def coco_file(folder, region=(), image=(), categories=()):
    content = {
        "images": [{"id": 1, "file_name": "a.png", **dict(image)}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [8, 8, 9, 9], **dict(region)}],
        "categories": list(categories),
    }
    return write_json(folder / "instances.json", content)


def test_spaces_around_a_name_make_no_other_class(tmp_path):
    categories = [{"id": 1, "name": " dog "}, {"id": 2, "name": "dog"}]
    assert load(coco_file(tmp_path, categories=categories)).categories == ["dog"]
    table(
        tmp_path,
        '{"image": "a.png", "x": 8, "y": 8, "w": 9, "h": 9, "label": "dog "}',
        name="t.jsonl",
    )
    assert load(tmp_path / "t.jsonl").categories == ["dog"]


def test_run_lengths_as_data_frames_write_them():
    mask = segmentation_mask({"size": [48.0, "64"], "counts": [100.0, "20", 2952]}, (64, 48))
    assert mask.to_array().sum() == 20


def test_lvis_and_open_images_are_partly_labelled(tmp_path):
    assert load("open-images-csv").partly_labelled
    assert load(coco_file(tmp_path, image={"neg_category_ids": []})).partly_labelled
    assert not load(coco_file(tmp_path)).partly_labelled
    assert not load("table-image-size").partly_labelled


@pytest.mark.parametrize(
    ("fields", "is_crowd", "is_ignored"),
    [
        ({"iscrowd": 1, "ignore": 0}, True, False),
        ({"iscrowd": 1, "attributes": {"occluded": False}}, False, False),  # a mask of CVAT's
        ({"iscrowd": 1, "attributes": {"occluded": False, "is_crowd": True}}, True, False),
        ({"ignore": 1}, False, True),
    ],
)
def test_crowds_and_ignored_regions(tmp_path, fields, is_crowd, is_ignored):
    region = only_region(coco_file(tmp_path, fields))
    assert (region.is_crowd, region.is_ignored) == (is_crowd, is_ignored)


@pytest.mark.parametrize("root", ["garden-things", "brick"])
def test_roboflows_root_is_no_class(tmp_path, root):
    listed = [(root, "none"), ("brick", root), ("leaf", root), ("unused", "none")]
    categories = [
        {"id": number, "name": name, "supercategory": parent}
        for number, (name, parent) in enumerate(listed)
    ]
    dataset = load(coco_file(tmp_path, categories=categories))
    assert dataset.categories == ["brick", "leaf", "unused"]


def test_open_images_names_its_classes(tmp_path):
    rows = (SAMPLES / "open-images-csv/annotations/train-annotations-bbox.csv").read_text()
    table(tmp_path, rows, ["00ab12.png"], "boxes.csv")
    (tmp_path / "oidv7-class-descriptions.csv").write_text('/m/x,Dog\r\n/m/block,"Toy, block"\r\n')
    assert only_region(tmp_path).category == "Toy, block"


def test_polygons_of_fractions_are_scaled_with_their_boxes(tmp_path):
    row = {"image": "a.png", "bbox": [0, 0, 0.5, 0.5], "segmentation": [0, 0, 0.5, 0, 0.5, 0.5]}
    table(tmp_path, json.dumps(row), name="regions.jsonl")
    region = only_region(tmp_path, box_format="xywh-normalised")
    assert region.segmentation == [[0, 0, 32, 0, 32, 24]]


def test_a_point_has_the_unit_of_the_boxes():
    fractions, size = BoxFormat.parse("xywh-normalised"), (64, 48)
    assert fractions.point((0.5, 0.25), size) == Point(32, 12)
    assert fractions.point((30, 20), size) == Point(30, 20)
    assert BoxFormat.parse("xywh").point((0.5, 0.25), size) == Point(0.5, 0.25)
    assert BoxFormat().point((0, 1), size) == Point(0, 1)
    with pytest.raises(InvalidInput, match="give --box-format xywh-normalised"):
        BoxFormat().point((0.5, 0.25), size)


def test_a_programs_fractions_are_pointed_out(caplog):
    warn_of_fractions([Box(0, 0, 1, 1), Box(0.5, 0.5, 20, 20), Point(0, 0)])
    assert not caplog.text
    warn_of_fractions([Box(0.1, 0.2, 0.5, 0.5)])
    assert "multiply fractions" in caplog.text


@pytest.mark.parametrize("stray", ["nan,0.2,0.3,0.4", "4,5,6,7"])
def test_a_stray_row_does_not_turn_fractions_into_pixels(tmp_path, stray):
    rows = f"a,x,{stray}\n" + "a,x,0.125,0.25,0.375,0.5\n" * 2
    with pytest.raises(InvalidInput, match="give --box-format xyxy-normalised"):
        load(table(tmp_path, f"image,label,xmin,ymin,xmax,ymax\n{rows}"))
    [sample] = load(table(tmp_path, f"ImageID,LabelName,XMin,YMin,XMax,YMax\n{rows}")).samples
    assert sample.annotations[1].box() == Box(8, 12, 16, 12)


def test_caption_says_that_it_clips_a_box(cli, tmp_path):
    (tmp_path / "a.png").write_bytes(png(size=(64, 48)))
    model = "--model", "examples.colour_captioner:ColourCaptioner"
    code, _, logged = cli("caption", tmp_path / "a.png", "--box", "8,8,90,70", *model)
    assert (code, "clipped to 8,8,56,40" in logged) == (0, True)
