import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere import Box, InvalidInput
from lookhere.datasets import DataFiles, load_dataset
from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.text_file import read_text
from lookhere.errors import attempt
from tests.support.data import blocks, png, turned, write_json
from tests.support.needs import need_coco


def coco(file_name="a.png", image_id=1, bbox=(1, 2, 30, 40), **image):
    return {
        "images": [{"id": image_id, "file_name": file_name, **image}],
        "annotations": [{"id": 5, "image_id": image_id, "category_id": 0, "bbox": bbox}],
        "categories": [{"id": 0, "name": "dog"}],
    }


def put_image(path, data=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data or png())
    return path


def load(folder, **options):
    return load_dataset(DataFiles(folder, **options))


@pytest.mark.parametrize(
    ("labels", "named", "actual", "split"),
    [
        ("instances.json", "a.png", "images/a.png", None),
        ("annotations/instances_default.json", "a.png", "images/default/a.png", None),  # CVAT
        ("result.json", "/data/upload/3/9f-my%20a.png", "images/9f-my a.png", None),  # Label Studio
        ("valid/_annotations.coco.json", "a.png", "valid/a.png", "valid"),  # Roboflow
        ("annotations/instances_val2014.json", "a.png", "val2014/a.png", "val2014"),
        ("annotations/instances_val2014.json", "a.png", "images/val2014/a.png", "val2014"),
        ("annotations.json", "C:\\photos\\A.PNG", "a.png", None),
        ("My Labels.JSON", "caf\u00e9.png", "images/cafe\u0301.png", None),
        ("instances.json", "images/night/a.png", "images/night/a.png", None),
    ],
)
def test_coco_as_tools_lay_it_out(tmp_path, labels, named, actual, split):
    write_json(tmp_path / labels, coco(named))
    put_image(tmp_path / actual)
    if split or "night" in actual:
        put_image(tmp_path / "images" / "train2014" / "a.png", png(1))
    [sample] = load(tmp_path, split=split).samples
    assert sample.path == tmp_path / actual
    assert [(a.id, a.category, a.box()) for a in sample.annotations] == [
        (5, "dog", Box(1, 2, 30, 40))
    ]


@pytest.mark.parametrize(
    "names",
    [
        ("train/_annotations.coco.json", "valid/_annotations.coco.json"),
        ("instances_train2014.json", "instances_val2014.json"),
    ],
)
def test_several_splits_need_a_choice(tmp_path, names):
    for name in names:
        write_json(tmp_path / name, coco())
    with pytest.raises(InvalidInput, match=r"train.*val.*--split"):
        load(tmp_path)


def test_ids_match_by_their_text_and_are_kept_as_written(tmp_path):
    content = coco(image_id="img_7", bbox=["1", "2", "30.5", "40"], width="160", height=120.0)
    content["images"].append({"id": 8, "file_name": "b.png"})
    content["annotations"].append({"id": "x", "image_id": "8", "category_id": "0", "bbox": []})
    first, second = load(write_json(tmp_path / "instances.json", content)).samples
    assert (first.id, first.size, first.annotations[0].box().width) == ("img_7", (160, 120), 30.5)
    assert (second.id, second.annotations[0].id, second.annotations[0].category) == (8, "x", "dog")


def test_a_region_of_an_unlisted_image_fails_alone(tmp_path):
    content = coco()
    content["annotations"].append({"id": 6, "image_id": 99, "bbox": [0, 0, 9, 9]})
    _, orphan = load(write_json(tmp_path / "instances.json", content)).samples
    with pytest.raises(InvalidInput, match=r"annotations\[1\]: image_id 99 is not among"):
        orphan.read()


def test_fractions_are_never_taken_for_pixels(tmp_path):
    write_json(tmp_path / "instances.json", coco(bbox=[0.25, 0.5, 0.5, 0.25]))
    put_image(tmp_path / "a.png")
    with pytest.raises(InvalidInput, match="--box-format xywh-normalised"):
        load(tmp_path)
    [sample] = load(tmp_path, box_format="xywh-normalised").samples
    assert sample.annotations[0].box() == Box(40, 60, 80, 30)


