"""The spreads that int8 layers take their scales from. `recipes/int8_scales.py` measures them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch

from lookhere.stored.files import write_atomically
from lookhere_services.models.int8 import Spread

FORMAT_VERSION = 1
FOLDER = Path(__file__).with_name("scales")


def path_of(checkpoint: str) -> Path:
    """`checkpoint` is its digest."""
    return FOLDER / f"{checkpoint[:16]}.v{FORMAT_VERSION}.safetensors"


def load(checkpoint: str) -> tuple[dict[str, Spread], str]:
    """By layer, with their digest. A checkpoint that has none gets none."""
    if not (path := path_of(checkpoint)).exists():
        return {}, ""
    data = path.read_bytes()
    spreads = {name: Spread(*pair.float()) for name, pair in safetensors.torch.load(data).items()}
    return spreads, hashlib.sha256(data).hexdigest()


def save(checkpoint: str, spreads: Mapping[str, Spread]) -> Path:
    pairs = {name: torch.stack(spread).half() for name, spread in spreads.items()}
    FOLDER.mkdir(exist_ok=True)
    write_atomically(path := path_of(checkpoint), safetensors.torch.save(pairs))
    return path
