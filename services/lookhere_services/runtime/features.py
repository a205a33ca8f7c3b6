"""An encoded image, and its form in a cache."""

import struct
import zlib
from dataclasses import dataclass

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from lookhere.regions import Size

# Part of every cache key. Raise it when preprocessing or the layout below changes.
FORMAT_VERSION = 1
_CHECKSUM = struct.Struct("<I")


@dataclass(frozen=True)
class Features:
    """`key` is set if what is derived from these features may be kept for a follow-up."""

    values: Tensor  # on the CPU
    size: Size
    key: str | None = None

    def to_bytes(self) -> bytes:
        """Safetensors, then a CRC-32 of them and the key: a flipped bit would still load."""
        body = safetensors.torch.save({"values": self.values, "size": torch.tensor(self.size)})
        return body + _checksum(body, self.key)

    @classmethod
    def from_bytes(cls, data: bytes, key: str | None) -> "Features | None":
        """None if `data` is damaged."""
        body, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
        if checksum != _checksum(body, key):
            return None
        try:
            tensors = safetensors.torch.load(body)
            width, height = tensors["size"].tolist()
            return cls(tensors["values"], (width, height), key)
        except (SafetensorError, KeyError, ValueError):
            return None


def _checksum(body: bytes, key: str | None) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(body, zlib.crc32((key or "").encode())))
