"""From rows to captions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic

import torch
from torch import Tensor

from lookhere.regions import AttentionMap, Grid
from lookhere.results import Caption, WordAttention
from lookhere_services.decoding.rows import Row, Source, StepperFor
from lookhere_services.decoding.search import Hypothesis, decode
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.english import whole_phrases


@dataclass(frozen=True)
class Decoder(Generic[Source]):
    """All that decoding knows of a model. `same_word` is as in `decode`.

    `split` cuts rows into batches that fit in memory, for a model whose rows are large.
    """

    stepper_for: StepperFor[Source]
    vocabulary: Vocabulary
    grid: Grid
    same_word: float | None = None
    split: Callable[[Sequence[Row[Source]]], Iterable[Sequence[Row[Source]]]] | None = None

    def search(self, rows: Sequence[Row[Source]]) -> list[list[Hypothesis]]:
        """Identical rows are decoded once. Rows of one source should be adjacent."""
        identities = [row.identity for row in rows]
        unique = dict(zip(identities, rows, strict=True))
        if not (batch := list(unique.values())):
            return []
        found = []
        parts = self.split(batch) if self.split else [batch]
        for part in parts:
            found += decode(self.stepper_for(part), part, self.vocabulary, self.same_word)
        by_identity = dict(zip(unique, found, strict=True))
        return [by_identity[identity] for identity in identities]

    def captions(self, rows: Sequence[Row[Source]]) -> list[list[Caption]]:
        """Each row's captions, best first."""
        return [
            [self._caption(row, each) for each in ranked]
            for row, ranked in zip(rows, self.search(rows), strict=True)
        ]

    def best(self, rows: Sequence[Row[Source]]) -> list[Caption]:
        """Each row's best caption, with the alternatives that it asks for."""
        ranked = zip(self.captions(rows), rows, strict=True)
        return [best_of(captions, row.candidates) for captions, row in ranked]

    def _caption(self, row: Row[Source], hypothesis: Hypothesis) -> Caption:
        said, counted = hypothesis.said, len(hypothesis.tokens)
        if row.stop is not None:
            # A word said twice running has at least finished its phrase.
            families = self.vocabulary.families[list(hypothesis.tokens[-2:])].tolist()
            stutters = len(families) == 2 and families[0] == families[1] != 0
            is_whole = hypothesis.ended and (stutters or not hypothesis.interrupted)
            length = self._whole_length(row, said, is_whole)
            if length < len(said) or hypothesis.interrupted:
                said, counted = said[:length], length
        log_probability = sum(hypothesis.log_probabilities[:counted])
        caption = Caption(self.vocabulary.text(said), log_probability, not hypothesis.ended)
        if not row.records_attention:
            return caption
        steps = torch.stack(hypothesis.attention).cpu()  # (tokens, cells)
        words = tuple(
            WordAttention(word, self.map_of(steps[tokens].mean(0)))
            for word, tokens in self.vocabulary.words(said)
        )
        end = self.map_of(steps[len(said)]) if hypothesis.ended else None
        return replace(caption, words=words, end_attention=end)

    def _whole_length(self, row: Row[Source], said: Sequence[int], is_whole: bool) -> int:
        """The tokens up to the last whole phrase; never less than the prefix, or than nothing."""
        words = self.vocabulary.words(said)
        kept = whole_phrases([word for word, _ in words], is_whole)
        return max(words[kept - 1][1].stop if kept else 0, len(row.prefix)) or len(said)

    def map_of(self, cells: Tensor) -> AttentionMap:
        cells = cells.double() + torch.finfo(torch.float32).tiny
        return AttentionMap((cells / cells.sum()).view(self.grid).numpy())


def best_of(captions: Sequence[Caption], candidates: int) -> Caption:
    return replace(captions[0], alternatives=tuple(captions[1:candidates]))
