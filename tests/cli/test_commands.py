import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from lookhere import Alternative, Box, Caption, Client, Decoding, Mask, Point, Target
from lookhere.records import caption_record
from tests.support.data import blocks, png, turned


@pytest.fixture
def photo(tmp_path):
    (path := tmp_path / "photo.png").write_bytes(png())
    return path


@pytest.fixture
def captions(cli, address):
    def run(*words):
        code, out, err = cli("caption", *words, "--json", "--captioner", address)
        assert code == 0, err
        return [(each["text"], each["log_probability"]) for each in json.loads(out)["captions"]]

    return run


def expected(captioner, targets, image=None):
    reply = captioner.caption(image or png(), targets)
    return [(each.text, pytest.approx(each.log_probability, abs=1e-3)) for each in reply]


def test_targets_come_back_in_the_order_given(captions, captioner, photo, tmp_path):
    np.save(tmp_path / "mask.npy", np.eye(4, dtype=bool))
    words = ("--point", "90,20", "--box", "-5,10,60,60", "--mask", tmp_path / "mask.npy")
    regions = [Point(90, 20), Box(-5, 10, 60, 60), Mask.from_array(np.eye(4))]
    assert captions(photo, *words) == expected(captioner, regions)
    assert captions(photo, *words, "--together") == expected(captioner, [Target(regions)])
    assert captions(photo) == expected(captioner, [])


def test_steering_and_decoding_flags(captions, captioner, photo):
    words = ("--avoid-box", "0,0,50,50", "--policy", "limited-6", "--beams", 2, "--prefix", "two")
    target = Target(
        avoid=Box(0, 0, 50, 50), policy="limited-6", decoding=Decoding(beams=2, prefix="two")
    )
    assert captions(photo, *words) == expected(captioner, [target])


def test_box_formats_and_the_stored_frame(captions, captioner, tmp_path):
    (path := tmp_path / "turned.jpg").write_bytes(turned(blocks(size=(40, 20)), 6))
    upright = expected(captioner, [Box(15, 0, 5, 10)], path.read_bytes())
    assert captions(path, "--box", "15,0,5,10") == upright
    assert captions(path, "--box", "0,0,10,5", "--frame", "stored") == upright
    assert captions(path, "--box", ".75,0,1,.25", "--box-format", "xyxy-normalised") == upright


def test_the_sliding_window_probe_draws_nine_panels(captions, photo, tmp_path):
    assert len(captions(photo, "--sliding-window", "--overlay", tmp_path / "probe.png")) == 9
    assert Image.open(tmp_path / "probe.png").width > 3 * 448


def test_naming_flags(cli, host, teachable, adapter, tmp_path):
    (photo := tmp_path / "one.png").write_bytes(png(1))
    (labels := tmp_path / "labels.txt").write_text("dog\r\n\r\ncat\r\n", encoding="utf-16")
    at = host(captioner=teachable, adapter=adapter)
    words = ("caption", photo, "--captioner", at, "--json", "--box", "0,0,80,100")
    flags = ("--box", "5,5,9,9", "--zoom", "--labels-file", labels)
    large, small = json.loads(cli(*words, *flags)[1])["captions"]
    assert (large["name"], large["label"], "zoomed" in large) == ("dog", "dog", False)
    assert (small["zoomed"], len(small["label_scores"])) == (True, 2)
    [tour] = json.loads(cli(*words, "--box", "70,20,85,90", "--in-order")[1])["captions"]
    assert [span["name"] for span in tour["spans"]] == ["dog", "cat"]


def test_a_point_takes_the_units_of_the_boxes(captions, photo):
    fractions = captions(photo, "--point", "0.5,0.5", "--box-format", "xywh-normalised")
    assert fractions == captions(photo, "--point", "80,60")


def test_ask(cli, photo, address, monkeypatch):
    monkeypatch.setenv("LOOKHERE_CAPTIONER", address)
    monkeypatch.setenv("LOOKHERE_VQA", address)
    code, out, _ = cli("ask", photo, "what is this", "--level", "word", "--json")
    with Client(address, address) as client:
        result = client.ask(photo, "what is this", level="word")
    printed = json.loads(out)
    assert (code, printed["answer"], printed["caption"]) == (0, result.answer, result.caption)
    assert printed["box"] == pytest.approx(result.box.xywh, abs=0.1)


def test_ask_takes_regions_as_caption_does(cli, photo, address):
    box = "--box", ".5,0,1,1", "--box-format", "xyxy-normalised"
    words = "ask", photo, "what is this", "--json", "--captioner", address, "--vqa", address
    printed = json.loads(cli(*words, *box)[1])
    assert printed == json.loads(cli(*words, "--box", "80,0,80,120")[1])
    assert printed["box"] == [80, 0, 80, 120]


