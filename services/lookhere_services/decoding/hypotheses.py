"""A text part-way through decoding, and what the loop asks of whatever finds its next tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from lookhere_services.decoding.rows import Row, Tokens


@dataclass(frozen=True)
class Hypothesis:
    """`tokens`, `log_probabilities` and `attention` run in step, from the prefix to the end."""

    tokens: Tokens = ()
    log_probabilities: tuple[float, ...] = ()  # the model's own; 0 in the prefix
    attention: tuple[Tensor, ...] = ()
    score: float = 0  # their sum, with penalties and bonuses
    ended: bool = False
    interrupted: bool = False  # it ended at a token that is not to be said
    cursor: int = 0  # the map that it looks at next
    step: int = 1  # and the policy's step on that map

    @property
    def log_probability(self) -> float:
        return sum(self.log_probabilities)

    @property
    def said(self) -> Tokens:
        return self.tokens[:-1] if self.ended else self.tokens

    def then(self, row: Row[Any], token: int, log_probability: float = 0) -> "Hypothesis":
        tokens = (*self.tokens, token)
        turn = row.turns[self.cursor] if self.cursor < len(row.turns) else None
        moves = turn is not None and tokens[-len(turn) :] == turn
        return replace(
            self,
            tokens=tokens,
            log_probabilities=(*self.log_probabilities, log_probability),
            cursor=self.cursor + moves,
            # The prefix is forced as step 1 is.
            step=1 if moves or len(tokens) <= len(row.prefix) else self.step + 1,
        )


Live = Sequence[tuple[int, Hypothesis]]  # each with its row's number


class Offers(NamedTuple):
    """One step's result. Both have a line for each live hypothesis."""

    choices: Sequence[Sequence[Sequence[float]]]  # as `filters.choices` gives them
    attention: Sequence[Tensor] | None


class Reader(Protocol):
    def __call__(self, step: int, live: Live, parents: Sequence[int]) -> Offers:
        """`parents` are the places, in the last step's `live`, that these grew from."""
        ...
