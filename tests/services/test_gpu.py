"""The CUDA path against the CPU's."""

import pytest
import torch

from lookhere import Box, Decoding, Point, Target
from lookhere_services import load_answerer, load_captioner
from tests.support.compare import assert_same_answers, assert_same_captions
from tests.support.data import png

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

TARGETS = [
    Target(),
    Target(Box(0, 0, 80, 90), return_attention=True),
    Target(Point(99, 30), avoid=Box(0, 0, 40, 40), policy="limited-2", decoding=Decoding(beams=3)),
]


def test_captions_equal_the_cpus(tiny, captioner):
    on_gpu = load_captioner(tiny["captioner"], "cuda", "fp32")
    assert_same_captions(on_gpu.caption(png(), TARGETS), captioner.caption(png(), TARGETS), 1e-2)
    assert on_gpu.nearest_words(["dog"], 4) == captioner.nearest_words(["dog"], 4)


def test_answers_equal_the_cpus(tiny, answerer):
    questions = ["what is this", "where is the red dog sitting in the park"]
    on_gpu = load_answerer(tiny["vqa"], "cuda", "fp32")
    assert_same_answers(on_gpu.answer(png(), questions), answerer.answer(png(), questions))


def test_bf16_features_are_close_to_the_cpus(tiny, captioner):
    on_gpu = load_captioner(tiny["captioner"], "cuda", "bf16")
    encoders = on_gpu.model.encoder, captioner.model.encoder
    [ours], [exact] = (each.encode([each.prepare(png())]) for each in encoders)
    assert torch.cosine_similarity(ours.float(), exact).min() > 0.98
    assert all(caption.text for caption in on_gpu.caption(png(), TARGETS))


def test_names_labels_and_tours_equal_the_cpus(teachable, adapter, naming):
    box, point = Box(0, 0, 30, 30), Point(99, 30)
    targets = [Target(box, labels=["dog", "cat"], zoom=True), Target([box, point], in_order=True)]
    on_gpu = load_captioner(teachable, "cuda", "fp32", adapter)
    assert_same_captions(on_gpu.caption(png(), targets), naming.caption(png(), targets), 1e-2)
