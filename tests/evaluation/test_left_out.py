"""What a data set says not to score or train on, and what it does not claim to have labelled."""

import json
import shutil

import pytest

from lookhere.datasets import DataFiles, load_dataset
from tests.support.data import read_jsonl, write_dataset, write_json
from tests.support.needs import ROOT

SAID = "Regions left out: 1 crowds, 2 marked difficult or ignore"


@pytest.fixture
def data(tmp_path):
    """Of its nine regions, 11 and 22 are ignored and 31 is a crowd."""
    folder = write_dataset(tmp_path / "data", 3)
    content = json.loads((folder / "instances.json").read_text())
    regions = {region["id"]: region for region in content["annotations"]}
    regions[11]["difficult"] = regions[22]["ignore"] = regions[31]["iscrowd"] = 1
    del regions[22]["category_id"]
    write_json(folder / "instances.json", content)
    return folder


def ids(run, kind):
    return {record["id"] for record in read_jsonl(run / "records.jsonl") if record["kind"] == kind}


def test_evaluate_scores_no_ignored_region_and_counts_them(cli, data, later, tmp_path):
    flags = "--captioner", later, "--workers", 0, "--brief", "--no-questions"
    code, _, said = cli("evaluate", data, "--out", run := tmp_path / "run", *flags)
    assert (code, SAID in said) == (0, True)
    assert (ids(run, "box"), ids(run, "error")) == ({12, 13, 21, 23, 32, 33}, set())
    # The difficult dog is still there, so a caption that names it invents nothing.
    images = [record for record in read_jsonl(run / "records.jsonl") if record["kind"] == "image"]
    assert all("dog" in image["categories"] for image in images)


def test_train_namer_learns_no_ignored_region_and_counts_them(cli, data, teachable, tmp_path):
    from safetensors import safe_open

    words = "train", "namer", data, "--out", tmp_path / "a", "--model", teachable, "--epochs", 1
    code, _, said = cli(*words)
    assert (code, SAID in said) == (0, True)
    with safe_open(tmp_path / "a" / "namer.safetensors", "np") as file:
        assert '"regions": 6' in " ".join(file.metadata().values())


def test_an_old_run_redoes_only_the_image_whose_ignored_region_it_scored(job, later, tmp_path):
    fixtures = ROOT / "tests" / "fixtures"
    data = shutil.copytree(fixtures / "released-0.1.0" / "data", tmp_path / "data")
    run = shutil.copytree(fixtures / "released-d900adc" / "run", tmp_path / "run")
    content = json.loads((data / "instances.json").read_text())
    content["annotations"][0]["difficult"] = 1
    write_json(data / "instances.json", content)
    # As if the run had been made on these labels.
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["data"]["annotations_hash"] = load_dataset(DataFiles(data)).digest
    write_json(run / "manifest.json", manifest)
    job("evaluate", data, run, later)
    assert ids(run, "box") == {12, 13, 21, 22, 23}
    assert {record["image_id"] for record in read_jsonl(run / "records.jsonl.outdated")} == {1}


@pytest.mark.parametrize("fields", [{}, {"neg_category_ids": []}])
def test_lvis_gets_no_count_of_invented_objects(job, data, later, tmp_path, fields):
    content = json.loads((data / "instances.json").read_text())
    content["images"] = [image | fields for image in content["images"]]
    write_json(data / "instances.json", content)
    job("evaluate", data, run := tmp_path / "run", later, "--no-questions", "--limit", 1)
    assert ("chair" in (run / "metrics.json").read_text().lower()) == (not fields)
