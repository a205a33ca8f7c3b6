"""What a captioner and an answerer do with an engine, behind gRPC, TorchServe or a local call."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from lookhere.descriptions import pointers
from lookhere.errors import ImageNotCached, InvalidInput, attempt
from lookhere.limits import LIMITS
from lookhere.queries import Query
from lookhere.results import Answer, Caption, ModelInfo, Reply, TextScore
from lookhere.targets import Target
from lookhere_services.model import AnswerModel, CaptionModel, Scoring, SegmentModel
from lookhere_services.serving import distinct, labels, zoom
from lookhere_services.serving.batcher import Batcher, Stage, Ticket
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call, Encoded, Engine
from lookhere_services.serving.outlining import Outlining
from lookhere_services.serving.threads import off_loop

_TEXTS_A_ROW = 4  # most texts are one token, which costs no step


class Answering:
    def __init__(self, model: AnswerModel, batcher: Batcher, cache: CacheOptions) -> None:
        self.engine = Engine(model, batcher, cache)
        self.info = model.identity.info

    async def answer(self, call: Call, queries: Sequence[Query | InvalidInput]) -> Reply[Answer]:
        image = await self.engine.encode(call)
        asked = [attempt(self._supported, q) if isinstance(q, Query) else q for q in queries]
        results = await self.engine.run(call, image, asked, lambda each: 1 + each.alternatives)
        return self.engine.reply(call, image, results, "questions")

    def _supported(self, query: Query) -> Query:
        self.info.require(query.needs)
        return query


class Captioning:
    """Zoom, labels and distinct captions are built here, on what any model gives."""

    def __init__(
        self,
        model: CaptionModel,
        batcher: Batcher,
        cache: CacheOptions,
        segmenter: SegmentModel | None = None,
    ) -> None:
        self.engine = Engine(model, batcher, cache)
        self.outlining = Outlining(segmenter, batcher, cache) if segmenter else None
        self.info = served_info(model, outlines=bool(segmenter))
        self._nearest: Stage[tuple[Sequence[str], int], dict[str, list[str]]] = Stage(
            "nearest words", lambda batch: [model.nearest_words(*each) for each in batch], 1, 1
        )

    async def caption(
        self, call: Call, given: Sequence[Target | InvalidInput], whole: Encoded | None = None
    ) -> Reply[Caption]:
        """`whole` is the call's image, if that is already encoded."""
        whole = whole or await self.engine.encode(call)
        views = await self._views(call, whole, given)
        results = await self._run(call, views, [view.target for view in views])
        wanted = [
            await off_loop(labels.scoring, each)
            if isinstance(each, Target) and each.labels
            else None
            for each in (view.target for view in views)
        ]
        for at, scores in enumerate(await self._run(call, views, wanted)):
            if (asked := wanted[at]) and isinstance(results[at], Caption):
                scored = results[at], asked.target.labels, scores
                results[at] = await off_loop(labels.labelled, *scored)
        captions = await off_loop(lambda: list(map(zoom.View.presented, views, results)))
        captions = await self._told_apart(call, views, captions)
        return self.engine.reply(call, whole, captions, "targets")

    async def score(
        self, call: Call, given: Sequence[Target | InvalidInput], texts: Sequence[str], names: bool
    ) -> Reply[tuple[TextScore, ...]]:
        self.info.require({"texts": "score"})
        if not texts:
            raise InvalidInput("texts", "is empty; send at least one")
        whole = await self.engine.encode(call)
        views = await self._views(call, whole, given)
        wanted = [
            Scoring(v.target, tuple(texts), names) if isinstance(v.target, Target) else v.target
            for v in views
        ]
        return self.engine.reply(call, whole, await self._run(call, views, wanted), "targets")

    async def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        return await self.engine.batcher.submit(self._nearest, (words, count), 1, Ticket())

    def completed(self, target: Target) -> Target:
        """With the model's defaults for whatever its caller left out."""
        self.info.require(target.needs)
        self.info.check_decoding(decoding := target.decoding.over(self.info.decoding))
        if (policy := target.parsed_policy) and policy.kind not in self.info.policies:
            kinds = ", ".join(self.info.policies)
            raise InvalidInput(
                "policy", f"{self.info.name} does not support {policy}, only {kinds}"
            )
        return replace(
            target,
            policy=target.policy or self.info.default_policy,
            steering=target.steering.over(self.info.steering),
            decoding=decoding,
        )

    async def _views(
        self, call: Call, whole: Encoded, given: Sequence[Target | InvalidInput]
    ) -> list[zoom.View]:
        """How each target is seen: in the whole image, or in a window."""
        targets = [attempt(self.completed, t) if isinstance(t, Target) else t for t in given]
        targets = await self.outlining.outlined(call, targets) if self.outlining else targets
        views = [zoom.View(each, whole, each, note=_not_outlined(each)) for each in targets]
        size = whole.features.size
        if not any(isinstance(target, Target) and target.zoom for target in targets):
            return views
        windows = await off_loop(zoom.windows_for, targets, size)
        opened = list(windows)[: LIMITS.max_windows]
        cut = (
            cache(partial(zoom.cut, call.image, opened)) if isinstance(call.image, bytes) else None
        )
        for number, (window, members) in enumerate(windows.items()):
            try:
                if window not in opened:
                    raise _NoWindow(f"a request opens at most {LIMITS.max_windows} windows")
                file = partial(lambda cut, at: cut()[at], cut, number) if cut else None
                seen = await self.engine.encode_as(call, zoom.key_of(whole.key, window), file)
            except (_NoWindow, ImageNotCached) as error:
                why = error if isinstance(error, _NoWindow) else "that needs the file, not its key"
                for at in members:
                    views[at] = replace(views[at], note=f"not zoomed: {why}")
                continue
            for at in members:
                views[at] = await off_loop(views[at].through, window, seen)
        return views

    async def _run(
        self,
        call: Call,
        views: Sequence[zoom.View],
        items: Sequence[Target | Scoring | InvalidInput | None],
    ) -> list[Any]:
        """Each item's result on its view's image. None stays None."""
        results: list[Any] = list(items)
        for image in {view.image.key: view.image for view in views}.values():
            own = {
                at: item
                for at, (view, item) in enumerate(zip(views, items, strict=True))
                if item is not None and view.image.key == image.key
            }
            found = await self.engine.run(call, image, list(own.values()), _rows)
            for at, result in zip(own, found, strict=True):
                results[at] = result
        return results

    async def _told_apart(
        self, call: Call, views: Sequence[zoom.View], results: list[Caption | InvalidInput]
    ) -> list[Caption | InvalidInput]:
        groups = distinct.namesakes([view.asked for view in views], results)
        wanted: list[Scoring | None] = [None] * len(views)
        for at, namesake in (pair for group in groups for pair in group.items()):
            if isinstance(target := views[at].target, Target) and "score" in self.info.abilities:
                wanted[at] = distinct.scoring(target, namesake.caption.name)
        scores = await self._run(call, views, wanted)
        for group in groups:
            told = distinct.told_apart(
                list(group.values()), [scores[at] for at in group], views[0].size
            )
            for at, caption in zip(group, told, strict=True):
                results[at] = caption
        return results


class _NoWindow(Exception):
    pass


def _not_outlined(target: Target | InvalidInput) -> str:
    is_left = isinstance(target, Target) and target.segment and pointers([target])
    return "not segmented: no thing was found there" if is_left else ""


def served_info(model: CaptionModel, outlines: bool = False) -> ModelInfo:
    info = model.identity.info
    added = ["zoom", "segment"] if outlines else ["zoom"]
    if "names" in info.abilities:
        added += ["distinct", "describe"] if outlines else ["distinct"]
    return replace(info, abilities=tuple(dict.fromkeys([*info.abilities, *added])))


def _rows(item: Target | Scoring) -> int:
    if isinstance(item, Scoring):
        return math.ceil(len(item.texts) / _TEXTS_A_ROW)
    return item.decoding.width * (max(len(item.regions), 1) if item.in_order else 1)
