"""What `describe` lists of the finder's boxes, and what it says of the whole photo."""

import json
import re
import shlex

import numpy as np
import pytest

from lookhere import Alternative, Box, Caption, Client, LimitExceeded, Mask, Target, Thing
from lookhere.descriptions import Finding
from lookhere_services.detecting import Detections, corners_of
from lookhere_services.english import ATTRIBUTES, plural_of
from lookhere_services.model import Name
from lookhere_services.pipeline import detected, overview
from lookhere_services.pipeline.checking import sentences
from lookhere_services.pipeline.checking.evidence import Sightings
from lookhere_services.pipeline.second_look.nouns import Nouns
from tests.support.data import read_jsonl
from tests.support.grounding import BENCH, DOG, OTHER_DOG, serving_the_scene
from tests.support.needs import ROOT
from tests.support.page import scene

NOUNS = Nouns.load()
VOCABULARY = detected.vocabulary_of(NOUNS)


def listed(*things):
    """Each is a box, the detector's logits by noun, and what the namer calls it."""
    logits = [[own.get(text, -9) for _, own, _ in things] for text in VOCABULARY.texts]
    detections = Detections(corners_of([box for box, *_ in things]), np.array(logits, np.float32))
    names = {i: things[i][2] for i in detected.worth_naming(detections, VOCABULARY, Finding())}
    found = detected.whole_things(detections, VOCABULARY, names, Finding())
    return [(name.text, box) for box, name in found]


def test_whole_things_are_listed_once():
    car, man, far = Box(0, 0, 200, 100), Box(300, 0, 100, 300), Box(305, 5, 15, 40)
    hanging = Box(500, 0, 80, 80)
    assert listed(
        (car, {"car": 1}, Name("car", 0.9)),
        (Box(10, 0, 190, 95), {"truck": 0}, Name("truck", 0.9)),  # the same thing
        (Box(0, 40, 90, 60), {"car": -1}, Name("car", 0.9)),  # a piece of it
        (Box(150, 70, 25, 25), {"wheel": 0, "car": -1.5}, Name("car", 0.9)),
        (Box(0, 0, 640, 480), {"kitchen": 0, "house": -1}, Name("house", 0.9)),
        (Box(120, 10, 30, 30), {"seat": 0}, Name("seat", 0.9)),
        (man, {"person": 0.5}, Name("man", 0.9)),
        (far, {"person": -0.5}, Name("person", 0.9)),
        (Box(305, 60, 90, 100), {"shirt": 0}, Name("shirt", 0.9)),
        (hanging, {"shirt": -1}, Name("shirt", 0.9)),
        (Box(500, 200, 50, 50), {"box": -1}, Name("dog", 0.9)),  # the two disagree
    ) == [("car", car), ("man", man), ("person", far), ("shirt", hanging)]


def test_the_inside_of_a_room_is_no_house():
    photo, house = Box(0, 0, 640, 480), Name("house", 0.9)
    assert listed((photo, {"house": -0.6, "kitchen": -0.9}, house)) == []
    assert listed((photo, {"house": -0.6, "kitchen": -3}, house)) == [("house", photo)]


def test_someone_found_only_as_a_woman_is_listed_and_her_clothes_are_not():
    woman, jacket = Box(0, 0, 100, 300), Box(5, 60, 90, 100)
    assert listed(
        (woman, {"person": -3, "woman": -1}, Name("person", 0.9)),
        (jacket, {"jacket": 0}, Name("jacket", 0.9)),
    ) == [("person", woman)]


def test_the_detector_settles_what_the_namer_is_unsure_of():
    unsure = Name("television", 0.45, (Alternative("painting", 0.35),))
    assert listed((DOG, {"painting": 0, "television": -3}, unsure)) == [("painting", DOG)]
    assert listed((DOG, {"painting": 0, "television": 0}, unsure)) == []


def alt_text(text, seen=(), names=(), colour="red"):
    chances = np.zeros((1, len(NOUNS)))
    chances[0, [NOUNS.find(noun) for noun in seen]] = 0.5
    attributes = np.array([[9 * (each == colour) for each in ATTRIBUTES]], np.float32)
    things = [Thing(DOG, Mask(1, 1, [0, 1]), Caption("", 0, name=name)) for name in names]
    opening = sentences.checked(Caption(text, 0), Sightings(chances, attributes), NOUNS, names)
    return overview.finished(opening, things, NOUNS, (160, 120), with_spans=False).text


