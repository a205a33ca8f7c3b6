"""YOLO, Pascal VOC, labelme, CVAT and SAM, and folders whose labels cannot be read."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere import Box, InvalidInput
from lookhere.datasets import DataFiles, load_dataset
from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.yolo_rows import row_format
from lookhere.errors import attempt
from lookhere.stored.outputs import Output
from tests.support.data import blocks, png, turned
from tests.support.needs import need_coco

SAMPLES = Path(__file__).parent / "samples"
BOX = Box(8, 12, 16, 12)
ROW = "0 0.25 0.375 0.25 0.25\n"
BNDBOX = "<bndbox><xmin>8</xmin><ymin>12</ymin><xmax>24</xmax><ymax>24</ymax></bndbox>"
CVAT_BOX = '<box label="café" xtl="8" ytl="12" xbr="24" ybr="24"/>'


def voc(*objects, name="a.png"):
    listed = "".join(
        f"<object>\n<name>café</name>{each}</object>\n" for each in objects or [BNDBOX]
    )
    size = "<size><width>64</width><height>48</height></size>"
    head = '<?xml version="1.0" encoding="utf-8"?>\n'
    return f"{head}<annotation>\n<filename>{name}</filename>{size}{listed}</annotation>"


def cvat(shapes=CVAT_BOX):
    image = f'<image id="0" name="a.png" width="64" height="48">\n{shapes}</image>'
    return f"<annotations>\n<version>1.1</version>{image}</annotations>"


def labelme(kind="rectangle", points=((24, 24), (8, 12))):
    shape = {"label": "café", "points": points, "shape_type": kind}
    content = {"shapes": [shape], "imagePath": "..\\images\\a.png"}
    return json.dumps(content, indent=1, ensure_ascii=False)


def label_studio(**shape):
    shape = shape or {"x": 12.5, "y": 25, "width": 25, "height": 25, "rotation": 0}
    common = {"id": "k", "from_name": "box", "original_width": 64, "original_height": 48}
    results = [{**common, "value": shape}, {**common, "value": {"labels": ["café"]}}]
    results.append({"from_name": "weather", "value": {"choices": ["rain"]}})
    annotations = [{"result": results}, {"result": [], "was_cancelled": True}]
    task = {"data": {"photo": "/data/upload/1/0a1b2c3d-a.png"}, "annotations": annotations}
    return json.dumps([task], indent=1, ensure_ascii=False)


def write(folder, files, encoding="utf-8"):
    """A name with no text is an image."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png(size=(64, 48)) if text is None else text.encode(encoding))
    return folder


def load(path, **options):
    return load_dataset(DataFiles(path, **options))


def regions(path, **options):
    samples = load(path, **options).samples
    return [(s.id, each.category, attempt(each.box)) for s in samples for each in s.annotations]


def only_region(folder, files):
    [sample] = load(write(folder, {"a.png": None, **files})).samples
    [region] = sample.annotations
    return region


FORMATS = {
    "yolo": {"labels/a.txt": ROW, "data.yaml": "names:\n  0: café\n"},
    "darknet": {"images/a.txt": ROW, "images/classes.txt": "café\n"},
    "voc": {"Annotations/a.xml": voc()},
    "cvat": {"annotations.xml": cvat()},
    "labelme": {"json/a.json": labelme()},
    "label-studio": {"project-1.json": label_studio()},
    "result": {"result.json": label_studio()},
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("encoding", "line_end", "case"),
    [
        ("utf-8", "\n", str),
        ("utf-8-sig", "\r\n", str.upper),
        ("utf-16", "\r\n", str),
        ("cp1252", "\r", str),
    ],
)
def test_each_format_however_it_was_saved(tmp_path, format, encoding, line_end, case):
    files = {case(name): text.replace("\n", line_end) for name, text in FORMATS[format].items()}
    write(tmp_path, {"images/a.png": None, **files}, encoding)
    assert regions(tmp_path) == [("a.png", "café", BOX)]
    assert load(tmp_path).categories == ["café"]


def test_the_samples():
    assert regions(SAMPLES / "labelme-folder") == [("a.png", "block", Box(8, 8, 16, 16))]
    [sample] = load(SAMPLES / "sam-mask-list").samples
    [mask] = sample.annotations
    assert (sample.size, mask.box(), mask.extra["predicted_iou"]) == (
        (64, 48),
        Box(8, 8, 16, 16),
        0.9,
    )
    assert segmentation_mask(mask.segmentation, (64, 48)).to_array().sum() == 256


