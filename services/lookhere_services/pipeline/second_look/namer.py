"""The second look as a `Namer`. A captioner that can name has the first look, and both count."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from lookhere.errors import ImageNotCached, InvalidInput, attempt
from lookhere.geometry import placed
from lookhere.results import Alternative, ModelInfo
from lookhere_services.matching import Matcher
from lookhere_services.model import Name
from lookhere_services.pipeline.naming import CaptionerNamer, Labelling
from lookhere_services.pipeline.request import Record, Request
from lookhere_services.pipeline.second_look import weights
from lookhere_services.pipeline.second_look.choosing import Candidates
from lookhere_services.pipeline.second_look.labelling import Labels, label_prompts
from lookhere_services.pipeline.second_look.lexicon import Lexicon
from lookhere_services.pipeline.second_look.nouns import prompt_for
from lookhere_services.pipeline.second_look.sighting import Sighting, Votes, looks_at
from lookhere_services.pipeline.second_look.viewer import Look, Viewer
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.threads import off_loop

_LIKELY = 0.5
_PLAUSIBLE = 2  # logits under the second look's best noun, at most


@dataclass(frozen=True)
class SecondModel:
    """What is loaded once. `has_own_adapter` says that the user trained the first look."""

    matcher: Matcher
    lexicon: Lexicon
    has_own_adapter: bool = False

    @property
    def info(self) -> ModelInfo:
        """Its revision also stands for the nouns and the fitted weights."""
        info = self.matcher.identity.info
        digest = hashlib.sha256((self.lexicon.nouns.digest + weights.digest()).encode()).hexdigest()
        return replace(info, revision=f"{info.revision}+nouns.{digest[:12]}")


class SecondLook:
    def __init__(
        self, second: SecondModel, captioner: ModelInfo, batcher: Batcher, cache: CacheOptions
    ) -> None:
        self.viewer = Viewer(second.matcher, second.lexicon, batcher, cache)
        self._lexicon, self._trusts_first = second.lexicon, second.has_own_adapter
        self._first, self._abilities = CaptionerNamer(), captioner.abilities
        # Naming leaves these for labelling.
        self._sighted: WeakKeyDictionary[Record, Sighting] = WeakKeyDictionary()

    async def name(self, request: Request, records: Sequence[Record]) -> list[Name | InvalidInput]:
        names: list[Name | InvalidInput] = []
        for found in await self.sightings(request, records):
            if not isinstance(found, Sighting):
                names.append(found)
            elif found.first and await self._is_trusted(request, found):
                names.append(found.first)
            else:
                names.append(await off_loop(self._chosen, found))
        return names

    async def label(
        self, request: Request, records: Sequence[Record]
    ) -> list[Labelling | InvalidInput]:
        results: list[Labelling | InvalidInput] = []
        prepared: dict[tuple[str, ...], Labels | InvalidInput] = {}
        for record, found in zip(records, await self.sightings(request, records), strict=True):
            if (given := record.asked.labels) not in prepared:
                prepared = {given: await self._labels(request, given)}  # targets mostly share them
            if isinstance(labels := prepared[given], InvalidInput):
                results.append(labels)
            elif isinstance(found, Sighting):
                results.append(await self._labelled(request, record, found, labels))
            elif isinstance(found, Name):
                results += await self._first.label(request, [record])
            else:
                results.append(found)
        return results

    async def sightings(
        self, request: Request, records: Sequence[Record]
    ) -> list[Sighting | Name | InvalidInput]:
        """A `Name` is the first look's alone, where a request by key finds no photo to look at."""
        new = [record for record in records if record not in self._sighted]
        things = [record for record in new if record.asked.thing and "names" in self._abilities]
        firsts = dict(zip(things, await self._first.name(request, things), strict=True))
        found: dict[Record, Name | InvalidInput] = dict(firsts)
        looks: dict[Record, tuple[Look, Look]] = {}
        for record in new:
            if not isinstance(first := firsts.get(record), InvalidInput):
                pair = await off_loop(attempt, self._looks, request, record, first)
                if isinstance(pair, InvalidInput):
                    found[record] = pair
                else:
                    looks[record] = pair
        seen = await self.viewer.see(request, [look for pair in looks.values() for look in pair])
        for record, close, wide in zip(looks, seen[::2], seen[1::2], strict=True):
            first = firsts.get(record)
            assert not isinstance(first, InvalidInput)
            if close is not None and wide is not None:
                self._sighted[record] = await off_loop(
                    Sighting.of, close, wide, first, record.asked, request.size
                )
            elif first:
                record.notes.append("no second look: that needs the file, not its key")
            else:
                raise ImageNotCached("image.key: naming a new region needs the image's bytes")
        return [self._sighted.get(record) or found[record] for record in records]

    def _looks(self, request: Request, record: Record, first: Name | None) -> tuple[Look, Look]:
        guide = None
        if first and first.weights is not None:
            guide = first.weights.cpu().numpy()
            guide = placed(guide, record.window, request.size) if record.window else guide
        return looks_at(record.asked, guide, request.size, self.viewer.grid)

    def _candidates(self, sighting: Sighting) -> Candidates:
        return Candidates(Votes(sighting, self._lexicon))

    def _chosen(self, sighting: Sighting) -> Name:
        return self._candidates(sighting).best(weights.shipped(bool(sighting.first)))

    async def _is_trusted(self, request: Request, sighting: Sighting) -> bool:
        """An adapter that the user trained knows their things, and their words for them."""
        first = sighting.first
        if not (first and self._trusts_first):
            return False
        if (first.confidence or 0) >= _LIKELY:
            return True
        if self._lexicon.nouns.find(first.text) is not None:
            return False
        [text] = await self.viewer.embed(request, [prompt_for(first.text)])
        inside = sighting.seen[0]
        best_noun = self._lexicon.logits(inside).max()
        return bool(self._lexicon.scale * (inside @ text) > best_noun - _PLAUSIBLE)

    async def _labels(self, request: Request, given: Sequence[str]) -> Labels | InvalidInput:
        prompts = await off_loop(attempt, label_prompts, given, self._lexicon.nouns)
        if isinstance(prompts, InvalidInput):
            return prompts
        embeddings = await self.viewer.embed(request, prompts)
        return await off_loop(Labels, given, embeddings, self._lexicon)

    async def _labelled(
        self, request: Request, record: Record, sighting: Sighting, labels: Labels
    ) -> Labelling:
        fitted, given = weights.shipped(bool(sighting.first)), record.asked.labels
        split, listed = await off_loop(lambda: labels.choose(self._candidates(sighting), fitted))
        may_be_none = record.asked.thing and labels.are_things
        if not may_be_none and "score" in self._abilities and all(map(str.isascii, given)):
            # The first look's names say nothing of such labels, so it scores the labels themselves.
            [scored] = await self._first.label(request, [record])
            if not isinstance(scored, InvalidInput):
                first = {each.text: each.confidence for each in scored[1]}
                split = np.sqrt(split * [first[label] + 1e-12 for label in given])
                split /= split.sum()
        ranked = [
            Alternative(given[at], float(split[at])) for at in np.argsort(-split, kind="stable")
        ]
        return "" if may_be_none and listed < _LIKELY else ranked[0].text, tuple(ranked)
