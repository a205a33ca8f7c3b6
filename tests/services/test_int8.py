"""int8 layers, their scales, and when they are chosen."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lookhere import Box, Decoding, InvalidInput, Target
from lookhere.datasets import DataFiles, load_dataset
from lookhere_services import hardware, load_answerer, load_captioner
from lookhere_services.int8_kernels import ConvolutionKernel, MatrixKernel
from lookhere_services.models.blip import scales
from lookhere_services.models.decoder_only.network import _speed_up
from lookhere_services.models.int8 import Int8Linear, NormedInt8Linear, Spread
from lookhere_services.models.layers import Norm
from lookhere_services.models.study.hiecoatt import HieCoAtt
from recipes.int8_scales import measure
from tests.support.data import png

# Every input is at the top level, and every weight at its largest.
WORST = """
import torch
from lookhere_services import int8_kernels
from lookhere_services.models import int8
weight = torch.tensor([[1.0, 1, 1, 1], [-1, -1, -1, -1], [1, 0, 0, 1], [0, 1, 1, 0]]).repeat(16, 64)
for kernel in (int8_kernels.MatrixKernel, int8_kernels.ConvolutionKernel):
    int8.int8_kernel = lambda: kernel
    for rows in (1, 7, 300):
        x = torch.ones(rows, 256)
        found = int8.Int8Linear(weight, torch.zeros(64), rows)(x)
        torch.testing.assert_close(found, x @ weight.T, rtol=0.02, atol=0)