@pytest.mark.parametrize(
    ("row", "score", "pixels"),
    [
        ("\n 0\t0.25\t.375  2.5e-1 0.25 \n\n", None, None),
        ("0,0.25,0.375,0.25,0.25", None, None),
        ("0, 0.25, 0.375, 0.25, 0.25", None, None),
        ("0;0,25;0,375;0,25;0,25", None, None),
        ("0 0,25 0,375 0,25 0,25", None, None),
        ("0.0 0.25 0.375 0.25 0.25 0.9", 0.9, None),
        ("0 0.125 0.25 0.375 0.25 0.375 0.5 0.125 0.5", None, 192),
        ("0 0.125 0.25 0.375 0.25 0.375 0.5 0.125 0.5 0.9", 0.9, 192),
    ],
)
def test_yolo_rows(tmp_path, row, score, pixels):
    region = only_region(tmp_path, {"a.txt": row, "data.yaml": "names: [no]"})
    assert (region.category, region.box(), region.extra.get("score")) == ("no", BOX, score)
    assert region.given_bbox == [0.25, 0.375, 0.25, 0.25]
    outline = region.segmentation
    assert (outline and segmentation_mask(outline, (64, 48)).to_array().sum()) == pixels


def test_yolo_keypoints_are_no_polygon(tmp_path):
    files = {
        "a.txt": ROW.strip() + " 0.9 0.9 0.1 0.1",
        "data.yaml": "kpt_shape: [2, 2]\nnames: [a]",
    }
    assert only_region(tmp_path, files).box() == BOX


POSE = "0 0.25 0.375 0.25 0.25 0.2 0.3 {} 0.3 0.45 {} 0.25 0.35 {}"


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": POSE.format(2, 1, 2)},
        {"a.txt": POSE.format(0.98, 0.9, 0.5)},
        {"a.txt": POSE.format(0.98, 0.9, 0.5) + " 0 0 0.1 0.87 3"},
        {"a.txt": (POSE.format("", "", "") + "\n") * 10},
        {
            "labels/a.txt": ROW.strip() + " 0.9 0.9 0.1 0.1",
            "labels/classes.txt": "dog",
            "data.yaml": "kpt_shape: [2, 2]\nnames: [dog]",
        },
    ],
    ids=["flags", "confidences", "hidden point, score and track", "bare", "nearer names"],
)
def test_keypoints_are_known_without_being_stated(tmp_path, files):
    [sample] = load(write(tmp_path, {"a.png": None, **files})).samples
    assert {(region.box(), region.segmentation) for region in sample.annotations} == {(BOX, None)}


TRIANGLE = "0 0.125 0.25 0.375 0.25 0.375 0.5"


@pytest.mark.parametrize(
    ("rows", "extras"),
    [
        ([f"{ROW[:-1]} 0.9 1"], [{"score": 0.9, "track_id": 1}]),
        ([f"{ROW[:-1]} 1", f"{ROW[:-1]} 7"], [{"track_id": 1}, {"track_id": 7}]),
        ([f"{ROW[:-1]} 1", f"{ROW[:-1]} 0.5"], [{"score": 1}, {"score": 0.5}]),
        (
            [f"{TRIANGLE} 0.9 1", f"{TRIANGLE} 2", f"{TRIANGLE} 0.8"],
            [{"score": 0.9, "track_id": 1}, {"track_id": 2}, {"score": 0.8}],
        ),
    ],
)
def test_track_ids_are_no_corners_and_no_scores(tmp_path, rows, extras):
    files = {f"{number}.txt": row for number, row in enumerate(rows)}
    write(tmp_path, files | {name.replace("txt", "png"): None for name in files})
    found = [region for sample in load(tmp_path).samples for region in sample.annotations]
    assert [(region.box(), region.extra) for region in found] == [(BOX, extra) for extra in extras]


def test_real_outlines_are_not_taken_for_keypoints(tmp_path):
    samples = [sample for sample in load(need_coco()).samples if sample.size]
    taken = []
    for sample in samples:
        for region in sample.annotations[:2]:
            if region.segmentation and isinstance(region.segmentation, list):
                points = np.reshape(region.segmentation[0], (-1, 2)) / sample.size
                (tmp_path / "a.txt").write_text("0 " + " ".join(f"{v:g}" for v in points.flat))
                taken.append(row_format([tmp_path / "a.txt"]).keypoints)
    assert len(taken) > 100
    assert np.mean(taken) < 0.005  # each alone, which is the hardest case


def test_a_polygon_may_end_on_the_edge(tmp_path):
    write(tmp_path, {"a.png": None, "a.txt": f"0 0 0 1 0 1 1\n{TRIANGLE} 0.125 0.5"})
    assert [box for _, _, box in regions(tmp_path)] == [Box(0, 0, 64, 48), BOX]


