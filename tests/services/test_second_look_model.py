"""Our SigLIP against transformers' own, and its steered pooling."""

import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from lookhere import InvalidInput
from lookhere.images import encode_png
from lookhere_services.hardware import Hardware
from lookhere_services.matching import Pooling
from lookhere_services.model import Features
from lookhere_services.models.siglip.matcher import SiglipMatcher
from tests.support.siglip import CELLS, PATCH, TOKENS, write_tiny_siglip

EVEN = np.ones((1, CELLS, CELLS))
PIXELS = np.random.default_rng(0).integers(0, 256, (2, CELLS * PATCH, CELLS * PATCH, 3), np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="module")
def matcher(folder):
    return SiglipMatcher(str(folder), Hardware.choose("cpu", "fp32"))


@pytest.fixture(scope="module")
def reference(folder):
    transformers = pytest.importorskip("transformers")
    return transformers.SiglipModel.from_pretrained(folder).eval().requires_grad_(False)


def encoded(matcher):
    prepared = [matcher.encoder.prepare(encode_png(Image.fromarray(each))) for each in PIXELS]
    return [Features(values, (32, 32)) for values in matcher.encoder.encode(prepared)]


def pooled(matcher, image, item):
    return matcher.run([matcher.checker(image)(item)])[0]


def test_unsteered_images_match_transformers(matcher, reference):
    pixels = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1
    expected = F.normalize(reference.vision_model(pixels).pooler_output)
    ours = matcher.run([matcher.checker(image)(Pooling(EVEN, 1)) for image in encoded(matcher)])
    np.testing.assert_allclose(np.concatenate(ours), expected, atol=5e-4)


def test_a_region_is_pooled_as_if_its_patches_were_all(matcher, reference):
    image, weights = encoded(matcher)[0], np.zeros((1, CELLS, CELLS))
    weights[0, 1, 1:3] = 0.3
    inside = image.values[None, CELLS + 1 : CELLS + 3].float()
    expected = F.normalize(reference.vision_model.head(inside))
    np.testing.assert_allclose(pooled(matcher, image, Pooling(weights, 1)), expected, atol=1e-5)


def test_a_grid_of_zeros_counts_as_even(matcher):
    empty, even = pooled(matcher, encoded(matcher)[0], Pooling(np.concatenate([0 * EVEN, EVEN])))
    np.testing.assert_allclose(empty, even, atol=1e-6)


def test_texts_match_transformers(matcher, reference):
    texts = ["a dog", "собака", "<eos>", "long " * 100, "b"]
    tokens = [matcher._text.tokenizer.encode(text).ids for text in texts]
    assert all(len(ids) == TOKENS and ids.count(1) == 1 for ids in tokens)
    expected = F.normalize(reference.text_model(torch.tensor(tokens)).pooler_output)
    np.testing.assert_allclose(matcher.embed(texts), expected, atol=1e-5)
    np.testing.assert_allclose(matcher.embed(["A Dog"]), expected[:1], atol=1e-5)


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_lower_precisions_stay_close_and_have_their_own_cache(folder, matcher, precision):
    rounded = SiglipMatcher(str(folder), Hardware.choose("cpu", precision))
    one, other = (pooled(each, encoded(each)[0], Pooling(EVEN))[0] for each in (matcher, rounded))
    assert one @ other > 0.99
    assert matcher.embed(["a dog"])[0] @ rounded.embed(["a dog"])[0] > 0.99
    assert rounded.identity.fingerprint != matcher.identity.fingerprint
    assert rounded.digest == matcher.digest


def test_another_kind_of_model_is_refused(folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    (other / "config.json").write_text(json.dumps({"model_type": "clip"}))
    with pytest.raises(InvalidInput, match="holds a clip model, not a SigLIP"):
        SiglipMatcher(str(other), Hardware.choose("cpu", "fp32"))
