"""Names, labels, zoom, tours and distinct captions, on a tiny BLIP with a trained adapter."""

import asyncio
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.random_blip import write_tiny
from lookhere import (
    AsyncClient,
    AttentionMap,
    Box,
    Caption,
    Client,
    Decoding,
    InvalidInput,
    LimitExceeded,
    Mask,
    Point,
    Span,
    Steering,
    Target,
    TextScore,
)
from lookhere.conformance import check_captioner
from lookhere.geometry import bounds, mask_within
from lookhere_services import load_captioner
from lookhere_services.english import COLOURS, is_person, whole_phrases, with_article
from lookhere_services.pipeline import distinct, zoom
from lookhere_services.pipeline.completing import completed
from tests.support.compare import assert_same_captions
from tests.support.data import WORDS, blocks, png, saved
from tests.support.processes import hosted

DOG, CAT, SMALL = Box(0, 0, 80, 100), Box(70, 20, 85, 90), Box(30, 30, 20, 15)


@pytest.fixture(scope="module")
def at(teachable, adapter):
    with hosted(captioner=teachable, adapter=adapter) as address:
        yield address


@pytest.fixture(scope="module")
def captioner(teachable):
    """The same weights, with no adapter."""
    return load_captioner(teachable, "cpu", "fp32")


@pytest.fixture
def client(at):
    with Client(at) as connected:
        yield connected


def test_the_adapter_learns_its_classes_and_captions_are_built_on_the_name(naming):
    for caption, name in zip(naming.caption(png(1), [DOG, CAT]), ("dog", "cat"), strict=True):
        [span] = caption.spans
        assert (caption.name, span.start) == (name, 0)
        assert caption.text[: span.end].split()[-1] == name
        assert 0.5 < caption.name_confidence <= 1


def test_it_conforms_and_is_the_same_over_grpc(naming, client):
    assert set(check_captioner(naming).values()) == {None}
    targets = [
        Target(SMALL, zoom=True, labels=["dog", "hot dog"], return_attention=True),
        Target([CAT, Point(5, 5)], in_order=True, return_attention=True),
        Target(Mask.from_array(np.eye(3)), decoding=Decoding(candidates=3)),
    ]
    local = naming.caption(png(1), targets)
    assert_same_captions(client.caption(png(1), targets), local)
    assert len(local[2].alternatives) == 2


def test_only_one_thing_under_the_named_policy_has_a_name(naming, captioner):
    others = [Target(), Target(DOG, policy="tapered-4"), Target(DOG, steering=Steering("area"))]
    assert_same_captions(naming.caption(png(), others), captioner.caption(png(), others))
    reply = naming.caption(png(), [Target([DOG, CAT]), Target(AttentionMap([[1, 0]]))])
    assert [(each.name, each.name_confidence) for each in reply] == [("", None)] * 2


def test_stating_the_defaults_changes_nothing(naming):
    sent = Target(
        DOG, steering=Steering("object", 3, 1.5, 0.3), decoding=Decoding(20, 1, 1, 1, "", 20, 2.5)
    )
    assert_same_captions(naming.caption(png(), [sent]), naming.caption(png(), [DOG]))


@pytest.mark.parametrize("policy", [None, "named", "unlimited"])
def test_any_captioner_opens_with_a_name_that_its_caller_gives(naming, captioner, policy):
    for model in (naming, captioner):
        bench, mine = model.caption(
            png(1), [Target(DOG, name=name, policy=policy) for name in ("bench", "the  Kite")]
        )
        assert (bench.text[:7], bench.name, bench.name_confidence) == ("a bench", "bench", None)
        assert (mine.text[:8], mine.spans) == ("the kite", (Span(0, 0, 8, "the Kite"),))


