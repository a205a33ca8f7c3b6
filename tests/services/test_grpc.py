"""The services over real sockets."""

import asyncio
import math
from dataclasses import replace

import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from PIL import Image

from benchmarks.processes import free_port
from lookhere import (
    AsyncClient,
    AttentionMap,
    Box,
    Client,
    Decoding,
    ImageKey,
    ImageNotCached,
    InvalidInput,
    LimitExceeded,
    RemoteAnswerer,
    RemoteCaptioner,
    Target,
    Unavailable,
)
from lookhere.client.channels import Endpoint
from lookhere.conformance import check_answerer, check_captioner
from lookhere.limits import LIMITS
from lookhere.v1 import caption_pb2, caption_pb2_grpc
from lookhere.wire.messages import to_message
from lookhere_services.web.api import Gateway
from tests.support.compare import assert_same_answers, assert_same_captions
from tests.support.data import blocks, png, saved

BOX = Box(10, 10, 60, 60)
TARGETS = [Target(), Target(BOX, return_attention=True, decoding=Decoding(candidates=2))]


@pytest.fixture
def client(address):
    with Client(address, address) as connected:
        yield connected


@pytest.fixture
def stub(address):
    with Endpoint(address).open() as channel:
        yield caption_pb2_grpc.CaptionServiceStub(channel)


def test_remote_equals_local(client, address, captioner, answerer):
    assert_same_captions(client.caption(png(), TARGETS), captioner.caption(png(), TARGETS))
    assert_same_answers(
        client.answer(png(), ["what", "where is"]), answerer.answer(png(), ["what", "where is"])
    )
    with RemoteCaptioner(address) as remote, RemoteAnswerer(address) as remote_vqa:
        assert (remote.info(), remote_vqa.info()) == (captioner.info(), answerer.info())
        assert remote.nearest_words(["dog"], 4) == captioner.nearest_words(["dog"], 4)
        assert {*check_captioner(remote).values(), *check_answerer(remote_vqa).values()} == {None}


def test_a_follow_up_by_key_equals_a_fresh_call(client):
    first = client.caption(png(41), TARGETS)
    again = client.caption(first.receipt.image_key, TARGETS)
    assert (first.receipt.features, again.receipt.features) == ("computed", "memory")
    assert again.receipt.image_size == (160, 120)
    assert_same_captions(again, first)
    with pytest.raises(ImageNotCached):
        client.caption(ImageKey.of(b"never sent"))


def test_ask_is_an_answer_with_a_caption_that_states_it(client, address):
    [answer] = client.answer(png(), "what is this")
    result = client.ask(blocks(), "what is this", level="phrase")
    assert (result.answer, result.attention) == (answer.text, answer.attention["phrase"])
    assert answer.text in result.caption
    assert result.box.clipped((160, 120)).xywh == pytest.approx(result.box.xywh)

    async def ask():
        async with AsyncClient(address, address) as other:
            return await other.ask(png(), "what is this", level="phrase")

    assert asyncio.run(ask()) == result


def a_map(*weights):
    return {"regions": [{"map": {"height": 1, "width": 2, "weights": weights}}]}


@pytest.mark.parametrize(
    ("target", "field", "reason"),
    [
        ({"regions": [{"box": {"x": 900, "width": 5, "height": 5}}]}, "regions[0].box", "outside"),
        ({"regions": [{"box": {"x": 9, "width": 1.03}}]}, "regions[0].box.height", "above zero"),
        ({"avoid": [{"point": {"x": -1}}]}, "avoid[0].point", "outside"),
        ({"regions": [{}]}, "regions[0].shape", "not set"),
        (a_map(1, math.nan), "regions[0].map.weights", "NaN"),
        (a_map(1, -1), "regions[0].map.weights", "negative"),
        (a_map(0, 0), "regions[0].map.weights", "all zero"),
        (a_map(1), "regions[0].map.weights", "not 1 x 2"),
        ({"regions": [{"map": {"height": 2**20, "width": 2**20}}]}, "regions[0].map", "1,048,576"),
        (
            {"regions": [{"mask": {"height": 2, "width": 2, "runs": [9]}}]},
            "regions[0].mask.runs",
            "4",
        ),
        ({"policy": "harder"}, "policy", "unknown"),
        ({"decoding": {"beams": 99}}, "decoding.beams", "1 to 8"),
        ({"decoding": {"prefix": "☃"}}, "decoding.prefix", "cannot read"),
    ],
)
def test_a_bad_target_names_its_field_and_fails_alone(stub, captioner, target, field, reason):
    request = caption_pb2.CaptionRequest(image={"data": png()}, targets=[{}, target, {}])
    before, bad, after = stub.Caption(request).results
    assert bad.error.field == f"targets[1].{field}"
    assert reason in bad.error.message
    assert before.caption.text == after.caption.text == captioner.caption(png())[0].text


def test_a_bad_question_fails_alone(client):
    empty, good, long = client.answer(png(), [" ", "what", "why " * 200]).results
    assert str(empty) == "questions[0].text: the question is empty"
    assert good.text
    assert isinstance(long, LimitExceeded)
    assert "limit of 500" in str(long)


