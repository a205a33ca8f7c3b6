"""The greedy step as a pure function of tensors with fixed shapes, so that a GPU need not wait.

Each hypothesis keeps a slot, live or not. The device runs several steps ahead, and the loop then
takes their choices one by one, as if it had asked for each.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere_services.decoding.filters import Progress, Rules, choices
from lookhere_services.decoding.hypotheses import Live, Offers, Reader
from lookhere_services.decoding.rows import PAD, Aim, Row, Step, Stepper, padded
from lookhere_services.decoding.runners import Advance, Runner
from lookhere_services.decoding.vocabulary import Vocabulary

STEPS_AHEAD = 4
_NEVER = PAD - 1  # in a turn, it matches no token


class Read(Protocol):
    """A model's step. It must be hashable, and equal for equal work."""

    def __call__(self, tensors: Any, step: Tensor, tokens: Tensor, aim: Aim) -> Step:
        """As `Stepper.step`, but all on the device. It may write to its cache in `tensors`."""
        ...


class Fixed(NamedTuple):
    read: Read
    tensors: tuple[Any, ...]
    slots: list[int]  # for each, the hypothesis in it. A spare slot repeats the one before


@runtime_checkable
class Fixable(Protocol):
    """A `Stepper` that can go on with fixed shapes, if it has a `runner`."""

    runner: Runner | None

    def fixed(self, rows: Sequence[int], steps: int) -> Fixed:
        """In place of `keep(rows)`, after the prefill and for at most so many more steps."""
        ...


class Given(NamedTuple):
    """What no step changes, but for the model's cache. Tensors have a line for each slot."""

    model: tuple[Any, ...]
    rules: Rules
    max_tokens: Tensor
    strengths: Tensor  # by the policy's step
    turns: Tensor  # (slots, maps, tokens), padded on the left


class State(NamedTuple):
    step: Tensor  # (1,)
    said: Tensor  # padded on the left, with room for every step
    cursors: Tensor  # these two are (slots, 1), and as in `Hypothesis`
    policy_steps: Tensor
    live: Tensor
    bonuses: Tensor | None


@dataclass(frozen=True)
class GreedyStep:
    read: Read
    vocabulary: Vocabulary
    same_word: float | None

    def __call__(self, state: State, given: Given) -> tuple[State, tuple[Tensor, Tensor | None]]:
        """The next state; with each slot's choice, and the attention that led to it."""
        step, said, cursors, policy_steps, live, bonuses = state
        slots = torch.arange(len(said), device=said.device)
        aim = Aim(cursors, given.strengths.gather(1, policy_steps))
        own, attention = self.read(given.model, step, said[:, -1:], aim)
        words = self.vocabulary, self.same_word
        progress = Progress(step, slots, said, aim.strengths[:, 0], own, bonuses, *words)
        choice, bonuses = choices(given.rules, progress, 1)
        tokens, stops = choice[:, :, 0].long(), choice[:, :, 3] > 0
        # A slot that has ended goes on reading its last token, in its last place in the policy.
        said = torch.where(live, torch.cat([said[:, 1:], tokens], dim=1), said)
        turn = given.turns[slots, cursors[:, 0]]
        moves = live & ((said[:, -turn.shape[1] :] == turn) | (turn == PAD)).all(1, keepdim=True)
        policy_steps = (policy_steps + live).masked_fill(moves, 1)
        live = live & ~stops & ~self.vocabulary.is_end[tokens] & (step < given.max_tokens)
        after = State(step + 1, said, cursors + moves, policy_steps, live, bonuses)
        return after, (choice, None if attention is None else attention[:, -1])


def bucket(size: int, least: int = 1) -> int:
    """Sizes are rounded up to a power of two, so that few shapes recur."""
    return max(1 << (size - 1).bit_length(), least)


@contextmanager
def reading_ahead(
    stepper: Stepper,
    rows: Sequence[Row[Any]],
    live: Live,
    parents: Sequence[int],
    bonuses: Tensor | None,
    vocabulary: Vocabulary,
    same_word: float | None,
) -> Iterator[Reader | None]:
    """Take over from `stepper` after the first step, if it allows that."""
    if not (isinstance(stepper, Fixable) and stepper.runner):
        yield None
        return
    last = max(rows[number].max_tokens for number, _ in live)
    read, tensors, slots = stepper.fixed(parents, last - 1)
    own, texts = [rows[live[at][0]] for at in slots], [live[at][1] for at in slots]
    room = bucket(last + 1 + max(len(row.prefix) for row in own), least=32)
    policies = {row.policy for row in own}
    schedules = {each: [float(each.strength(at)) for at in range(room)] for each in policies}
    said = padded([each.tokens for each in texts])
    is_spare = [at > 0 and slots[at - 1] == each for at, each in enumerate(slots)]

    def placed(values: Any) -> Tensor:
        return torch.as_tensor(values).to(vocabulary.embeddings.device, non_blocking=True)

    given = Given(
        tensors,
        Rules.of(own, vocabulary),
        placed([[row.max_tokens] for row in own]),
        placed([schedules[row.policy] for row in own]),
        placed(_turns(own)),
    )
    if given.rules.carry is not None and bonuses is not None:
        bonuses = bonuses[placed([parents[at] for at in slots])]
    else:
        bonuses = None
    state = State(
        placed([2]),
        placed(F.pad(said, (room - said.shape[1], 0), value=PAD)),
        placed([[each.cursor] for each in texts]),
        placed([[each.step] for each in texts]),
        placed([[not spare] for spare in is_spare]),
        bonuses,
    )
    with stepper.runner(GreedyStep(read, vocabulary, same_word), state, given) as advance:
        yield _Ahead(advance, [at for at, spare in enumerate(is_spare) if not spare], last)


class _Ahead:
    def __init__(self, advance: Advance, slots: list[int], last_step: int) -> None:
        self._advance, self._slots, self._last_step = advance, slots, last_step
        self._ready: deque[tuple[Any, Tensor | None]] = deque()

    def __call__(self, step: int, live: Live, parents: Sequence[int]) -> Offers:
        if step > 2:  # the slots were dealt for the second
            self._slots = [self._slots[at] for at in parents]
        if not self._ready:
            count = min(STEPS_AHEAD, self._last_step + 1 - step)
            tables, seen = zip(*(self._advance() for _ in range(count)), strict=True)
            self._ready += zip(torch.stack(tables).tolist(), seen, strict=True)  # the only wait
        table, attention = self._ready.popleft()
        lines = None if attention is None else [attention[at] for at in self._slots]
        return Offers([table[at] for at in self._slots], lines)


def _turns(rows: Sequence[Row[Any]]) -> Tensor:
    maps = 1 + max(len(row.turns) for row in rows)
    lines = [turn for row in rows for turn in (*row.turns, *[(_NEVER,)] * maps)[:maps]]
    return padded(lines).view(len(rows), maps, -1)