@pytest.mark.parametrize(
    ("target", "field"),
    [
        (Target(DOG, name="🐕"), "name"),
        (Target([DOG, CAT], name="dog"), "name"),
        (Target(name="dog"), "name"),
        (Target(DOG, distinct=True, policy="tapered-4"), "distinct"),
        (Target(DOG, distinct=True, decoding=Decoding(prefix="the")), "distinct"),
        (Target(AttentionMap([[1, 0]]), distinct=True), "distinct"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(naming, target, field):
    refused, other = naming.caption(png(), [target, CAT]).results
    assert (refused.field, other.name) == (f"targets[0].{field}", "cat")


def test_only_forced_captions_get_the_list_penalty_unasked(naming):
    def penalty(*regions, **options):
        return completed(Target(regions, **options), naming.info()).decoding.list_penalty

    assert (penalty(), penalty(DOG, policy="limited-0"), penalty(DOG)) == (0, 0, 2.5)
    assert penalty(decoding=Decoding(list_penalty=1)) == 1


def test_a_thing_that_shares_a_word_with_people_is_no_person():
    assert [is_person(name) for name in ("pitcher", "clock face", "face", "old man")] == [
        *(False, False, True, True)
    ]


def test_a_prefix_and_a_least_length_still_hold(naming):
    options = Decoding(prefix="two red"), Decoding(min_tokens=6, max_tokens=16)
    prefixed, long = naming.caption(png(1), [Target(DOG, decoding=each) for each in options])
    assert (prefixed.text.split()[:2], prefixed.name) == (["two", "red"], "dog")
    assert len(naming.model.vocabulary.encode(long.text[long.spans[0].end :])) >= 6


def test_the_adapter_is_in_the_revision_and_tied_to_its_checkpoint(
    naming, captioner, adapter, tmp_path
):
    plain, named = captioner.info(), naming.info()
    assert (plain.default_policy, named.default_policy) == ("tapered-4", "named")
    assert named.revision.startswith(f"{plain.revision}+namer.")
    assert naming.model.identity.fingerprint == captioner.model.identity.fingerprint
    [refused] = captioner.caption(png(), [Target(DOG, policy="named")]).results
    assert "does not support named" in str(refused)
    with pytest.raises(InvalidInput, match="trained on other weights"):
        load_captioner(write_tiny(tmp_path, "captioner", WORDS, seed=1), adapter=adapter)


def test_an_adapter_that_cannot_be_used_says_why(teachable, adapter, tmp_path):
    whole = (adapter / "namer.safetensors").read_bytes()
    newer = safetensors.torch.save({}, {"lookhere": json.dumps({"format_version": 2})})
    with pytest.raises(InvalidInput, match=r"has no namer\.safetensors"):
        load_captioner(teachable, adapter=tmp_path)
    for content, problem in ((whole[:-9], "is damaged"), (newer, "upgrade lookhere")):
        (tmp_path / "namer.safetensors").write_bytes(content)
        with pytest.raises(InvalidInput, match=problem):
            load_captioner(teachable, adapter=tmp_path)


def test_train_namer_goes_on_from_an_adapter(cli, teachable, adapter, dataset, naming, tmp_path):
    words = ("train", "namer", dataset, "--out", tmp_path, "--model", teachable)
    assert cli(*words, "--hidden", 4)[0] == 2
    assert cli(*words, "--adapter", adapter, "--epochs", 1, "--precision", "fp32")[0] == 0
    tuned = load_captioner(teachable, "cpu", "fp32", tmp_path)
    assert tuned.info().revision != naming.info().revision
    assert tuned.caption(png(1), [CAT])[0].name == "cat"


def test_the_score_of_a_caption_is_its_log_probability(captioner):
    plain = Decoding(max_tokens=2, min_tokens=2, prefix="the", repeat_penalty=0, list_penalty=0)
    targets = [
        Target(Box(x, 0, 40, 90), policy="limited-1", decoding=plain) for x in range(0, 120, 8)
    ]
    # A text cannot start with the inside of a word, as a random model's may.
    pairs = zip(targets, captioner.caption(png(), targets), strict=True)
    target, caption = next(pair for pair in pairs if len(pair[1].text.split()) == 3)
    [[score]] = captioner.score(png(), [target], [caption.text.removeprefix("the ")])
    assert score.log_probability == pytest.approx(caption.log_probability, abs=1e-4)


def test_texts_score_together_as_they_do_alone(captioner):
    targets = [DOG, CAT]
    together = captioner.score(png(), targets, ["red dog", "red cat", "red"])
    [[alone]] = captioner.score(png(), targets[1:], "red cat")
    assert together[1][1].log_probability == pytest.approx(alone.log_probability, abs=1e-4)
    assert together[0][1].log_probability != pytest.approx(alone.log_probability)
    assert together[0][1].baseline == pytest.approx(alone.baseline, abs=1e-4)
    assert together[0][2].log_probability > together[0][1].log_probability


def test_labels_pick_the_best_and_a_bad_one_fails_its_target(client, at):
    labels = ["Cat", "giraffe", "dog", "dog park"]
    dog, cat, bad = client.caption(
        png(1), [Target(DOG, labels=labels), Target(CAT, labels=labels), Target(DOG, labels=["猫"])]
    ).results
    assert (dog.label, cat.label, bad.field) == ("dog", "Cat", "targets[2].labels[0]")
    assert sum(each.confidence for each in dog.label_scores) == pytest.approx(1)
    with pytest.raises(LimitExceeded):
        Target(labels=map(str, range(3000)))

    async def scores():
        async with AsyncClient(at) as other:
            return await other.score(png(1), [DOG], labels, names=True)

    assert max(asyncio.run(scores())[0], key=lambda each: each.log_probability).text == "dog"


def test_a_targets_label_scores_do_not_depend_on_the_other_targets(naming):
    targets = [Target(region, labels=["dog", "hot dog", "person"]) for region in (DOG, SMALL)]
    together, alone = naming.caption(png(1), targets)[0], naming.caption(png(1), targets[:1])[0]
    assert [e.confidence for e in together.label_scores] == pytest.approx(
        [e.confidence for e in alone.label_scores], rel=1e-3
    )


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_one_adapter_serves_every_precision(teachable, adapter, precision):
    rough = load_captioner(teachable, "cpu", precision, adapter)
    [caption] = rough.caption(png(1), [Target(DOG, labels=["dog", "cat"], return_attention=True)])
    assert (caption.name, caption.label) == ("dog", "dog")


def test_an_option_that_the_captioner_does_not_list_is_refused(address):
    with Client(address) as plain, pytest.raises(InvalidInput, match=r"in_order: .* 'in-order'"):
        plain.caption(png(), [Target([DOG, CAT], in_order=True)])[0]


def test_a_tour_names_its_regions_in_order(naming):
    tours = [Target(order, in_order=True) for order in ([DOG, CAT], [CAT, DOG])]
    for caption, names in zip(
        naming.caption(png(1), tours), (["dog", "cat"], ["cat", "dog"]), strict=True
    ):
        assert [caption.text[span.start : span.end].split()[-1] for span in caption.spans] == names
        assert caption.spans[0].end < caption.spans[1].start
    [refused] = naming.caption(png(), [replace(tours[0], policy="unlimited")]).results
    assert refused.field == "targets[0].in_order"


def test_a_zoomed_caption_is_that_of_its_window_and_its_attention_lies_there(captioner):
    target = Target(SMALL, zoom=True, return_attention=True)
    zoomed, large = captioner.caption(png(), [target, Target(DOG, zoom=True)])
    [expected] = captioner.caption(blocks().crop((20, 17, 60, 57)), [Box(10, 13, 20, 15)])
    assert (zoomed.zoomed, large.zoomed, zoomed.text) == (True, False, expected.text)
    assert zoomed.log_probability == pytest.approx(expected.log_probability, abs=1e-4)
    assert zoomed.words[0].attention.weights[:3, :3].sum() == pytest.approx(1)


def test_a_follow_up_by_key_zooms_if_its_window_is_cached_and_else_says_so(client):
    first = client.caption(png(77), [Target(SMALL, zoom=True)])
    [again] = client.caption(first.receipt.image_key, [Target(SMALL, zoom=True)])
    [other] = client.caption(first.receipt.image_key, [Target(Box(130, 90, 9, 9), zoom=True)])
    assert (again, other.zoomed) == (first[0], False)
    assert "needs the file" in other.note


def test_windows_are_bounded(host):
    boxes = [Box(x, y, 5, 5) for x in range(0, 1000, 330) for y in range(0, 1000, 330)]
    boxes += [Box(165, 165, 200, 200)]
    with Client(host(captioner="examples.colour_captioner:ColourCaptioner")) as client:
        reply = client.caption(
            saved(blocks(size=(1000, 1000))), [Target(b, zoom=True) for b in boxes]
        )
    assert sum(each.zoomed for each in reply) == 16
    assert all("at most 16 windows" in each.note for each in reply if not each.zoomed)


places, sides = st.floats(-20, 460), st.floats(21, 160)


@given(st.lists(st.builds(Box, places, places, sides, sides), min_size=1, max_size=9))
def test_each_small_region_lies_in_one_window_inside_the_image(boxes):
    windows = zoom.windows_for([Target(box, zoom=True) for box in boxes * 2], (640, 480))
    assert sorted(at for own in windows.values() for at in own) == list(range(2 * len(boxes)))
    assert len(windows) <= len(boxes)
    for window, own in windows.items():
        assert window.clipped((640, 480)) == window
        for x, y, width, height in ((boxes * 2)[at].clipped((640, 480)).xywh for at in own):
            assert window.x <= x < x + width <= window.x + window.width + 1e-6
            assert window.y <= y < y + height <= window.y + window.height + 1e-6


@given(
    st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=3, max_size=3).filter(np.any)
)
def test_a_masks_bounds_and_window_come_from_its_runs(pixels):
    mask, (rows, columns) = Mask.from_array(pixels), np.nonzero(pixels)
    expected = 10 * np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])
    assert bounds(mask, (40, 30)).xywh == tuple(expected)
    part, inside = np.array(pixels)[1:, 2:], mask_within(mask, (40, 30), Box(20, 10, 20, 20))
    assert (inside.to_array()[::96, ::96] == part).all() if inside else not part.any()