def test_a_turned_photo_is_read_upright_unless_the_stored_frame_is_chosen(tmp_path):
    from lookhere_eval.jobs.fan_out import checked_size

    data = turned(blocks(size=(40, 20)), 6)
    put_image(tmp_path / "a.jpg", data)
    content = coco("a.jpg", bbox=[0, 0, 10, 5], width=40, height=20)
    content["annotations"][0]["segmentation"] = [[0, 0, 10, 0, 10, 5, 0, 5]]
    write_json(tmp_path / "instances.json", content)
    with pytest.raises(InvalidInput, match=r"a\.jpg is 20 x 40.* says 40 x 20.*--frame stored"):
        checked_size(load(tmp_path).samples[0], data)
    [sample] = load(tmp_path, stored_frame=True).samples
    assert checked_size(sample, data) == (20, 40)
    assert sample.annotations[0].box() == Box(15, 0, 5, 10)
    mask = segmentation_mask(sample.annotations[0].segmentation, (20, 40)).to_array()
    assert mask.sum() == mask[:10, 15:].sum() == 50


@pytest.mark.parametrize("prefix", ["", "v2_"])
@pytest.mark.parametrize("ten_answers", [False, True])
def test_official_vqa_files(tmp_path, prefix, ten_answers):
    image = put_image(tmp_path / "val2014" / "COCO_val2014_000000000042.jpg")
    asked = {"question_id": 420, "image_id": 42, "question": "这是什么"}
    given = [{"answer": "cat"}] * 3 + [{"answer": "dog"}] * 7
    label = {"answers": given} if ten_answers else {"multiple_choice_answer": "dog"}
    write_json(
        tmp_path / f"{prefix}OpenEnded_mscoco_val2014_questions.json", {"questions": [asked]}
    )
    write_json(
        tmp_path / f"{prefix}mscoco_val2014_annotations.json", {"annotations": [asked | label]}
    )
    [sample] = load(tmp_path, split="val2014").samples
    [question] = sample.questions
    assert (sample.path, question.text, question.answer) == (image, "这是什么", "dog")
    assert len(question.answers) == 10 * ten_answers


def test_a_plain_folder_lists_its_images(tmp_path):
    for name in ("b.JPG", "trip/a.heic", "._b.JPG", "notes.txt", ".thumbnails/c.png"):
        put_image(tmp_path / name)
    assert [sample.id for sample in load(tmp_path).samples] == ["b.JPG", "trip/a.heic"]


PLAIN = "image,id,x,y,width,height,label\na.png,007,1.5,2,1030,40,café\n"


