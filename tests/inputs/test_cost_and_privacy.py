"""Label files cost no more than their size, and keep other files and local paths to themselves."""

import json
import os

import pytest

from lookhere import InvalidInput
from lookhere.datasets import image_folder, yolo_config
from lookhere.datasets.text_file import MAX_SET_BYTES, MAX_TEXT_BYTES, MAX_YAML_BYTES, read_text
from lookhere.errors import LimitExceeded, attempt
from tests.inputs.test_label_formats import BOX, ROW, cvat, labelme, load, regions, voc, write

YOLO = {"a.png": None, "a.txt": ROW}


def alias_bomb(levels):
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(levels)]
    return "\n".join(["a0: &a0 dog", *lines, f"names: [*a{levels}]"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({**YOLO, "data.yaml": alias_bomb(6)}, "over 8 aliases"),
        ({**YOLO, "data.yaml": "names: &a [*a]"}, "cannot be read as YAML"),
        ({**YOLO, "data.yaml": "names: [[dog]]"}, "must be a list of names"),
        ({**YOLO, "data.yaml": f"names:\n  ? {'9' * 5000}\n  : dog"}, "must be a list of names"),
        ({"a.xml": voc().replace("?>", '?><!DOCTYPE a [<!ENTITY e "dog">]>')}, "has a DOCTYPE"),
        ({"a.xml": '<!DOCTYPE a [<!ATTLIST box b CDATA "c">]>' + cvat()}, "has a DOCTYPE"),
    ],
    ids=range(6),
)
def test_files_that_expand_are_refused(tmp_path, files, message):
    with pytest.raises(InvalidInput, match=message):
        load(write(tmp_path, files))


def test_ordinary_aliases_and_other_programs_yaml_are_no_obstacle(tmp_path):
    files = {"set.yaml": "a: &a [dog]\nnames: *a", "compose.yml": "a: &a b\n" + "c: *a\n" * 20}
    assert regions(write(tmp_path, YOLO | files)) == [("a.png", "dog", BOX)]


@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [
        ("data.yaml", "names: [dog]\n", MAX_YAML_BYTES),
        ("a.txt", ROW, MAX_TEXT_BYTES),
        ("classes.txt", "dog\n", MAX_TEXT_BYTES),
        ("instances.json", "{", MAX_SET_BYTES),
        ("unusual.json", "{", MAX_SET_BYTES),
        ("regions.csv", "image,x,y,w,h\n", MAX_SET_BYTES),
    ],
)
def test_an_oversized_file_is_refused_unread(tmp_path, name, start, limit):
    write(tmp_path, {**YOLO, name: start})
    os.truncate(tmp_path / name, limit + 1)  # sparse: it takes no room
    with pytest.raises(LimitExceeded, match=f"{name}: .* over the limit of {limit:,}"):
        load(tmp_path)


def test_a_file_with_no_end_is_not_read_for_ever(tmp_path):
    (tmp_path / "classes.txt").symlink_to("/dev/zero")
    with pytest.raises(LimitExceeded):
        read_text(tmp_path / "classes.txt")
    os.mkfifo(tmp_path / "a.png")
    [sample] = load(write(tmp_path, {"regions.csv": "image,x,y,w,h\na.png,8,8,9,9"})).samples
    assert "no such file" in str(attempt(sample.read))


def count_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or function(*given))
    return calls


@pytest.mark.parametrize("form", ["yolo", "table"])
def test_work_grows_linearly_when_folders_repeat_names(tmp_path, monkeypatch, form):
    places = count_calls(monkeypatch, image_folder, "place_of")
    parsed = count_calls(monkeypatch, yolo_config, "_read_yaml")
    work = []
    for count in (20, 80):
        frames = [f"seq{number}/cam/0" for number in range(count)]
        files = {f"images/{frame}.png": None for frame in frames[::2]}  # half are missing
        if form == "yolo":
            files |= {f"labels/{frame}.txt": ROW for frame in frames} | {"data.yaml": "names: [a]"}
        else:
            rows = "".join(f"\n/mnt/{frame}.png,8,8,9,9" for frame in frames)
            files["regions.csv"] = f"image,x,y,w,h{rows}"
        places.clear()
        samples = load(write(tmp_path / str(count), files)).samples
        assert {s.name for s in samples if s.file_size} == {f"{f}.png" for f in frames[::2]}
        work.append(len(places))
    assert work[1] < 5 * work[0]
    assert len(parsed) <= 2


def table_of(folder, name):
    return write(folder, {"regions.csv": f"image,x,y,w,h\n{name},8,8,9,9"})


@pytest.mark.parametrize("name", ["{home}/private/a.png", "../private/a.png"])
def test_a_photo_outside_the_data_set_is_marked_and_said(tmp_path, caplog, name):
    write(tmp_path, {"private/a.png": None})
    data = table_of(tmp_path / "set", name.format(home=tmp_path))
    [sample] = load(data, images=tmp_path / "private").samples
    assert (sample.outside, sample.name, caplog.text) == (False, "a.png", "")
    [sample] = load(data).samples
    assert (sample.outside, sample.name, bool(sample.read())) == (True, "a.png", True)
    assert "1 images lie outside the data set" in caplog.text


@pytest.mark.parametrize(
    ("name", "outside"),
    [
        ("day/a.png", False),
        ("{home}/set/images/day/a.png", False),
        ("{home}/disk/photos/day/a.png", False),
        ("../private/b.png", True),  # through the link, this is not in set/
    ],
)
def test_a_linked_folder_is_inside_but_not_what_is_beside_it(tmp_path, name, outside):
    write(tmp_path, {"disk/photos/day/a.png": None, "disk/private/b.png": None})
    data = table_of(tmp_path / "set", name.format(home=tmp_path))
    (data / "images").symlink_to(tmp_path / "disk/photos")
    [sample] = load(data).samples
    assert (sample.outside, sample.name) == (outside, "b.png" if outside else "day/a.png")


ORPHAN = {"images": [], "annotations": [{"id": 1, "image_id": 9, "bbox": [8, 8, 9, 9]}]}


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": ROW + "7 0.5 0.5 0.1 0.1", "classes.txt": "dog"},
        {"a.txt": ROW, "a.jpg": None},
        {"a.txt": ROW, "labels/gone.txt": ROW},
        {"a.xml": voc("")},
        {"all.xml": cvat('<cuboid label="a"/>')},
        {"a.json": labelme("point", [[1, 2]])},
        {"instances.json": json.dumps(ORPHAN)},
        {"regions.csv": "image,x,y,w,h\n/home/ana/gone.png,8,8,9,9"},
        {"regions.csv": "image,x,y,w,h,imgw,imgh\na.png,8,8,9,9,64,48\na.png,8,8,9,9,32,24"},
    ],
    ids=range(9),
)
def test_errors_that_reach_results_hold_no_local_path(tmp_path, files):
    outcomes = []
    for sample in load(write(tmp_path, {"a.png": None, **files})).samples:
        outcomes += [attempt(sample.read), *(attempt(region.box) for region in sample.annotations)]
    errors = [str(outcome) for outcome in outcomes if isinstance(outcome, InvalidInput)]
    assert errors
    assert not any(tmp_path.name in error or "/home" in error for error in errors)
