"""Worked examples of the default experiment's figures, from records written out here."""

import json

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from lookhere_eval.records import RunFolder
from lookhere_eval.scoring.run import score
from tests.support.data import write_json

SETTINGS = {"preset": "default", "policy": "unlimited", "baseline": "old", "levels": ["question"]}
SETTINGS |= {"box_policies": ["unlimited"], "question_policies": ["unlimited"]}


def box(number, category, text, facts=(), **more):
    """A large box, its caption, and any others by condition."""
    caption = {"kind": "caption", "id": number, "condition": "steered", "policy": "unlimited"}
    others = {
        "crop": {"condition": "crop", "policy": None},
        "baseline": {"policy": "old"},
        **{each: {"condition": each} for each in ("mask", "point", "zoomed")},
    }
    return [
        {"kind": "box", "id": number, "category": category, "large": True, **dict(facts)},
        caption | {"text": text} | {k: v for k, v in more.items() if k not in others},
        *(caption | others[k] | {"text": v} for k, v in more.items() if k in others),
    ]


def scored(folder, images, **manifest):
    """Each image is its unforced caption, its human captions, then lists of records."""
    basics = {"format_version": 1, "settings": SETTINGS, "categories": [], "neighbours": {}}
    write_json(folder / "manifest.json", basics | {"data": {}} | manifest)
    with (folder / "records.jsonl").open("w") as file:
        for number, (unforced, references, *lists) in enumerate(images):
            records = [record for each in lists for record in each]
            present = [each["category"] for each in records if each["kind"] == "box"]
            for record in (
                {"kind": "caption", "condition": "unforced", "text": unforced},
                *records,
                {"kind": "image", "categories": present, "references": references, "features": {}},
            ):
                print(json.dumps({"image_id": number, "cut_off": False} | record), file=file)
    return score(RunFolder(folder))


def counts(figures):
    return {condition: (each["n"], each["of"]) for condition, each in figures.items()}


STREET = [
    (
        "a man with a dog",
        ["A man walks his dog past a bench."],
        box(1, "dog", "a dog on a bench", crop="a cat"),  # the bench has no box, but is there
        box(2, "person", "two men and a horse", {"same_class": 1}, baseline="a man"),
        box(3, "bicycle", "a bike", crop="a bicycle by a car"),
    ),
    (
        "a kitchen",
        [],
        box(4, "cup", "a cat by a cup and a bowl", mask="a mug", point="a cup of tea"),
        box(5, "spoon", "a table", {"large": False}, zoomed="a spoon"),
    ),
]


def test_naming_anywhere(tmp_path):
    large = scored(tmp_path, STREET).metrics()["steering"]["large"]
    # Unforced has the dog and the man; "bike" and "men" count only as synonyms.
    assert counts(large["names"]) == {
        "steered": (4, 4),
        "unforced": (2, 4),
        "crop": (1, 2),
        "baseline": (1, 1),
    }
    assert counts(large["names_new"]) == {"steered": (2, 2), "unforced": (0, 2), "crop": (1, 1)}
    # Only "dog" was said exactly by unforced. Of the other three, only "cup" is when steered.
    assert counts(large["exact_new"])["steered"] == (1, 3)


def test_chair(tmp_path):
    found = scored(tmp_path, STREET).metrics()
    # Absent are the horse, the cat and the bowl, of 2 + 2 + 1 + 3 objects named.
    assert counts(found["steering"]["large"]["chair_objects"])["steered"] == (3, 8)
    assert counts(found["steering"]["large"]["chair_captions"])["steered"] == (2, 4)
    assert counts(found["steering"]["boxes"]["chair_captions"])["steered"] == (3, 5)
    assert found["paired"]["large"]["chair_captions"]["crop"]["value"] == -100
    partly = scored(tmp_path, STREET, partly_labelled=True).metrics()
    assert "chair_captions" not in partly["steering"]["large"]


