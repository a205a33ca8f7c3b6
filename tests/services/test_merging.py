"""Merged image tokens: the merging itself, and which requests get it."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lookhere import (
    Box,
    Client,
    ImageKey,
    ImageNotCached,
    InvalidInput,
    Point,
    Steering,
    Target,
    WholeImage,
)
from lookhere_services import load_captioner
from lookhere_services.models.blip import captioner as blip
from lookhere_services.models.blip.merging import Groups
from lookhere_services.models.blip.vision import VisionEncoder
from lookhere_services.models.layers import attention_by_products
from lookhere_services.serving.local import LocalCaptioner
from tests.support.data import png
from tests.support.processes import hosted, wait_until
from tests.support.siglip import write_tiny_siglip

BOX = Box(5, 5, 40, 30)
ALWAYS, NEVER = Steering(merge_tokens="always"), Steering(merge_tokens="never")


@given(st.integers(0, 99), st.integers(1, 3), st.integers(2, 40))
def test_each_token_ends_as_the_mean_of_its_group_whatever_its_batch(seed, images, tokens):
    torch.manual_seed(seed)
    first = torch.randn(images, tokens, 8)

    def merged_twice(x):
        x, groups = Groups.of_one_each(x).merge(x, 0.25)
        return groups.merge(x, 0.2)

    x, groups = merged_twice(first)
    left = tokens - tokens // 4
    assert x.shape[1] == left - left // 5
    assert groups.sizes[:, 0].eq(1).all()
    for at, places in enumerate(groups.places):
        together = (places[:, None] == places).float()
        means = together @ first[at] / together.sum(1, keepdim=True)
        torch.testing.assert_close(groups.unmerge(x)[at], means)
        torch.testing.assert_close(merged_twice(first[at, None])[0][0], x[at])


def test_merging_copies_changes_nothing_in_a_block(captioner):
    torch.manual_seed(0)
    encoder = captioner.model.encoder
    x = torch.randn(1, 9, encoder.positions.shape[-1])
    x[:, 1], x[:, 7] = x[:, 4], x[:, 4]
    fewer, groups = Groups.of_one_each(x).merge(x, 0.25)
    assert sorted(groups.sizes[0].tolist()) == [1, 1, 1, 1, 1, 1, 3]
    found = groups.unmerge(encoder.blocks[0](fewer, groups.sizes))
    torch.testing.assert_close(found, encoder.blocks[0](x), atol=1e-4, rtol=1e-4)


def test_attention_by_products_takes_a_bias():
    torch.manual_seed(0)
    parts, bias = torch.randn(3, 2, 4, 600, 8), torch.randn(2, 1, 1, 600)
    expected = torch.nn.functional.scaled_dot_product_attention(*parts, bias)
    torch.testing.assert_close(attention_by_products(*parts, bias), expected)


@pytest.fixture(scope="module")
def namer(tmp_path_factory):
    return write_tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="module")
def default(teachable, adapter, namer):
    """As the default models on a CPU. The tiny adapter stands for the shipped one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blip, "SHIPPED", adapter)
        return load_captioner(teachable, "cpu", "int8", namer=namer)


@pytest.fixture
def fresh(default):
    return LocalCaptioner(default.model, default.second)


@pytest.fixture
def encodings(monkeypatch):
    """Whether each image was encoded with merged tokens."""
    seen, encode = [], VisionEncoder.encode

    def recording(self, prepared, merged=False):
        seen.extend([merged] * len(prepared))
        return encode(self, prepared, merged)

    monkeypatch.setattr(VisionEncoder, "encode", recording)
    return seen


@pytest.mark.parametrize(
    ("targets", "merged"),
    [
        ([Target(BOX), Target(Point(9, 9))], True),
        ([Target(BOX), Target()], True),
        ([Target([BOX, Point(9, 9)], in_order=True)], True),
        ([Target(BOX, policy="tapered-4", steering=ALWAYS), Target(BOX)], True),
        ([Target(steering=ALWAYS)], True),
        ([Target()], False),
        ([Target(WholeImage())], False),
        ([Target(BOX), Target(BOX, policy="tapered-4")], False),
        ([Target(BOX), Target(policy="self-attending")], False),
        ([Target(BOX), Target(steering=NEVER)], False),
        ([Target(BOX, steering=NEVER)], False),
        ([Target(BOX, steering=Steering(region_map="thesis"))], False),
        ([Target(BOX, skip_second_look=True)], False),
    ],
)
def test_a_request_is_encoded_once_and_merged_only_if_all_allow_it(
    fresh, encodings, targets, merged
):
    captions = fresh.caption(png(), targets)
    assert len(list(captions)) == len(targets)
    assert encodings == [merged]


