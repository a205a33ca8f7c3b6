from lookhere import Box, Mask, Target
from tests.support.data import png, read_jsonl, write_json


def test_every_region_gets_one_line_with_its_ids_unchanged(job, tmp_path, address, captioner):
    (tmp_path / "a.png").write_bytes(png())
    (tmp_path / "broken.png").write_bytes(png()[:70])
    box, runs = [10, 10, 600, 60], {"size": [2, 3], "counts": [1, 2, 3]}
    regions = [
        {"id": "007", "image_id": "img_7", "bbox": box, "segmentation": runs},
        {"id": 2, "image_id": "img_7", "bbox": box, "segmentation": [[1, 1, 5, 5]]},
        {"id": 3, "image_id": "img_7", "bbox": box, "segmentation": []},
        {"id": 4, "image_id": "img_7", "bbox": [296.65, 388.33, 1.03, 0]},
        *({"id": 2**60 + image, "image_id": image, "bbox": box} for image in (8, 9, 10)),
    ]
    names = {"img_7": "a.png", 8: "broken.png", 9: "absent.png"}
    images = [{"id": key, "file_name": name} for key, name in names.items()]
    write_json(tmp_path / "instances.json", {"images": images, "annotations": regions})
    command = ("annotate", tmp_path, tmp_path / "out.jsonl", address, "--masks")
    assert job(*command).startswith("7 regions = 3 captioned + 4 errors")
    lines = read_jsonl(tmp_path / "out.jsonl")
    assert [(e["image_id"], e["annotation_id"]) for e in lines] == [
        (e["image_id"], e["id"]) for e in regions
    ]
    unforced, masked, boxed = captioner.caption(png(), [Target(), Mask(2, 3, [1, 2, 3]), Box(*box)])
    assert [line["caption"] for line in lines[:3]] == [masked.text, boxed.text, boxed.text]
    assert (lines[0]["same_as_unforced"], lines[0]["cut_off"]) == (
        masked.text == unforced.text,
        masked.cut_off,
    )
    assert all("fell back to the box" in line["note"] for line in lines[1:3])
    for line, cause in zip(
        lines[3:], ("box.height", "damaged", "absent.png", "not among"), strict=True
    ):
        assert cause in line["error"]
    assert "3 lines were already there" in job(*command)
    assert read_jsonl(tmp_path / "out.jsonl") == lines


def test_lines_hold_what_came_in_and_what_naming_adds(job, tmp_path, later):
    rows = ["image,x,y,width,height,category", "b/1.png,1,2,nan,4,"]
    rows += [f"a/1.png,{x / 2},2,300,4,=cat" for x in range(256)]  # as many as a request holds
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.png").write_bytes(png())
    job("annotate", tmp_path / "boxes.csv", tmp_path / "o.jsonl", later, "--distinct")
    bad, *lines = read_jsonl(tmp_path / "o.jsonl")
    assert (bad["file"], bad["category"], "error" in bad) == ("b/1.png", None, True)
    assert "NaN" not in (tmp_path / "o.jsonl").read_text()
    expected = {"file": "a/1.png", "bbox": [0, 2, 300, 4], "category": "=cat", "name": "dog"}
    assert (expected | {"name_confidence": 0.75}).items() <= lines[0].items()
    assert len({line["caption"] for line in lines}) == 256


def test_zoom_and_labels_reach_the_lines_and_are_kept_on_resuming(job, dataset, tmp_path, address):
    out = tmp_path / "o.jsonl"
    job("annotate", dataset, out, address, "--zoom", "--labels", "cat,dog", "--limit", 1)
    whole = out.read_text()
    out.write_text(whole[: whole.index("\n") + 9])
    job("annotate", dataset, out, address)
    lines = read_jsonl(out)
    assert [line.get("zoomed", False) for line in lines] == [False, False, True]
    assert all(line["label"] == line["label_scores"][0]["text"] for line in lines)


def test_questions_from_a_spreadsheet(job, tmp_path, address, answerer):
    (tmp_path / "a.png").write_bytes(png())
    (tmp_path / "asked.csv").write_text(
        "Image;Question\r\na.png;what is this\r\na.png;\r\n", "utf-8-sig"
    )
    out = tmp_path / "out.jsonl"
    job("annotate", tmp_path / "asked.csv", out, address)
    good, empty = read_jsonl(out)
    [answer] = answerer.answer(png(), "what is this")
    assert (good["question_id"], good["answer"]) == (1, answer.text)
    assert answer.text in good["caption"]
    assert "empty" in empty["error"]


def test_a_plain_folder_of_images(job, dataset, tmp_path, address, captioner):
    job("annotate", dataset / "images", tmp_path / "o.jsonl", address, "--limit", 2)
    found = [(line["image_id"], line["caption"]) for line in read_jsonl(tmp_path / "o.jsonl")]
    assert found == [(f"{n}.png", captioner.caption(png(n))[0].text) for n in (1, 2)]


def test_a_file_that_is_not_ours_is_left_alone(job, dataset, tmp_path, address):
    (out := tmp_path / "notes.jsonl").write_text("precious")
    assert "move it" in job("annotate", dataset, out, address, expect=2)
    assert out.read_text() == "precious"
