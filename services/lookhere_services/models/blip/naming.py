"""Naming one thing: BLIP reads "a picture of a" through the adapter, and says the name alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from lookhere.policies import Policy
from lookhere.results import Alternative, TextScore
from lookhere.text import stem
from lookhere_services.decoding.captions import Decoder
from lookhere_services.decoding.rows import STOP_AT_A_REPEAT, Aim, Row, Tokens
from lookhere_services.decoding.scoring import score
from lookhere_services.decoding.search import Hypothesis
from lookhere_services.decoding.texts import Texts, score_texts
from lookhere_services.english import (
    COLOURS,
    KINDS_OF_PERSON,
    MATERIALS,
    is_person,
    with_article,
)
from lookhere_services.model import Name
from lookhere_services.models.blip.adapter import Adapter, Focus
from lookhere_services.models.blip.forcing import ForcedAttention, Forces
from lookhere_services.models.blip.memory import ImageMemory, SharedAttention
from lookhere_services.models.blip.stepper import ForcedStepper
from lookhere_services.models.blip.text import TextStack, WordHead

LONGEST_NAME = 7  # tokens
_FULL = Policy("unlimited")
_DAMPING = 0.3
_BRANCHES = 5
_LEAST_BRANCH = math.log(0.01)
_LEAST_ATTRIBUTE = math.log(0.004)
# An attribute is said if it has this share among those of its kind, and the phrase this chance.
_ATTRIBUTE_SHARE = 0.6
_ATTRIBUTE_CHANCE = 0.01
# Boxes are labelled "person", so the adapter says that. The frozen model can often say more.
_KIND_SHARE = 0.75


class NamesToScore(NamedTuple):
    """Texts that are names of one thing, which the adapter reads."""

    focus: Focus
    texts: Texts[ImageMemory]


class Namer:
    """`decoder` is the frozen model's, and `prompt` opens its captions."""

    def __init__(
        self,
        adapter: Adapter,
        stack: TextStack,
        head: WordHead,
        decoder: Decoder[ImageMemory],
        prompt: Tokens,
    ) -> None:
        self.adapter = adapter
        self._stack, self._head, self._frozen = stack, head, decoder
        self._vocabulary = decoder.vocabulary
        self._opening = prompt
        self._prompt = (*prompt, *self.tokens("a"))
        self._first = self._vocabulary.families > 0
        self._later = self._first | self._vocabulary.is_inner | self._vocabulary.is_end
        self._reader = Decoder(self._stepper, self._vocabulary, decoder.grid)

    def tokens(self, text: str) -> Tokens:
        return self._vocabulary.spoken("name", text)

    def __call__(self, focuses: Sequence[Focus]) -> list[Name]:
        if not focuses:
            return []
        rows = self._rows(focuses)
        branches = [self._distinct(found) for found in self._reader.search(rows)]
        names = [self._vocabulary.text(found[0].said) for found in branches]
        phrases = [_phrases(name) for name in names]
        frozen = [replace(row.reading(row.source.image), prompt=self._opening) for row in rows]
        wanted = [
            (row, [self.tokens(phrase) for phrase in each.values()])
            for row, each in zip(frozen, phrases, strict=True)
        ]
        scored = score(self._frozen.stepper_for, wanted, _LEAST_ATTRIBUTE)
        namings = [
            self._naming(row, found, dict(zip(each, map(math.exp, scores), strict=True)))
            for row, found, each, scores in zip(rows, branches, phrases, scored, strict=True)
        ]
        chances = self.adapter.confidence(torch.tensor([each.evidence for each in namings]))
        return [replace(n, confidence=c) for n, c in zip(namings, chances.tolist(), strict=True)]

    def score(self, batch: Sequence[NamesToScore]) -> list[tuple[TextScore, ...]]:
        """The log-probability that each thing's name starts with each text."""
        rows = self._rows([item.focus for item in batch])
        # A baseline must not know the region's size, so each image has one of a middling size.
        neutral = {
            i.focus.image: replace(i.focus, box=(0.5, 0.5, 0.25, 0.25), kind=0) for i in batch
        }
        baselines = dict(zip(neutral, self._rows(list(neutral.values())), strict=True))
        wanted = [
            Texts(row, i.texts.texts, i.texts.tokens) for row, i in zip(rows, batch, strict=True)
        ]
        return score_texts(self._stepper, wanted, [baselines[item.focus.image] for item in batch])

    def teach(self, focuses: Sequence[Focus], names: Tensor) -> Tensor:
        """The states that predict each token of `names` (focuses, tokens), and what follows."""
        prompts = names.new_tensor(self._prompt).expand(len(names), -1)
        tokens = torch.cat([prompts, names], dim=1)
        maps = self.adapter.maps(focuses)[:, None]
        images, damping = [focus.image for focus in focuses], [_DAMPING] * len(focuses)
        forces = Forces.of(images, maps, damping)
        aim = Aim(torch.zeros(tokens.shape, dtype=torch.long), torch.ones(tokens.shape))
        attention = ForcedAttention(SharedAttention(images), forces, aim, adapter=self.adapter)
        states = self._stack.forward(tokens, attention, self.adapter.offsets(focuses))
        return states[:, len(self._prompt) - 1 :]

    def _rows(self, focuses: Sequence[Focus]) -> list[Row[Focus]]:
        maps = self.adapter.maps(focuses).unflatten(1, self._frozen.grid).detach().double()
        return [
            Row(
                focus,
                self._prompt,
                policy=_FULL,
                maps=(weights,),
                damping=_DAMPING,
                max_tokens=LONGEST_NAME + 1,
                width=_BRANCHES,
                branching=_LEAST_BRANCH,
                first=self._first,
                later=self._later,
                stop=STOP_AT_A_REPEAT,
            )
            for focus, weights in zip(focuses, maps, strict=True)
        ]

    def _stepper(self, rows: Sequence[Row[Focus]]) -> ForcedStepper:
        offsets = self.adapter.offsets([row.source for row in rows])
        on_images = [row.reading(row.source.image) for row in rows]
        return ForcedStepper(self._stack, self._head, on_images, self.adapter, offsets)

    def _distinct(self, found: Sequence[Hypothesis]) -> list[Hypothesis]:
        """Likeliest first. Of "dog" and "dogs" only the singular stays, with both chances."""
        by_stem: dict[str, list[Hypothesis]] = {}
        for each in found:
            by_stem.setdefault(stem(self._vocabulary.text(each.said)), []).append(each)
        merged = [
            replace(
                min(forms, key=lambda each: self._vocabulary.text(each.said).endswith("s")),
                score=math.log(sum(math.exp(each.log_probability) for each in forms) + 1e-30),
            )
            for forms in by_stem.values()
        ]
        return sorted(merged, key=lambda each: -each.score)

    def _naming(
        self, row: Row[Focus], found: Sequence[Hypothesis], phrases: dict[str, float]
    ) -> Name:
        """`phrases` are the frozen model's chances of the name after each attribute, or none."""
        best, *others = (
            Alternative(self._vocabulary.text(each.said), min(math.exp(each.score), 1))
            for each in found
        )
        cosines = self._vocabulary.directions([each.said[0] for each in found])
        is_synonym = (cosines[1:] @ cosines[0] > (self._frozen.same_word or 1)).tolist()
        pooled, rival = best.confidence, 0.0
        for other, same in zip(others, is_synonym, strict=True):
            if same or (is_person(best.text) and is_person(other.text)):
                pooled += other.confidence
            else:
                rival = max(rival, other.confidence)
        width, height, _, _, is_point, is_mask = row.source.shape
        evidence = (
            *(_logit(each) for each in (best.confidence, pooled, rival, sum(phrases.values()))),
            0 if is_point else width + height,
            is_point,
            is_mask,
            float(is_person(best.text)),
        )
        log_probability, weights = math.log(best.confidence), torch.as_tensor(row.maps[0])
        name, attribute = best.text, _attribute(phrases)
        if name == "person":
            name = _leader(phrases, KINDS_OF_PERSON, _KIND_SHARE) or name
        alternatives = tuple(other for other in others if other.text != name)
        return Name(name, 0, alternatives, attribute, log_probability, weights, evidence)


