"""Our way of running SAM against transformers' own, on tiny random weights."""

import numpy as np
import pytest
import torch

from lookhere import Box, InvalidInput, Point
from lookhere_services.hardware import Hardware
from lookhere_services.model import ON_PAUSE, Features
from lookhere_services.models.sam.sam2 import Sam2Segmenter
from lookhere_services.models.sam.segmenter import SamSegmenter
from tests.support.data import blocks, png
from tests.support.sam2 import write_tiny_sam2

pytestmark = pytest.mark.slow

CPU = Hardware.choose("cpu", "fp32")
SIDE = 128


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    from transformers import SamConfig, SamModel

    vision = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "mlp_dim": 32}
    vision |= {"image_size": SIDE, "window_size": 4, "global_attn_indexes": [1]}
    config = SamConfig(vision_config=vision, prompt_encoder_config={"image_size": SIDE})
    torch.manual_seed(0)
    model = SamModel(config).eval().requires_grad_(False)
    for weights in model.parameters():
        weights += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder := tmp_path_factory.mktemp("sam"))
    return str(folder), model


@pytest.mark.parametrize("version", [1, 2])
def test_on_the_whole_canvas_it_equals_transformers(version, reference, tmp_path):
    if version == 1:
        model, ours = reference[1], SamSegmenter(reference[0], CPU, grids=[(8, 8)])
    else:
        model, ours = write_tiny_sam2(tmp_path, SIDE), Sam2Segmenter(str(tmp_path), CPU, side=8)
    [values] = ours.encoder.encode([ours.encoder.prepare(png(size=(SIDE, SIDE)))])
    check = ours.checker(Features(values, (2 * SIDE, 4 * SIDE)))
    at_point, in_box = ours.run([check(Point(60, 200)), check(Box(20, 80, 100, 200))])
    pixels = (np.asarray(blocks(size=(SIDE, SIDE))) / 255 - (0.485, 0.456, 0.406)) / (
        (0.229, 0.224, 0.225)
    )
    image = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]
    points = model(image, input_points=torch.tensor([[[[30.0, 50]]]]))
    boxes = model(image, input_boxes=torch.tensor([[[10.0, 20, 60, 70]]]), multimask_output=False)
    for outlines, expected in ((at_point, points), (in_box, boxes)):
        logits = np.stack([each.logits for each in outlines])
        largest_first = sorted(expected.pred_masks[0, 0].numpy(), key=lambda m: -(m > 0).sum())
        # SAM 2's features are kept in 16 bits.
        rounding = 1e-3 if version == 1 else 2e-3 * np.abs(logits).max()
        np.testing.assert_allclose(logits, largest_first, atol=rounding, rtol=1e-3)


def test_the_whole_thing_comes_first_whatever_order_a_checkpoint_has_learned(reference):
    ours = SamSegmenter(reference[0], CPU, grids=[(8, 8)])
    [values] = ours.encoder.encode([ours.encoder.prepare(png())])
    check = ours.checker(Features(values, (160, 120)))
    prompts = [check(Point(x, 60)) for x in range(10, 160, 20)]

    def found():
        return [[((o.logits > 0).sum(), o.quality) for o in own] for own in ours.run(prompts)]

    def in_reverse(module, inputs, outputs):
        return tuple(output.flip(2) for output in outputs)

    usual = found()
    ours._sam.mask_decoder.register_forward_hook(in_reverse)
    assert found() == usual
    assert all(whole > part > least for (whole, _), (part, _), (least, _) in usual)


def test_an_image_of_another_shape_may_run_during_a_pause(reference):
    encoder = SamSegmenter(reference[0], CPU, grids=[(4, 8), (8, 4)]).encoder
    wide, tall = (encoder.prepare(png(size=size)) for size in ((900, 3), (60, 120)))
    [alone] = encoder.encode([wide])

    def overtake():
        token = ON_PAUSE.set(lambda: None)
        encoder.encode([tall])
        ON_PAUSE.reset(token)

    token = ON_PAUSE.set(overtake)
    try:
        assert torch.equal(encoder.encode([wide])[0], alone)
    finally:
        ON_PAUSE.reset(token)


def test_a_checkpoint_with_too_small_a_canvas_is_refused(reference):
    with pytest.raises(InvalidInput, match="8 patches a side"):
        SamSegmenter(reference[0], CPU)
