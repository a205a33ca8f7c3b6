"""The greedy step of fixed shapes, against the general loop. None of it needs a GPU."""

import copy
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lookhere import Box, Decoding, InvalidInput, Point, Steering, Target
from lookhere.options import DEFAULT_STEERING
from lookhere_services.decoding import greedy
from lookhere_services.decoding.runners import Graphs, called
from lookhere_services.hardware import Hardware
from lookhere_services.model import ON_PAUSE, Features, Naming, Writing
from lookhere_services.models.blip.stepper import in_groups
from lookhere_services.pipeline.completing import completed
from lookhere_services.registry import load_nameable
from tests.support.compare import assert_same_captions
from tests.support.data import png

BOX, POINT = Box(0, 0, 30, 30), Point(99, 30)
# Between them, every filter and every table of the step.
EVERYTHING = [
    Target(BOX, return_attention=True),
    Target([BOX, POINT], in_order=True),
    Target(POINT, avoid=BOX, policy="tapered-2", decoding=Decoding(min_tokens=9, prefix="a red")),
    Target(BOX, policy="schedule-0,1,0.5", steering=Steering(layers="1-2", heads="0,3")),
]
TARGETS = st.builds(
    Target,
    st.sampled_from([(), BOX, POINT, (BOX, POINT)]),
    avoid=st.sampled_from([(), Box(60, 60, 30, 30)]),
    policy=st.sampled_from(["named", "tapered-4", "limited-2", "additive-1", "schedule-0,1,0,0.7"]),
    steering=st.builds(
        Steering,
        carry=st.sampled_from([0, 1.5, 8]),
        layers=st.sampled_from(["", "", "0,2"]),
        heads=st.sampled_from(["", "", "1-2"]),
    ),
    decoding=st.builds(
        Decoding,
        max_tokens=st.sampled_from([1, 2, 6, 11]),
        min_tokens=st.sampled_from([1, 7]),
        prefix=st.sampled_from(["", "a red dog"]),
        repeat_penalty=st.sampled_from([0, 20]),
    ),
    return_attention=st.booleans(),
) | st.just(EVERYTHING[1])


@pytest.fixture(scope="module")
def model(teachable, adapter):
    """With torch's plain kernels, as on a GPU."""
    return load_nameable(str(teachable), Hardware.choose("cpu", "fp32"), adapter, True)


@torch.no_grad()
def captions(model, runner, *images):
    """`images` are each one's targets."""
    before, model.stack.runner, asked = model.stack.runner, runner, []
    for seed, targets in enumerate(images):
        [values] = model.encoder.encode([model.encoder.prepare(png(seed))])
        check = model.checker(Features(values, (128, 96)))
        asked += [(check, completed(target, model.identity.info)) for target in targets]
    try:
        things = [[check(Naming(thing)) for thing in to_name(target)] for check, target in asked]
        names = iter(model.run([focus for focuses in things for focus in focuses]))
        checked = []
        for (check, target), focuses in zip(asked, things, strict=True):
            writing = Writing(target, tuple(next(names) for _ in focuses), (128, 96))
            checked.append(check(writing if is_named(target) else target))
        return model.run(checked)
    finally:
        model.stack.runner = before


def is_named(target):
    return target.policy == "named" and target.steering.allows_naming


def to_name(target):
    has_names = is_named(target) and (target.thing or target.in_order)
    return [replace(target, regions=region) for region in target.regions] if has_names else []


class Replayed(Graphs):
    """As under CUDA, a replay reads and writes the tensors that the capture saw, and no others."""

    def __init__(self):
        super().__init__(torch.device("cpu"), 2**30)
        self.captures = self.replays = 0

    def capture(self, warm_up, work):
        self.captures += 1
        outputs = warm_up()[1]

        def replay():
            self.replays += 1
            for kept, new in zip(outputs, work(), strict=True):
                if kept is not None:
                    kept.copy_(new)
            return outputs

        return replay


class Noting:
    def __init__(self):
        self.calls, self.steps = [], 0

    @contextmanager
    def __call__(self, step, *inputs):
        self.calls.append((step, *tree_map_only(torch.Tensor, torch.clone, inputs)))
        with called(step, *inputs) as advance:

            def counted():
                self.steps += 1
                return advance()

            yield counted


@pytest.fixture(scope="module")
def graphs():
    return Replayed()


@settings(max_examples=20)
@given(st.lists(st.lists(TARGETS, min_size=1, max_size=4), min_size=1, max_size=3))
def test_it_gives_the_general_loops_captions(model, graphs, images):
    expected = captions(model, None, *images)
    for runner in (called, graphs):
        assert_same_captions(captions(model, runner, *images), expected)