def test_yolo_fractions_are_of_the_upright_photo(tmp_path):
    (write(tmp_path, {"a.txt": ROW}) / "a.jpg").write_bytes(turned(blocks(size=(48, 64)), 6))
    assert regions(tmp_path) == [("a.jpg", "0", BOX)]


def test_a_bad_yolo_row_fails_alone(tmp_path):
    rows = f"0 0.5\n7 0.5 0.5 0.1 0.1\n0 8 8 16 16\n0 0.5 x 0.1 0.1\n{ROW}"
    write(tmp_path, {"a.png": None, "a.txt": rows, "b.png": None, "b.txt": ROW, "x.names": "dog"})
    *bad, good, _ = (box for _, _, box in regions(tmp_path))
    causes = ("has 2 values", "class 7 is not in", "has numbers that are not fr", "lacks a coord")
    for line, (error, cause) in enumerate(zip(bad, causes, strict=True), 1):
        assert f"a.txt, line {line}: {cause}" in str(error)
    assert good == BOX


@pytest.mark.parametrize("place", ["{kind}/{split}", "{split}/{kind}", "{split}_{kind}"])
def test_splits_keep_their_own_photos(tmp_path, place):
    files = {"data.yaml": "names: [dog, cat]"}
    for number, split in enumerate(("train", "valid")):
        files[place.format(kind="images", split=split) + "/1.png"] = None
        files[place.format(kind="labels", split=split) + "/1.txt"] = f"{number}{ROW[1:]}"
    files[place.format(kind="images", split="train") + "/2.png"] = None
    files[place.format(kind="labels", split="valid") + "/2.txt"] = f"1{ROW[1:]}"
    write(tmp_path, files)

    def found(data, **options):
        return [
            (each.category, sample.file_size and "train" in str(sample.path.relative_to(tmp_path)))
            for sample in load(data, **options).samples
            for each in sample.annotations
        ]

    everything = [("dog", True), ("cat", False), ("cat", None)]
    assert found(tmp_path) == found(tmp_path / "data.yaml") == everything
    assert found(tmp_path, split="val") == found(tmp_path, split="valid") == everything[1:]
    labels = tmp_path / place.format(kind="labels", split="valid")
    assert found(tmp_path, instances=labels) == everything[1:]


def test_the_voc_layout(tmp_path):
    files = {"ImageSets/Main/val.txt": "b\n", "SegmentationClass/a.png": None}
    for name in "ab":
        files |= {f"JPEGImages/{name}.jpg": None, f"Annotations/{name}.xml": voc(name="old.jpg")}
    write(tmp_path, files)
    assert regions(tmp_path) == [(f"JPEGImages/{name}.jpg", "café", BOX) for name in "ab"]
    assert regions(tmp_path, split="val") == regions(tmp_path / "Annotations/b.xml")
    assert load(tmp_path).samples[0].size == (64, 48)


def test_a_bad_voc_object_fails_alone(tmp_path):
    part = f"<part><name>head</name>{BNDBOX.replace('24', '14')}</part><difficult>1</difficult>"
    write(tmp_path, {"a.png": None, "a.xml": voc(BNDBOX.replace(">8<", ">30<"), "", part + BNDBOX)})
    swapped, empty, good = load(tmp_path).samples[0].annotations
    assert "a.xml, object 1: xmax must be greater than xmin" in str(attempt(swapped.box))
    assert "a.xml, object 2: lacks a coordinate" in str(attempt(empty.box))
    assert (good.box(), good.extra, good.is_ignored) == (BOX, {"difficult": "1"}, True)


def test_labelmes_groups_are_one_thing_and_ignore_is_no_class(tmp_path):
    shapes = [
        {"label": "sofa", "group_id": 0, "points": [[8, 12], [12, 12], [12, 24], [8, 24]]},
        {"label": "cat", "group_id": 0, "points": [[1, 1], [5, 1], [5, 5]]},
        {"label": "sofa", "group_id": 0, "points": [[20, 12], [24, 24]], "shape_type": "rectangle"},
        {"label": "cat", "group_id": None, "points": [[1, 1], [5, 1], [5, 5]]},
        {"label": "__ignore__", "points": [[1, 1], [5, 1], [5, 5]]},
    ]
    write(tmp_path, {"a.png": None, "a.json": json.dumps({"shapes": shapes, "imagePath": "a.png"})})
    dataset = load(tmp_path)
    sofa, *cats, ignored = dataset.samples[0].annotations
    assert (sofa.box(), len(cats), dataset.categories) == (BOX, 2, ["sofa", "cat"])
    assert segmentation_mask(sofa.segmentation, (64, 48)).to_array().sum() == 2 * 4 * 12
    assert (sofa.is_ignored, ignored.is_ignored, ignored.category) == (False, True, None)


