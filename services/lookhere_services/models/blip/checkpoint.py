"""Reading a BLIP checkpoint in the Hugging Face layout."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from tokenizers import BertWordPieceTokenizer, Tokenizer
from torch import Tensor

from lookhere.errors import InvalidInput
from lookhere_services.hardware import Hardware
from lookhere_services.models.blip import scales
from lookhere_services.models.hub import (
    file_digest,
    locate,
    read_settings,
    tensor_names,
    warn_if_known,
)
from lookhere_services.models.int8 import Int8Linear, NormedInt8Linear
from lookhere_services.models.layers import AfterNorm, Dense, Linear, Norm


class Checkpoint:
    """Hands out a checkpoint's tensors on the chosen device, in the chosen precision."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.name = name
        is_local = Path(name).expanduser().is_dir()
        self.folder = locate(name)
        self.config = self._json("config.json")
        # A processor saved by transformers 5 nests the image settings in another file.
        if (self.folder / "preprocessor_config.json").exists():
            self.preprocessing = self._json("preprocessor_config.json")
        else:
            self.preprocessing = self._json("processor_config.json")["image_processor"]
        files = sorted(self.folder.glob("model*.safetensors"))
        if not files:
            raise InvalidInput("model", f"{name} has no model.safetensors; pickles are not read")
        self._files = {key: path for path in files for key in tensor_names(path)}
        parts = [json.dumps([self.config, self.preprocessing], sort_keys=True)]
        parts += map(file_digest, files)
        self.digest = hashlib.sha256(" ".join(parts).encode()).hexdigest()
        self.commit = None if is_local else self.folder.name
        if not scales.path_of(self.digest).exists():
            warn_if_known(name, "measured int8 scales and, as a captioner, the naming adapter")
        elif hardware.prefers_int8:
            hardware = replace(hardware, precision="int8")
        self.hardware = hardware
        self._is_int8 = hardware.precision == "int8"
        self._spreads, scales_digest = scales.load(self.digest) if self._is_int8 else ({}, "")
        # For the cache's key: all that shapes the features but the precision.
        self.features_digest = self.digest[:16] + (scales_digest or self.digest[16:])

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def tensor(self, key: str, copy: bool = True) -> Tensor:
        """Without `copy` it may be a view of the file, which then stays mapped."""
        if key not in self._files:
            raise InvalidInput("model", f"{self.name} lacks the tensor {key}")
        with safe_open(self._files[key], "pt") as file:
            stored: Tensor = file.get_tensor(key)
            return stored.to(self.hardware.device, self.hardware.dtype, copy=copy)

    def linear(self, *prefixes: str, rows: int | None) -> Dense:
        """One layer. Several prefixes are fused, their outputs side by side."""
        is_rounded = self._is_int8 and rows is not None
        return self.dense(prefixes[0], *self.fused(*prefixes, copy=not is_rounded), rows)

    def dense(self, name: str, weight: Tensor, bias: Tensor, rows: int | None) -> Dense:
        """`rows` is as in `Linear`. In int8, it has a scale for each token."""
        if self._is_int8 and rows:
            return Int8Linear(weight, bias, rows, self._spreads.get(name))
        return Linear(weight, bias, rows)

    def normed_linear(self, norm: Norm, prefix: str, rows: int) -> Dense:
        """A layer with the norm before it, which steadies its inputs enough for a fixed scale."""
        if spread := self._spreads.get(prefix):
            return NormedInt8Linear(norm, *self.fused(prefix, copy=False), rows, spread)
        return AfterNorm(norm, self.linear(prefix, rows=rows))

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

    def fused(self, *prefixes: str, copy: bool = True) -> tuple[Tensor, Tensor]:
        copy &= len(prefixes) == 1  # joining copies them anyway
        weights = [self.tensor(f"{prefix}.weight", copy).flatten(1) for prefix in prefixes]
        weight = torch.cat(weights) if len(weights) > 1 else weights[0]
        return weight, torch.cat([self.tensor(f"{prefix}.bias") for prefix in prefixes])

    def _json(self, filename: str) -> dict[str, Any]:
        return read_settings(self.name, self.folder / filename)
