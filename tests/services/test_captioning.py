"""The captioning engine's invariants, on a tiny random BLIP."""

import asyncio
import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lookhere import AttentionMap, Box, Decoding, InvalidInput, Steering, Target
from lookhere.conformance import check_answerer, check_captioner
from lookhere_services import load_captioner
from lookhere_services.decoding.rows import Aim, Row
from lookhere_services.model import Features
from lookhere_services.models.blip.forcing import ForcedAttention, Forces
from lookhere_services.models.blip.memory import ImageMemory, SharedAttention
from lookhere_services.models.blip.stepper import ForcedStepper
from lookhere_services.models.layers import attention_by_products
from lookhere_services.pipeline.completing import completed
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call, Engine
from tests.support.compare import assert_same_answers, assert_same_captions
from tests.support.data import png

LEFT, RIGHT = Box(0, 0, 60, 120), Box(100, 0, 60, 120)

targets = st.builds(
    Target,
    st.sampled_from([(), LEFT, RIGHT, AttentionMap([[1, 0], [0, 5]])]),
    avoid=st.sampled_from([(), Box(70, 0, 20, 50)]),
    policy=st.sampled_from([None, "unlimited", "limited-2", "additive-1.5", "self-attending"]),
    steering=st.builds(Steering, carry=st.sampled_from([0, 5]), damping=st.sampled_from([0, 0.5])),
    decoding=st.builds(
        Decoding,
        max_tokens=st.integers(1, 7),
        beams=st.integers(1, 3),
        candidates=st.integers(1, 2),
        prefix=st.sampled_from(["", "the red"]),
    ),
    return_attention=st.booleans(),
)


def test_both_models_conform(captioner, answerer):
    assert set(check_captioner(captioner).values()) == {None}
    assert set(check_answerer(answerer).values()) == {None}


def memory(model, seed):
    [values] = model.encoder.encode([model.encoder.prepare(png(seed))])
    return ImageMemory(Features(values, (160, 120)), model.stack)


@settings(max_examples=10)
@given(st.lists(st.lists(targets, min_size=1, max_size=3), min_size=2, max_size=2))
def test_batched_equals_alone_across_images_policies_and_beams(captioner, wanted):
    model, checked, alone = captioner.model, [], []
    for seed, own in enumerate(wanted):
        check = model.checker(Features(memory(model, seed).values, (160, 120)))
        checked += [check(completed(target, captioner.info())) for target in own]
        alone += [captioner.caption(png(seed), [target])[0] for target in own]
    assert_same_captions(model.run(checked), alone)


def test_requests_that_wait_together_are_decoded_in_one_batch(captioner):
    info = captioner.info()
    like = {"steering": info.steering, "decoding": info.decoding}
    wanted = [
        [Target(LEFT, policy="unlimited", **like), Target(policy="unlimited", **like)],
        [Target(RIGHT, policy="limited-2", **like), Target(RIGHT, policy="additive-1", **like)],
    ]
    alone = [captioner.caption(png(seed), each) for seed, each in enumerate(wanted)]

    async def together():
        engine = Engine(captioner.model, Batcher(), CacheOptions())
        calls = [Call(png(seed)) for seed in range(2)]
        images = [await engine.encode(call) for call in calls]
        try:
            return await asyncio.gather(*map(engine.run, calls, images, wanted, [lambda _: 1] * 2))
        finally:
            await engine.batcher.close()

    with mock.patch.object(captioner.model, "run", wraps=captioner.model.run) as run:
        results = asyncio.run(together())
    assert [len(call.args[0]) for call in run.call_args_list] == [4]
    for found, expected in zip(results, alone, strict=True):
        assert_same_captions(found, expected)


def test_whole_sequences_equal_decoding_and_pass_gradients(tiny):
    from lookhere_services.hardware import Hardware
    from lookhere_services.registry import load_nameable

    model = load_nameable(str(tiny["captioner"]), Hardware.choose("cpu", "fp32"), None, True)
    image, tokens = memory(model, 0), torch.tensor([[7, 8, 9, 10]])
    maps = torch.rand(1, 2, 36, generator=torch.Generator().manual_seed(0)).requires_grad_()
    aim = Aim(torch.tensor([[0, 0, 1, 1]]), torch.tensor([[1, 1, 0.5, 0]]))
    attention = ForcedAttention(SharedAttention([image]), Forces.of([image], maps, [0.3]), aim)
    whole = model.head(model.stack.forward(tokens, attention))[0]
    whole[2, 5].backward()
    assert maps.grad.abs().sum(-1).min() > 0
    row = Row(image, (7, 8), maps=tuple(maps[0].detach().numpy()), damping=0.3)
    stepper = ForcedStepper(model.stack, model.head, [row])
    for read, span in (
        (stepper.prefill, slice(2)),
        (stepper.step, slice(2, 3)),
        (stepper.step, slice(3, 4)),
    ):
        step = read(tokens[:, span], Aim(*(part[:, span] for part in aim)))
        assert torch.allclose(step.log_probabilities[0], whole[span.stop - 1], atol=1e-4)


def test_a_local_call_works_inside_an_event_loop(captioner):
    async def as_in_a_notebook():
        return captioner.caption(png(), [LEFT])

    assert_same_captions(asyncio.run(as_in_a_notebook()), captioner.caption(png(), [LEFT]))


def test_zero_strength_in_a_forced_batch_equals_no_forcing(captioner):
    faint = Target(LEFT, policy="additive-1e-9")  # takes the forced path, unlike an exact zero
    zeros = [Target(LEFT, policy=policy) for policy in ("additive-0", "limited-0")]
    *weak, strong = captioner.caption(png(), [faint, *zeros, Target(LEFT, policy="unlimited")])
    [unforced] = captioner.caption(png())
    assert_same_captions(weak, [unforced] * 3)
    assert strong.log_probability != pytest.approx(unforced.log_probability)


