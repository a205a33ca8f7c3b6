"""The protocols that models meet, whether they are in this process or behind gRPC.

A bad target or question gets its own `InvalidInput` in the reply. A bad image raises one.
"""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from lookhere.descriptions import Outline
from lookhere.queries import Query
from lookhere.regions import Box, Point
from lookhere.results import Answer, Caption, ModelInfo, Reply
from lookhere.targets import Target


@runtime_checkable
class Captioner(Protocol):
    def info(self) -> ModelInfo: ...

    def caption(self, image: bytes, targets: Sequence[Target]) -> Reply[Caption]:
        """Caption one image file once for each target."""
        ...

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        """Each word's nearest whole words in the model's embedding; none for an unknown word."""
        ...


@runtime_checkable
class Answerer(Protocol):
    def info(self) -> ModelInfo: ...

    def answer(self, image: bytes, questions: Sequence[Query]) -> Reply[Answer]:
        """Answer each question about one image file."""
        ...


@runtime_checkable
class Segmenter(Protocol):
    def info(self) -> ModelInfo: ...

    def outline(self, image: bytes, regions: Sequence[Box | Point]) -> Reply[Sequence[Outline]]:
        """For each region, the outline of the whole thing there, then any of its parts."""
        ...
