"""Questions about a region, and what a model says of options that it does not take."""

import json
from dataclasses import replace

import numpy as np
import pytest

from lookhere import Box, Client, Decoding, InvalidInput, Mask, Point, Query, Target
from lookhere_services.serving.local import LocalAnswerer
from tests.support.compare import assert_same_answers
from tests.support.data import png

LEFT, RIGHT = Box(0, 0, 80, 120), Box(80, 0, 80, 120)
QUESTION = "what is this"


def test_a_pointed_question_looks_only_there_and_leaves_the_others_alone(answerer):
    asked = [Query(QUESTION, regions=LEFT), Query(QUESTION), Query("where", regions=RIGHT)]
    left, plain, right = together = answerer.answer(png(), asked)
    assert_same_answers(together, [answerer.answer(png(), [each])[0] for each in asked])
    assert left.text != plain.text
    for level in left.attention:
        halves = [np.hsplit(each.attention[level].weights, 2) for each in (left, right)]
        assert (halves[0][0].sum(), halves[1][1].sum()) == pytest.approx((1, 1))


def test_regions_cross_the_wire_and_a_bad_one_fails_alone(answerer, address):
    good = Query(QUESTION, regions=[Point(20, 30), Mask.from_array(np.eye(4))])
    with Client(vqa=address) as client:
        reply = client.answer(png(), [Query(QUESTION, regions=Box(900, 0, 9, 9)), good])
        assert reply.results[0].field.startswith("questions[0].regions[0]")
        assert_same_answers([reply[1]], answerer.answer(png(), [good]))
        # More regions in all than one request may hold.
        assert len(list(client.answer(png(), [Query("what", 0, [LEFT] * 128)] * 33))) == 33


def test_ask_shows_the_region_that_it_was_pointed_at(cli, address, tmp_path):
    (image := tmp_path / "photo.png").write_bytes(png())
    services = "--captioner", address, "--vqa", address
    code, out, _ = cli("ask", image, QUESTION, "--box", "80,0,80,120", "--json", *services)
    result = json.loads(out)
    assert (code, result["box"]) == (0, [80, 0, 80, 120])
    code, _, err = cli("ask", image, QUESTION, "--point", "900,5", *services)
    assert (code, "regions[0]" in err) == (2, True)


def test_an_answerer_that_cannot_be_pointed_says_so(answerer, monkeypatch):
    model, pointed = answerer.model, Query(QUESTION, regions=LEFT)
    unable = replace(model.identity, info=replace(model.identity.info, abilities=()))
    monkeypatch.setattr(model, "identity", unable)
    refused, answered = LocalAnswerer(model).answer(png(), [pointed, QUESTION]).results
    assert (refused.field, answered.text != "") == ("questions[0].regions", True)


def test_a_captioner_refuses_an_instruction_or_a_length_that_it_does_not_take(captioner, address):
    options = [Decoding(instruction="Read it."), Decoding(max_tokens=65), Decoding(max_tokens=64)]
    targets = [Target(decoding=each) for each in options]
    instructed, long, longest = captioner.caption(png(), targets).results
    assert "does not list 'instruct'" in str(instructed)
    assert (long.field, longest.text != "") == ("targets[1].decoding.max_tokens", True)
    with Client(address) as client, pytest.raises(InvalidInput, match="instruct"):
        client.caption(png(), targets[:1])[0]