"""


def test_no_sum_saturates_on_a_cpu_with_only_avx2():
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", WORST], env=limited, check=True)


@pytest.mark.parametrize("kernel", [MatrixKernel, ConvolutionKernel])
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 70), st.booleans())
def test_either_kernel_gives_the_product_for_any_shape(kernel, rows, inputs, outputs, gelu):
    torch.manual_seed(rows)
    weights = torch.randint(-64, 64, (outputs, inputs), dtype=torch.int8)
    x = torch.randint(256, (rows, inputs), dtype=torch.uint8)
    scales, offsets = torch.rand(outputs) / 10_000, torch.randn(outputs)
    expected = x.float() @ weights.float().T * scales + offsets
    found = kernel(weights, scales, offsets, 8)(x, gelu)
    assert found.is_contiguous()
    torch.testing.assert_close(found, torch.nn.functional.gelu(expected) if gelu else expected)


@given(st.integers(0, 99), st.integers(1, 40), st.sampled_from([31, 64]))
def test_layers_are_close_to_fp32_on_uneven_inputs(seed, rows, width):
    torch.manual_seed(seed)
    weight, bias, x = torch.randn(48, width), torch.randn(48), torch.randn(2, rows, width)
    norm = Norm(torch.randn(width).exp(), 3 * torch.randn(width), 1e-5)
    spread, kept = Spread(norm.bias, 5 * norm.weight), norm(x)
    inputs, expected = kept.clone(), kept @ weight.T + bias
    normed = NormedInt8Linear(norm, weight, bias, rows, spread)
    found = [Int8Linear(weight, bias, rows, each)(inputs) for each in (None, spread)]
    for each in (*found, normed(x)):
        assert (each - expected).norm() < 0.03 * expected.norm()
    assert torch.allclose(normed.then_gelu(x), torch.nn.functional.gelu(normed(x)), atol=1e-3)
    assert torch.equal(inputs, kept)


def test_a_row_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    layer, x = Int8Linear(torch.randn(48, 64), torch.randn(48), 8), torch.randn(8, 64)
    x[1] *= 1000
    x[2] = 0
    torch.testing.assert_close(layer(x), torch.cat([layer(row[None]) for row in x]))


@pytest.mark.parametrize("role", ["captioner", "vqa"])
def test_measured_scales_are_used_and_key_the_cache(tiny, dataset, tmp_path, monkeypatch, role):
    monkeypatch.setattr(scales, "FOLDER", tmp_path)
    load = load_captioner if role == "captioner" else load_answerer
    exact, without = (load(tiny[role], "cpu", each) for each in ("fp32", "int8"))
    measure(role, str(tiny[role]), load_dataset(DataFiles(dataset)).samples)
    scaled = load(tiny[role], "cpu", "int8")
    models = [each.model for each in (exact, without, scaled)]
    assert len({model.identity.fingerprint for model in models}) == 3
    assert [type(model.encoder.blocks[0].qkv) is NormedInt8Linear for model in models[1:]] == [0, 1]
    truth, *rough = (m.encoder.encode([m.encoder.prepare(png())])[0] for m in models)
    for features in rough:
        assert 0.97 < torch.cosine_similarity(features, truth).mean() < 1
    asked = scaled.caption(png(), Box(0, 0, 50, 50)) if role == "captioner" else None
    assert (asked or scaled.answer(png(), "what is it"))[0].text


def test_auto_serves_int8_only_with_scales_and_on_a_cpu_that_gains(
    tiny, dataset, tmp_path, monkeypatch, cli
):
    def chosen(*features, precision="auto"):
        monkeypatch.setattr(hardware, "cpu_has", features.__contains__)
        return load_captioner(tiny["captioner"], "cpu", precision).info().precision

    monkeypatch.setattr(scales, "FOLDER", tmp_path)
    assert chosen("avx2") == "fp32"
    measure("captioner", str(tiny["captioner"]), load_dataset(DataFiles(dataset)).samples)
    assert chosen() == "fp32"
    assert chosen("avx2", "avx512_bf16", "amx_tile") == "bf16"
    assert chosen("avx2", precision="fp32") == "fp32"
    assert chosen("avx2", "avx512_bf16") == chosen("avx2") == "int8"
    (photo := tmp_path / "photo.png").write_bytes(png())
    code, _, said = cli("caption", photo, "--model", tiny["captioner"], "--device", "cpu")
    assert (code, "fp32 on cpu" in said) == (0, True)


@pytest.mark.parametrize("steps", ["general", "fixed"])
def test_attention_is_in_bf16_only_where_the_cpu_has_it(tiny, monkeypatch, steps):
    monkeypatch.setenv("LOOKHERE_STEPS", steps)
    chances = []
    for has_it, dtype in ((False, torch.float32), (True, torch.bfloat16)):
        monkeypatch.setattr(hardware, "cpu_has", lambda _, has_it=has_it: has_it)
        captioner = load_captioner(tiny["captioner"], "cpu", "int8")
        assert captioner.model.stack.attention_dtype == dtype
        short = Decoding(min_tokens=3, max_tokens=3)
        targets = [Target(decoding=short), Target(Box(0, 0, 50, 50), decoding=short)]
        chances.append([each.log_probability for each in captioner.caption(png(), targets)])
        assert load_answerer(tiny["vqa"], "cpu", "int8").answer(png(), "what is it")[0].text
    assert chances[1] == pytest.approx(chances[0], rel=0.1)
    assert chances[1] != chances[0]


@pytest.mark.weights
def test_the_default_models_have_scales():
    from lookhere_services.hardware import Hardware
    from lookhere_services.models.blip.checkpoint import Checkpoint
    from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER

    for name in (DEFAULT_CAPTIONER, DEFAULT_ANSWERER):
        spreads, _ = scales.load(Checkpoint(name, Hardware.choose("cpu", "int8")).digest)
        assert "vision_model.encoder.layers.11.mlp.fc2" in spreads


def test_without_onednn_int8_is_refused_and_never_chosen(monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has", "avx2".__eq__)
    assert hardware.Hardware.for_serving("cpu", "auto").prefers_int8
    monkeypatch.setattr(torch.ops, "onednn", object())
    chosen = hardware.Hardware.for_serving("cpu", "auto")
    assert (chosen.prefers_int8, chosen.can_run("int8")) == (False, False)
    with pytest.raises(InvalidInput, match="x86; use fp32"):
        hardware.Hardware.choose("cpu", "int8")


@torch.inference_mode()
def test_a_tower_with_a_pooling_head_runs_in_int8():
    torch.manual_seed(0)
    tower, x = torch.nn.TransformerEncoderLayer(32, 2, 64).eval(), torch.randn(5, 1, 32)
    expected = tower(x)
    _speed_up(tower, Int8Linear, 5)
    assert 0 < (tower(x) - expected).abs().max() < 0.1


def test_the_studys_lstm_stays_in_fp32_under_autocast():
    network, seen = HieCoAtt(9, 3, channels=8, width=8), []
    network.lstm.register_forward_hook(
        lambda _, __, output: seen.append((torch.is_autocast_enabled("cpu"), output[0].dtype))
    )
    with hardware.Hardware.choose("cpu", "bf16").autocast():
        logits = network(torch.ones(1, 4, 8), torch.tensor([[2, 3]])).logits
    assert (seen, logits.dtype) == ([(False, torch.float32)], torch.bfloat16)