@pytest.mark.parametrize(
    ("name", "text", "encoding", "box_format"),
    [
        ("t.csv", PLAIN, "utf-8", None),
        (
            "t.csv",
            PLAIN.replace("1.5", "\uff11\uff0e\uff15").replace("1030", "1\u00a0030"),
            "utf-8",
            None,
        ),
        ("t.CSV", PLAIN.replace("\n", "\r\n"), "utf-8-sig", None),
        ("t.csv", PLAIN.replace("\n", "\r"), "cp1252", None),
        ("t.txt", PLAIN.replace(",", "\t"), "utf-16", None),
        ("t.csv", "sep=;\n" + PLAIN.replace(",", ";").replace("1.5", "1,5"), "cp1252", None),
        ("t.csv", PLAIN.replace("1030", '"1,030"'), "utf-8", None),
        ("t.csv", "Our boxes,,\n\n" + PLAIN.replace(",", " , ") + ",,,,,,\n\n", "utf-8", None),
        ("t.csv", "File Name,ID,X,Y,W,H,Class,Notes\na.png,007,1.5,2,1030,40,café", "utf-8", None),
        (
            "t.csv",
            "filename,id,width,height,class,xmin,ymin,xmax,ymax\na.png,007,9,9,café,1.5,2,1031.5,42",
            "utf-8",
            None,
        ),
        ("t.csv", 'image,id,bbox,label\na.png,007,"[1.5, 2, 1031.5, 42]",café', "utf-8", "xyxy"),
        (
            "t.jsonl",
            '{"image":"a.png","id":"007","bbox":[1.5,2,1030,40],"label":"café"}\r\n\r\n',
            "utf-8-sig",
            "xywh",
        ),
    ],
)
def test_region_tables_as_spreadsheets_save_them(tmp_path, name, text, encoding, box_format):
    image = put_image(tmp_path / "images" / "a.png")
    (tmp_path / name).write_bytes(text.encode(encoding))
    [sample] = load(tmp_path / name, box_format=box_format).samples
    [region] = sample.annotations
    assert (sample.id, sample.path) == ("a.png", image)
    assert (region.id, region.category, region.box()) == ("007", "café", Box(1.5, 2, 1030, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image,bbox\na.png,"1,2,3,4"', "does not say what bbox holds; give --box-format"),
        ('image,x,y,w,h\na.png,"1,234",2,3,4', "line 2: '1,234' may be a fraction or thousands"),
        ("image,question\na.png,Red, or blue?", "line 2: has more cells than the header"),
        ('image,question\na.png,"What\nb.png,Who', "line 2: opens a quotation mark"),
        ("image,file,question\na,b,c", "'image' and 'file' both mean image"),
        ("image,id,question\na,1,x\na,1,y", "line 3: id '1' is used twice"),
        ("image,question\n,Why?", "line 2: names no image"),
        ("a.png,1,2,3,4", "has no header"),
        ("image,question\n\n", "has no rows"),
        ("image,id,question\nTotal,,", "line 2: has no 'id'"),
        ("image,label\na.png,dog", "has no box columns"),
    ],
)
def test_an_ambiguous_table_names_the_file_the_line_and_the_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InvalidInput, match=rf"t\.csv.*{message}"):
        load(tmp_path / "t.csv")


@given(st.text("aZ1 ,\né€ß这Чم🐶Ã©", min_size=1, max_size=8))
def test_unicode_text_reads_as_written_however_short(tmp_path, text):
    marked = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    for data in (text.encode(), *(f"\ufeff{text}".encode(encoding) for encoding in marked)):
        (tmp_path / "t.txt").write_bytes(data)
        assert read_text(tmp_path / "t.txt")[0] == text


@given(st.lists(st.sampled_from(["café", "niño", "5 €", "Größe", "Åsa", "dog"]), max_size=3))
def test_western_words_read_the_same_from_excel_and_from_utf8(tmp_path, words):
    for encoding in ("cp1252", "utf-8"):
        (tmp_path / "t.txt").write_bytes("\n".join(words).encode(encoding))
        assert read_text(tmp_path / "t.txt")[0] == "\n".join(words)


def test_synonyms_and_other_fields_are_kept(tmp_path):
    content = coco()
    content["categories"] = [
        {"id": 0, "name": "dog", "synonyms": ["dog", "domestic_dog"], "in_coco": True},
        {"id": 1, "name": "dog", "synonyms": ["hound", "dog"]},
        {"id": 2, "name": "tag", "in_coco": False},
    ]
    content["annotations"][0]["coco_box"] = True
    dataset = load(write_json(tmp_path / "instances.json", content))
    assert dataset.synonyms == {"dog": ("dog", "domestic dog", "hound")}
    assert dataset.in_coco == {"dog": True, "tag": False}
    assert dataset.samples[0].annotations[0].extra == {"coco_box": True}
    (tmp_path / "t.csv").write_text("image,x,y,w,h,Seen by\na.png,1,2,3,4,Ana")
    assert load(tmp_path / "t.csv").samples[0].annotations[0].extra == {"Seen by": "Ana"}


