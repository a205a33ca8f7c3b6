"""A user's own `Captioner`, `Answerer` or `Segmenter`, named as `package.module:Class`."""

import hashlib
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lookhere.backends import Answerer, Captioner, Segmenter
from lookhere.errors import InvalidInput, LookhereError
from lookhere.images import load_image
from lookhere.policies import NAMED
from lookhere.results import Caption, ModelInfo, Reply
from lookhere.targets import Target
from lookhere_services.hardware import Hardware
from lookhere_services.model import (
    BatchSizes,
    CaptionerItem,
    Features,
    Identity,
    Name,
    Naming,
    Proposals,
    Proposing,
    Word,
    Writing,
)

_IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")


class _FileAsItIs:
    """Such a backend has no separate encoder, so what is cached is the file. Image keys work."""

    def prepare(self, data: bytes) -> Tensor:
        load_image(data, enough=1)  # so that a broken file is refused in the usual words
        return torch.frombuffer(bytearray(data), dtype=torch.uint8)

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        return list(prepared)


class CustomModel:
    def __init__(self, backend: Any, call: Callable[[bytes, Sequence[Any]], Reply[Any]]) -> None:
        info: ModelInfo = backend.info()
        # The protocol has no call for scores.
        info = replace(info, abilities=tuple(each for each in info.abilities if each != "score"))
        fingerprint = hashlib.sha256(repr(info).encode()).hexdigest()[:32]
        self.identity = Identity(info, fingerprint, BatchSizes(), features_are_the_file=True)
        self.encoder = _FileAsItIs()
        self._backend, self._call = backend, call

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        return dict(self._backend.nearest_words(words, count))

    def checker(self, image: Features) -> Callable[[Any], tuple[Features, Any]]:
        return lambda item: (image, item)

    def run(self, batch: Sequence[tuple[Features, Any]]) -> list[Any]:
        results = []
        with torch.inference_mode(False):  # it may need gradients
            for image, own in groupby(batch, lambda pair: pair[0]):
                results += self._run(image.values.numpy().tobytes(), [item for _, item in own])
        return results

    def _run(self, image: bytes, items: Sequence[Any]) -> list[Any]:
        try:
            results = list(self._call(image, items).results)
        except InvalidInput as error:
            if error.field == "image":
                raise
            # The backend raised for one item where it should have returned the error.
            return [error] if len(items) == 1 else [self._run(image, [each])[0] for each in items]
        if len(results) != len(items):
            name = self.identity.info.name
            raise LookhereError(f"{name} gave {len(results)} results for {len(items)}")
        return results


@dataclass(frozen=True, eq=False)
class _NameWithCaption(Name):
    """A backend names a thing only as it captions it. That caption need not be made twice."""

    made: tuple[Target, Caption] | None = None


class CustomCaptioner(CustomModel):
    """A backend knows only targets, so the pipeline's other items are put to it as targets."""

    def run(self, batch: Sequence[tuple[Features, Any]]) -> list[Any]:
        made: list[Any] = [_caption_made_in_naming(item) for _, item in batch]
        pending = [pair for pair, caption in zip(batch, made, strict=True) if caption is None]
        captions = iter(super().run([(image, self._target(item)) for image, item in pending]))
        results: list[Any] = []
        for (_, item), result in zip(batch, made, strict=True):
            result = result or next(captions)
            if isinstance(item, Naming) and isinstance(result, Caption):
                said = result.name, result.name_confidence, result.name_alternatives
                result = _NameWithCaption(*said, made=(item.target, result))
            if isinstance(item, Proposing) and isinstance(result, Caption):
                result = _proposals(result, self._target(item).decoding.prefix)
            results.append(result)
        return results

    def _target(self, item: CaptionerItem) -> Target:
        if isinstance(item, Target):
            return item
        target, info = item.target, self.identity.info
        if not isinstance(item, Writing):
            return target
        if NAMED.kind not in info.policies:
            target = replace(target, policy=info.default_policy)
        if target.decoding.prefix or all(isinstance(n, _NameWithCaption) for n in item.names):
            return target
        opening = " and ".join(name.phrase for name in item.names)
        return replace(target, decoding=replace(target.decoding, prefix=opening))


def _proposals(caption: Caption, opening: str) -> Proposals:
    """Its one way to go on. A caption that does not start with the opening proposes nothing."""
    if not caption.text.lower().startswith(opening.lower()):
        return Proposals({}, ())
    words = re.findall(r"\w+|\S", caption.text[len(opening) :])
    return Proposals({}, (tuple(Word(word, 0) for word in words),))


def _caption_made_in_naming(item: CaptionerItem) -> Caption | None:
    if isinstance(item, Writing) and item.names and isinstance(item.names[0], _NameWithCaption):
        made = item.names[0].made
        if made and made[0] == item.target:
            return made[1]
    return None


def captioner(name: str, hardware: Hardware) -> CustomModel:
    backend = constructed(name, Captioner, hardware)
    return CustomCaptioner(backend, backend.caption)


def answerer(name: str, hardware: Hardware) -> CustomModel:
    backend = constructed(name, Answerer, hardware)
    return CustomModel(backend, backend.answer)


def segmenter(name: str, hardware: Hardware) -> CustomModel:
    backend = constructed(name, Segmenter, hardware)
    return CustomModel(backend, backend.outline)


def is_import_path(name: str) -> bool:
    return bool(_IMPORT_PATH.fullmatch(name)) and not Path(name).is_dir()


def constructed(name: str, protocol: type, hardware: Hardware) -> Any:
    module, _, attribute = name.partition(":")
    # An installed command does not see the current folder. Last, so that it shadows nothing.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        factory = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InvalidInput("model", f"cannot import {name}: {error}") from error
    offered = {"device": str(hardware.device), "precision": hardware.precision}
    try:
        signature = inspect.signature(factory)
        arguments = {key: value for key, value in offered.items() if key in signature.parameters}
        signature.bind(**arguments)
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            "model", f"cannot construct {name} with no arguments: {error}"
        ) from error
    backend = factory(**arguments)
    methods = [each for each in vars(protocol) if not each.startswith("_")]
    if missing := [each for each in methods if not callable(getattr(backend, each, None))]:
        raise InvalidInput("model", f"{name} is no {protocol.__name__}: it lacks {missing}")
    return backend