def test_a_graph_serves_later_batches_but_not_one_that_interrupts_it(model):
    graphs, urgent = Replayed(), []
    first, second = (
        [Target(each, policy="tapered-4", decoding=Decoding(min_tokens=12))]
        for each in (BOX, POINT)
    )
    expected = [captions(model, None, each) for each in (first, second)]
    assert expected[0][0].text != expected[1][0].text
    for targets, same in zip((first, second), expected, strict=True):
        assert_same_captions(captions(model, graphs, targets), same)
    assert graphs.captures == 1

    def interrupt_once_it_replays():
        if graphs.replays > replays_so_far:
            ON_PAUSE.set(lambda: None)
            urgent.extend(captions(model, graphs, second))

    replays_so_far, token = graphs.replays, ON_PAUSE.set(interrupt_once_it_replays)
    try:
        assert_same_captions(captions(model, graphs, first), expected[0])
    finally:
        ON_PAUSE.reset(token)
    assert_same_captions(urgent, expected[1])
    assert graphs.captures == 2


def test_beams_stay_in_the_general_loop(model):
    noting = Noting()
    captions(model, noting, [Target(BOX, policy="unlimited", decoding=Decoding(beams=2))])
    assert not noting.calls


def test_the_device_runs_several_steps_ahead_of_the_loop(model):
    noting, taken = Noting(), set()
    long = Decoding(min_tokens=11, max_tokens=11)
    token = ON_PAUSE.set(lambda: taken.add(noting.steps))
    try:
        captions(model, noting, [Target(BOX, policy="tapered-4", decoding=long)])
    finally:
        ON_PAUSE.reset(token)
    assert taken == {0, greedy.STEPS_AHEAD, 2 * greedy.STEPS_AHEAD, 10}


@pytest.fixture(scope="module")
def calls(model):
    """Those of a batch's names and of its captions."""
    captions(model, noting := Noting(), EVERYTHING, EVERYTHING[:1])
    assert len(noting.calls) >= 2
    assert all(each is not None for each in tree_leaves(noting.calls[1][1:]))
    return noting.calls[:2]


@torch.no_grad()
def test_one_traced_graph_serves_every_step(calls):
    step, *inputs = calls[1]
    (state, known), (ours, ours_known) = (
        tree_map_only(torch.Tensor, torch.clone, inputs) for _ in range(2)
    )
    graph = make_fx(lambda *each: step(*each))(*inputs)
    for _ in range(7):
        (state, expected), (ours, found) = step(state, known), graph(ours, ours_known)
        torch.testing.assert_close((ours, found), (state, expected))
    assert not state.live.all()


class OnlyOnTheGpu(TorchDispatchMode):
    """Fake tensors have no values, so reading one fails too."""

    operations = 0

    def __torch_dispatch__(self, operation, types, given=(), named=None):
        result = operation(*given, **(named or {}))
        tensors = [each for each in tree_leaves((given, named, result)) if torch.is_tensor(each)]
        assert all(each.is_cuda for each in tensors), operation
        self.operations += 1
        return result


@contextmanager
def as_if_on_a_gpu(monkeypatch, things):
    def moved(tensor, _):
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")

    for kind in (torch.Tensor, torch.nn.Parameter):
        monkeypatch.setattr(kind, "__deepcopy__", moved)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        yield copy.deepcopy(things)


@pytest.mark.parametrize("which", [0, 1], ids=["names", "captions"])
def test_on_fake_cuda_tensors_a_step_neither_waits_nor_copies(calls, monkeypatch, which):
    with as_if_on_a_gpu(monkeypatch, calls[which]) as (step, state, known):
        with OnlyOnTheGpu() as watch:
            after, _ = step(state, known)
        assert watch.operations > 100
        for old, new in zip(state, after, strict=True):
            assert old is new or (old.shape, old.dtype) == (new.shape, new.dtype)
        for fault in (after.step.cpu, after.step.item, lambda: after.said[[0]]):
            with pytest.raises((AssertionError, RuntimeError)), OnlyOnTheGpu():
                fault()


def test_on_fake_cuda_tensors_maps_are_made_without_waiting(model, monkeypatch):
    [values] = model.encoder.encode([model.encoder.prepare(png())])
    with as_if_on_a_gpu(monkeypatch, (model, values)) as (moved, features):
        image = Features(features, (128, 96))
        check, target = moved.checker(image), Target(BOX, steering=DEFAULT_STEERING)
        assert check(target).row.maps[0].is_cuda
        assert moved.namer.adapter.maps([check(Naming(target))]).is_cuda


@given(st.lists(st.integers(1, 70), min_size=1, max_size=12))
def test_groups_hold_every_row_once_and_one_image_each(counts):
    images = [image for image, count in enumerate(counts) for _ in range(count)]
    groups = in_groups(images)
    slots = [at for group in groups for at in group]
    assert slots == sorted(slots)
    assert set(slots) == set(range(len(images)))
    assert {len({images[at] for at in group}) for group in groups} == {1}
    assert len(set(map(len, groups))) == 1
    assert len(slots).bit_count() == 1


@pytest.mark.parametrize("steps", ["graphs", "fast"])
def test_steps_that_a_cpu_cannot_take_are_refused(monkeypatch, steps):
    monkeypatch.setenv("LOOKHERE_STEPS", steps)
    with pytest.raises(InvalidInput, match="LOOKHERE_STEPS"):
        Hardware.choose("cpu")
