"""Finding a model's files, in a folder or on Hugging Face."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput

_SHA256 = re.compile(r"[0-9a-f]{64}")
_WHOLE_COPY = ("config.json", "preprocessor_config.json", "tokenizer.json", "model.safetensors")


def locate(name: str) -> Path:
    """The folder of that name, or of that Hugging Face model, fetched if need be."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    from huggingface_hub import snapshot_download

    if name.startswith((".", "/", "~")):
        raise InvalidInput("model", f"there is no folder {name}")
    wanted = ["*.json", "model*.safetensors", "vocab.txt", "merges.txt"]
    # A whole copy in the cache is used as it is: a start needs no network, and a model cannot
    # change between a run and its resumption.
    with suppress(OSError, ValueError):
        cached = Path(snapshot_download(name, allow_patterns=wanted, local_files_only=True))
        if all((cached / each).exists() for each in _WHOLE_COPY):
            return cached
    try:
        return Path(snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        raise InvalidInput(
            "model",
            f"{name} is not a folder and could not be fetched from Hugging Face "
            f"({type(error).__name__}); check the name and the network, or give a folder",
        ) from error


def read_settings(name: str, path: Path) -> dict[str, Any]:
    """One of the JSON files of the model `name`."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InvalidInput("model", f"{name} has no readable {path.name}") from error


def file_digest(path: Path) -> str:
    # The hub's cache names a large file by its SHA-256, which saves reading 2 GB at each start.
    stored = path.resolve()
    if stored.parent.name == "blobs" and _SHA256.fullmatch(stored.name):
        return stored.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
