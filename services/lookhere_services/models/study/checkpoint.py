"""A trained model's folder: `lookhere.json` and `weights.safetensors`, and never a pickle.

The description does not change during training, and each better epoch replaces the weights in
one step, so the folder can be served or copied at any moment.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from lookhere.errors import InvalidInput
from lookhere.stored.files import read_versioned, write_atomically
from lookhere_services.models.study.encoder import EncoderSpec

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS = "lookhere.json", "weights.safetensors"
CAPTIONER, ANSWERER = "show-attend-tell", "hiecoatt"


@dataclass(frozen=True)
class Description:
    """`sizes` are the network's arguments. A word's or an answer's id is its position."""

    architecture: str
    sizes: Mapping[str, int]
    encoder: EncoderSpec
    vocabulary: Sequence[str]
    answers: Sequence[str] = ()

    def save(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_atomically(folder / DESCRIPTION, json.dumps(content, indent=1) + "\n")


def save_weights(folder: Path, network: nn.Module, encoder: Mapping[str, Tensor]) -> None:
    tensors = packed(network=network.state_dict(), encoder=encoder)
    write_atomically(folder / WEIGHTS, safetensors.torch.save(tensors))


def packed(**parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Several sets of tensors as one that safetensors takes, each under its name."""
    return {
        f"{part}.{key}": tensor.detach().cpu().contiguous().clone()
        for part, tensors in parts.items()
        for key, tensor in tensors.items()
    }


def unpacked(tensors: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    prefix = f"{part}."
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


class StudyCheckpoint:
    def __init__(self, folder: Path, architecture: str) -> None:
        self.folder = folder
        content = read_versioned(folder / DESCRIPTION, FORMAT_VERSION)
        if (found := content.get("architecture")) != architecture:
            raise InvalidInput("model", f"{folder} holds a {found} model, not {architecture}")
        try:
            stated = {key: content[key] for key in ("sizes", "vocabulary", "answers")}
            encoder = EncoderSpec(**content["encoder"])
            self.description = Description(architecture, encoder=encoder, **stated)
            data = (folder / WEIGHTS).read_bytes()
            self.tensors = safetensors.torch.load(data)
        except FileNotFoundError as error:
            raise InvalidInput(
                "model", f"{folder} has no {WEIGHTS}; has an epoch of training finished?"
            ) from error
        except (KeyError, TypeError, OSError, SafetensorError) as error:
            raise self.damaged(error) from error
        self.digest = hashlib.sha256(json.dumps(content).encode() + data).hexdigest()

    def damaged(self, cause: Exception) -> InvalidInput:
        return InvalidInput("model", f"{self.folder} is damaged ({str(cause)[:200]})")
