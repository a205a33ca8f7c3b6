"""Fetching a model from the hub, or finding it in the cache."""

import errno
import os

import pytest

from lookhere import InvalidInput
from lookhere_services import registry
from lookhere_services.models import hub


def replace_the_hub(monkeypatch, download):
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)


def test_a_failed_download_names_its_cause(monkeypatch):
    from huggingface_hub import errors

    def hub_error(kind):
        return kind.__new__(kind)

    for error, words in [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "No space left on device in .*HF_HOME"),
        (RuntimeError("IO Error: No space left on device (os error 28)"), "No space left"),
        (PermissionError(errno.EACCES, os.strerror(errno.EACCES)), "Permission denied"),
        (hub_error(errors.GatedRepoError), "gated.*HF_TOKEN"),
        (hub_error(errors.RevisionNotFoundError), "no such revision"),
        (ConnectionError(), "the network"),
    ]:

        def download(*_, error=error, local_files_only=False, **__):
            raise FileNotFoundError if local_files_only else error

        replace_the_hub(monkeypatch, download)
        with pytest.raises(InvalidInput, match=words):
            hub.locate("someone/model")


def test_a_pinned_revision_is_read_from_the_cache(tiny, tmp_path, monkeypatch):
    from lookhere_services import load_captioner

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (snapshots := tmp_path / "models--someone--model" / "snapshots").mkdir(parents=True)
    (snapshots / ("a" * 40)).symlink_to(tiny["captioner"])
    assert load_captioner(f"someone/model@{'a' * 40}", "cpu").info().revision == "a" * 40
    with pytest.raises(InvalidInput, match="could not be fetched"):
        hub.locate(f"someone/model@{'b' * 40}")


def test_a_default_model_is_fetched_at_its_pinned_commit(tmp_path, monkeypatch):
    def download(_, revision, local_files_only=False, **__):
        if local_files_only:
            raise FileNotFoundError
        return tmp_path / revision

    replace_the_hub(monkeypatch, download)
    for name in (registry.DEFAULT_CAPTIONER, registry.DEFAULT_ANSWERER, registry.DEFAULT_SEGMENTER):
        assert hub.locate(name).name == hub.PINNED[name]
        assert hub.locate(f"{name}@main").name == "main"


def test_another_cached_copy_of_a_default_model_is_used_and_says_what_it_lacks(
    tiny, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    name, pinned = "Salesforce/blip-vqa-base", hub.PINNED["Salesforce/blip-vqa-base"]
    cached = tmp_path / "models--Salesforce--blip-vqa-base"
    for part in ("snapshots", "refs"):
        (cached / part).mkdir(parents=True)
    (cached / "refs" / "main").write_text("a" * 40)
    (cached / "snapshots" / ("a" * 40)).symlink_to(tiny["vqa"])
    registry.load_answerer(tiny["vqa"], "cpu")
    assert "lacks" not in caplog.text
    assert registry.load_answerer(name, "cpu").info().revision == "a" * 40
    assert f"give the model as {name}@{pinned}" in caplog.text
    (cached / "snapshots" / pinned).symlink_to(tiny["vqa"])
    assert hub.locate(name).name == pinned


def test_only_a_model_that_reads_text_needs_its_tokenizer_cached(tmp_path, monkeypatch):
    def download(*_, local_files_only=False, **__):
        return tmp_path if local_files_only else tmp_path / "fetched"

    replace_the_hub(monkeypatch, download)
    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        (tmp_path / name).write_text("{}")
    assert hub.locate("someone/model") == tmp_path
    (tmp_path / "config.json").write_text('{"text_config": {}}')
    assert hub.locate("someone/model") == tmp_path / "fetched"


def test_a_cached_file_is_not_hashed_again(tmp_path):
    (tmp_path / "shared").write_text("weights")
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / ("c" * 64)).symlink_to("../shared")
    (tmp_path / "model.safetensors").symlink_to(f"blobs/{'c' * 64}")
    assert hub.file_digest(tmp_path / "model.safetensors") == "c" * 64
