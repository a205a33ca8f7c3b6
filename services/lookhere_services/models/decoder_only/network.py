"""A transformers checkpoint as two steps: read an image once, then read rows of text after it.

An image's features are every layer's keys and values for the prompt up to the end of the image.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from lookhere.errors import InvalidInput
from lookhere.images import load_image
from lookhere_services.hardware import Hardware
from lookhere_services.model import basic_info, pause
from lookhere_services.models.decoder_only.architectures import ARCHITECTURES, Inputs
from lookhere_services.models.decoder_only.attention import Attention, PrefixRecorder, delegate
from lookhere_services.models.decoder_only.chat import Chat
from lookhere_services.models.hub import file_digest, locate
from lookhere_services.models.int8 import Int8Linear
from lookhere_services.models.layers import Linear

_ATTENTION = "lookhere"
_USUAL_ROWS = 16
_LOADED: "WeakValueDictionary[tuple[str, str, Hardware, bool], Network]" = WeakValueDictionary()


class Network:
    """It holds no state of any batch, so a captioner and an answerer may share it.

    Gradients pass only through one that is `differentiable`, which decodes more slowly.
    """

    def __init__(
        self, name: str, folder: Path, digest: str, hardware: Hardware, differentiable: bool
    ) -> None:
        self.hardware, self.digest = hardware, digest
        whole, self._processor = _load(name, folder, hardware)
        self._model, config = whole.model, whole.config
        self._architecture = ARCHITECTURES[type(whole).__name__]
        self._side = self._architecture.side(config)
        self._text = whole.get_decoder()
        stated = whole.generation_config.eos_token_id
        ends = {*np.ravel(stated).tolist(), self._processor.tokenizer.eos_token_id} - {None}
        self.chat = Chat(name, self._processor, self._text.get_input_embeddings().weight, ends)

        inputs = self._inputs(torch.zeros(self._side, self._side, 3, dtype=torch.uint8))
        opening = inputs["input_ids"][0].tolist()
        count = opening.count(config.image_token_id)
        start, side = opening.index(config.image_token_id), math.isqrt(count)
        self.grid, self.cells = (side, side), slice(start, start + side**2)
        if side**2 != count or set(opening[self.cells]) != {config.image_token_id}:
            raise InvalidInput("model", f"{name}'s {count} image tokens are not one square grid")
        # What closes the image would sum all of it up, so each row reads that under its own map.
        self.after_image = tuple(opening[self.cells.stop :])
        self.first_position = self._architecture.next_position(self._model, inputs)
        self.first_position -= len(self.after_image)

        text = self._text.config
        self.layers: int = text.num_hidden_layers
        self.heads: int = text.num_attention_heads
        width = getattr(text, "head_dim", None) or text.hidden_size // self.heads
        heads = getattr(text, "num_key_value_heads", None) or self.heads
        self.bytes_a_token: int = 2 * self.layers * heads * width * hardware.dtype.itemsize
        self._head = whole.get_output_embeddings()
        if not differentiable:
            self._head = _FastLinear(self._head, Linear, _USUAL_ROWS)
            _speed_up(self._text, Linear, _USUAL_ROWS)
        if hardware.precision == "int8":
            _speed_up(whole.get_encoder("image"), Int8Linear, 1024)
        _pause_between_layers(self._model)
        commit = None if Path(name).expanduser().is_dir() else folder.name
        self.info = basic_info(name, digest, self.grid, hardware, commit)

    @classmethod
    def shared(cls, name: str, hardware: Hardware, differentiable: bool = False) -> "Network":
        folder = locate(name)
        key = name, _digest(name, folder), hardware, differentiable
        network = _LOADED[key] = _LOADED.get(key) or cls(name, folder, *key[1:])
        return network

    def prepare(self, data: bytes) -> Tensor:
        """An image file as uint8 (side, side, 3); its aspect is not kept."""
        image = load_image(data, enough=2 * self._side)
        return torch.from_numpy(np.array(image.resize([self._side] * 2, Image.Resampling.LANCZOS)))

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        """For each image, (layers, 2, key heads, tokens, head width)."""
        return [self._prefix(self._inputs(pixels)) for pixels in prepared]

    def read(self, tokens: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        """The log-probabilities of what follows each row of `tokens`."""
        states = self._text(
            input_ids=tokens, position_ids=positions, use_cache=False, lookhere=attention
        ).last_hidden_state
        scores: Tensor = self._head(states[:, -1].contiguous())
        return scores.float().log_softmax(-1)

    def _prefix(self, inputs: Inputs) -> Tensor:
        recorder = PrefixRecorder()
        self._model(**inputs, use_cache=False, lookhere=recorder)
        return torch.stack([pair[:, :, : self.cells.stop] for pair in recorder.layers]).cpu()

    def _inputs(self, pixels: Tensor) -> Inputs:
        start = self._processor.tokenizer.bos_token
        inputs = self._processor(
            text=[self.chat.opening],
            images=[Image.fromarray(pixels.numpy())],
            add_special_tokens=not (start and self.chat.opening.startswith(start)),
            return_tensors="pt",
            **self._architecture.image_options,
        )
        return dict(inputs.to(self.hardware.device, self.hardware.dtype))


class _FastLinear(nn.Module):
    def __init__(self, layer: Any, kind: type[Linear | Int8Linear], rows: int) -> None:
        super().__init__()
        weight = layer.weight.detach()
        bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        self._kernel = kind(weight, bias, rows)

    def forward(self, x: Tensor) -> Tensor:
        return self._kernel(x)


def _speed_up(root: nn.Module, kind: type[Linear | Int8Linear], rows: int) -> None:
    for name, child in list(root.named_children()):
        # Not its subclasses: `nn.MultiheadAttention` reads the weights of its own directly.
        if type(child) is nn.Linear:
            setattr(root, name, _FastLinear(child, kind, rows))
        else:
            _speed_up(child, kind, rows)


def _pause_between_layers(model: nn.Module) -> None:
    """An image's encoding, or a long batch's prompts, would take seconds in one piece."""
    from transformers.modeling_layers import GradientCheckpointingLayer as Layer

    for module in model.modules():
        if isinstance(module, Layer):
            module.register_forward_pre_hook(lambda *_: pause())


def _load(name: str, folder: Path, hardware: Hardware) -> tuple[Any, Any]:
    """The model and its processor. No code or pickle of the checkpoint's is run."""
    try:
        import torchvision  # noqa: F401 (the processors need it)
        import transformers
    except ImportError as error:
        problem = f"{name} needs {error.name}; install the extra: pip install '.[transformers]'"
        raise InvalidInput("model", problem) from error
    transformers.AttentionInterface.register(_ATTENTION, delegate)
    transformers.logging.disable_progress_bar()
    local: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    try:
        processor = transformers.AutoProcessor.from_pretrained(folder, **local)
        loader: Any = transformers.AutoModelForImageTextToText
        model, report = loader.from_pretrained(
            folder,
            dtype=hardware.dtype,
            attn_implementation={"text_config": _ATTENTION},
            use_safetensors=True,
            output_loading_info=True,
            **local,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InvalidInput("model", f"{name} could not be loaded: {error}") from error
    if missing := report["missing_keys"]:  # transformers would fill them with noise
        raise InvalidInput("model", f"{name} lacks the tensor {min(missing)}")
    if not getattr(processor, "chat_template", None):
        raise InvalidInput("model", f"{name} has no chat template")
    return model.to(hardware.device).requires_grad_(False), processor


def _digest(name: str, folder: Path) -> str:
    """Of the weights, and of the settings, since the template and tokenizer shape the prefix."""
    if not (weights := sorted(folder.glob("model*.safetensors"))):
        raise InvalidInput("model", f"{name} has no model.safetensors; pickles are not read")
    settings = ("config.json", "*processor_config.json", "chat_template.*", "tokenizer.json")
    files = weights + [path for pattern in settings for path in sorted(folder.glob(pattern))]
    return hashlib.sha256(json.dumps(list(map(file_digest, files))).encode()).hexdigest()