TURN = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
ROBNDBOX = "<robndbox><cx>16</cx><cy>18</cy><w>16</w><h>12</h><angle>1.57079633</angle></robndbox>"


@pytest.mark.parametrize(
    ("name", "text", "box"),
    [
        ("a.xml", voc(BNDBOX + TURN), Box(10, 10, 12, 16)),
        ("a.xml", voc(ROBNDBOX), Box(10, 10, 12, 16)),
        ("x.xml", cvat(CVAT_BOX.replace("/>", ' rotation="90"/>')), Box(10, 10, 12, 16)),
        ("x.xml", cvat('<tag label="day"/><polygon label="a" points="8,12;24,12;24,24"/>'), BOX),
        ("x.xml", cvat('<ellipse label="a" cx="16" cy="18" rx="8" ry="6"/>'), BOX),
        ("a.json", labelme("polygon", [[8, 12], [24, 12], [24, 24]]), BOX),
        ("a.json", labelme("circle", [[16, 18], [19, 22]]), Box(11, 13, 10, 10)),
        ("x.json", label_studio(points=[[12.5, 25], [37.5, 25], [37.5, 50]]), BOX),
        ("x.json", label_studio(x=25, y=37.5, radiusX=12.5, radiusY=12.5), BOX),
        ("x.json", label_studio(x=25, y=25, width=25, height=25, rotation=90), Box(4, 12, 12, 16)),
    ],
    ids=range(10),
)
def test_shapes_have_a_box_and_an_outline(tmp_path, name, text, box):
    region = only_region(tmp_path, {name: text})
    assert region.box() == box
    area = segmentation_mask(region.segmentation, (64, 48)).to_array().sum()
    assert 0.4 <= area / (box.width * box.height) <= 1


def test_a_shape_that_is_not_read_is_an_error_of_its_own(tmp_path):
    shapes = '<cuboid label="a"/><points label="a" points="3,4"/>'
    cuboid, point = regions(write(tmp_path, {"a.png": None, "annotations.xml": cvat(shapes)}))
    assert "shape 1: is a cuboid, which is not read" in str(cuboid[2])
    assert "shape 2: is a point or a straight line" in str(point[2])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"label_2/a.txt": "Car 0.00 0 -1.58 587 173 614 200 1.65 1.67 3.64"}, r"a\.txt: seems"),
        ({"a.txt": "10 10 50 10 50 40 10 40 plane 0"}, r"a\.txt: seems to hold labels"),
        ({"a.txt": "0 8 12 16 12"}, r"a\.txt: seems to hold labels"),
        ({"boxes.csv": "a.png,8,12,24,24,dog"}, r"boxes\.csv: seems to hold labels"),
        ({"train.txt": "a.png 8,12,24,24,0"}, r"train\.txt: seems to hold labels"),
        ({"via.json": '{"a": {"regions": [{"shape_attributes": {}}]}}'}, r"via\.json: seems"),
        ({"x/y/coco.json": '{"images": [], "annotations": [{"bbox": []}]}'}, r"coco\.json: seems"),
        (
            {"q.jsonl": '// ours\n{"image": "a.png", "question_id": 1, "text": "?"}'},
            "line 1: is not",
        ),
        ({"a.json": '[{"name": "dog", "box": {"x1": 8, "y1": 12}}]'}, r"a\.json: seems"),
        ({"a.json": '{"predictions": [{"x": 8, "y": 12}]}'}, r"a\.json: seems"),
        ({"s.ndjson": '{"file": "a.png", "annotations": {"boxes": [[0, 1]]}}'}, "ndjson: seems"),
        ({"gt/gt.txt": "1,1,912,484,97,109,0,7,1"}, r"gt\.txt: seems"),
        ({"faces.txt": "a.png\n1\n449 330 122 149 0 0 0"}, r"faces\.txt: seems"),
        ({"p.csv": 'id,image,label\n1,a.png,"[{""rectanglelabels"":[]}]"'}, r"p\.csv: seems"),
        ({"via.csv": "filename,region_id,region_shape_attributes\na.png,0,{}"}, "csv: seems"),
        ({"labels.xlsx": ""}, r"labels\.xlsx: seems to hold labels"),
        ({"masks/a.png": None}, r"masks/a\.png: looks like a mask"),
        ({"a.txt": ROW, "a.xml": voc()}, r"YOLO labels \(a.txt\) and Pascal VOC labels"),
        ({"a.txt": ROW, "labels/a.txt": ROW}, r"labels/a\.txt: labels .*a\.png, as .*a\.txt does"),
        ({"a.xml": voc(), "b.png": None, "b.xml": "<annot"}, r"b\.xml: is not valid XML"),
        ({"v.xml": "<annotations><track/></annotations>"}, "export it as 'CVAT for images'"),
    ],
)
def test_labels_are_never_passed_over(tmp_path, files, message):
    write(tmp_path, {"a.png": None, **files})
    with pytest.raises(InvalidInput, match=message):
        load(tmp_path)
    assert not load(None, images=tmp_path).has_instances


