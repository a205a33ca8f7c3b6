"""What CLIP's descendants share: a checkpoint with an image and a text tower, and their layers."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from lookhere.errors import InvalidInput
from lookhere_services.hardware import Hardware
from lookhere_services.model import pause
from lookhere_services.models.hub import file_digest, locate, read_settings, tensor_names
from lookhere_services.models.int8 import Int8Linear
from lookhere_services.models.layers import Dense, Linear, Norm, attention

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: (1.702 * x).sigmoid_().mul_(x),
}


class TowerCheckpoint:
    """Hands out a Hugging Face checkpoint's tensors on the chosen device and in its precision."""

    # A family states these three.
    KINDS: Collection[str]  # the values of `model_type` that it reads
    DESCRIPTION: str
    DEFAULTS: Mapping[str, Mapping[str, Any]]  # by tower: a config file leaves these out

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.name = name
        self.hardware = replace(hardware, precision="int8") if hardware.prefers_int8 else hardware
        self.folder = locate(name)
        self.commit = None if Path(name).expanduser().is_dir() else self.folder.name
        self._config = self.settings("config.json")
        self.kind: str = self._config.get("model_type", "unnamed")
        if self.kind not in self.KINDS:
            raise InvalidInput("model", f"{name} holds a {self.kind} model, not {self.DESCRIPTION}")
        # A processor saved by transformers 5 nests the image settings in another file.
        if (self.folder / "preprocessor_config.json").exists():
            self.preprocessing = self.settings("preprocessor_config.json")
        else:
            self.preprocessing = self.settings("processor_config.json")["image_processor"]
        if not (files := sorted(self.folder.glob("model*.safetensors"))):
            raise InvalidInput("model", f"{name} has no model.safetensors; pickles are not read")
        self._files = {key: path for path in files for key in tensor_names(path)}
        parts = [json.dumps([self._config, self.preprocessing], sort_keys=True)]
        parts += map(file_digest, files)
        self.digest = hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def config(self, tower: str) -> dict[str, Any]:
        """`tower` is "vision" or "text"."""
        config = {**self.DEFAULTS[tower], **self._config.get(f"{tower}_config", {})}
        if (activation := config["hidden_act"]) not in _ACTIVATIONS:
            raise InvalidInput("model", f"{self.name} uses {activation}, which is not supported")
        return config

    def settings(self, filename: str) -> dict[str, Any]:
        return read_settings(self.name, self.folder / filename)

    def tensor(self, key: str, dtype: torch.dtype | None = None) -> Tensor:
        with safe_open(self._file_with(key), "pt") as file:
            stored: Tensor = file.get_tensor(key)
            return stored.to(self.hardware.device, dtype or self.hardware.dtype, copy=True)

    def rows(self, key: str, indices: Sequence[int]) -> Tensor:
        """Some rows of a table that is too large to hold, straight from the file."""
        with safe_open(self._file_with(key), "pt") as file:
            table = file.get_slice(key)
            rows = torch.cat([table[index : index + 1] for index in indices])
        return rows.to(self.hardware.device, self.hardware.dtype)

    def linear(self, *prefixes: str, rows: int, exact: bool = False) -> Dense:
        """Several prefixes are fused, their outputs side by side. `exact` rules out int8."""
        weight = torch.cat([self.tensor(f"{prefix}.weight").flatten(1) for prefix in prefixes])
        bias = torch.cat([self.tensor(f"{prefix}.bias") for prefix in prefixes])
        if self.hardware.precision == "int8" and not exact:
            return Int8Linear(weight, bias, rows)
        return Linear(weight, bias, rows)

    def norm(self, prefix: str, epsilon: float) -> Norm:
        return Norm(self.tensor(f"{prefix}.weight"), self.tensor(f"{prefix}.bias"), epsilon)

    def _file_with(self, key: str) -> Path:
        if key not in self._files:
            raise InvalidInput("model", f"{self.name} lacks the tensor {key}")
        return self._files[key]


class FeedForward:
    def __init__(
        self, checkpoint: TowerCheckpoint, tower: str, prefix: str, rows: int, exact: bool
    ) -> None:
        self.activation = _ACTIVATIONS[checkpoint.config(tower)["hidden_act"]]
        self.expand = checkpoint.linear(f"{prefix}.mlp.fc1", rows=rows, exact=exact)
        self.contract = checkpoint.linear(f"{prefix}.mlp.fc2", rows=rows, exact=exact)

    def __call__(self, x: Tensor) -> Tensor:
        return self.contract(self.activation(self.expand(x)))


class Block:
    """A transformer layer with its norms first. `prefix` names its tensors."""

    def __init__(
        self, checkpoint: TowerCheckpoint, tower: str, prefix: str, tokens: int, exact: bool = False
    ) -> None:
        config, hardware = checkpoint.config(tower), checkpoint.hardware
        self.heads = config["num_attention_heads"]
        self.attention_dtype = hardware.dtype if exact else hardware.attention_dtype
        self.first_norm = checkpoint.norm(f"{prefix}.layer_norm1", config["layer_norm_eps"])
        self.second_norm = checkpoint.norm(f"{prefix}.layer_norm2", config["layer_norm_eps"])
        projections = [f"{prefix}.self_attn.{letter}_proj" for letter in "qkv"]
        self.qkv = checkpoint.linear(*projections, rows=tokens, exact=exact)
        self.output = checkpoint.linear(f"{prefix}.self_attn.out_proj", rows=tokens, exact=exact)
        self.feed_forward = FeedForward(checkpoint, tower, prefix, tokens, exact)

    def __call__(self, x: Tensor, causal: bool = False) -> Tensor:
        pause()
        qkv = self.qkv(self.first_norm(x)).to(self.attention_dtype)
        queries, keys, values = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if causal:
            context = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        else:
            context = attention(queries, keys, values)
        x = self.output(context.to(x.dtype).transpose(1, 2).flatten(2)).add_(x)
        return self.feed_forward(self.second_norm(x)).add_(x)
