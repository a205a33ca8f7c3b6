"""Jobs that start the namer or the segmenter themselves, beside their captioner."""

import json
import shutil

import pytest

from lookhere_services import registry
from lookhere_services.hardware import Hardware
from lookhere_services.pipeline.second_look.nouns import Noun, Nouns
from tests.support.data import WORDS, read_jsonl
from tests.support.needs import ROOT
from tests.support.segmenter import NAMER, SEGMENTER
from tests.support.siglip import write_tiny_siglip

# Not what `auto` would choose here.
OTHER_PRECISION = "fp32" if Hardware.choose("cpu").precision == "bf16" else "bf16"


@pytest.fixture
def annotate(cli, monkeypatch):
    monkeypatch.delenv("LOOKHERE_NAMER")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def run(data, out, *flags, expect=0):
        flags = "--workers", 0, "--device", "cpu", *flags
        code, printed, logged = cli("annotate", data, "--out", out, *flags)
        assert code == expect, logged
        return printed + logged

    return run


def keep_lines(path, count):
    path.write_text("".join(path.read_text().splitlines(True)[:count]))


def recorded_models(out):
    return json.loads(out.with_name(f"{out.name}.manifest.json").read_text())["models"]


def test_a_job_resumes_with_its_own_namer_and_nouns(annotate, tiny, dataset, tmp_path, monkeypatch):
    # A tiny namer has no stored embeddings, and the whole table would cost seconds at each start.
    few = Nouns([Noun(word, (), "", "", frozenset()) for word in WORDS])
    monkeypatch.setattr("lookhere_services.pipeline.second_look.nouns._shipped", lambda: few)
    (nouns := tmp_path / "nouns.txt").write_text("flux gasket\n")
    out, namer = tmp_path / "out.jsonl", write_tiny_siglip(tmp_path / "siglip")
    flags = "--limit", 2, "--model", tiny["captioner"], "--namer", namer, "--nouns", nouns
    assert "6 captioned" in annotate(dataset, out, *flags, "--precision", OTHER_PRECISION)
    whole = read_jsonl(out)
    assert all(line["name"] for line in whole)  # this captioner alone gives no names
    assert recorded_models(out)["namer"]["precision"] == OTHER_PRECISION
    keep_lines(out, 3)
    assert "models.namer.revision was" in annotate(dataset, out, *flags[:-2], expect=2)
    assert "3 lines were already there" in annotate(dataset, out, *flags)
    assert read_jsonl(out) == whole


def test_a_format_1_file_resumes_with_no_namer(annotate, tmp_path, monkeypatch):
    fixtures = ROOT / "tests" / "fixtures"
    old = shutil.copytree(fixtures / "released-d900adc", tmp_path / "old")
    data, out = fixtures / "released-0.1.0" / "data", old / "regions.jsonl"
    names = [line["name"] for line in read_jsonl(out)]
    keep_lines(out, 3)
    # Even where every new job gets one.
    monkeypatch.setenv("LOOKHERE_NAMER", str(namer := write_tiny_siglip(tmp_path / "siglip")))
    model = "--model", "tests.evaluation.later:Later"
    assert "--namer: cannot apply" in annotate(data, out, *model, "--namer", namer, expect=2)
    said = annotate(data, out, *model)
    assert ("3 lines were already there" in said, "siglip" in said) == (True, False)
    assert [line["name"] for line in read_jsonl(out)] == names
    assert set(recorded_models(out)) == {"captioner"}


@pytest.mark.slow
def test_a_job_resumes_in_its_segmenters_recorded_precision(annotate, dataset, tmp_path):
    from transformers import SamConfig, SamModel

    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_dim": 32}
    SamModel(SamConfig(vision_config=vision)).save_pretrained(sam := tmp_path / "sam")
    out = tmp_path / "out.jsonl"
    flags = "--segment", "--model", "tests.support.segmenter:ColourNamer", "--segmenter", sam
    annotate(dataset, out, *flags, "--limit", 1, "--precision", OTHER_PRECISION)
    assert "3 lines were already there" in annotate(dataset, out, *flags, "--limit", 1)
    assert recorded_models(out)["segmenter"]["precision"] == OTHER_PRECISION


def test_a_job_begun_with_the_earlier_default_segmenter_resumes_with_it(
    annotate, dataset, tmp_path, monkeypatch
):
    asked, load = [], registry.load_segmenter
    monkeypatch.setattr(
        registry, "load_segmenter", lambda name, on: asked.append(name) or load(SEGMENTER, on)
    )
    out, flags = tmp_path / "out.jsonl", ("--segment", "--model", NAMER, "--limit", 1)
    annotate(dataset, out, *flags)
    manifest = out.with_name("out.jsonl.manifest.json")
    manifest.write_text(manifest.read_text().replace('"patches"', '"facebook/sam-vit-base"'))
    annotate(dataset, out, *flags)
    assert asked == [None, "facebook/sam-vit-base"]
