"""Finding and reading a BLIP checkpoint in the Hugging Face layout."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from tokenizers import BertWordPieceTokenizer, Tokenizer
from torch import Tensor

from lookhere.errors import InvalidInput
from lookhere_services.blip.layers import Linear, Norm
from lookhere_services.hardware import Hardware

_SHA256 = re.compile(r"[0-9a-f]{64}")
_WHOLE_COPY = ("config.json", "preprocessor_config.json", "tokenizer.json", "model.safetensors")


class Checkpoint:
    """Hands out a checkpoint's tensors on the chosen device, in the chosen precision."""

    def __init__(self, name: str, architecture: str, hardware: Hardware) -> None:
        self.name = name
        self.hardware = hardware
        is_local = Path(name).expanduser().is_dir()
        self.folder = locate(name)
        self.config = self._json("config.json")
        if architecture not in (found := self.config.get("architectures") or []):
            raise InvalidInput("model", f"{name} is {found or 'unnamed'}, not a {architecture}")
        # A processor saved by transformers 5 nests the image settings in another file.
        if (self.folder / "preprocessor_config.json").exists():
            self.preprocessing = self._json("preprocessor_config.json")
        else:
            self.preprocessing = self._json("processor_config.json")["image_processor"]
        files = sorted(self.folder.glob("model*.safetensors"))
        if not files:
            raise InvalidInput("model", f"{name} has no model.safetensors; pickles are not read")
        self._files = {key: path for path in files for key in _tensor_names(path)}
        settings = json.dumps([self.config, self.preprocessing], sort_keys=True)
        self.digest = hashlib.sha256(" ".join([settings, *map(_hash, files)]).encode()).hexdigest()
        self.revision = None if is_local else self.folder.name

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def tensor(self, key: str) -> Tensor:
        if key not in self._files:
            raise InvalidInput("model", f"{self.name} lacks the tensor {key}")
        # Opened per tensor and copied, so the mapped file never counts towards our memory.
        with safe_open(self._files[key], "pt") as file:
            stored: Tensor = file.get_tensor(key)
            return stored.to(self.hardware.device, self.hardware.dtype, copy=True)

    def linear(self, *prefixes: str, rows: int) -> Linear:
        """One layer. Several prefixes are fused, their outputs side by side."""
        weight = torch.cat([self.tensor(f"{prefix}.weight").flatten(1) for prefix in prefixes])
        bias = torch.cat([self.tensor(f"{prefix}.bias") for prefix in prefixes])
        return Linear(weight, bias, rows)

    def norm(self, prefix: str, epsilon: float) -> Norm:
        return Norm(self.tensor(f"{prefix}.weight"), self.tensor(f"{prefix}.bias"), epsilon)

    def tokenizer(self) -> Tokenizer:
        if (path := self.folder / "tokenizer.json").exists():
            tokenizer: Tokenizer = Tokenizer.from_file(str(path))
        elif (path := self.folder / "vocab.txt").exists():
            tokenizer = Tokenizer.from_str(BertWordPieceTokenizer(str(path)).to_str())
        else:
            raise InvalidInput("model", f"{self.name} has neither tokenizer.json nor vocab.txt")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # a user's "[SEP]" is text, not a control token
        return tokenizer

    def _json(self, filename: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / filename).read_bytes()))
        except (OSError, ValueError) as error:
            raise InvalidInput("model", f"{self.name} has no readable {filename}") from error


def locate(name: str) -> Path:
    """The folder of that name, or of that Hugging Face model, fetched if need be."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    from huggingface_hub import snapshot_download

    if name.startswith((".", "/", "~")):
        raise InvalidInput("model", f"there is no folder {name}")
    wanted = ["*.json", "model*.safetensors", "vocab.txt"]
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


def _tensor_names(path: Path) -> list[str]:
    try:
        with safe_open(path, "pt") as file:
            return list(file.keys())
    except (SafetensorError, OSError) as error:
        raise InvalidInput("model", f"{path} is damaged ({error}); fetch it again") from error


def _hash(path: Path) -> str:
    # The hub's cache names a large file by its SHA-256, which saves reading 2 GB at each start.
    stored = path.resolve()
    if stored.parent.name == "blobs" and _SHA256.fullmatch(stored.name):
        return stored.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
