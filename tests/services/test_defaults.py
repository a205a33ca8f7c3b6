"""Options that a caller leaves out are the model's to fill in."""

from dataclasses import replace

from google.protobuf import json_format

from examples.colour_captioner import ColourCaptioner
from lookhere import Box, Client, Decoding, RemoteCaptioner, Steering, Target
from lookhere.client.channels import Endpoint
from lookhere.conformance import check_captioner
from lookhere.v1 import caption_pb2, caption_pb2_grpc
from tests.support.data import png


class Wordy(ColourCaptioner):
    """Has defaults of its own, and says what it was given."""

    def info(self):
        return replace(super().info(), steering=Steering(carry=0), decoding=Decoding(max_tokens=50))

    def caption(self, image, targets):
        reply = super().caption(image, targets)
        texts = [f"{each.decoding.max_tokens} {each.steering.carry}" for each in targets]
        return replace(reply, results=[replace(reply[0], text=text) for text in texts])


def test_only_stated_options_are_sent_and_the_model_fills_in_the_rest(host):
    assert (Decoding().max_tokens, Steering().carry) == (None, None)
    box = Box(0, 0, 9, 9)
    targets = [Target(box), Target(box, steering=Steering(carry=1.5), decoding=Decoding(20))]
    at = host(captioner=f"{__name__}:Wordy")
    with Client(at) as client, RemoteCaptioner(at) as remote:
        assert [each.text for each in client.caption(png(), targets)] == ["50 0.0", "20 1.5"]
        assert remote.info().decoding.max_tokens == 50


def test_the_conformance_check_fills_them_in_as_a_service_does():
    given = []

    class Watched(Wordy):
        def caption(self, image, targets):
            given.extend(targets)
            return ColourCaptioner.caption(self, image, targets)

    assert set(check_captioner(Watched()).values()) == {None}
    filled = {(t.decoding.max_tokens, t.decoding.beams, t.steering.carry) for t in given}
    assert (filled, all(target.policy for target in given)) == ({(50, 1, 0)}, True)


def test_info_is_the_same_with_and_without_all_policies(address):
    asked = json_format.Parse('{"all_policies": true}', caption_pb2.GetCaptionInfoRequest())
    with Endpoint(address).open() as channel:
        info = caption_pb2_grpc.CaptionServiceStub(channel).GetCaptionInfo
        assert info(asked) == info(caption_pb2.GetCaptionInfoRequest())
