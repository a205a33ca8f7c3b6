"""Our OWL-ViT and OWLv2 against transformers' own."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data as photographs

from lookhere import InvalidInput
from lookhere.images import encode_png
from lookhere_services.detecting import overlaps
from lookhere_services.hardware import Hardware
from lookhere_services.model import Features
from lookhere_services.models.owl.finder import DEFAULT_FINDER, OwlFinder
from lookhere_services.registry import load_finder
from tests.support.needs import need_weights
from tests.support.owl import CELLS, PATCH, write_tiny_owl

FP32 = Hardware.choose("cpu", "fp32")
SIDE = CELLS * PATCH
PIXELS = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
TEXTS = ["a photo of a dog.", "Собака", "b", "it's 42 T-shirts"]


def detected(finder, image, texts):
    with torch.inference_mode():
        [values] = finder.encoder.encode([finder.encoder.prepare(encode_png(image))])
        return finder.run([finder.checker(Features(values, image.size))(finder.embed(texts))])[0]


def corners(predicted, scale, size):
    centres, sizes = predicted[0].split(2, 1)
    shares = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).numpy()
    return (shares * scale).clip(0, size * 2)


@pytest.mark.parametrize("kind", ["owlvit", "owlv2"])
def test_boxes_and_logits_match_transformers(kind, tmp_path):
    transformers = pytest.importorskip("transformers")
    folder = write_tiny_owl(tmp_path, kind=kind)
    reference = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder).eval()
    tokenizer = transformers.CLIPTokenizer.from_pretrained(folder, pad_token="!")
    # OWLv2 pads a wide photo at the bottom, and its boxes are shares of that square.
    height = SIDE if kind == "owlvit" else SIDE // 2
    padded = np.concatenate([PIXELS[:height], np.zeros((SIDE - height, SIDE, 3), np.uint8)])
    pixels = (torch.tensor(padded).permute(2, 0, 1)[None] / 255 - 0.5) / 0.25
    with torch.inference_mode():
        expected = reference(
            **tokenizer(TEXTS, padding=True, return_tensors="pt"), pixel_values=pixels
        )

    ours = detected(load_finder(folder, FP32).finder, Image.fromarray(PIXELS[:height]), TEXTS)

    np.testing.assert_allclose(ours.logits, expected.logits[0].T, atol=0.02, rtol=0.005)
    np.testing.assert_allclose(
        ours.corners, corners(expected.pred_boxes, SIDE, (SIDE, height)), atol=0.05
    )
    assert all(ours.box(index).height >= 1 for index in ours.best(0, CELLS**2))


def test_a_checkpoint_saved_by_transformers_loads(tiny_owl, tmp_path):
    transformers = pytest.importorskip("transformers")
    transformers.OwlViTForObjectDetection.from_pretrained(tiny_owl).save_pretrained(tmp_path)
    tokenizer = transformers.CLIPTokenizer.from_pretrained(tiny_owl, pad_token="!")
    transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(), tokenizer).save_pretrained(
        tmp_path
    )
    saved, original = (load_finder(folder, FP32).finder for folder in (tmp_path, tiny_owl))
    np.testing.assert_allclose(saved.embed(TEXTS), original.embed(TEXTS), atol=1e-6)


def test_a_text_is_embedded_alike_alone_and_its_marks_are_text(tiny_owl):
    finder = OwlFinder(str(tiny_owl), FP32)
    texts = ["dog", "dog <|endoftext|> cat", "dog <|endoftext|> cow", "long " * 100]
    together = finder.embed(texts)
    np.testing.assert_allclose(
        together, np.concatenate([finder.embed([t]) for t in texts]), atol=1e-5
    )
    assert not np.allclose(together[1], together[2], atol=1e-3)
    assert list(map(finder.reads_all_of, texts)) == [True, True, True, False]


@pytest.mark.parametrize(
    ("lost", "said"),
    [("merges.txt", "vocab.json and merges.txt"), ("model.safetensors", "pickles")],
)
def test_a_folder_that_lacks_a_file_is_refused(tiny_owl, tmp_path, lost, said):
    folder = shutil.copytree(tiny_owl, tmp_path / "owl")
    (folder / lost).unlink()
    with pytest.raises(InvalidInput, match=f"finder: .*{said}"):
        load_finder(folder, FP32)


def test_another_kind_of_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["DetrForObjectDetection"]}))
    with pytest.raises(InvalidInput, match=r"finder: .* holds a DetrForObjectDetection model"):
        load_finder(tmp_path, FP32)


@pytest.mark.weights
def test_the_default_finder_matches_transformers_at_the_served_precision():
    transformers, folder = pytest.importorskip("transformers"), need_weights(DEFAULT_FINDER)
    image = Image.fromarray(photographs.astronaut())
    texts = ["a photo of a human face.", "a photo of a rocket.", "a photo of the U.S. flag, 1995"]
    inputs = transformers.OwlViTProcessor.from_pretrained(folder)(
        text=texts, images=image, return_tensors="pt"
    )
    with torch.inference_mode():
        expected = transformers.OwlViTForObjectDetection.from_pretrained(folder).eval()(**inputs)

    ours = detected(OwlFinder(DEFAULT_FINDER, Hardware.for_serving("cpu", "auto")), image, texts)

    logits, best = expected.logits[0].max(0)
    np.testing.assert_allclose(ours.logits.max(1), logits, atol=0.4)
    theirs = corners(expected.pred_boxes, image.width, image.size)[best]
    assert overlaps(ours.corners[best], theirs).diagonal().min() > 0.85