def told_apart(text, boxes, colours):
    name = text.split()[1]
    caption = Caption(text, 0, name=name, spans=(Span(0, 0, len(name) + 2, name),))
    scores = [
        [TextScore(c, math.log(0.5 if c == own else 0.001), 0) for c in COLOURS] for own in colours
    ]
    group = [distinct.Namesake(box, caption, name) for box in boxes]
    return [each.text for each in distinct.told_apart(group, scores, (100, 100))]


def test_namesakes_are_told_apart_by_a_colour_of_their_own_or_else_by_place():
    left, middle, right, low = (Box(*xy, 9, 9) for xy in ((0, 0), (40, 5), (80, 0), (5, 70)))
    assert told_apart("a car in a lot", [right, left, middle], ["red", "red", "blue"]) == [
        "the car on the right, in a lot",
        "the car on the left, in a lot",
        "the blue car in a lot",
    ]
    assert told_apart("a man", [left, low], ["red", "blue"]) == [
        "the man in red",
        "the man in blue",
    ]
    assert told_apart("a cup", [low, left], ["", ""]) == [
        "the cup at the bottom",
        "the cup at the top",
    ]
    crowd = [Box(3 * x, 0, 2, 2) for x in range(30)]
    assert len(set(told_apart("a cow", crowd, [""] * 30))) == 30


def test_distinct_changes_only_namesakes(naming):
    boxes = [DOG, Box(6, 0, 80, 100), CAT]
    plain = naming.caption(png(1), boxes)
    told = naming.caption(
        png(1), [Target(box, distinct=True, return_attention=True) for box in boxes]
    )
    assert [each.name for each in told] == ["dog", "dog", "cat"]
    assert told[0].text != told[1].text
    assert [each.text.startswith("the ") for each in list(told)[:2]] == [True, True]
    assert told[2].text == plain[2].text


def test_a_possessive_goes_with_the_phrase_that_it_is_in():
    text = "a flag behind a woman in an astronaut ' s"
    words = text.split()
    assert words[: whole_phrases(words, is_finished=False)] == words[:5]


def test_articles():
    names = ("apple", "uniform", "scissors", "rice", "dog")
    assert list(map(with_article, names)) == [
        "an apple",
        "a uniform",
        "a pair of scissors",
        "some rice",
        "a dog",
    ]