def test_only_the_measured_models_merge_unasked(default, naming, encodings):
    in_fp32, without_namer, with_own_adapter = (
        LocalCaptioner(naming.model, default.second),
        LocalCaptioner(default.model),
        LocalCaptioner(default.model, replace(default.second, has_own_adapter=True)),
    )
    assert default.info().steering.merge_tokens == "named"
    for captioner in (in_fp32, without_namer, with_own_adapter):
        for steering in (Steering(), ALWAYS):
            assert captioner.caption(png(), Target(BOX, steering=steering))[0].text
    assert encodings == [False, True] * 3


def test_the_two_kinds_of_features_are_never_mixed_up(teachable):
    all_tokens = Target(BOX, policy="tapered-4")
    targets = [all_tokens, replace(all_tokens, steering=ALWAYS)]

    def scores(captioner, target):
        return captioner.caption(png(), target)[0].log_probability

    fresh = [scores(load_captioner(teachable, "cpu", "fp32"), each) for each in targets]
    assert fresh[0] != fresh[1]
    captioner = load_captioner(teachable, "cpu", "fp32")
    assert [scores(captioner, each) for each in targets * 2] == fresh * 2


@pytest.fixture(scope="module")
def served(teachable, adapter, namer):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blip, "SHIPPED", adapter)
        with hosted(teachable, namer=namer, precision="int8") as address:
            patch.undo()
            yield address


def test_a_key_follows_up_under_any_policy(served, encodings):
    named, forced = Target(BOX), Target(BOX, policy="tapered-4")
    with Client(served) as client:
        for photo, first, then in ((png(100), named, forced), (png(101), forced, named)):
            key = client.caption(photo, first).receipt.image_key
            assert client.caption(key, first).receipt.features == "memory"
            assert client.caption(key, then)[0].text
        assert encodings == [True, False, False]
        with pytest.raises(ImageNotCached):
            client.caption(ImageKey.of(b"never sent"), named)


@pytest.mark.usefixtures("waiting_for_redis")
def test_a_replica_without_the_file_says_that_it_had_only_merged_tokens(teachable, host, redis):
    forced = Target(BOX, policy="tapered-4")
    first, second = (host(captioner=teachable, redis_url=redis.url) for _ in range(2))
    with Client(first) as client:
        reply = client.caption(png(), replace(forced, steering=ALWAYS))
    wait_until(redis.client.dbsize, "the features to be stored")
    with Client(second) as client:
        [caption] = client.caption(reply.receipt.image_key, forced)
        assert (caption.text, reply[0].note) == (reply[0].text, "")
        assert "merged tokens" in caption.note
        with pytest.raises(ImageNotCached):
            client.caption(reply.receipt.image_key, replace(forced, steering=NEVER))


def test_jobs_caption_things_as_a_lone_call_does(
    served, encodings, dataset, cli, tmp_path, monkeypatch
):
    monkeypatch.delenv("LOOKHERE_NAMER")
    flags = "--captioner", served, "--workers", 0, "--limit", 1, "--no-store"
    brief = "--brief", "--no-questions", "--crops", 0
    jobs = [
        (["annotate"], "named.jsonl", [True]),
        (["annotate", "--merge-tokens", "never"], "all.jsonl", [False]),
        (["evaluate", *brief], "run", [False, True]),  # the controls, and then the names
        (["evaluate", *brief, "--merge-tokens", "always"], "merged", [True]),
    ]
    for (command, *options), out, expected in jobs:
        encodings.clear()
        assert cli(command, dataset, "--out", tmp_path / out, *options, *flags)[0] == 0
        assert encodings == expected


def test_a_captioner_that_cannot_merge_refuses_to(captioner):
    info = replace(captioner.info(), abilities=())
    info.check_steering(NEVER)
    with pytest.raises(InvalidInput, match="merge-tokens"):
        info.check_steering(ALWAYS)
