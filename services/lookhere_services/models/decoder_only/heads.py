"""Three numbers for each attention head, which say how it should look at one thing.

Heads differ in their work, so one map at one strength suits few of them. `recipes/head_fit.py`
fits the numbers for a checkpoint. They only move attention within the region.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere.stored.files import write_atomically
from lookhere_services.decoding.rows import Tokens
from lookhere_services.models.decoder_only.network import Network
from lookhere_services.models.hub import warn_if_known

FORMAT_VERSION = 1
FOLDER = Path(__file__).with_name("fits")


@dataclass(frozen=True)
class HeadFit:
    """It is for the word that follows `prompt`."""

    prompt: Tokens
    values: Tensor  # (layers, 3, heads); zeros change nothing

    @classmethod
    def stored(cls, network: Network, prompt: Tokens) -> "HeadFit | None":
        if not (path := _path_of(network)).exists():
            warn_if_known(network.info.name, "the fitted heads that help it to name one thing")
            return None
        values = safetensors.torch.load(path.read_bytes())["values"]
        return cls(prompt, values.to(network.hardware.device))

    def store(self, network: Network) -> Path:
        FOLDER.mkdir(exist_ok=True)
        write_atomically(path := _path_of(network), self._content)
        return path

    @property
    def digest(self) -> str:
        return hashlib.sha256(self._content).hexdigest()

    def maps(self, layer: int, maps: Tensor, own: Tensor) -> Tensor:
        """Each head's version of the maps, times its gain. Shaped like its `own` weights:
        (key heads, rows, heads of each, tokens, cells).
        """
        gain, sharpness, leaning = self.values[layer].view(3, len(own), 1, -1, 1, 1)
        wanted = F.normalize(own, p=1, dim=-1, eps=1e-20) + 1e-6
        logits: Tensor = sharpness.exp() * (maps + 1e-12).log() + leaning * wanted.log()
        return logits.masked_fill(maps == 0, -torch.inf).softmax(-1).mul(gain.exp())

    @property
    def _content(self) -> bytes:
        return safetensors.torch.save({"values": self.values.detach().cpu()})


def _path_of(network: Network) -> Path:
    return FOLDER / f"{network.digest[:16]}.v{FORMAT_VERSION}.safetensors"
