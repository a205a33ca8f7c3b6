"""What one request can cost."""

import base64
import gc
import json
import random
import resource
import socket
import threading
import tracemalloc
import weakref
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.extremes import MOST_BYTES, SHAPES, extreme_request
from benchmarks.processes import served
from lookhere import (
    Box,
    Client,
    Decoding,
    InvalidInput,
    LimitExceeded,
    Mask,
    Target,
    costs,
    load_image,
)
from lookhere.client.channels import Endpoint
from lookhere.datasets.coco import segmentation_mask
from lookhere.errors import attempt
from lookhere.geometry import mask_coverage, resample
from lookhere.images import encode_png
from lookhere.options import DEFAULT_DECODING
from lookhere.v1 import caption_pb2 as pb
from lookhere.v1 import caption_pb2_grpc
from lookhere.wire import json_form
from lookhere.wire.messages import to_message
from lookhere.wire.totals import check_json, check_message
from tests.support.data import png
from tests.support.http import post

CAPTION = "/lookhere.v1.CaptionService/Caption"
sides = st.integers(1, 30)


def caption_request(targets):
    return to_message(pb.CaptionRequest, {"image": png(), "targets": targets})


def by_repeating(values, grid):
    """Each cell's mean, on a grid so fine that both fit it."""
    fine = np.kron(values, np.ones(grid))
    return fine.reshape(grid[0], values.shape[0], grid[1], values.shape[1]).mean((1, 3))


@given(sides, sides, sides, sides, st.integers(0, 99))
def test_coverage_and_resampling_are_exact(height, width, rows, columns, seed):
    pixels = np.random.default_rng(seed).random((height, width)) < 0.3
    pixels[-1, -1] = seed % 2
    pixels[seed % height, 0] = True
    expected = by_repeating(pixels, (rows, columns))
    found = mask_coverage(Mask.from_array(pixels), (rows, columns))
    np.testing.assert_allclose(found, expected, rtol=1e-12)  # so a zero is a zero
    moved = resample(pixels.astype(float), (rows, columns))
    np.testing.assert_allclose(moved * rows * columns / pixels.size, expected, rtol=1e-12)


def test_geometry_costs_what_its_input_holds():
    tracemalloc.start()
    try:
        mask_coverage(Mask(1220, 65_535, [0, 1220 * 65_535]), (24, 24))
        assert tracemalloc.get_traced_memory()[1] < 10**6
        for shape in ((1, 65_535), (65_535, 1)):
            resample(np.ones(shape), (24, 24))
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_each_side_is_bounded():
    with pytest.raises(LimitExceeded, match="65,535 a side"):
        Mask(1, 80_000_000, [0, 80_000_000])
    with pytest.raises(LimitExceeded, match="65,535 a side"):
        load_image(encode_png(Image.new("1", (1, 65_536))))
    assert load_image(encode_png(Image.new("1", (65_535, 1)))).width == 65_535


def test_a_polygon_is_bounded_by_its_outline():
    def zigzag(points):
        return [[n for at in range(points) for n in (at % 2 * 3999, at * 3000 / points)]]

    assert segmentation_mask(zigzag(100), (4000, 3000)).width == 4000
    with pytest.raises(LimitExceeded, match="pixels of outline"):
        segmentation_mask(zigzag(20_000), (4000, 3000))
    with pytest.raises(LimitExceeded, match="polygons"):
        segmentation_mask([[0, 0, 2, 0, 2, 2]] * 5000, (40, 30))
    with pytest.raises(LimitExceeded, match="runs"):
        segmentation_mask({"size": [2000, 1000], "counts": [1] * 2_000_000}, (1000, 2000))


def not_plain(data):
    """Protobuf refuses it too, or it has an unknown field, which may be of a retired kind."""
    try:
        request = pb.CaptionRequest.FromString(data)
    except DecodeError:
        return True
    size = request.ByteSize()
    request.DiscardUnknownFields()
    return request.ByteSize() < size


@given(st.binary(max_size=40))
def test_counting_any_bytes_passes_or_refuses(junk):
    whole = caption_request([Target(Box(1, 2, 3, 4))]).SerializeToString()
    check_message(whole, pb.CaptionRequest.DESCRIPTOR)
    as_a_target = whole + bytes([0x12, len(junk)]) + junk
    if attempt(check_message, as_a_target, pb.CaptionRequest.DESCRIPTOR):
        assert not_plain(as_a_target)
    with pytest.raises(InvalidInput, match="request"):
        check_message(whole + b"\x12\x7f" + junk, pb.CaptionRequest.DESCRIPTOR)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x12\x00" * 6_000_000, "targets: .* limit of 256"),
        (b"\x18\x01" * 600_000, "fields: "),
        (b"\x12\x05\x1a\x03\xff\xff\xff", "is not a CaptionRequest"),
        (b"not a message", "is not a CaptionRequest"),
    ],
    ids=["targets", "fields", "bad text", "junk"],
)
def test_a_flood_is_refused_before_it_is_parsed(address, data, words):
    with Endpoint(address).open() as channel, pytest.raises(grpc.RpcError, match=words) as failure:
        channel.unary_unary(CAPTION)(data)
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_json_is_counted_but_not_inside_texts():
    with pytest.raises(LimitExceeded, match="objects and lists"):
        check_json(b'{"targets":[' + b"{}," * 10**6 + b"{}]}")
    request = json_form.from_json(
        json.dumps({"texts": ['{"[' * 160] * 2000}).encode(), pb.ScoreRequest()
    )
    assert len(request.texts) == 2000


