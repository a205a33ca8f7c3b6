"""Both of the study's models: trained for a few steps, served and evaluated."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from benchmarks.processes import LOOKHERE
from lookhere import Box, Client, InvalidInput, Target
from lookhere.conformance import check_answerer, check_captioner
from lookhere.datasets import DataFiles, load_dataset
from lookhere_services import load_answerer, load_captioner
from lookhere_services.hardware import Hardware
from lookhere_services.models.study.encoder import ImageEncoder
from lookhere_services.training.averaging import Average
from lookhere_services.training.features import extract
from tests.support.compare import assert_same_answers, assert_same_captions
from tests.support.data import blocks, png, saved, write_dataset, write_json
from tests.support.needs import ROOT, need_weights
from tests.support.processes import Running, lookhere

pytestmark = pytest.mark.slow

CPU = Hardware.choose("cpu", "fp32")
SMALL = {
    "captioner": ("--hidden", 24, "--embedding", 16, "--attention", 8, "--batch-size", 4),
    "vqa": ("--averaging", 0.5, "--hidden", 16, "--batch-size", 4),
}


def training(role, data, out, *flags):
    encoder = ("--encoder", "resnet10t", "--random-encoder", "--learning-rate", 0.01)
    return ("train", role, data, "--out", out, *encoder, *SMALL[role], *flags)


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for role in SMALL:
        done = lookhere(*training(role, dataset, folder / role, "--epochs", 4, "--test", dataset))
        assert "test, images shuffled" in done.stdout
    return folder


def test_a_checkpoint_is_json_and_safetensors_with_its_history(trained):
    folder = trained / "captioner"
    assert {path.suffix for path in folder.rglob("*.*")} == {
        ".json",
        ".safetensors",
        ".png",
        ".npy",
    }
    description = json.loads((folder / "lookhere.json").read_text())
    assert (description["format_version"], description["encoder"]["grid"]) == (1, [14, 14])
    assert "giraffe" in description["vocabulary"]
    history = json.loads((folder / "history.json").read_text())
    assert list(history[0]["validation"]) == ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4"]
    assert history[-1]["loss"] < history[0]["loss"]


def test_trained_models_conform_and_serve(trained, host):
    captioner = load_captioner(trained / "captioner", "cpu", "fp32")
    answerer = load_answerer(trained / "vqa", "cpu", "fp32")
    assert {*check_captioner(captioner).values(), *check_answerer(answerer).values()} == {None}
    targets = [Target(), Target(Box(0, 0, 80, 120), policy="unlimited", return_attention=True)]
    at = host(captioner=trained / "captioner", vqa=trained / "vqa")
    with Client(at, at) as client:
        assert_same_captions(
            captions := client.caption(png(), targets), captioner.caption(png(), targets)
        )
        answers = client.answer(png(), "What color, ζ?")
        assert_same_answers(answers, answerer.answer(png(), "What color, ζ?"))
        assert "no word" in str(client.answer(png(), "?!").results[0])
    assert captions[1].words[0].attention.weights[:, :7].sum() == pytest.approx(1)
    assert answers[0].question_words == ("what", "color", "ζ")
    assert [sum(weights) for weights in answers[0].word_weights.values()] == pytest.approx([1] * 3)


def test_they_are_evaluated_and_pair_with_blip(trained, dataset, tiny, host, tmp_path):
    models = ("--model", trained / "captioner", "--vqa-model", trained / "vqa")
    done = lookhere("evaluate", dataset, "--preset", "thesis", "--out", tmp_path, *models)
    assert "6 of 6 images, 12 boxes, 6 questions" in done.stdout
    assert "0 errors" in done.stdout
    for captioner, vqa, side in (
        (trained / "captioner", tiny["vqa"], 6),
        (tiny["captioner"], trained / "vqa", 14),
    ):
        with Client(at := host(captioner=captioner, vqa=vqa), at) as client:
            result = client.ask(png(), "what is this")
        assert result.answer
        assert result.attention.weights.shape == (side, side)


@pytest.mark.parametrize("role", SMALL)
def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(role, dataset, trained, tmp_path):
    state = "training/state.safetensors"
    with Running(
        tmp_path / "log", [*LOOKHERE, *training(role, dataset, tmp_path, "--epochs", 4)]
    ) as run:
        run.wait_for((tmp_path / state).exists, "an epoch")
    assert (
        "Resuming after epoch" in lookhere(*training(role, dataset, tmp_path, "--epochs", 4)).stderr
    )
    for name in (state, "weights.safetensors"):
        ours, theirs = (
            safetensors.torch.load_file(each / name) for each in (tmp_path, trained / role)
        )
        assert all(torch.equal(ours[key], theirs[key]) for key in theirs)


def test_resuming_with_other_settings_is_refused(trained, dataset, cli):
    code, _, err = cli(*training("vqa", dataset, trained / "vqa", "--seed", 1))
    assert code == 2
    assert "settings.seed was 0 and is now 1" in err


def test_a_checkpoint_that_cannot_be_used_says_why(trained, tmp_path):
    with pytest.raises(InvalidInput, match="holds a hiecoatt model"):
        load_captioner(trained / "vqa")
    copy = shutil.copytree(trained / "vqa", tmp_path / "copy")
    (copy / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InvalidInput, match="is damaged"):
        load_answerer(copy)
    write_json(copy / "lookhere.json", {"format_version": 2})
    with pytest.raises(InvalidInput, match="upgrade lookhere"):
        load_answerer(copy)


def test_the_tensors_of_checkpoint_format_1_keep_their_names(trained):
    """A rename would strand every stored checkpoint, unless it came with a migration."""
    stored = json.loads((ROOT / "tests" / "fixtures" / "checkpoint-format-1.json").read_text())
    for role, expected in stored.items():
        tensors = safetensors.torch.load_file(trained / role / "weights.safetensors")
        assert sorted(key for key in tensors if key.startswith("network.")) == expected["tensors"]
        assert (
            sorted(json.loads((trained / role / "lookhere.json").read_text())) == expected["keys"]
        )


def test_the_store_holds_what_serving_computes_and_skips_broken_images(tmp_path, monkeypatch):
    data = write_dataset(tmp_path / "data", 3)
    (data / "images" / "1.png").write_bytes(grey := saved(blocks().convert("L"), "JPEG"))
    (data / "images" / "2.png").write_bytes(b"broken")
    encoder, samples = (
        ImageEncoder.from_timm("resnet10t", False, CPU),
        load_dataset(DataFiles(data)).samples,
    )
    split = extract(samples, encoder, tmp_path / "store")
    assert [sample.id for sample in split.samples] == [1, 3]
    assert torch.allclose(split.features([0]), encoder([encoder.prepare(grey)]), atol=1e-2)
    assert torch.equal(split.shuffled().features([0, 1]), split.features([1, 0]))
    monkeypatch.setattr(ImageEncoder, "__call__", lambda *_: pytest.fail("encoded twice"))
    assert torch.equal(
        extract(samples, encoder, tmp_path / "store").features([1]), split.features([1])
    )


def test_vgg19_gives_its_fifth_pool():
    import timm

    encoder = ImageEncoder.from_timm("vgg19.tv_in1k", False, CPU)
    whole = timm.create_model("vgg19", num_classes=0).features.eval()
    whole.load_state_dict(
        {key.partition("_")[2]: value for key, value in encoder.weights().items()}
    )
    assert sum(isinstance(layer, torch.nn.MaxPool2d) for layer in whole) == 5
    pixels = encoder.prepare(png())
    scaled = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    with torch.no_grad():
        expected = whole(scaled.permute(2, 0, 1)[None])[0].flatten(1).T
    assert expected.shape == (196, 512)
    assert torch.allclose(encoder([pixels])[0].float(), expected, rtol=1e-2, atol=1e-3)


@pytest.mark.weights
def test_pretrained_resnet18_gives_the_same_grid():
    need_weights("timm/resnet18.a1_in1k")
    encoder = ImageEncoder.from_timm("resnet18.a1_in1k", True, CPU)
    assert encoder([encoder.prepare(png())]).shape == (1, 196, 512)


def test_averaged_weights_stand_in_and_are_taken_back():
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    average = Average(network, keep=0.75)
    torch.nn.init.constant_(network.weight, 8)
    average.update()
    with average.applied():
        assert network.weight.item() == 2
    assert (network.weight.item(), average.weights["weight"].item()) == (8, 2)
