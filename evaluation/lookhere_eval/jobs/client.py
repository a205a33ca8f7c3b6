"""The evaluator's hold on the two services: bulk priority, retries, and the same models."""

import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from PIL import Image

from lookhere.asking import FocusedAnswer
from lookhere.client.channels import Endpoint
from lookhere.client.parts import checked_query
from lookhere.client.remote import RemoteAnswerer, RemoteCaptioner
from lookhere.descriptions import Description, Finding
from lookhere.errors import InvalidInput, LookhereError, Overloaded, Unavailable, attempt
from lookhere.images import encode_png
from lookhere.options import Decoding, Steering
from lookhere.policies import NAMED, Policy
from lookhere.queries import Query
from lookhere.regions import Box
from lookhere.results import Answer, Caption, Found, ModelInfo, Receipt, Reply
from lookhere.searches import Search
from lookhere.targets import Target

Result = TypeVar("Result")

# A bulk call may queue behind every other call in flight, on a slow CPU.
_TIMEOUT_SECONDS = 1200.0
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

    def models(self, hosted: Sequence[str] = ()) -> dict[str, ModelInfo]:
        """By role, with those `hosted` beside the captioner. A wrong address is told at once."""
        models = {"captioner": self._captioner.info()}
        if namer := models["captioner"].namer:
            models["namer"] = namer
        if self._vqa:
            models["vqa"] = self._vqa.info()
        for role in hosted:
            if role == "finder" and "find" not in models["captioner"].abilities:
                continue  # what cannot do without one is refused by its needs
            models[role] = getattr(self._captioner, f"{role}_info")()
        return models

    def finding_models(self, texts: Sequence[str], search: Search) -> dict[str, ModelInfo]:
        """Those that such a search uses. One that would fail on every image is refused now."""
        models = self._captioner.finding_models()
        models["finder"].require(search.needs)
        if search.skip_second_look:
            models.pop("namer", None)
        if not search.segment:
            models.pop("segmenter", None)
        try:
            self.find(_blank(), texts, Search(skip_second_look=True))
        except InvalidInput as error:
            if text := re.fullmatch(r"texts\[(\d+)\]", error.field):
                raise InvalidInput(f"the text {texts[int(text[1])]!r}", error.problem) from None
            raise
        return models

    def finder_if_served(self) -> dict[str, ModelInfo]:
        """`ask` uses one if there is one."""
        is_served = "find" in self._captioner.info().abilities
        return {"finder": self._captioner.finder_info()} if is_served else {}

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        return self._retrying(self._captioner.nearest_words, words, count) if words else {}

    def caption(self, image: bytes, targets: Sequence[Target]) -> Reply[Caption]:
        reply = self._blaming(self._captioner.caption, image, targets, plain=[Target()])
        self._check_captioner(reply.receipt)
        return reply

    def describe(self, image: bytes, finding: Finding) -> Description:
        found = self._blaming(self._captioner.describe, image, finding, plain=finding)
        self._check_captioner(found.receipt)
        self._check_model("segmenter", found.segmenter_revision)
        return found

    def find(self, image: bytes, texts: Sequence[str], search: Search) -> Reply[Found]:
        call = partial(self._captioner.find, **vars(search))
        reply = self._blaming(call, image, texts, plain=texts)
        self._check_model("finder", reply.receipt.model_revision, reply.receipt.model_precision)
        self._check_model("namer", reply.receipt.namer_revision or "none")
        return reply

    def answer(self, image: bytes, questions: Sequence[Query]) -> Reply[Answer]:
        if self._vqa is None:
            raise InvalidInput("vqa", "questions need a VQA service")
        reply = self._blaming(self._vqa.answer, image, questions, plain=[Query("What is this?")])
        self._check_model("vqa", reply.receipt.model_revision, reply.receipt.model_precision)
        return reply

    def ask(
        self, image: bytes, questions: Sequence[str], level: str, like: Target, mask: bool = False
    ) -> list[tuple[Answer, FocusedAnswer] | InvalidInput]:
        """As `Client.ask` for each question. Each result comes with the answerer's own reply."""
        queries = [attempt(checked_query, question, ()) for question in questions]
        valid = {at: query for at, query in enumerate(queries) if isinstance(query, Query)}
        outcomes: list[Any] = list(queries)
        replies = self.answer(image, list(valid.values())).results if valid else ()
        for at, said in zip(valid, replies, strict=True):
            outcomes[at] = said
        answered = {
            at: (valid[at], outcomes[at]) for at in valid if isinstance(outcomes[at], Answer)
        }
        if answered:
            explain = partial(self._captioner.explain, level=level, like=like, mask=mask)
            pairs = list(answered.values())
            # An answer fits any image, so the same request tells whose fault it is.
            reply = self._blaming(explain, image, pairs, plain=pairs)
            self._check_captioner(reply.receipt)
            for at, result in zip(answered, reply.results, strict=True):
                outcomes[at] = (
                    result if isinstance(result, InvalidInput) else (outcomes[at], result)
                )
        return outcomes

    def check_readable(self, like: Target) -> None:
        """Refuse, once, a label or other text of `like` that would fail every region."""
        decoding = like.decoding
        if not (like.labels or like.name or decoding.prefix or decoding.instruction):
            return
        trial = replace(like, regions=(Box(8, 8, 48, 48),), segment=False, zoom=False)
        [result] = self.caption(_blank(), [trial]).results
        if isinstance(result, InvalidInput):
            field = result.field.removeprefix("targets[0].")
            if label := re.fullmatch(r"labels\[(\d+)\]", field):
                raise InvalidInput(f"the label {like.labels[int(label[1])]!r}", result.problem)
            raise InvalidInput(field, result.problem)

    def close(self) -> None:
        self._captioner.close()
        if self._vqa:
            self._vqa.close()

    def _blaming(self, call: Callable[..., Result], image: bytes, asked: Any, plain: Any) -> Result:
        """A fault is the image's if the `plain` request works on another."""
        try:
            return self._retrying(call, image, asked)
        except LookhereError as error:
            if error.reason != LookhereError.reason:
                raise
            self._retrying(call, encode_png(Image.effect_noise((64, 64), 64)), plain)
            raise ImageFault(str(error)) from error

    def _check_captioner(self, receipt: Receipt) -> None:
        self._check_model("captioner", receipt.model_revision, receipt.model_precision)
        self._check_model("namer", receipt.namer_revision or "none")

    def _check_model(self, role: str, revision: str, precision: str = "") -> None:
        if role not in self._models:
            return
        for what, served in (("revision", revision), ("precision", precision)):
            expected = getattr(self._models[role], what)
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


