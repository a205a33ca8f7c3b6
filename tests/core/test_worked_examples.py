"""The study's definitions, on small inputs with exact results."""

import numpy as np
import pytest

from lookhere import AttentionMap, Box, Caption, Policy, Target, geometry, text
from lookhere.options import THESIS_STEERING
from lookhere.policies import blend
from lookhere.results import WordAttention
from lookhere.show import render
from lookhere_eval.jobs.sampling import median_size, reaches
from lookhere_eval.records import ImageRecords
from lookhere_eval.scoring.study import (
    StudyScorer,
    accepted_entries,
    answer_stems,
    content_stems,
    overlaps,
    word_error_rate,
)
from lookhere_eval.scoring.tally import Tally
from tests.support.data import WORKED

NEIGHBOURS = WORKED["accepted_entries"]["neighbours"]


def exactly(value):
    return pytest.approx(np.array(value), abs=1e-8)


@pytest.mark.parametrize("case", WORKED["tokenisers"]["cases"])
@pytest.mark.parametrize("tokeniser", ["basic", "words", "caption_words"])
def test_tokenisers(case, tokeniser):
    assert getattr(text, tokeniser)(case["text"]) == case[tokeniser]


@pytest.mark.parametrize("case", WORKED["box_to_map"]["cases"], ids=lambda case: case["note"])
def test_box_to_map(case):
    box, size = Box(*case["box_xywh"]), (case["image_width"], case["image_height"])
    cells = list(range(196)) if case["set_cells"] == "all" else case["set_cells"]
    weights = Target(box, steering=THESIS_STEERING).weights(size, (14, 14)).ravel()
    assert np.flatnonzero(geometry.thesis_cells(box, size)).tolist() == cells
    assert geometry.thesis_cells(box, size).sum() == case["n_set"]
    assert weights == exactly(
        [case["value_set" if i in cells else "value_unset"] for i in range(196)]
    )
    assert weights[cells].sum() == exactly(case["mass_on_set_cells"])


def test_box_filter():
    case = WORKED["box_filter"]
    boxes = [Box(0, 0, *size) for size in case["sizes_wh"]]
    medians = median_size(boxes)
    assert list(medians) == case["median_wh"]
    assert [i for i, box in enumerate(boxes) if reaches(box, medians)] == case["kept_indices"]


def test_sliding_window():
    case = WORKED["sliding_window"]
    windows = [Target(each).weights((448, 448), (14, 14)) for each in geometry.sliding_windows()]
    assert [np.argwhere(each)[0].tolist() for each in windows] == case["top_left_row_col"]
    assert np.flatnonzero(windows[1]).tolist() == case["set_cells_of_second_window"]
    for each in windows:
        assert np.sort(each.ravel()) == exactly(
            [case["value_unset"]] * 171 + [case["value_set"]] * 25
        )


@pytest.mark.parametrize("case", WORKED["policies"]["cases"], ids=lambda c: c["policy"] + c["map"])
def test_policies(case):
    given, policy = WORKED["policies"], Policy.parse(case["policy"])
    strengths = np.array([[policy.strength(step)] for step in range(1, 5)])
    applied = blend(np.array(given["own_attention"]), np.array(given[case["map"]]), strengths)
    assert applied == exactly(case["applied_attention"])


def test_picture():
    case = WORKED["picture"]
    [steps] = [
        c["applied_attention"] for c in WORKED["policies"]["cases"] if c["policy"] == "limited-1"
    ]
    words = [WordAttention("word", AttentionMap([step])) for step in steps]
    summed = render.summed_attention(Caption("", 0, words=tuple(words)))
    assert summed.ravel() == pytest.approx(case["sum"], abs=1e-6)  # maps are float32
    grey = render.to_grey(np.array(case["sum"]))
    assert grey == exactly(case["grey"])
    assert render.to_grey(np.full(4, 0.25)).tolist() == [0.5] * 4


@pytest.mark.parametrize("case", WORKED["wer"]["cases"], ids=lambda case: case["note"])
def test_word_error_rate(case):
    reference, hypothesis = text.words(case["reference"]), text.words(case["hypothesis"])
    assert len(reference) == case["reference_length"]
    assert word_error_rate(reference, hypothesis) == exactly(case["wer"])