def _phrases(name: str) -> dict[str, str]:
    """The name alone, and after each attribute that it could take; or each kind of person."""
    if name == "person":
        return {each: with_article(each or name) for each in ("", *KINDS_OF_PERSON)}
    words = name.split()
    takes_none = is_person(name) or any(word in (*COLOURS, *MATERIALS) for word in words[:-1])
    attributes = [] if takes_none else [a for a in (*COLOURS, *MATERIALS) if a not in words]
    return {each: with_article(f"{each} {name}".strip(), name) for each in ("", *attributes)}


def _attribute(phrases: dict[str, float]) -> str:
    leaders = (_leader(phrases, kind, _ATTRIBUTE_SHARE) for kind in (COLOURS, MATERIALS))
    return max(leaders, key=lambda each: phrases[each] if each else 0)


def _leader(phrases: dict[str, float], rivals: Sequence[str], share: float) -> str:
    """The rival that has this share of their chances, if one has."""
    chances = {each: phrases.get(each, 0) for each in rivals}
    best = max(chances, key=chances.__getitem__)
    return best if chances[best] >= max(_ATTRIBUTE_CHANCE, share * sum(chances.values())) else ""


def _logit(chance: float) -> float:
    chance = min(max(chance, 0.005), 0.995)
    return math.log(chance / (1 - chance))
