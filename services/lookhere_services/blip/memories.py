"""An image as a text stack reads it, kept for the last few images."""

from dataclasses import dataclass

from torch import Tensor

from lookhere_services.blip.text import TextStack
from lookhere_services.blip.vision import find_sinks
from lookhere_services.runtime.features import Features
from lookhere_services.runtime.lru import Lru

# Keys and values are twenty times the size of the features, so only hot images keep theirs.
_HOT_IMAGES = 2


@dataclass(frozen=True)
class ImageMemory:
    features: Tensor  # (tokens, width); token 0 is the class token
    layers: list[Tensor]  # each (2, heads, tokens, head width)
    sinks: Tensor  # (tokens,)


class Memories:
    def __init__(self, stack: TextStack) -> None:
        self._stack = stack
        self._hot: Lru[ImageMemory] = Lru(_HOT_IMAGES)

    def of(self, features: Features) -> ImageMemory:
        if features.key and (memory := self._hot.get(features.key)):
            return memory
        values = features.values.to(self._stack.words.device)
        memory = ImageMemory(values, self._stack.project(values), find_sinks(values))
        if features.key:
            self._hot.put(features.key, memory, 1)
        return memory
