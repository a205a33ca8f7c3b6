"""The CUDA path against the CPU's."""

import os
import shutil

import pytest
import torch

from lookhere import Box, Client, Decoding, Point, Steering, Target
from lookhere_services import load_answerer, load_captioner
from lookhere_services.hardware import STEPS, Hardware
from lookhere_services.model import Features
from lookhere_services.models.sam.sam2 import Sam2Segmenter
from tests.support.compare import assert_same_answers, assert_same_captions
from tests.support.data import png
from tests.support.processes import wait_until
from tests.support.sam2 import write_tiny_sam2
from tests.support.siglip import write_tiny_siglip

# Named, it must be there. "cpu" rehearses these tests.
DEVICE = os.environ.get("LOOKHERE_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else "")
pytestmark = pytest.mark.skipif(not DEVICE, reason="needs a CUDA GPU")

TARGETS = [
    Target(),
    Target(Box(0, 0, 80, 90), return_attention=True),
    Target(
        Box(0, 0, 80, 90), policy="schedule-0,1,0.5", steering=Steering(layers="1", heads="0,3")
    ),
    Target(Point(99, 30), avoid=Box(0, 0, 40, 40), policy="limited-2", decoding=Decoding(beams=3)),
]


@pytest.fixture(autouse=True, params=STEPS)
def steps(request, monkeypatch, captioner, answerer, naming):
    """The CPU's models are loaded before it is set."""
    monkeypatch.setenv("LOOKHERE_STEPS", request.param)


def test_captions_equal_the_cpus(tiny, captioner):
    on_gpu = load_captioner(tiny["captioner"], DEVICE, "fp32")
    # Beams keep a batch in the general loop. The last batch replays the graph of the one before.
    for seed, targets in enumerate((TARGETS, TARGETS[:3], TARGETS[:3])):
        ours, exact = (each.caption(png(seed), targets) for each in (on_gpu, captioner))
        assert_same_captions(ours, exact, 1e-2)
    assert on_gpu.nearest_words(["dog"], 4) == captioner.nearest_words(["dog"], 4)


def test_merged_tokens_equal_the_cpus(tiny, captioner):
    encoders = (
        load_captioner(tiny["captioner"], DEVICE, "fp32").model.encoder,
        captioner.model.encoder,
    )
    ours, exact = (
        torch.stack(each.encode([each.prepare(png(seed)) for seed in (0, 1)], merged=True))
        for each in encoders
    )
    assert torch.cosine_similarity(ours.cpu(), exact, dim=-1).mean() > 0.99


def test_the_second_look_equals_the_cpus(teachable, adapter, tmp_path):
    namer = write_tiny_siglip(tmp_path)
    targets = [Target(Box(0, 0, 80, 90), labels=["dog", "猫"]), Target(Point(99, 30))]
    ours, exact = (
        load_captioner(teachable, device, "fp32", adapter, namer).caption(png(), targets)
        for device in (DEVICE, "cpu")
    )
    assert_same_captions(ours, exact, 1e-2)


def test_found_boxes_equal_the_cpus(host, tiny_owl, tmp_path):
    namer, found = write_tiny_siglip(tmp_path), []
    for device in (DEVICE, "cpu"):
        with Client(host(finder=tiny_owl, namer=namer, device=device)) as client:
            [best] = client.find(png(), ["a red car", "dog"], min_score=0, max_regions=1)
            found.append((*best.box.xywh, best.score))
    assert found[0] == pytest.approx(found[1], rel=1e-2, abs=1e-2)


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


def test_sam_2s_outlines_equal_the_cpus(tmp_path):
    write_tiny_sam2(tmp_path)
    logits = []
    for device in (DEVICE, "cpu"):
        sam = Sam2Segmenter(str(tmp_path), Hardware.choose(device, "fp32"), side=8)
        [values] = sam.encoder.encode([sam.encoder.prepare(png())])
        [[outline]] = sam.run([sam.checker(Features(values, (160, 120)))(Box(0, 0, 80, 90))])
        logits.append(torch.tensor(outline.logits).flatten())
    assert torch.cosine_similarity(*logits, dim=0) > 0.999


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
