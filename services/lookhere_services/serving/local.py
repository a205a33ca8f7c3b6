"""Models in the caller's own process. Their calls take a service's path, less the socket."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from lookhere.client.parts import Targets, question_parts, target_parts
from lookhere.errors import InvalidInput
from lookhere.images import ImageKey, ImageSource, image_payload
from lookhere.options import checked_texts
from lookhere.queries import Query
from lookhere.results import Answer, Caption, ModelInfo, Reply, TextScore
from lookhere.targets import Target
from lookhere_services.model import AnswerModel, CaptionModel
from lookhere_services.pipeline.asking.answering import Answering
from lookhere_services.pipeline.completing import served_info
from lookhere_services.pipeline.finding.loading import FinderModel
from lookhere_services.pipeline.roles import Captioning
from lookhere_services.pipeline.second_look.namer import SecondModel
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call

Result = TypeVar("Result")
Role = TypeVar("Role")

_NO_CACHE = CacheOptions(no_store=True)


class LocalCaptioner:
    """A `Captioner`, for one thread at a time. It keeps its last images' features."""

    def __init__(
        self,
        model: CaptionModel,
        second: SecondModel | None = None,
        finder: Callable[[], FinderModel] | None = None,
    ) -> None:
        self.model, self.second, self._finder = model, second, finder
        self._cache = CacheOptions(kept={})

    def role(self, batcher: Batcher, cache: CacheOptions) -> Captioning:
        return Captioning(self.model, batcher, cache, second=self.second, finder=self._finder)

    def info(self) -> ModelInfo:
        namer = self.second.info if self.second else None
        return served_info(self.model.identity.info, namer, False, bool(self._finder))

    def caption(self, image: ImageSource, targets: Targets = ()) -> Reply[Caption]:
        return self._in_parts(image, targets, Captioning.caption)

    def score(
        self, image: ImageSource, targets: Targets, texts: Sequence[str], *, names: bool = False
    ) -> Reply[tuple[TextScore, ...]]:
        checked = checked_texts("texts", texts)
        return self._in_parts(image, targets, partial(Captioning.score, texts=checked, names=names))

    def _in_parts(
        self,
        image: ImageSource,
        targets: Targets,
        work: Callable[[Captioning, Call, list[Target]], Awaitable[Reply[Result]]],
    ) -> Reply[Result]:
        """No message limits a local call, so all of its targets share one encoder pass."""
        call = _call(image)
        parts = target_parts(call.image, targets)
        if not (wanted := list(parts.sent.values())):
            return parts.joined([])
        reply = run_here(self.role, lambda role: work(role, call, wanted), self._cache)
        return parts.joined([reply])

    def nearest_words(self, words: Sequence[str], count: int = 4) -> dict[str, list[str]]:
        return self.model.nearest_words(words, count)


class LocalAnswerer:
    """An `Answerer`, for one thread at a time. It keeps its last images' features."""

    def __init__(self, model: AnswerModel) -> None:
        self.model = model
        self._cache = CacheOptions(kept={})

    def role(self, batcher: Batcher, cache: CacheOptions) -> Answering:
        return Answering(self.model, batcher, cache)

    def info(self) -> ModelInfo:
        return self.model.identity.info

    def answer(self, image: ImageSource, questions: Sequence[Query | str]) -> Reply[Answer]:
        call = _call(image)
        parts = question_parts(call.image, questions)
        asked = list(parts.sent.values())
        reply = run_here(self.role, lambda role: role.answer(call, asked), self._cache)
        return parts.joined([reply])


def run_here(
    role: Callable[[Batcher, CacheOptions], Role],
    work: Callable[[Role], Awaitable[Result]],
    cache: CacheOptions = _NO_CACHE,
) -> Result:
    """Run `work` with the model on this thread.

    The event loop gets another, since the caller's may have one already, as a notebook's does.
    """
    here = _ThisThread()
    batcher = Batcher(here)

    stop: Future[None] = Future()

    async def served() -> Result:
        task = asyncio.ensure_future(work(role(batcher, cache)))
        asyncio.wrap_future(stop).add_done_callback(lambda _: task.cancel())  # as after Ctrl-C
        return await task

    with ThreadPoolExecutor(1, "lookhere-loop") as thread:
        outcome = thread.submit(asyncio.run, served())
        try:
            here.work_until(outcome)
        finally:
            stop.set_result(None)
    return outcome.result()


class _ThisThread(Executor):
    """Keeps the model on its caller's thread, with that thread's OpenMP team and its Ctrl-C."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()

    def submit(self, action: Callable[..., Result], /, *given: Any, **named: Any) -> Future[Result]:
        future: Future[Result] = Future()
        self._jobs.put((future, partial(action, *given, **named)))
        return future

    def work_until(self, outcome: Future[Any]) -> None:
        outcome.add_done_callback(lambda _: self._jobs.put(None))
        while job := self._jobs.get():
            future, action = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(action())
                except Exception as error:
                    future.set_exception(error)


def _call(image: ImageSource) -> Call:
    if isinstance(data := image_payload(image), ImageKey):
        raise InvalidInput("image", "a key needs a service's cache; pass the file")
    return Call(data)