@pytest.mark.parametrize("text", ["", "\ufeff", '<?xml encoding="latin-1"?>kočka'])
def test_only_text_that_is_not_unicode_gets_a_warning(tmp_path, caplog, text):
    (tmp_path / "t.txt").write_bytes(text.encode())
    assert (read_text(tmp_path / "t.txt")[0], caplog.text) == (text.lstrip("\ufeff"), "")
    (tmp_path / "t.txt").write_bytes("Что это?".encode("cp1251"))
    read_text(tmp_path / "t.txt")
    assert "t.txt is not UTF-8, and is read as windows-1252" in caplog.text


def test_a_bad_cell_fails_its_row_alone(tmp_path):
    (tmp_path / "regions.csv").write_text("image,x1,y1,x2,y2\na,1,2,n/a,4\na,9,9,5,5\na,1,2,3,4")
    bad, reversed_, good = (attempt(a.box) for a in load(tmp_path).samples[0].annotations)
    assert "'n/a' is not a finite number" in str(bad)
    assert "xmax (5) is below xmin (9)" in str(reversed_)
    assert good == Box(1, 2, 2, 2)


def test_a_question_table_joins_the_images_of_a_coco_file(tmp_path):
    write_json(tmp_path / "instances.json", coco())
    put_image(tmp_path / "a.png")
    (tmp_path / "questions.csv").write_text('image,question,answer\na.png,"ما هذا,\n""x""",NA\n')
    [sample] = load(tmp_path).samples
    assert [(q.id, q.text, q.answer) for q in sample.questions] == [(1, 'ما هذا,\n"x"', "NA")]


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
anything = st.recursive(leaves, lambda inner: st.lists(inner, max_size=5), max_leaves=6)


def exercise(path):
    """Whatever a file holds, the only exception is InvalidInput, and it names the file."""
    try:
        samples = load(path, box_format="xyxy").samples
    except InvalidInput as error:
        assert path.name in str(error)  # noqa: PT017
        return
    for sample in samples:
        assert isinstance(attempt(sample.read), InvalidInput)  # there are no images
        for region in sample.annotations:
            assert isinstance(attempt(region.box), Box | InvalidInput)
            attempt(segmentation_mask, region.segmentation, (20, 20))


@given(
    st.sampled_from(["images", "annotations", "categories"]),
    st.sampled_from(["id", "image_id", "file_name", "width", "bbox", "segmentation", "name"]),
    anything,
)
def test_fuzzed_coco_records(tmp_path, section, key, value):
    content = coco(width=9, height=9)
    content[section][0][key] = value
    exercise(write_json(tmp_path / "fuzz.json", content))


@given(st.text('a1.,;"\n\r -[]\0é', max_size=40), st.lists(anything, min_size=3, max_size=3))
def test_fuzzed_tables(tmp_path, rows, values):
    (tmp_path / "fuzz.csv").write_text(f"image,bbox,label\n{rows}")
    exercise(tmp_path / "fuzz.csv")
    (tmp_path / "fuzz.jsonl").write_text(
        json.dumps(dict(zip(("image", "bbox", "id"), values, strict=True)))
    )
    exercise(tmp_path / "fuzz.jsonl")


def test_real_coco_files_agree_with_pycocotools():
    from pycocotools.coco import COCO

    folder = need_coco()
    reference = COCO(str(folder / "instances.json"))
    for sample in load(folder).samples:
        theirs = reference.imgToAnns[sample.id]
        assert [each.bbox for each in sample.annotations] == [each["bbox"] for each in theirs]
        for ours, record in zip(sample.annotations[:1], theirs, strict=False):
            if ours.segmentation:
                mask = segmentation_mask(ours.segmentation, sample.size).to_array()
                assert (mask == reference.annToMask(record)).all()