def test_single_subject(tmp_path):
    found = scored(tmp_path, STREET).metrics()
    single = {group: counts(each["single"]) for group, each in found["steering"].items()}
    assert single["large"] == {
        "steered": (2, 4),  # the dog and the bike
        "unforced": (1, 4),
        "crop": (1, 2),
        "baseline": (1, 1),
    }
    assert counts(found["steering"]["large"]["subject"])["steered"] == (3, 4)  # and two men
    assert single["same_class"]["steered"] == single["small"]["steered"] == (0, 1)
    assert single["masks:large"]["steered"] == single["points:large"]["steered"] == (1, 1)
    assert single["zoomed"] == {"steered": (1, 1), "unzoomed": (0, 1), "unforced": (0, 1)}
    assert found["paired"]["large"]["single"]["baseline"]["value"] == -100
    assert counts(found["steering"]["boxes"]["bare"])["steered"] == (2, 5)


def test_a_data_sets_own_synonyms(tmp_path):
    image = ("a man", [], box(1, "jersey", "white shirts"), box(2, "jersey", "a man in a jersey"))
    manifest = {"categories": ["jersey"], "synonyms": {"jersey": ["tee shirt"]}}
    found = scored(tmp_path, [image], settings=SETTINGS | {"outside_coco": True}, **manifest)
    assert counts(found.metrics()["steering"]["outside"]["subject"])["steered"] == (1, 2)


def test_labels_and_order(tmp_path):
    def image(text, label):
        pair = {"kind": "caption", "condition": "in-order", "policy": "unlimited", "ids": [2, 1]}
        boxes = box(1, "dog", "") + box(2, "person", "")
        labelled = {
            "kind": "caption",
            "condition": "labelled",
            "policy": "unlimited",
            "id": 1,
            "label": label,
        }
        return "a street", [], boxes, [pair | {"text": text}, labelled]

    images = [
        image("a man on a bench with his dog", "dog"),
        image("a dog and a man and a dog", "dog"),
        image("a man with a hot dog", "hot dog"),
    ]
    found = scored(tmp_path, images).metrics()["steering"]
    assert counts(found["pairs"]["both"])["steered"] == (2, 3)
    assert counts(found["pairs"]["in_order"]) == {"steered": (1, 3), "unforced": (0, 3)}
    assert counts(found["large"]["label"]) == {"steered": (2, 3)}


def confidence(folder, outcomes):
    images = [
        ("", [], box(1, "dog", "a dog" if is_right else "a cat", name_confidence=sure))
        for sure, is_right in outcomes
    ]
    return scored(folder, images).metrics()["confidence"]["boxes"]


def test_confidence(tmp_path):
    found = confidence(tmp_path, [(1, True), (0.9, False), (0.65, True), (0.2, False), (0.2, True)])
    # Of six pairs of a hit and a miss, the hit is surer in three, and one is a tie.
    assert found["auc"]["value"] == pytest.approx(3.5 / 6)
    assert found["calibration_error"]["value"] == pytest.approx((0.9 + 0.35 + 0.6) / 5)
    assert counts(found["coverage"])["0.6"] == (3, 5)
    assert counts(found["precision"])["0.6"] == (2, 3)
    assert confidence(tmp_path, [(0.9, True), (0.5, True)])["auc"]["value"] is None


def test_auc_from_histograms_is_near_the_exact_one(tmp_path):
    random = np.random.default_rng(0)
    sure = random.beta(2, 1, 200)
    is_right = random.random(200) < sure
    found = confidence(tmp_path, zip(sure.tolist(), is_right.tolist(), strict=True))["auc"]
    wins = mannwhitneyu(sure[is_right], sure[~is_right]).statistic
    exact = wins / is_right.sum() / (~is_right).sum()
    assert found["value"] == pytest.approx(exact, abs=0.002)
    assert 0.5 < found["interval"][0] < exact < found["interval"][1] < 0.95