def test_nearest_words():
    import torch  # here, so that the other examples run without it

    from lookhere_services.models.study.served import WholeWords

    table = WORKED["nearest_words"]["embeddings"]
    vocabulary = WholeWords(list(table), torch.tensor(list(table.values())))
    expected = {"dog": WORKED["nearest_words"]["nearest"], "drier": []}
    assert vocabulary.nearest(["dog", "drier"], 4) == expected


@pytest.mark.parametrize("case", WORKED["accepted_entries"]["cases"], ids=lambda c: c["category"])
@pytest.mark.parametrize("k", [1, 5])
def test_accepted_entries(case, k):
    assert list(map(list, accepted_entries(case["category"], NEIGHBOURS, k))) == case[f"k{k}"]


def scored(images):
    """`images` holds each image's unforced caption, control caption and further records."""
    settings = {"box_policies": ["p"], "question_policies": ["p"], "levels": ["word"]}
    scorer, tally = StudyScorer(settings, NEIGHBOURS), Tally()
    for number, (unforced, control, records) in enumerate(images):
        image = ImageRecords()
        image.add({"kind": "caption", "condition": "unforced", "text": unforced})
        image.add({"kind": "caption", "condition": "uniform", "policy": "p", "text": control})
        for index, (record, caption, level) in enumerate(records):
            image.add({**record, "id": index})
            steered = {"condition": "steered", "policy": "p", "id": index, "level": level}
            image.add({"kind": "caption", **steered, "text": caption})
        tally.start_image(str(number))
        scorer(image, tally)
    return tally.summary()


def box_metrics(boxes):
    return scored(
        (
            image["self_attending"],
            image["control"],
            [
                ({"kind": "box", "large": True, "category": box["category"]}, box["caption"], None)
                for box in boxes
                if box["image"] == key
            ],
        )
        for key, image in WORKED["box_experiment"]["images"].items()
    )


def assert_rate(figure, expected):
    assert (figure["n"], figure["of"]) == (expected["n"], expected["of"])
    percent = expected["percent"]
    assert figure["value"] == (None if percent is None else pytest.approx(percent, abs=0.01))


@pytest.mark.parametrize("box", WORKED["box_experiment"]["boxes"], ids=lambda box: box["note"])
def test_each_box_of_the_experiment(box):
    metrics, expected = box_metrics([box]), box["expected"]
    for name, reference in (("general", "self"), ("method", "control")):
        figures = metrics["sensitivity"]["p"][name]
        assert figures["changed"]["n"] == expected[f"differs_from_{reference}"]
        assert (figures["wer"]["value"] or 0) == exactly(expected[f"wer_{reference}"])
    for k, figures in metrics["controllability"]["p"].items():
        assert figures["all"]["n"] == expected[f"hit_{k}"]
        assert figures["distinct"]["of"] == expected[f"distinct_{k}"]


def test_box_experiment_totals():
    case = WORKED["box_experiment"]
    metrics = box_metrics(case["boxes"])
    for name, expected in case["sensitivity"].items():
        assert_rate(metrics["sensitivity"]["p"][name]["changed"], expected)
        assert metrics["sensitivity"]["p"][name]["wer"]["value"] == exactly(expected["mean_wer"])
    tables = [(metrics["controllability"]["p"], case["controllability"])]
    tables += [
        (metrics["per_category"]["p"][c], table) for c, table in case["per_category"].items()
    ]
    for ours, theirs in tables:
        for k, variants in theirs.items():
            for variant, expected in variants.items():
                assert_rate(ours[k][variant], expected)


PUBLISHED = WORKED["usefulness_published_example"]


@pytest.mark.parametrize(
    "case",
    [*(PUBLISHED | each for each in PUBLISHED["captions"]), *WORKED["usefulness"]["questions"]],
)
def test_usefulness_of_one_caption(case):
    hits = overlaps(case["caption"], case["question"], case["answer"])
    assert case["expected"] == {
        "caption_stems": sorted(content_stems(case["caption"])),
        "question_stems": sorted(content_stems(case["question"])),
        "answer_stems": sorted(answer_stems(case["answer"])),
        **{f"in_{name}": hit for name, hit in hits.items()},
    }


def test_usefulness_row():
    asked = {"kind": "question", "answer_type": "other"}
    records = [
        (asked | {"text": case["question"], "answer": case["answer"]}, case["caption"], "word")
        for case in WORKED["usefulness"]["questions"]
    ]
    row = scored([("", "", records)])["usefulness"]["p"]["word"]
    for name, expected in WORKED["usefulness"]["table"].items():
        assert_rate(row[name.removeprefix("in_")], expected)
