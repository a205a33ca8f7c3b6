"""A `Scoring`, from its texts to their scores, for any captioner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic

from lookhere.errors import InvalidInput
from lookhere.results import TextScore
from lookhere_services.decoding.rows import Row, Source, StepperFor, Tokens
from lookhere_services.decoding.scoring import score
from lookhere_services.english import with_article
from lookhere_services.model import Scoring


@dataclass(frozen=True, eq=False)
class Texts(Generic[Source]):
    """A checked `Scoring`."""

    row: Row[Source]
    texts: tuple[str, ...]
    tokens: tuple[Tokens, ...]

    @classmethod
    def of(
        cls,
        scoring: Scoring,
        row: Row[Source],
        tokenize: Callable[[str, str], Tokens],
        prompt_has_article: bool = False,
    ) -> "Texts[Source]":
        """`tokenize` takes a field's name and a text, as `Vocabulary.spoken` does."""
        tokens = []
        for index, text in enumerate(scoring.texts):
            field = f"texts[{index}]"
            if scoring.names:  # class names are often written as "traffic_light"
                text = text.replace("_", " ")
            if not tokenize(field, text):
                raise InvalidInput(field, "has no visible character")
            if scoring.names and not prompt_has_article:
                text = with_article(text.strip())
            tokens.append(tokenize(field, text))
        return cls(replace(row, records_attention=False), scoring.texts, tuple(tokens))


def score_texts(
    stepper_for: StepperFor[Source],
    batch: Sequence[Texts[Source]],
    baseline_rows: Sequence[Row[Source]] = (),
) -> list[tuple[TextScore, ...]]:
    """Baselines are read with the picture blanked out, from `baseline_rows` or the texts' own."""
    # A baseline does not depend on the region, so an image's targets share one.
    keys, blind = [], {}
    for item, row in zip(batch, baseline_rows or [item.row for item in batch], strict=True):
        keys.append((row.source, row.prompt, row.prefix, item.tokens))
        blind[keys[-1]] = row.blinded(), item.tokens
    baselines = dict(zip(blind, score(stepper_for, list(blind.values())), strict=True))
    found = score(stepper_for, [(item.row, item.tokens) for item in batch])
    return [
        tuple(map(TextScore, item.texts, scores, baselines[key]))
        for item, key, scores in zip(batch, keys, found, strict=True)
    ]
