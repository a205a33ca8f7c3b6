"""The one decoding loop, for every captioner. Greedy decoding is a search with one beam."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from lookhere.policies import Policy
from lookhere.targets import Decoding


class Stepper(Protocol):
    """A model part-way through a batch of captions. It starts with one row for each plan."""

    def step(
        self, tokens: Tensor | None, strengths: Sequence[float]
    ) -> tuple[Tensor, Tensor | None]:
        """Read each row's last token (at first None: the prompt) under this much forcing.

        Returns the next token's log-probabilities (rows, vocabulary), and the applied attention
        (rows, cells) if it was asked to record that.
        """
        ...

    def keep(self, rows: Sequence[int]) -> None:
        """Continue with these rows, in this order; a row may be named twice."""
        ...


@dataclass(frozen=True)
class TokenRules:
    """What the loop must know of a vocabulary."""

    end: int
    banned: Tensor  # ids that are never generated
    families: Sequence[Sequence[int]]  # per id, the ids that repeat it; none for function words
    list_marks: Sequence[int]  # the ids of "and" and the comma


@dataclass(frozen=True)
class Plan:
    """How to decode one target."""

    policy: Policy
    prefix: tuple[int, ...]
    decoding: Decoding


@dataclass(frozen=True)
class Hypothesis:
    """`tokens` and `attention` run in step, and include the prefix and the end token."""

    tokens: tuple[int, ...] = ()
    attention: tuple[Tensor, ...] = ()
    log_probability: float = 0
    score: float = 0  # the log-probability, less penalties
    ended: bool = False


class _Continuation(NamedTuple):
    score: float
    log_probability: float
    token: int
    row: int


@dataclass
class _Search:
    plan: Plan
    live: list[Hypothesis] = field(default_factory=lambda: [Hypothesis()])
    ended: list[Hypothesis] = field(default_factory=list)

    @property
    def generated(self) -> int:
        """Negative while the prefix is being read."""
        return len(self.live[0].tokens) - len(self.plan.prefix)

    def advance(
        self, options: list[_Continuation], first_row: int, attention: Tensor | None, end: int
    ) -> list[int]:
        """Take the best continuations. Returns the row that each live hypothesis came from."""
        beams, grown, rows = self.plan.decoding.width, [], []
        is_last = self.generated + 1 == self.plan.decoding.max_tokens
        for rank, option in enumerate(sorted(options, key=lambda option: -option.score)):
            parent = self.live[option.row - first_row]
            child = Hypothesis(
                (*parent.tokens, option.token),
                () if attention is None else (*parent.attention, attention[option.row]),
                option.log_probability,
                option.score,
                option.token == end,
            )
            if not child.ended:
                grown.append(child)
                rows.append(option.row)
            elif rank < beams:
                self.ended.append(child)
            if len(grown) == beams:
                break
        self.live = grown
        return [] if is_last or len(self.ended) >= beams else rows

    def ranked(self) -> list[Hypothesis]:
        """Whole sentences before cut-off ones; then by score per token, to be fair to long ones."""
        skipped = len(self.plan.prefix)
        return sorted(
            self.ended + self.live,
            key=lambda each: (not each.ended, -each.score / (len(each.tokens) - skipped)),
        )[: self.plan.decoding.width]


def decode(stepper: Stepper, plans: Sequence[Plan], rules: TokenRules) -> list[list[Hypothesis]]:
    """Each plan's hypotheses, best first. Rows leave the batch as they finish."""
    searches = [_Search(plan) for plan in plans]
    active, tokens = searches, None
    while active:
        rows = [(search, hypothesis) for search in active for hypothesis in search.live]
        # The prompt and the prefix are forced as step 1 is.
        strengths = [
            search.plan.policy.strength(max(search.generated, 0) + 1) for search, _ in rows
        ]
        log_probabilities, attention = stepper.step(tokens, strengths)
        options = _continuations(log_probabilities, rows, rules)
        kept: list[int] = []
        continuing, first_row = [], 0
        for search in active:
            width = len(search.live)
            own = [option for row in options[first_row : first_row + width] for option in row]
            if parents := search.advance(own, first_row, attention, rules.end):
                kept += parents
                continuing.append(search)
            first_row += width
        active = continuing
        if kept and kept != list(range(len(rows))):
            stepper.keep(kept)
        latest = [hypothesis.tokens[-1] for search in active for hypothesis in search.live]
        tokens = torch.tensor(latest, device=log_probabilities.device)
    return [search.ranked() for search in searches]


def _continuations(
    log_probabilities: Tensor, rows: Sequence[tuple[_Search, Hypothesis]], rules: TokenRules
) -> list[list[_Continuation]]:
    """Each row's best next tokens: enough to fill its beams even if one of them is the end."""
    scores = _penalised(log_probabilities, rows, rules)
    beams = max(search.plan.decoding.width for search, _ in rows)
    if beams == 1:
        best_scores, best = scores.max(-1, keepdim=True)
    else:
        best_scores, best = scores.topk(min(beams + 1, scores.shape[1]))
    # One transfer, so a GPU is waited for once a step.
    table = torch.stack([best_scores, log_probabilities.gather(1, best), best], dim=-1).tolist()
    options = []
    for row, (search, parent) in enumerate(rows):
        if search.generated < 0:
            choices = [(0.0, 0.0, search.plan.prefix[len(parent.tokens)])]
        else:
            choices = table[row][: search.plan.decoding.width + 1]
        options.append(
            [
                _Continuation(parent.score + score, parent.log_probability + own, int(token), row)
                for score, own, token in choices
                if score > -torch.inf
            ]
        )
    return options


def _penalised(
    log_probabilities: Tensor, rows: Sequence[tuple[_Search, Hypothesis]], rules: TokenRules
) -> Tensor:
    scores = log_probabilities.index_fill(1, rules.banned, -torch.inf)
    penalties: dict[tuple[int, int], float] = {}
    for row, (search, hypothesis) in enumerate(rows):
        decoding = search.plan.decoding
        if search.generated < decoding.min_tokens:
            penalties[row, rules.end] = torch.inf
        for token in rules.list_marks if decoding.list_penalty else ():
            penalties[row, token] = decoding.list_penalty
        if decoding.repeat_penalty:
            for said in hypothesis.tokens:
                for token in rules.families[said]:
                    penalties[row, token] = decoding.repeat_penalty
    if penalties:
        where = torch.tensor(list(penalties), device=scores.device).unbind(1)
        scores[where] -= scores.new_tensor(list(penalties.values()))
    return scores
