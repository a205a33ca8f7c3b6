"""Packaging models as TorchServe archives."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.resources import as_file, files
from pathlib import Path

from lookhere.errors import InvalidInput, LookhereError
from lookhere.limits import MAX_MESSAGE_BYTES
from lookhere.stored.files import write_atomically
from lookhere.stored.outputs import Output
from lookhere_services.models.blip.adapter import FILE as ADAPTER_FILE
from lookhere_services.models.custom import is_import_path
from lookhere_services.models.hub import locate
from lookhere_services.torchserve import handler

_VERSION = "1"
_WORKERS = """\
minWorkers: 1
maxWorkers: 1
responseTimeout: 600
startupTimeout: 600
"""

# Kept out of the archives, whose settings TorchServe prefers to those in config.properties.
_BATCHING = {role: {_VERSION: {"batchSize": 4, "maxBatchDelay": 20}} for role in handler.ROLES}

# TorchServe's own size limits are 6.5 MB, and a larger reply kills the worker.
# Its metrics port would answer without a key.
_PROPERTIES = f"""\
inference_address=http://127.0.0.1:8080
management_address=http://127.0.0.1:8081
enable_metrics_api=false
grpc_inference_address=127.0.0.1
grpc_management_address=127.0.0.1
max_request_size={MAX_MESSAGE_BYTES}
max_response_size={8 * MAX_MESSAGE_BYTES}
disable_system_metrics=true
load_models=all
models={json.dumps(_BATCHING)}
"""
_ARCHIVER = "from model_archiver.model_packaging import generate_model_archive as run; run()"


@dataclass(frozen=True)
class Additions:
    """What the captioner's archive holds beside its model."""

    adapter: Path | None = None
    namer: str | None = None
    nouns: Path | None = None
    finder: str | None = None

    def files(self) -> dict[str, Path]:
        """By their names in the archive."""
        found = {}
        if self.adapter:
            if not (self.adapter / ADAPTER_FILE).is_file():
                raise InvalidInput("adapter", f"{self.adapter} has no {ADAPTER_FILE}")
            found[ADAPTER_FILE] = self.adapter / ADAPTER_FILE
        if self.nouns:
            if not self.nouns.is_file():
                raise InvalidInput("nouns", f"there is no file {self.nouns}")
            found["nouns.txt"] = self.nouns
        for role, model in (("namer", self.namer), ("finder", self.finder)):
            if model:
                found |= {f"{role}/{path.name}": path for path in _model_files(model)}
        return found


def write_archives(models: dict[str, str], precision: str, out: Path, additions: Additions) -> None:
    """`ROLE.mar` for each role, with its weights; and `config.properties` unless there is one."""
    importlib.import_module("model_archiver")  # an extra: fail before any download
    for role in models:
        Output(out / f"{role}.mar", "archive").check()
    contents = {}
    for role, model in models.items():
        contents[role] = {path.name: path for path in _model_files(model)}
    contents["captioner"] |= additions.files()
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput("out", f"cannot write {out}: {error.strerror}") from error
    for role, model in models.items():
        named_class = model if is_import_path(model) else None
        settings = {"role": role, "class": named_class, "precision": precision}
        _archive({**settings, "adapter": bool(additions.adapter)}, contents[role], out)
    if not (out / "config.properties").exists():
        write_atomically(out / "config.properties", _PROPERTIES)


def _model_files(model: str) -> list[Path]:
    if is_import_path(model):
        return []
    found = [path for path in locate(model).iterdir() if path.is_file()]
    if not any(path.suffix == ".safetensors" for path in found):
        raise InvalidInput("model", f"{model} holds no .safetensors file")
    return [path for path in found if path.suffix in (".json", ".jinja", ".txt", ".safetensors")]


def _archive(settings: dict[str, object], contents: dict[str, Path], out: Path) -> None:
    with (
        tempfile.TemporaryDirectory(dir=out) as name,
        as_file(files(__package__) / "handler.py") as entry_point,
    ):
        scratch, role = Path(name).resolve(), settings["role"]
        (extras := scratch / "extras").mkdir()
        for inside, path in contents.items():
            (extras / inside).parent.mkdir(exist_ok=True)
            (extras / inside).symlink_to(path.resolve())
        (extras / handler.SETTINGS).write_text(json.dumps(settings))
        (scratch / "workers.yaml").write_text(_WORKERS)
        flags = {
            "model-name": role,
            "version": _VERSION,
            "handler": entry_point,
            "extra-files": "extras",
            "config-file": "workers.yaml",
            "archive-format": "zip-store",  # weights do not compress
        }
        done = subprocess.run(
            [sys.executable, "-c", _ARCHIVER, *(f"--{k}={v}" for k, v in flags.items())],
            cwd=scratch,
            # The archiver deletes and refills TMPDIR/ROLE, so it gets a folder of its own.
            env=os.environ | {"TMPDIR": str(scratch)},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise LookhereError(f"torch-model-archiver failed: {done.stderr[-300:]}")
        with Output(out / f"{role}.mar", "archive").writing() as draft:
            shutil.move(scratch / f"{role}.mar", draft)
