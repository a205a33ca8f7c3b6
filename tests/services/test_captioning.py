"""The captioning engine's invariants, on a tiny random BLIP."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lookhere import AttentionMap, Box, Decoding, InvalidInput, Policy, Steering, Target
from lookhere.conformance import check_answerer, check_captioner
from lookhere.text import FUNCTION_WORDS
from lookhere_services.blip.layers import attention
from lookhere_services.blip.memories import ImageMemory
from lookhere_services.captioning.decoding import Plan, TokenRules, decode
from lookhere_services.captioning.forcing import ForcedAttention
from lookhere_services.captioning.objects import ObjectFinder
from lookhere_services.captioning.steered import Row
from lookhere_services.runtime.engine import Request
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


@settings(max_examples=15)
@given(st.lists(st.lists(targets, min_size=1, max_size=3), min_size=2, max_size=2))
def test_batched_equals_alone_across_images_policies_and_beams(captioner, wanted):
    requests = [Request(png(seed), each, "targets") for seed, each in enumerate(wanted)]
    for request, reply in zip(requests, captioner.replies(requests), strict=True):
        alone = [captioner.caption(request.image, [target])[0] for target in request.items]
        assert_same_captions(reply, alone)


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
    plan = Plan(Policy("unlimited"), (), Decoding())
    row = Row(0, plan, np.array([cells], float), None, False, damping)
    forced = ForcedAttention([ImageMemory(torch.empty(0), [pair], sinks)], [row])
    forced.start_step([strength])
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
    weights = ObjectFinder(features)(box)
    assert weights[2:4, 2:4].sum() / weights.sum() > 0.8  # a plain box gives it 0.25
    assert not weights[box == 0].any()


def test_the_chunked_bf16_attention_is_attention():
    torch.manual_seed(0)
    parts = torch.randn(3, 2, 5, 700, 16)
    expected = torch.nn.functional.scaled_dot_product_attention(*parts)
    assert (attention(*parts.bfloat16()).float() - expected).abs().max() < 0.02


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


def test_the_repeat_penalty_covers_a_word_family(captioner):
    pieces, families = captioner.vocabulary.pieces, captioner.rules.families
    assert {pieces[each] for each in families[pieces.index("dog")]} == {"dog", "dogs"}
    assert all(not families[i] for i, piece in enumerate(pieces) if piece in FUNCTION_WORDS)


class Chain:
    """A model whose next token depends only on the last. Token 0 ends, and 3 is banned."""

    def __init__(self, chances):
        self.table = torch.tensor(chances).log()

    def step(self, tokens, strengths):
        return self.table[[0] * len(strengths) if tokens is None else tokens], None

    def keep(self, rows):
        pass


def decoded(chances, **options):
    rules = TokenRules(0, torch.tensor([3]), [(), (1,), (2,), ()], (), set(), torch.eye(4))
    plan = Plan(Policy("self-attending"), (), Decoding(**options))
    return decode(Chain(chances), [plan], rules)[0][0]


def test_beam_search_finds_what_greedy_decoding_misses():
    chances = [[0.0, 0.3, 0.2, 0.5], [0.4, 0.3, 0.3, 0], [0.99, 0.01, 0, 0], [1, 0, 0, 0]]
    assert decoded(chances).tokens == (1, 0)
    best = decoded(chances, beams=2)
    assert best.tokens == (2, 0)
    assert best.log_probability == pytest.approx(np.log(0.2 * 0.99))


def test_a_penalty_changes_the_choice_and_not_the_log_probability():
    chances = [[0.0, 1, 0, 0], [0.1, 0.9, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]]
    assert decoded(chances, repeat_penalty=0, max_tokens=3).tokens == (1, 1, 1)
    best = decoded(chances)
    assert (best.tokens, best.log_probability) == ((1, 0), pytest.approx(np.log(0.1)))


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
    from lookhere_services import load_captioner

    for model, problem in (
        (tiny["vqa"], "not a BlipForConditionalGeneration"),
        (tmp_path, "no readable config.json"),
        (tmp_path / "absent", "there is no folder"),
        ("json:JSONDecoder", "is no Captioner"),
        ("absent.module:Class", "cannot import"),
    ):
        with pytest.raises(InvalidInput, match=problem):
            load_captioner(model)
