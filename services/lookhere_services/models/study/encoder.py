"""The frozen ImageNet encoder that both of the study's models read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from lookhere.errors import InvalidInput
from lookhere.images import load_image
from lookhere_services.hardware import Hardware

_SIDE = 448


@dataclass(frozen=True)
class EncoderSpec:
    """A timm model's last feature map, of a `side` x `side` nearest-neighbour resize."""

    name: str
    architecture: str
    side: int
    mean: Sequence[float]
    std: Sequence[float]
    grid: Sequence[int]
    channels: int


class ImageEncoder:
    def __init__(
        self, spec: EncoderSpec, weights: Mapping[str, Tensor], hardware: Hardware
    ) -> None:
        if hardware.precision == "int8":
            raise InvalidInput("precision", "int8 is for BLIP; use fp32 or bf16 with this model")
        self.spec = spec
        self.hardware = hardware
        network = _create(spec.architecture, pretrained=False)
        network.load_state_dict(weights)
        self._network = network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._mean, self._std = (
            torch.tensor(values, device=hardware.device) for values in (spec.mean, spec.std)
        )

    @classmethod
    def from_timm(cls, name: str, pretrained: bool, hardware: Hardware) -> "ImageEncoder":
        network = _create(name, pretrained)
        config: Any = network.pretrained_cfg
        try:
            with torch.no_grad():
                _, channels, *grid = network(torch.zeros(1, 3, _SIDE, _SIDE))[0].shape
        except (AssertionError, RuntimeError) as error:
            raise InvalidInput("encoder", f"{name} cannot read {_SIDE} x {_SIDE} pixels") from error
        spec = EncoderSpec(
            name, config["architecture"], _SIDE, config["mean"], config["std"], grid, channels
        )
        return cls(spec, network.state_dict(), hardware)

    def weights(self) -> dict[str, Tensor]:
        return dict(self._network.state_dict())

    def prepare(self, data: bytes) -> Tensor:
        """An image file as uint8 (side, side, 3); its aspect is not kept."""
        side = self.spec.side
        image = load_image(data, enough=2 * side).resize((side, side), Image.Resampling.NEAREST)
        return torch.from_numpy(np.array(image))

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        return [values.clone() for values in self(prepared)]

    @torch.inference_mode()
    def __call__(self, prepared: Sequence[Tensor]) -> Tensor:
        """Float16 (images, cells, channels) on the CPU, as training stores them."""
        pixels = torch.stack(list(prepared)).to(self.hardware.device)
        with self.hardware.autocast():
            maps: Tensor = self._network(((pixels / 255 - self._mean) / self._std).movedim(3, 1))[0]
        largest = torch.finfo(torch.float16).max
        return maps.movedim(1, 3).flatten(1, 2).float().clamp(-largest, largest).half().cpu()


def _create(name: str, pretrained: bool) -> nn.Module:
    import timm

    try:
        network: nn.Module = timm.create_model(
            name, pretrained=pretrained, features_only=True, out_indices=[-1]
        )
    except Exception as error:  # timm, the hub and its HTTP client share no base class
        raise InvalidInput(
            "encoder",
            f"timm could not load {name} ({type(error).__name__}); check the name and the "
            "network, or try --encoder resnet18.a1_in1k",
        ) from error
    return network.eval().requires_grad_(False)
