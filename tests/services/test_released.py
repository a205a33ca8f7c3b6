"""What release 0.1.0 sent and got. Its own client and service wrote the fixture."""

import base64
import json
from dataclasses import replace

import pytest

from examples.colour_captioner import ColourCaptioner
from lookhere import Box, Client, Decoding, RemoteCaptioner, Steering, Target
from lookhere.channels import Endpoint
from lookhere.v1 import caption_pb2, vqa_pb2
from lookhere.wire import caption, vqa
from tests.support.data import png
from tests.support.needs import ROOT

RELEASED = json.loads((ROOT / "tests" / "fixtures" / "released-calls.json").read_text())


def replayed(address, method, kind):
    with Endpoint(address).open() as channel:
        call = channel.unary_unary(f"/lookhere.v1.{method}", None, kind.FromString)
        return call(base64.b64decode(RELEASED[method]["request"])), RELEASED[method]["results"]


def test_its_caption_request_gets_the_same_captions_under_every_policy(address):
    reply, expected = replayed(address, "CaptionService/Caption", caption_pb2.CaptionResponse)
    for ours, theirs in zip(caption.reply_from(reply), expected, strict=True):
        found = {each.text: each.log_probability for each in (ours, *ours.alternatives)}
        assert list(found) == list(theirs)
        assert found == pytest.approx(theirs, abs=1e-3)


def test_its_questions_get_the_same_answers(address):
    reply, expected = replayed(address, "VqaService/Answer", vqa_pb2.AnswerResponse)
    for ours, theirs in zip(vqa.reply_from(reply), expected, strict=True):
        found = {each.text: each.confidence for each in (ours, *ours.alternatives)}
        assert found == pytest.approx(theirs, rel=1e-2)


def test_its_client_is_told_only_of_policies_that_it_can_parse(host, teachable, adapter):
    at = host(captioner=teachable, adapter=adapter)
    with Endpoint(at).open() as channel, RemoteCaptioner(at) as remote:
        kind = caption_pb2.GetCaptionInfoResponse
        old = channel.unary_unary(
            "/lookhere.v1.CaptionService/GetCaptionInfo", None, kind.FromString
        )(b"").model
        assert (old.default_policy, "named" in old.policies) == ("tapered-4", False)
        assert remote.info().default_policy == "named"
    reply, _ = replayed(at, "CaptionService/Caption", caption_pb2.CaptionResponse)
    assert reply.results[1].caption.name  # a box with no policy


class Wordy(ColourCaptioner):
    """Has defaults of its own, and says what it was given."""

    def info(self):
        return replace(super().info(), steering=Steering(carry=0), decoding=Decoding(max_tokens=50))

    def caption(self, image, targets):
        reply = super().caption(image, targets)
        texts = [f"{each.decoding.max_tokens} {each.steering.carry}" for each in targets]
        return replace(reply, results=[replace(reply[0], text=text) for text in texts])


def test_only_stated_options_are_sent_and_the_model_fills_in_the_rest(host):
    assert (Decoding().max_tokens, Steering().carry) == (20, 1.5)
    box = Box(0, 0, 9, 9)
    targets = [Target(box), Target(box, steering=Steering(carry=1.5), decoding=Decoding(20))]
    unstated = caption.request_to(b"", targets, False, False).targets[0]
    assert unstated.steering.ByteSize() == unstated.decoding.ByteSize() == 0
    at = host(captioner=f"{__name__}:Wordy")
    with Client(at) as client, RemoteCaptioner(at) as remote:
        assert [each.text for each in client.caption(png(), targets)] == ["50 0.0", "20 1.5"]
        assert remote.info().decoding.max_tokens == 50