def test_json_text_is_protobufs_own_mapping(address):
    targets = [Target(Box(1, 2, 30, 40), return_attention=True), Target(Box(9000, 0, 1, 1))]
    with Endpoint(address).open() as channel:
        reply = caption_pb2_grpc.CaptionServiceStub(channel).Caption(caption_request(targets))
    assert json.loads(json_form.to_json_text(reply)) == MessageToDict(reply, True, True)


def test_the_maps_that_grounding_holds_count_as_if_they_were_sent():
    model = (24, 24), DEFAULT_DECODING
    sent = costs.reply_bytes(Target(return_attention=True), *model)
    assert costs.reply_bytes(Target(ground=True), *model) == sent > 0


def test_a_long_reply_is_refused_and_the_client_splits_it(host):
    wordy = Target(decoding=Decoding(candidates=8, max_tokens=64), return_attention=True)
    address = host(captioner="examples.colour_captioner:ColourCaptioner")
    with Endpoint(address).open() as channel, pytest.raises(grpc.RpcError, match="reply: "):
        caption_pb2_grpc.CaptionServiceStub(channel).Caption(caption_request([wordy] * 256))
    with Client(address) as client:
        assert len(list(client.caption(png(), [wordy] * 256))) == 256


def test_an_upload_that_stalls_is_ended(address, monkeypatch):
    monkeypatch.setattr("lookhere_services.serving.admission._UPLOAD_SECONDS", 0.05)
    over = threading.Event()
    with Endpoint(address).open() as channel:
        with pytest.raises(grpc.RpcError, match="did not arrive"):
            channel.stream_unary(CAPTION)(iter(lambda: over.wait(), True))
        over.set()


@pytest.mark.slow
def test_stalled_uploads_hold_no_place_on_the_web_server(address):
    with served("web", "--captioner", address, "--vqa", address, "--max-queue", "2") as web:
        host, port = web.address.split(":")
        stalled = [socket.create_connection((host, int(port))) for _ in range(8)]
        for each in stalled:
            each.sendall(
                b"POST /v1/caption HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
                b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"
            )
        body = {"image": {"data": base64.b64encode(png()).decode()}}
        assert post(f"http://{web.address}/v1/caption", body)[0] == 200
        status, reply = post(
            f"http://{web.address}/v1/ask", body | {"question": "a", "level": "x" * 10**6}
        )
        assert (status, len(json.dumps(reply)) < 1000) == (400, True)
        for each in stalled:
            each.close()


@pytest.mark.slow
def test_small_requests_of_extreme_shapes_are_served_or_refused_in_little_memory(tiny):
    chance, outcomes = random.Random(0), set()
    with (
        served("captioner", "--model", tiny["captioner"], "--precision", "fp32") as captioner,
        served("web", "--captioner", captioner.address, "--vqa", captioner.address) as web,
        Endpoint(captioner.address).open() as channel,
    ):
        call = caption_pb2_grpc.CaptionServiceStub(channel).Caption
        call(caption_request([]))
        before = {each: each.megabytes() for each in (captioner, web)}
        for each in before:
            cap = int((each.megabytes("VmData") + 1500) * 1e6)
            resource.prlimit(each.process.pid, resource.RLIMIT_DATA, (cap, cap))
            Path(f"/proc/{each.process.pid}/clear_refs").write_text("5")  # forget the peak so far
        for turn, shape in enumerate(list(SHAPES) * 4):
            request = extreme_request(shape, chance, png())
            assert request.ByteSize() < MOST_BYTES
            if turn % 4 == 3:
                status, _ = post(f"http://{web.address}/v1/caption", MessageToDict(request))
                assert status in (200, 400, 413), shape
            else:
                reply = call.future(request)
                outcomes.add(reply.code())
                assert reply.exception() or len(reply.result().results) == len(request.targets)
            for each, size in before.items():
                assert each.megabytes("VmHWM") - size < 200, shape
    assert outcomes == {grpc.StatusCode.OK, grpc.StatusCode.INVALID_ARGUMENT}


def test_a_failed_item_does_not_keep_its_batch_alive():
    def check():
        try:
            raise InvalidInput("box", "is outside the image")
        except InvalidInput as error:
            raise error.within("regions[0]") from None

    def batch():
        features = np.zeros(1)
        checked = [attempt(check)]
        return weakref.ref(features), checked

    gc.disable()
    try:
        features, [error] = batch()
        assert (error.field, features()) == ("regions[0].box", None)
    finally:
        gc.enable()
