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
)
from lookhere_services import load_captioner
from lookhere_services.models.blip.merging import Groups
from lookhere_services.models.blip.vision import VisionEncoder
from lookhere_services.models.layers import attention_by_products
from tests.support.data import png
from tests.support.processes import hosted
from tests.support.siglip import write_tiny_siglip

BOX = Box(5, 5, 40, 30)
MERGED = Steering(merge_tokens=True)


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


@pytest.fixture
def fresh(teachable, adapter, namer):
    return load_captioner(teachable, "cpu", "int8", adapter, namer)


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
        ([Target(BOX, steering=MERGED), Target(Point(9, 9), steering=MERGED)], True),
        ([Target(BOX, policy="tapered-4", steering=MERGED), Target(steering=MERGED)], True),
        ([Target(BOX, steering=MERGED), Target()], False),
        ([Target(BOX)], False),
    ],
)
def test_a_request_is_encoded_once_and_merged_only_if_all_ask(fresh, encodings, targets, merged):
    captions = fresh.caption(png(), targets)
    assert len(list(captions)) == len(targets)
    assert encodings == [merged]


def test_the_two_kinds_of_features_are_never_mixed_up(teachable):
    all_tokens = Target(BOX, policy="tapered-4")
    targets = [all_tokens, replace(all_tokens, steering=MERGED)]

    def scores(captioner, target):
        return captioner.caption(png(), target)[0].log_probability

    fresh = [scores(load_captioner(teachable, "cpu", "fp32"), each) for each in targets]
    assert fresh[0] != fresh[1]
    captioner = load_captioner(teachable, "cpu", "fp32")
    assert [scores(captioner, each) for each in targets * 2] == fresh * 2


@pytest.fixture(scope="module")
def served(teachable, adapter, namer):
    with hosted(teachable, adapter=adapter, namer=namer, precision="int8") as address:
        yield address


def test_all_tokens_stand_in_for_merged_ones_but_not_the_other_way(served, encodings):
    merged, exact = Target(BOX, steering=MERGED), Target(BOX)
    with Client(served) as client:
        key = client.caption(png(100), exact).receipt.image_key
        assert client.caption(key, merged).receipt.features == "memory"
        key = client.caption(png(101), merged).receipt.image_key
        assert client.caption(key, merged).receipt.features == "memory"
        assert encodings == [False, True]
        for unknown, target in ((key, exact), (ImageKey.of(b"never sent"), merged)):
            with pytest.raises(ImageNotCached):
                client.caption(unknown, target)


def test_jobs_encode_each_image_once(served, encodings, dataset, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("LOOKHERE_NAMER")
    flags = "--captioner", served, "--workers", 0, "--limit", 1, "--no-store"
    brief = "--brief", "--no-questions", "--crops", 0
    jobs = [
        (["annotate"], "all.jsonl", [False]),
        (["annotate", "--merge-tokens"], "merged.jsonl", [True]),
        (["evaluate", *brief, "--merge-tokens"], "run", [True]),
    ]
    for (command, *options), out, expected in jobs:
        encodings.clear()
        assert cli(command, dataset, "--out", tmp_path / out, *options, *flags)[0] == 0
        assert encodings == expected


def test_a_captioner_that_cannot_merge_refuses_to(captioner):
    info = replace(captioner.info(), abilities=())
    info.check_steering(Steering())
    with pytest.raises(InvalidInput, match="merge-tokens"):
        info.check_steering(MERGED)
