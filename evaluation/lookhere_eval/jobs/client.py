"""The evaluator's hold on the two services: bulk priority, retries, and long lists in parts."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lookhere.channels import Endpoint
from lookhere.errors import InvalidInput, LookhereError, Overloaded, Unavailable
from lookhere.limits import LIMITS
from lookhere.policies import Policy
from lookhere.queries import Query
from lookhere.remote import RemoteAnswerer, RemoteCaptioner
from lookhere.results import Answer, Caption, ModelInfo, Reply
from lookhere.targets import Target

Result = TypeVar("Result")

# A bulk call may queue behind every other call in flight, on a slow CPU.
_TIMEOUT_SECONDS = 1200.0
# Masks and maps make targets heavy, so a request stays well under the limit on items.
_ITEMS_PER_CALL = LIMITS.max_items // 2


@dataclass(frozen=True)
class Addresses:
    """`patience` is how many seconds a service may stay away before a run gives up."""

    captioner: str | Endpoint
    vqa: str | Endpoint | None = None
    patience: float = 60
    no_store: bool = False


class BulkClient:
    """A captioner and an answerer in one. With `models`, a reply from any other is an error."""

    def __init__(self, addresses: Addresses, models: Mapping[str, ModelInfo] | None = None) -> None:
        self._models = models or {}
        options: dict[str, Any] = {"timeout": _TIMEOUT_SECONDS, "bulk": True}
        options["no_store"] = addresses.no_store
        self._patience = addresses.patience
        self._captioner = RemoteCaptioner(addresses.captioner, **options)
        self._vqa = RemoteAnswerer(addresses.vqa, **options) if addresses.vqa else None

    def models(self) -> dict[str, ModelInfo]:
        """Not retried: a wrong address should be told at once."""
        vqa = {"vqa": self._vqa.info()} if self._vqa else {}
        return {"captioner": self._captioner.info(), **vqa}

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for part in _parts(words):
            found |= self._retrying(self._captioner.nearest_words, part, count)
        return found

    def caption(self, image: bytes, targets: Sequence[Target]) -> Reply[Caption]:
        # Captions are told apart only within a request.
        size = LIMITS.max_items if any(each.distinct for each in targets) else _ITEMS_PER_CALL
        return self._in_parts("captioner", self._captioner.caption, image, _parts(targets, size))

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
        replies = [self._retrying(call, image, part) for part in parts]
        for reply in replies:
            self._check_model(role, reply.receipt.model_revision)
        return Reply([each for reply in replies for each in reply.results], replies[0].receipt)

    def _check_model(self, role: str, revision: str) -> None:
        expected = self._models.get(role)
        if expected and revision and not may_continue(expected.revision, revision):
            raise LookhereError(
                f"the {role} service replied with model revision {revision}, but this run began "
                f"with {expected.revision}; serve that one on every replica and run again to resume"
            )

    def _retrying(self, call: Callable[..., Result], *arguments: Any) -> Result:
        pause, first_failure = 0.1, None
        while True:
            try:
                return call(*arguments)
            except Unavailable as error:
                first_failure = first_failure or time.monotonic()
                # A full queue shows that the service is alive.
                allowed = _TIMEOUT_SECONDS if isinstance(error, Overloaded) else self._patience
                if time.monotonic() - first_failure >= allowed:
                    raise
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 2)


def may_continue(recorded: str, served: str) -> bool:
    """A run begun with no adapter uses none, so its model may gain one."""
    return recorded in (served, served.partition("+namer.")[0])


def check_supported(policy: str, captioner: ModelInfo) -> None:
    if Policy.parse(policy).kind not in captioner.policies:
        kinds = ", ".join(captioner.policies)
        raise InvalidInput("policy", f"{captioner.name} does not support {policy}, only {kinds}")


def _parts(items: Sequence[Any], size: int = _ITEMS_PER_CALL) -> list[Sequence[Any]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
