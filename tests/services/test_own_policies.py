"""Schedules, layers and heads, in each family that has layers."""

from dataclasses import replace

import pytest
import torch

from lookhere import Box, Decoding, InvalidInput, Steering, Target
from lookhere_services import load_captioner
from lookhere_services.decoding.rows import Aim, Row, head_table
from lookhere_services.model import Features
from lookhere_services.models.blip.forcing import ForcedAttention, Forces
from lookhere_services.models.blip.memory import ImageMemory, SharedAttention
from lookhere_services.models.decoder_only.forcing import ForcedStepper
from lookhere_services.pipeline.completing import completed
from tests.evaluation.echo import Echo
from tests.support import decoder_only
from tests.support.compare import assert_same_captions
from tests.support.data import SIZE, png

LEFT = Box(0, 0, 80, 120)
NINE = Decoding(min_tokens=9, max_tokens=9)


@pytest.fixture(scope="module")
def idefics(tmp_path_factory):
    folder = decoder_only.write_tiny(tmp_path_factory.mktemp("idefics"), "idefics")
    return load_captioner(folder, "cpu", "fp32")


@pytest.fixture(params=["captioner", "idefics"])
def model(request):
    """Each has 3 layers of 4 heads."""
    return request.getfixturevalue(request.param)


def forced(policy="unlimited", **steering):
    steering = Steering(region_map="area", **steering)
    return Target(LEFT, policy=policy, steering=steering, decoding=NINE, return_attention=True)


def features(model):
    encoder = model.model.encoder
    return Features(encoder.encode([encoder.prepare(png())])[0], SIZE)


def test_each_built_in_policy_is_a_schedule_to_the_bit(model):
    schedules = {
        "self-attending": "schedule-0",
        "unlimited": "schedule-1",
        "limited-2": "schedule-1,1,0",
        "additive-3": "schedule-0.75",
        "tapered-4": "schedule-1,1,1,1,0.4",
    }
    built_in = list(model.caption(png(), list(map(forced, schedules))))
    assert list(model.caption(png(), list(map(forced, schedules.values())))) == built_in
    assert len({caption.log_probability for caption in built_in}) == len(schedules)


def test_a_schedule_may_begin_unforced(model):
    late = replace(forced("schedule-0,1"), decoding=Decoding(prefix="a dog", max_tokens=1))
    free = replace(late, policy="self-attending")
    first, same = model.caption(png(), [late, free])
    assert_same_captions([first], [same])
    longer = [replace(target, decoding=NINE) for target in (late, free)]
    steered, unforced = model.caption(png(), longer)
    assert steered.log_probability != pytest.approx(unforced.log_probability)


def test_rows_with_other_layers_and_heads_share_a_batch(model):
    beams = replace(forced(layers="0,2", heads="3"), decoding=replace(NINE, beams=2))
    targets = [forced(), forced(layers="0"), forced(layers="2"), forced(heads="1-2"), beams]
    targets += [replace(forced(layers="1"), avoid=Box(0, 0, 40, 60))]
    alone = [model.caption(png(), [target])[0] for target in targets]
    assert len({caption.log_probability for caption in alone}) == len(targets)
    assert_same_captions(model.caption(png(), targets), alone)


def test_to_list_every_layer_and_head_changes_nothing(model):
    [listed] = model.caption(png(), [forced(layers="0-2", heads="0-3")])
    assert listed == model.caption(png(), [forced()])[0]


def test_a_layer_or_head_that_the_model_lacks_is_refused(model):
    assert (model.info().layers, model.info().heads) == (3, 4)
    layer, head, good = model.caption(
        png(), [forced(layers="1-3"), forced(heads="4"), forced()]
    ).results
    assert (layer.field, head.field) == ("targets[0].steering.layers", "targets[1].steering.heads")
    assert "only layers 0 to 2" in layer.problem
    assert good.text


def test_a_model_with_no_layers_refuses_them():
    with pytest.raises(InvalidInput, match="echo has no layers to choose from"):
        completed(forced(layers="0"), Echo().info())


def test_under_the_named_policy_they_are_forcing_alone(naming):
    some, every = Steering(layers="1-2"), Steering(layers="0-2")
    targets = [Target(LEFT, steering=some), Target(LEFT, steering=some, policy="tapered-4")]
    unstated, stated, named = naming.caption(png(), [*targets, Target(LEFT, steering=every)])
    assert_same_captions([unstated], [stated])
    assert named.name
    assert not unstated.name


def test_in_blip_the_other_heads_attend_as_they_would(captioner):
    image = ImageMemory(features(captioner), captioner.model.stack)
    generator = torch.Generator().manual_seed(0)
    maps, queries = (torch.rand(size, generator=generator) for size in ((1, 1, 36), (1, 2, 4, 8)))
    shared, aim = SharedAttention([image]), Aim(torch.zeros(1, 2).long(), torch.ones(1, 2))
    chosen = head_table([Row(None, (), layers=(1,), heads=(0, 3))], 3, 4)
    allowed = (torch.arange(36) > 9).float()[None]
    some, every = (
        ForcedAttention(shared, Forces.of([image], maps, [0.3], allowed, heads), aim)
        for heads in (chosen, None)
    )
    for layer in range(3):
        expected = shared.attend(layer, queries).clone()
        if layer == 1:
            expected[:, :, [0, 3]] = every(layer, queries)[:, :, [0, 3]]
        torch.testing.assert_close(some(layer, queries), expected)


@pytest.mark.parametrize("head", range(4))
@torch.no_grad()
def test_in_a_decoder_only_model_heads_have_their_own_numbers(idefics, head, monkeypatch):
    """Two heads share each key, so the stepper holds them in another order than the model."""
    network, read = idefics.model.encoder, {}
    target = completed(forced(layers="1", heads=[head]), idefics.info())
    row = idefics.model.checked(features(idefics), target).row
    tokens = torch.tensor([row.prompt])
    original = network.read

    def watched(tokens, positions, attention):
        def attend(layer, *given):
            read[layer] = attention(layer, *given)
            return read[layer]

        return original(tokens, positions, attend)

    def contexts(strength):
        aim = Aim(torch.zeros_like(tokens), torch.full(tokens.shape, strength))
        ForcedStepper(network, [row]).prefill(tokens, aim)
        return read[0][0], read[1][0]  # each (heads, tokens, head width)

    monkeypatch.setattr(network, "read", watched)
    (free_first, free), (first, steered) = contexts(0.0), contexts(1.0)
    assert torch.equal(free_first, first)
    assert [at for at in range(4) if not torch.equal(free[at], steered[at])] == [head]