@pytest.mark.parametrize(
    ("text", "seen", "names", "expected"),
    [
        (
            "there is a dog that is lying on a red couch",
            ["couch"],
            ["dog"],
            "A dog lying on a red couch.",
        ),
        ("arafed orange cat on a bed with a laptop", ["cat", "bed"], [], "A cat on a bed."),
        ("two zebras in a field", ["field"], ["zebra"] * 2, "Two zebras in a field."),
        ("two zebras in a field", ["field"], ["zebra"] * 3, "Zebras in a field."),
        ("a woman posing for a picture", [], ["person"], "A person posing for a picture."),
        ("a sign that says stop on a pole", ["sign", "pole"], [], "A sign."),
        (
            "a cat",
            [],
            ["cat", "knife", "knife", "oven"],
            "A cat. The photo also shows knives and an oven.",
        ),
        ("a unicorn", [], ["scissors"], "The photo shows a pair of scissors."),
        ("a dog on the ground next to a bike", ["dog", "bike"], [], "A dog next to a bike."),
        ("a dog on a street with a bike", ["dog", "bike"], [], "A dog."),
        ("a small toy lizard", ["lizard"], [], "A toy lizard."),
        ("a man and woman", ["woman"], ["person"], "A person and a woman."),
        ("a unicorn", [], [], ""),
    ],
)
def test_the_overall_caption_says_only_what_was_seen(text, seen, names, expected):
    assert alt_text(text, seen, names) == expected


def test_plurals():
    names = "bus", "toy", "puppy", "bookshelf", "sheep", "bar of soap", "person"
    plurals = "buses, toys, puppies, bookshelves, sheep, bars of soap, people"
    assert ", ".join(map(plural_of, names)) == plurals


@pytest.fixture(scope="module")
def describing(teachable, tiny_owl, tmp_path_factory):
    with serving_the_scene(teachable, tiny_owl, tmp_path_factory.mktemp("siglip")) as at:
        yield at


def test_things_are_outlined_and_the_overall_caption_has_their_boxes(describing):
    with Client(describing) as client:
        found = client.describe(scene(), like=Target(ground=True, distinct=True))
    things = {thing.box: thing.caption for thing in found.regions}
    assert [things[box].name for box in (DOG, OTHER_DOG, BENCH)] == ["dog", "dog", "bench"]
    assert things[DOG].text.startswith("the dog on the left")
    assert (len(things), things[DOG].spans[0].bbox, things[DOG].unique) == (4, DOG, True)
    dogs = [span for span in found.spans if found.caption[span.start : span.end] == "dogs"]
    assert {span.bbox for span in dogs} == {DOG, OTHER_DOG}


def test_with_labels_only_those_are_listed(describing):
    with Client(describing) as client:
        found = client.describe(scene(), like=Target(labels=["Bench", "kite"]))
    assert [(each.caption.name, each.caption.label) for each in found.regions] == [
        ("Bench",) * 2
    ] * 2


def test_labels_have_the_limit_of_a_search(describing):
    like = Target(labels=[f"red car {number}" for number in range(257)])
    with Client(describing) as client, pytest.raises(LimitExceeded, match=r"^like\.labels: 257"):
        client.describe(scene(), like=like)


@pytest.mark.slow
def test_the_evaluator_reports_the_measures_and_resumes(cli, describing, tmp_path, monkeypatch):
    monkeypatch.delenv("LOOKHERE_NAMER")
    (data := tmp_path / "data").mkdir()
    (data / "a.png").write_bytes(scene())
    rows = "a.png,10,10,60,50,dog\na.png,85,12,55,45,dog\na.png,0,0,9,9,cup\n"
    (data / "regions.csv").write_text(f"file,x,y,width,height,category\n{rows}")
    words = "evaluate", data, "--out", tmp_path / "run", "--captioner", describing, "--workers", 0
    code, out, error = cli(*words, "--no-boxes", "--brief", "--describes", 1, "--grounds", 1)
    assert (code, "Things and their places" in out) == (0, True), error
    figures = json.loads((tmp_path / "run" / "metrics.json").read_text())["placing"]
    assert (figures["describe"]["small"]["n"], figures["describe"]["small"]["of"]) == (2, 3)
    assert figures["distinct"]["unique"]["of"] == 3
    records = read_jsonl(tmp_path / "run" / "records.jsonl")
    assert (cli(*words)[0], read_jsonl(tmp_path / "run" / "records.jsonl")) == (0, records)
    assert cli(*words[:3], tmp_path / "other", *words[4:], "--no-boxes", "--zooms", 1)[0] == 2


@pytest.mark.slow
def test_the_recipe_from_a_folder_to_grounding_data(cli, describing, tmp_path, monkeypatch):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.png").write_bytes(scene())
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOOKHERE_NAMER")
    monkeypatch.setenv("LOOKHERE_CAPTIONER", describing)
    recipes = (ROOT / "docs" / "recipes.md").read_text()
    commands = re.search(r"## A folder to grounding data\n.*?```sh\n(.*?)```", recipes, re.S)[1]
    for command in commands.splitlines():
        without_ray = ["--workers", 0] if " annotate " in command else []
        assert cli(*shlex.split(command)[1:], *without_ray)[0] == 0
    overall, *things = read_jsonl(tmp_path / "odvg.jsonl")
    assert (overall["filename"], overall["width"], len(things)) == ("a.png", 160, 4)
    boxes = {}
    for entry in (overall, *things):
        for region in entry["grounding"]["regions"]:
            [(start, end)] = region["tokens_positive"]
            assert entry["grounding"]["caption"][start:end] == region["phrase"]
            boxes.setdefault(region["phrase"], []).append(region["bbox"])
    assert (len(boxes["dogs"]), boxes["the dog on the left"]) == (2, [[10, 10, 70, 60]])