def test_one_of_two_formats_can_be_chosen(tmp_path):
    write(tmp_path, {"a.png": None, "a.txt": ROW, "a.xml": voc()})
    assert regions(tmp_path, instances=tmp_path / "*.xml") == [("a.png", "café", BOX)]


@pytest.mark.parametrize("text", ['[{"image_id": 1, "bbox": [1, 2, 3, 4]}]', '{"box": [1, 2]}'])
def test_a_detectors_output_is_named_and_does_not_block_the_labels(tmp_path, caplog, text):
    write(tmp_path, {"a.png": None, "a.txt": ROW, "runs/predictions.json": text})
    assert regions(tmp_path) == [("a.png", "0", BOX)]
    assert "predictions.json seems to hold labels too" in caplog.text


def test_labels_beside_those_that_are_read_are_named(tmp_path, caplog):
    write(tmp_path, {"a.png": None, "a.txt": ROW, "questions.csv": "image,question\na.png,What?"})
    assert load(tmp_path).samples[0].questions
    assert "a.txt holds YOLO labels, but questions.csv is read instead" in caplog.text


def test_other_files_leave_a_folder_plain(tmp_path):
    digest = load(write(tmp_path, {"a.png": None})).digest
    others = {
        "a.txt": "A dog, 2 cats and 3 birds in 2019",
        "a.json": '{"title": "a", "geoData": {"coordinates": [1, 2]}}',
        "a.xml": "<xmpmeta><Rating>5</Rating></xmpmeta>",
        "poses.txt": "1 0.1 0.2 0.3 0.4 0.5",
        "metadata.csv": "file,width,height,iso\na.png,64,48,100",
        "out.jsonl": '{"image_id": "a.png", "bbox": [1, 2, 3, 4]}',
        "out.jsonl.manifest.json": '{"lookhere_version": "0.1.0", "questions": 1}',
    }
    assert load(write(tmp_path, others)).digest == digest


@pytest.mark.parametrize("labels", [{}, {"a.txt": ROW}])
def test_our_own_outputs_are_neither_labels_nor_photos(tmp_path, caplog, labels):
    before = load(write(tmp_path, {"a.png": None, **labels}))
    coco = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [{"bbox": [1, 2, 3, 4]}]}
    Output(tmp_path / "out.json", "export").write(json.dumps(coco))
    Output(tmp_path / "regions.csv", "export").write("image,x,y,w,h\na.png,1,2,3,4")
    Output(tmp_path / "a.jpg", "overlay").write(png())
    lines = '{"image_id": "a.png", "bbox": [1, 2, 3, 4]}'
    manifest = '{"lookhere_version": "0.1.0"}'
    write(tmp_path, {"regions.jsonl": lines, "regions.jsonl.manifest.json": manifest})
    assert load(tmp_path) == before
    assert ("out.json is lookhere's own output" in caplog.text) == (not labels)
    assert regions(tmp_path / "regions.csv") == [("a.png", None, Box(1, 2, 3, 4))]


def test_the_digest_follows_labels_and_names(tmp_path):
    changes = ({"a.png": None, "a.txt": ROW}, {"classes.txt": "dog"}, {"a.txt": ROW * 2})
    assert len({load(write(tmp_path, files)).digest for files in changes}) == 3


@given(
    st.sampled_from(list(FORMATS)), st.integers(0, 300), st.text('01.,-e<>"[]{}:\n n', max_size=3)
)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, format, place, junk):
    for name, text in FORMATS[format].items():
        at = place % len(text)
        damaged = {**FORMATS[format], name: text[:at] + junk + text[at + 2 :], "images/a.png": None}
        outcome = attempt(regions, write(tmp_path / format, damaged))
        assert isinstance(outcome, list) or format in str(outcome) or name in str(outcome)