def test_captions_are_a_table_on_a_terminal(cli, photo, address, monkeypatch):
    words = "caption", photo, "--box", "0,0,9,9", "--box", "900,0,9,9", "--captioner", address
    text, _ = cli(*words)[1].splitlines()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    heading, _, *rows = cli(*words)[1].splitlines()
    assert [heading, *rows] == ["#  Caption", f"1  {text}", "2  (failed)"]


def test_a_label_is_null_when_none_fits():
    scores = (Alternative("cat", 0.01),)
    assert caption_record(Caption("a dog", 0, label_scores=scores))["label"] is None
    assert "label" not in caption_record(Caption("a dog", 0))


def test_too_many_regions_to_tell_apart_are_refused(cli, photo, address):
    boxes = [f"--box={x / 2},0,9,9" for x in range(300)]
    code, out, err = cli("caption", photo, *boxes, "--distinct", "--captioner", address)
    assert (code, out, "300 targets are to be told apart" in err) == (2, "", True)


def test_with_no_address_the_model_is_started_here(cli, photo, tiny, captioner):
    code, out, _ = cli("caption", photo, "--model", tiny["captioner"], "--precision", "fp32")
    assert (code, out) == (0, f"{captioner.caption(png())[0].text}\n")


def test_one_bad_box_leaves_the_other_captions(cli, photo, address):
    code, out, err = cli(
        "caption", photo, "--box", "900,0,9,9", "--box", "0,0,9,9", "--captioner", address
    )
    blank, caption = out.splitlines()
    assert (code, blank, bool(caption)) == (2, "", True)
    assert "targets[0]" in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("caption absent.png", "cannot read absent.png"),
        ("caption PHOTO --box 1,2,3", "is not X,Y,W,H"),
        ("caption PHOTO --box 900,0,5,5", "outside the 160 x 120 image"),
        ("caption PHOTO --box 0.1,0.1,0.5,0.5", "--box-format xywh-normalised"),
        ("caption PHOTO --policy harder", "'harder' is unknown"),
        ("caption PHOTO --device tpu", "not auto, cpu"),
        ("caption PHOTO --redis localhost", "expected a URL"),
        ("caption PHOTO --captioner nowhere", "not host:port"),
        ("caption PHOTO --map absent.npy", "absent.npy: cannot be read"),
        ("caption PHOTO --overlay PHOTO --device tpu", "overlay: "),
        ("describe PHOTO --overlay PHOTO --device tpu", "overlay: "),
        ("ask PHOTO what --overlay PHOTO --device tpu", "overlay: "),
        ("caption PHOTO --segment", "--segment: cannot apply"),
        ("caption PHOTO --per-word", "--per-word: cannot apply"),
        ("caption PHOTO --together", "--together: cannot apply"),
        ("caption PHOTO --box 1,1,9,9 --together --in-order", "--together: cannot apply"),
        ("describe PHOTO --candidates 2", "--candidates: cannot apply"),
        ("ask PHOTO what --candidates 2", "--candidates: cannot apply"),
        ("ask PHOTO what --box 0.1,0.1,0.5,0.5", "--box-format xywh-normalised"),
        ("ask PHOTO what --point 0.5,0.5", "--box-format xywh-normalised"),
        ("ask PHOTO \u3000", "the question is empty"),
        ("evaluate absent --out OUT", "absent is not a folder"),
        ("evaluate DATA --out OUT --preset thesis --beams 2", "the thesis preset fixes this"),
        ("evaluate DATA --out OUT --ray auto", "give --captioner and --vqa"),
        ("annotate DATA --out OUT --limit 0", "not a whole number of 1 or more"),
        ("report DATA", "is no run folder"),
        ("train vqa DATA --out OUT --vocabulary 9", "no setting of the vqa model"),
        ("serve vqa --tls-cert PHOTO", "both --tls-cert and --tls-key"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(cli, photo, dataset, tmp_path, words, cause):
    places = {"PHOTO": photo, "DATA": dataset, "OUT": tmp_path / "out"}
    code, out, err = cli(*(places.get(word, word) for word in words.split(" ")))
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_the_conformance_check_passes_the_example_and_catches_a_deaf_model(cli):
    assert cli("check", "captioner", "--model", "examples.colour_captioner:ColourCaptioner")[0] == 0
    code, out, _ = cli("check", "captioner", "--model", "tests.support.backends:Deaf")
    assert code == 1
    assert "FAIL  listens to the region" in out


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            "import lookhere_cli.main as m; m.build_parser()",
            {"numpy", "grpc", "PIL", "torch", "ray"},
        ),
        ("from lookhere import *", {"torch", "ray", "nltk", "pycocotools"}),
        ("import lookhere_services.web.app", {"torch", "ray"}),
    ],
)
def test_what_must_start_quickly_imports_nothing_heavy(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert unwanted & set(loaded.stdout.split()) == set()


def test_check_tests_a_backend_as_it_is(cli):
    code, out, _ = cli("check", "captioner", "--model", "tests.support.backends:Careless")
    assert (code, "FAIL" in out) == (1, True)