@pytest.mark.parametrize(
    ("fields", "field", "reason"),
    [
        ({"image": {"data": b"hello"}}, "image", "INVALID_INPUT"),
        ({}, "image", "INVALID_INPUT"),
        ({"image": {"key": "../x"}}, "image.key", "INVALID_INPUT"),
        ({"image": {"data": png()}, "targets": [{}] * 257}, "targets", "LIMIT_EXCEEDED"),
        ({"image": {"data": bytes(64 * 2**20 + 1)}}, "image", "LIMIT_EXCEEDED"),
    ],
)
def test_a_bad_request_is_invalid_argument_with_a_reason(stub, fields, field, reason):
    with pytest.raises(grpc.RpcError) as failure:
        stub.Caption(caption_pb2.CaptionRequest(**fields), metadata=[("x-request-id", "mine")])
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    expected = {"lookhere-reason": reason, "lookhere-field": field, "x-request-id": "mine"}
    assert dict(failure.value.trailing_metadata()) == expected


def test_a_truncated_jpeg_between_two_requests_fails_alone(address, captioner):
    images = [png(51), saved(blocks(), "JPEG")[:900], png(53)]

    async def together():
        async with AsyncClient(address) as client:
            calls = (client.caption(image, TARGETS) for image in images)
            return await asyncio.gather(*calls, return_exceptions=True)

    first, broken, third = asyncio.run(together())
    assert isinstance(broken, InvalidInput)
    assert_same_captions(first, captioner.caption(images[0], TARGETS))
    assert_same_captions(third, captioner.caption(images[2], TARGETS))


def test_a_6_megabyte_file_and_a_50_megapixel_photo_pass(client):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1500, 1500, 3), np.uint8))
    assert len(heavy := saved(noise, compress_level=0)) > 6e6
    assert client.caption(heavy).receipt.image_size == (1500, 1500)
    photo = saved(blocks(size=(8160, 6144)), "JPEG")
    assert client.caption(photo, Box(8000, 6000, 99, 99)).receipt.image_size == (8160, 6144)


def test_a_reply_of_100_regions_by_20_words_by_576_weights_passes(host):
    with Client(host(captioner="tests.support.backends:Talkative")) as client:
        reply = client.caption(png(), [BOX] * 100)
    assert to_message(caption_pb2.CaptionResponse, reply).ByteSize() > 4 * 2**20
    assert [len(caption.words) for caption in reply] == [20] * 100


def test_too_many_tokens_are_refused_at_once(stub):
    request = caption_pb2.ScoreRequest(image={"data": png()}, texts=["x" * 500] * 2048)
    with pytest.raises(grpc.RpcError, match=r"tokens .* over the limit of 262,144"):
        stub.Score(request)


def test_both_clients_split_scores_by_targets_and_by_texts(client, address, monkeypatch):
    targets, texts = [BOX, Box(900, 0, 9, 9), Target()], ["a dog", "a cat", "red", "a red dog"] * 25
    whole = client.score(png(), targets, texts).results
    few = replace(LIMITS, max_request_tokens=400)
    for module in ("lookhere.client.parts", "lookhere_services.serving.rpc"):
        monkeypatch.setattr(f"{module}.LIMITS", few)

    async def score():
        async with AsyncClient(address) as other:
            return await other.score(png(), targets, texts)

    for reply in (client.score(png(), targets, texts), asyncio.run(score())):
        assert str(reply.results[1]) == str(whole[1])
        for index in (0, 2):
            assert [score.text for score in reply[index]] == texts
            expected = pytest.approx([score.log_probability for score in whole[index]], abs=1e-3)
            assert [score.log_probability for score in reply[index]] == expected


def test_more_words_than_a_request_holds(address, captioner):
    with RemoteCaptioner(address) as remote:
        found = remote.nearest_words(["red"] * 256 + ["dog"])
    assert found == captioner.nearest_words(["red", "dog"])


def test_a_map_as_large_as_a_photo_is_sent_smaller(client, captioner):
    huge = AttentionMap(np.kron([[1, 0], [0, 3]], np.ones((900, 1200))))
    assert_same_captions(client.caption(png(), huge), captioner.caption(png(), huge))


def test_reflection_lists_the_services(address):
    with Endpoint(address).open() as channel:
        ask = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        [reply] = ask(iter([reflection_pb2.ServerReflectionRequest(list_services="")]))
    names = {each.name for each in reply.list_services_response.service}
    assert names >= {
        "lookhere.v1.CaptionService",
        "lookhere.v1.VqaService",
        "grpc.health.v1.Health",
    }


def test_wrong_addresses_say_what_is_wrong(host, tiny):
    with (
        Client(f"127.0.0.1:{free_port()}") as client,
        pytest.raises(Unavailable, match="cannot reach"),
    ):
        client.caption(png())
    with Client(host(vqa=tiny["vqa"])) as client, pytest.raises(InvalidInput, match="swapped"):
        client.caption(png())
    with pytest.raises(InvalidInput, match="not host:port"):
        Client("http://127.0.0.1:1/")


def test_the_web_gateway_does_not_reveal_where_a_service_is(tmp_path):
    async def caption():
        gateway = Gateway(*[Endpoint(f"unix:{tmp_path}/absent")] * 2)
        try:
            await gateway.caption(caption_pb2.CaptionRequest(), "id")
        finally:
            await gateway.close()

    with pytest.raises(Unavailable, match=r"^cannot reach the captioner service$"):
        asyncio.run(caption())
