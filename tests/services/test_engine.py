"""What the engine shares within a request, what it lets go, and what fails alone."""

import asyncio
import time
import weakref
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lookhere import Box, Decoding, ImageKey, InvalidInput, LimitExceeded, Outline, Point, Target
from lookhere.geometry import bounds
from lookhere_services.decoding.runners import called
from lookhere_services.model import BatchSizes, Features
from lookhere_services.models.blip.memory import Memories
from lookhere_services.models.custom import CustomModel
from lookhere_services.pipeline.outlining import Outlining
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call, Engine
from lookhere_services.serving.local import run_here
from tests.support.compare import assert_same_captions
from tests.support.data import png
from tests.support.segmenter import Patches


def unstored():
    return Features(torch.zeros(37, 32), (160, 120))


def test_an_unstored_image_keeps_its_keys_and_values_as_long_as_its_features(captioner):
    memories, features = Memories(captioner.model.stack), unstored()
    memory = weakref.ref(memories.of(features))
    for _ in range(3):  # requests that have ended take no room
        assert memories.of(unstored()) is not memory()
    assert memories.of(features) is memory()
    del features
    assert memory() is None


def test_unstored_images_count_against_the_bound_on_hot_ones(captioner):
    memories, images = Memories(captioner.model.stack), [unstored() for _ in range(5)]
    held = [weakref.ref(memories.of(features)) for features in images]
    assert [memory() is not None for memory in held] == [False, False, False, True, True]


def test_the_windows_of_a_request_are_one_batch_where_the_encoder_takes_several(captioner):
    real, batches = captioner.model, []

    def encode(prepared):
        batches.append(len(prepared))
        return real.encoder.encode(prepared)

    def file(seed):
        if seed:  # long after the first, which would have gone alone
            time.sleep(0.05)
        return png(seed) if seed < 11 else b"no image"

    model = SimpleNamespace(
        identity=replace(real.identity, batch_sizes=BatchSizes(encode_images=16)),
        encoder=SimpleNamespace(prepare=real.encoder.prepare, encode=encode),
    )

    async def run():
        engine, call = Engine(model, Batcher(), CacheOptions()), Call(png())
        windows = [engine.encode_as(call, ImageKey.of(png(n)), partial(file, n)) for n in range(12)]
        try:
            return await asyncio.gather(*windows, return_exceptions=True)
        finally:
            await engine.batcher.close()

    assert isinstance(asyncio.run(run())[-1], InvalidInput)
    assert batches == [11]


@pytest.mark.parametrize("runner", [None, called])
def test_a_text_past_the_models_positions_fails_alone(captioner, monkeypatch, runner):
    def target(opening, tokens):
        length = {"min_tokens": tokens, "max_tokens": tokens}
        return Target(Box(0, 0, 60, 60), decoding=Decoding(prefix="dog " * opening, **length))

    stack = captioner.model.stack
    monkeypatch.setattr(stack, "runner", runner)
    # The first ends at the last position, while the third has many steps to go.
    targets = [target(34, 3), target(34, 4), target(0, 30)]
    expected = captioner.caption(png(), targets)
    monkeypatch.setattr(stack, "positions", stack.positions[:40])
    first, refused, third = captioner.caption(png(), targets).results
    assert (type(refused), refused.field) == (LimitExceeded, "targets[1].decoding.max_tokens")
    assert "41 tokens" in refused.problem
    assert_same_captions([first, third], [expected[0], expected[2]])
    assert_same_captions(captioner.caption(png(), targets[::2]), [first, third])


def test_few_of_a_custom_segmenters_large_outlines_are_held_at_once(monkeypatch):
    size, made, most = (1300, 60), [], []
    monkeypatch.setattr("lookhere_services.pipeline.outlining._LOGITS_AT_ONCE", 5 * 1300 * 60)

    def outline(image, regions):
        outlines = [Outline(np.tile([[-9] * 650 + [9] * 650], (60, 1)), 1) for _ in regions]
        made.extend(weakref.ref(each.logits) for each in outlines)
        most.append(sum(logits() is not None for logits in made))
        return SimpleNamespace(results=[[each] for each in outlines])

    async def work(role):
        call = Call(png(size=size))
        return await role.propose(call), await role.segment(call, [Point(700, 9)] * 20)

    [proposal], masks = run_here(partial(Outlining, CustomModel(Patches(), outline)), work)
    assert (proposal.area, proposal.votes, proposal.outline.logits.shape) == (0.5, 144, (30, 640))
    assert [bounds(mask, size).xywh for mask in masks] == [(650, 0, 650, 60)] * 20
    assert max(most) <= 10  # the model's thread may not yet have let go of the last five
