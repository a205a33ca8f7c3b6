"""The finder's model, which a service loads when a request first needs it."""

import asyncio
import hashlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

from lookhere.results import ModelInfo
from lookhere_services.detecting import Finder
from lookhere_services.matching import Embeddings
from lookhere_services.pipeline.finding import calibration
from lookhere_services.pipeline.finding.wanted import Reader
from lookhere_services.pipeline.second_look.lexicon import load_embeddings
from lookhere_services.pipeline.second_look.nouns import Nouns

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class FinderModel:
    """What is loaded once."""

    finder: Finder
    reader: Reader
    stored: Mapping[str, Embeddings]  # by prompt. Those of the nouns ship for the default model

    @classmethod
    def of(cls, finder: Finder, nouns: Nouns) -> "FinderModel":
        return cls(finder, Reader(nouns), load_embeddings(finder.digest))

    @cached_property
    def info(self) -> ModelInfo:
        """Its revision also stands for the nouns and the fitted weights."""
        info = self.finder.identity.info
        fitted = self.reader.nouns.digest + calibration.digest()
        digest = hashlib.sha256(fitted.encode()).hexdigest()
        return replace(info, revision=f"{info.revision}+scores.{digest[:12]}")


class OnDemand(Generic[Loaded]):
    """Loads once, however many ask meanwhile. After a failure, the next to ask tries again."""

    def __init__(self, load: Callable[[], Loaded]) -> None:
        self._load = load
        self._outcome: Future[Loaded] | None = None

    async def get(self) -> Loaded:
        if not self._outcome or (self._outcome.done() and self._outcome.exception()):
            self._outcome = Future()
            self._outcome.set_running_or_notify_cancel()  # one who gives up cannot cancel it
            # A download must hold up neither the models that are loaded nor the process's end.
            name, arguments = "lookhere-loader", [self._outcome]
            threading.Thread(target=self._run, name=name, args=arguments, daemon=True).start()
        return await asyncio.wrap_future(self._outcome)

    def _run(self, outcome: Future[Loaded]) -> None:
        try:
            outcome.set_result(self._load())
        except Exception as error:
            outcome.set_exception(error)
