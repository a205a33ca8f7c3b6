"""The evaluator's hold on the two services: bulk priority, retries, and long lists in parts."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from PIL import Image

from lookhere.channels import Endpoint
from lookhere.descriptions import Description, Finding
from lookhere.errors import InvalidInput, LookhereError, Overloaded, Unavailable
from lookhere.images import encode_png
from lookhere.limits import LIMITS
from lookhere.policies import Policy
from lookhere.queries import Query
from lookhere.remote import RemoteAnswerer, RemoteCaptioner
from lookhere.results import Answer, Caption, ModelInfo, Receipt, Reply
from lookhere.targets import Target

Result = TypeVar("Result")

# A bulk call may queue behind every other call in flight, on a slow CPU.
_TIMEOUT_SECONDS = 1200.0
# Masks and maps make targets heavy, so a request stays well under the limit on items.
_ITEMS_PER_CALL = LIMITS.max_items // 2
_TRIES_OF_A_FAULT = 3


@dataclass(frozen=True)
class Addresses:
    """`patience` is how many seconds a service may stay away before a run gives up."""

    captioner: str | Endpoint
    vqa: str | Endpoint | None = None
    patience: float = 60
    no_store: bool = False


class ImageFault(LookhereError):
    """A service that otherwise works fails on this image, every time."""


class BulkClient:
    """A captioner and an answerer in one. With `models`, a reply from any other is an error."""

    def __init__(self, addresses: Addresses, models: Mapping[str, ModelInfo] | None = None) -> None:
        self._models = models or {}
        options: dict[str, Any] = {"timeout": _TIMEOUT_SECONDS, "bulk": True}
        options["no_store"] = addresses.no_store
        self._patience = addresses.patience
        self._captioner = RemoteCaptioner(addresses.captioner, **options)
        self._vqa = RemoteAnswerer(addresses.vqa, **options) if addresses.vqa else None

    def models(self, segmenter: bool = False) -> dict[str, ModelInfo]:
        """Not retried: a wrong address should be told at once."""
        vqa = {"vqa": self._vqa.info()} if self._vqa else {}
        outlining = {"segmenter": self._captioner.segmenter_info()} if segmenter else {}
        return {"captioner": self._captioner.info(), **vqa, **outlining}

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for part in _parts(words):
            found |= self._retrying(self._captioner.nearest_words, part, count)
        return found

    def caption(self, image: bytes, targets: Sequence[Target]) -> Reply[Caption]:
        # Captions are told apart only within a request.
        size = LIMITS.max_items if any(each.distinct for each in targets) else _ITEMS_PER_CALL
        return self._in_parts("captioner", self._captioner.caption, image, _parts(targets, size))

    def describe(self, image: bytes, finding: Finding) -> Description:
        found = self._blaming(self._captioner.describe, image, finding, plain=finding)
        self._check_model("captioner", found.receipt)
        outlined = replace(found.receipt, model_revision=found.segmenter_revision)
        self._check_model("segmenter", replace(outlined, model_precision=""))
        return found

    def answer(self, image: bytes, questions: Sequence[Query]) -> Reply[Answer]:
        if self._vqa is None:
            raise InvalidInput("vqa", "questions need a VQA service")
        return self._in_parts("vqa", self._vqa.answer, image, _parts(questions))

    def close(self) -> None:
        self._captioner.close()
        if self._vqa:
            self._vqa.close()

    def _in_parts(
        self, role: str, call: Callable[..., Reply[Result]], image: bytes, parts: Sequence[Any]
    ) -> Reply[Result]:
        plain = Target() if role == "captioner" else Query("What is this?")
        replies = [self._blaming(call, image, part, [plain]) for part in parts]
        for reply in replies:
            self._check_model(role, reply.receipt)
        return Reply([each for reply in replies for each in reply.results], replies[0].receipt)

    def _blaming(self, call: Callable[..., Result], image: bytes, asked: Any, plain: Any) -> Result:
        """A fault is the image's if the `plain` request works on another."""
        try:
            return self._retrying(call, image, asked)
        except LookhereError as error:
            if error.reason != LookhereError.reason:
                raise
            self._retrying(call, encode_png(Image.effect_noise((64, 64), 64)), plain)
            raise ImageFault(str(error)) from error

    def _check_model(self, role: str, receipt: Receipt) -> None:
        for what in ("revision", "precision") if role in self._models else ():
            expected, served = getattr(self._models[role], what), getattr(receipt, f"model_{what}")
            if served and served != expected:
                raise LookhereError(
                    f"the {role} service replied with model {what} {served}, but this run began "
                    f"with {expected}; serve that one on every replica and run again to resume"
                )

    def _retrying(self, call: Callable[..., Result], *arguments: Any) -> Result:
        pause, faults, away_since, started = 0.1, 0, None, time.monotonic()
        while True:
            try:
                return call(*arguments)
            except Overloaded:
                away_since = None  # a full queue shows that the service is alive
                if time.monotonic() - started >= _TIMEOUT_SECONDS:
                    raise
            except Unavailable:
                away_since = away_since or time.monotonic()
                if time.monotonic() - away_since >= self._patience:
                    raise
            except LookhereError as error:
                faults += 1
                if error.reason != LookhereError.reason or faults == _TRIES_OF_A_FAULT:
                    raise
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 2)


def check_supported(policy: str, captioner: ModelInfo) -> None:
    if Policy.parse(policy).kind not in captioner.policies:
        kinds = ", ".join(captioner.policies)
        raise InvalidInput("policy", f"{captioner.name} does not support {policy}, only {kinds}")


def _parts(items: Sequence[Any], size: int = _ITEMS_PER_CALL) -> list[Sequence[Any]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
