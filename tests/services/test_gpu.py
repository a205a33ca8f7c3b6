"""The CUDA path against the CPU's."""

import os
import shutil

import pytest
import torch

from lookhere import Box, Client, Decoding, Point, Target
from lookhere_services import load_answerer, load_captioner
from lookhere_services.hardware import STEPS
from tests.support.compare import assert_same_answers, assert_same_captions
from tests.support.data import png
from tests.support.processes import wait_until

# Named, it must be there. "cpu" rehearses these tests.
DEVICE = os.environ.get("LOOKHERE_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else "")
pytestmark = pytest.mark.skipif(not DEVICE, reason="needs a CUDA GPU")

TARGETS = [
    Target(),
    Target(Box(0, 0, 80, 90), return_attention=True),
    Target(Point(99, 30), avoid=Box(0, 0, 40, 40), policy="limited-2", decoding=Decoding(beams=3)),
]


@pytest.fixture(autouse=True, params=STEPS)
def steps(request, monkeypatch, captioner, answerer, naming):
    """The CPU's models are loaded before it is set."""
    monkeypatch.setenv("LOOKHERE_STEPS", request.param)


def test_captions_equal_the_cpus(tiny, captioner):
    on_gpu = load_captioner(tiny["captioner"], DEVICE, "fp32")
    # Beams keep a batch in the general loop. The last batch replays the graph of the one before.
    for seed, targets in enumerate((TARGETS, TARGETS[:2], TARGETS[:2])):
        ours, exact = (each.caption(png(seed), targets) for each in (on_gpu, captioner))
        assert_same_captions(ours, exact, 1e-2)
    assert on_gpu.nearest_words(["dog"], 4) == captioner.nearest_words(["dog"], 4)


@pytest.mark.usefixtures("waiting_for_redis")
def test_features_pass_through_redis(tiny, host, captioner, request):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    redis, targets = request.getfixturevalue("redis"), TARGETS[:2]
    for source in ("computed", "redis"):
        at = host(captioner=tiny["captioner"], device=DEVICE, redis_url=redis.url)
        with Client(at) as client:
            reply = client.caption(png(), targets)
        assert reply.receipt.features == source
        assert_same_captions(reply, captioner.caption(png(), targets), 1e-2)
        wait_until(redis.client.dbsize, "the features to be stored")


def test_answers_equal_the_cpus(tiny, answerer):
    questions = ["what is this", "where is the red dog sitting in the park"]
    on_gpu = load_answerer(tiny["vqa"], DEVICE, "fp32")
    assert_same_answers(on_gpu.answer(png(), questions), answerer.answer(png(), questions))


def test_bf16_features_are_close_to_the_cpus(tiny, captioner):
    on_gpu = load_captioner(tiny["captioner"], DEVICE, "bf16")
    encoders = on_gpu.model.encoder, captioner.model.encoder
    [ours], [exact] = (each.encode([each.prepare(png())]) for each in encoders)
    assert torch.cosine_similarity(ours.float().cpu(), exact).min() > 0.98
    assert all(caption.text for caption in on_gpu.caption(png(), TARGETS[:2]))


def test_names_labels_and_tours_equal_the_cpus(teachable, adapter, naming):
    box, point = Box(0, 0, 30, 30), Point(99, 30)
    targets = [Target(box, labels=["dog", "cat"], zoom=True), Target([box, point], in_order=True)]
    on_gpu = load_captioner(teachable, DEVICE, "fp32", adapter)
    assert_same_captions(on_gpu.caption(png(), targets), naming.caption(png(), targets), 1e-2)