def test_the_applied_attention_follows_the_policy_step_by_step(captioner):
    target = Target(
        Box(0, 0, 80, 120),
        policy="limited-2",
        steering=Steering("area"),
        decoding=Decoding(prefix="dog cat", min_tokens=9, max_tokens=9),
        return_attention=True,
    )
    [caption] = captioner.caption(png(), [target])
    outside = [word.attention.weights[:, 3:].sum() for word in caption.words]
    assert outside[0] == pytest.approx(0, abs=1e-6)  # the prefix is forced as step 1 is
    assert outside[-1] > 0.05
    assert [word.attention.weights.sum() for word in caption.words] == pytest.approx(
        [1] * len(outside)
    )


def test_an_avoided_region_gets_no_attention(captioner):
    target = Target(avoid=Box(0, 0, 80, 120), policy="additive-1", return_attention=True)
    [caption] = captioner.caption(png(), [target])
    assert max(word.attention.weights[:, :3].sum() for word in caption.words) < 1e-6


@pytest.mark.parametrize(("strength", "damping"), [(0.25, 0), (1.0, 0), (0.25, 0.4)])
@pytest.mark.parametrize(
    "cells", [[0.5, 0.1, 0.4, 0], [0, 1, 0, 0]], ids=["mixed", "all on a sink"]
)
def test_sinks_keep_their_share_and_the_map_gets_the_rest(strength, damping, cells):
    torch.manual_seed(0)
    keys, values = pair = torch.randn(2, 3, 5, 4)
    sinks = torch.tensor([False, False, True, False, False])
    image = SimpleNamespace(layers=[pair], sinks=sinks)
    forces = Forces.of([image], torch.tensor([[cells]], dtype=torch.float32), [damping])
    aim = Aim(torch.tensor([[0]]), torch.tensor([[strength]]))
    forced = ForcedAttention(SharedAttention([image]), forces, aim)
    queries = torch.randn(1, 1, 3, 4)
    external = torch.tensor([0.0, *cells])
    external = external * ~sinks if (external * ~sinks).any() else external
    for head, context in enumerate(forced(0, queries)[0, 0]):
        own = (keys[head] @ queries[0, 0, head] / 2).softmax(0)
        gate = 1 - own[sinks].sum()
        policy = (1 - strength) * own * ~sinks / gate + strength * external / external.sum()
        applied = own * sinks + gate * (1 - damping * strength) * policy
        assert context == pytest.approx(applied @ values[head], abs=1e-5)


def test_the_object_map_leaves_out_background_that_is_also_outside_the_box():
    torch.manual_seed(0)
    grass, dog = torch.eye(16)[:2]
    features = grass.repeat(37, 1) + 0.02 * torch.randn(37, 16)
    features[1:].view(6, 6, 16)[2:4, 2:4] = dog
    box = np.zeros((6, 6))
    box[1:5, 1:5] = 1
    stack = SimpleNamespace(words=features)
    weights = ImageMemory(Features(features, (6, 6)), stack).find_object(box)
    assert weights[2:4, 2:4].sum() / weights.sum() > 0.8  # a plain box gives it 0.25
    assert not weights[box == 0].any()


def test_the_chunked_bf16_attention_is_attention():
    torch.manual_seed(0)
    parts = torch.randn(3, 2, 5, 700, 16)
    expected = torch.nn.functional.scaled_dot_product_attention(*parts)
    assert (attention_by_products(*parts.bfloat16()).float() - expected).abs().max() < 0.02


def test_no_beam_ending_gives_the_best_unfinished_caption(captioner):
    decoding = Decoding(max_tokens=3, min_tokens=3, beams=3)
    [caption] = captioner.caption(png(), [Target(LEFT, decoding=decoding)])
    assert caption.cut_off
    assert 1 <= len(caption.text.split()) <= 3


def test_candidates_differ_and_start_with_the_prefix(captioner):
    [best] = captioner.caption(
        png(), [Target(LEFT, decoding=Decoding(candidates=3, prefix="Two Dogs"))]
    )
    texts = [each.text for each in (best, *best.alternatives)]
    assert len(set(texts)) == 3
    assert all(text.startswith("two dogs") for text in texts)


def test_more_rows_than_a_batch_holds(captioner):
    many = [Target(Box(x, 0, 30, 60), decoding=Decoding(max_tokens=2)) for x in range(140)]
    reply = captioner.caption(png(), many)
    assert_same_captions([reply[0], reply[139]], captioner.caption(png(), [many[0], many[139]]))


def test_questions_of_mixed_lengths_answer_as_they_do_alone(answerer):
    questions = [
        "what is this",
        " ".join(itertools.islice(itertools.cycle(["red", "dog", "on"]), 20)),
    ]
    alone = [answerer.answer(png(), [question])[0] for question in questions]
    assert_same_answers(answerer.answer(png(), questions), alone)


@pytest.mark.parametrize("question", ["这是什么", "ما هذا؟", "Что это?", "🙂?", "[SEP] <b>"])
def test_a_question_in_any_script_gets_an_answer(answerer, question):
    [answer] = answerer.answer(png(), question)
    assert answer.text
    assert set(answer.attention) == {"word", "phrase", "question"}


def test_a_model_that_cannot_be_used_says_why(tiny, tmp_path):
    for model, problem in (
        (tiny["vqa"], "not a BlipForConditionalGeneration"),
        (tmp_path, "no readable config.json"),
        (tmp_path / "absent", "there is no folder"),
        ("json:JSONDecoder", "is no Captioner"),
        ("absent.module:Class", "cannot import"),
    ):
        with pytest.raises(InvalidInput, match=problem):
            load_captioner(model)