def _blank() -> bytes:
    return encode_png(Image.new("RGB", (64, 64), "grey"))


def check_supported(policy: str, captioner: ModelInfo) -> None:
    if Policy.parse(policy).kind not in captioner.policies:
        kinds = ", ".join(captioner.policies)
        raise InvalidInput("policy", f"{captioner.name} does not support {policy}, only {kinds}")


def takes_second_look(like: Target, models: Mapping[str, ModelInfo], names: bool) -> bool:
    """Whether regions captioned `like` this reach the namer. `names`: they do under any policy."""
    policy = like.policy or models["captioner"].default_policy
    wants_names = names or like.ground or bool(like.labels) or policy == str(NAMED)
    return "namer" in models and wants_names and not like.skip_second_look


def unforced_target(like: Target, list_penalty_stated: bool) -> Target:
    """The whole photo's caption, to stand beside those that are captioned `like` this."""
    steering = Steering(merge_tokens=like.steering.merge_tokens)
    return Target(steering=steering, decoding=unforced_decoding(like.decoding, list_penalty_stated))


def unforced_decoding(decoding: Decoding, list_penalty_stated: bool) -> Decoding:
    """A job records the list penalty of steered captions. Unforced ones have another default."""
    return decoding if list_penalty_stated else replace(decoding, list_penalty=None)
