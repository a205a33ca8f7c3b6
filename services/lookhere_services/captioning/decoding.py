"""The one decoding loop, for every captioner. Greedy decoding is a search with one beam."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from lookhere.policies import Policy
from lookhere.targets import Decoding
from lookhere_services.captioning.carrying import (
    FIRST_BONUS_STEP,
    GATHERING_STEPS,
    Carried,
    likely_words,
    synonyms,
)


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
    links: Set[int]  # function words and the comma, after which a phrase may open
    embeddings: Tensor  # (vocabulary, width), on the CPU


@dataclass(frozen=True)
class Plan:
    """How to decode one target."""

    policy: Policy
    prefix: tuple[int, ...]
    decoding: Decoding
    carry: float = 0


@dataclass(frozen=True)
class Hypothesis:
    """`tokens` and `attention` run in step, and include the prefix and the end token."""

    tokens: tuple[int, ...] = ()
    attention: tuple[Tensor, ...] = ()
    log_probability: float = 0
    score: float = 0  # the log-probability, with penalties and bonuses
    ended: bool = False
    carried: Carried = field(default_factory=Carried)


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

    @property
    def strength(self) -> float:
        """The prompt and the prefix are forced as step 1 is."""
        return self.plan.policy.strength(max(self.generated, 0) + 1)

    @property
    def gathering(self) -> float:
        """How much this step's likely words count later."""
        return self.plan.carry * self.strength if 0 <= self.generated < GATHERING_STEPS else 0

    def advance(
        self,
        options: list[_Continuation],
        first_row: int,
        attention: Tensor | None,
        likely: Mapping[int, Mapping[int, float]],
        rules: TokenRules,
    ) -> list[int]:
        """Take the best continuations. Returns the row that each live hypothesis came from."""
        beams, grown, rows = self.plan.decoding.width, [], []
        is_last = self.generated + 1 == self.plan.decoding.max_tokens
        for rank, option in enumerate(sorted(options, key=lambda option: -option.score)):
            parent = self.live[option.row - first_row]
            tokens = (*parent.tokens, option.token)
            child = Hypothesis(
                tokens,
                () if attention is None else (*parent.attention, attention[option.row]),
                option.log_probability,
                option.score,
                option.token == rules.end,
                _still_unsaid(parent.carried, likely.get(option.row, {}), tokens, rules),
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
        log_probabilities, attention = stepper.step(tokens, [s.strength for s, _ in rows])
        options = _continuations(log_probabilities, rows, rules)
        likely = likely_words(log_probabilities, [s.gathering for s, _ in rows], rules.families)
        kept: list[int] = []
        continuing, first_row = [], 0
        for search in active:
            width = len(search.live)
            own = [option for row in options[first_row : first_row + width] for option in row]
            if parents := search.advance(own, first_row, attention, likely, rules):
                kept += parents
                continuing.append(search)
            first_row += width
        active = continuing
        if kept and kept != list(range(len(rows))):
            stepper.keep(kept)
        latest = [hypothesis.tokens[-1] for search in active for hypothesis in search.live]
        tokens = torch.tensor(latest, device=log_probabilities.device)
    return [search.ranked() for search in searches]


def _still_unsaid(
    carried: Carried, found: Mapping[int, float], tokens: Sequence[int], rules: TokenRules
) -> Carried:
    if not found and not rules.families[tokens[-1]]:
        return carried
    content = [token for token in tokens if rules.families[token]]
    unsaid = carried.joined(found).without(_relatives(content, rules))
    return unsaid.without(synonyms(rules.embeddings, list(unsaid.bonuses), content))


def _relatives(tokens: Sequence[int], rules: TokenRules) -> set[int]:
    return {relative for token in tokens for relative in rules.families[token]}


def _continuations(
    log_probabilities: Tensor, rows: Sequence[tuple[_Search, Hypothesis]], rules: TokenRules
) -> list[list[_Continuation]]:
    """Each row's best next tokens: enough to fill its beams even if one of them is the end."""
    scores = _nudged(log_probabilities, rows, rules)
    beams = max(search.plan.decoding.width for search, _ in rows)
    if beams == 1:
        best_scores, best = scores.max(-1, keepdim=True)
    else:
        best_scores, best = scores.topk(min(beams + 1, scores.shape[1]))
    # One transfer, so that a GPU is not waited for row by row.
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


def _nudged(
    log_probabilities: Tensor, rows: Sequence[tuple[_Search, Hypothesis]], rules: TokenRules
) -> Tensor:
    scores = log_probabilities.index_fill(1, rules.banned, -torch.inf)
    favourites = scores.argmax(1).tolist()
    nudges = {
        row * scores.shape[1] + token: nudge
        for row, (search, hypothesis) in enumerate(rows)
        for token, nudge in _nudges(search, hypothesis, favourites[row], rules).items()
    }
    where = torch.tensor(list(nudges), dtype=torch.long, device=scores.device)
    return scores.put_(where, scores.new_tensor(list(nudges.values())), accumulate=True)


def _nudges(
    search: _Search, hypothesis: Hypothesis, favourite: int, rules: TokenRules
) -> dict[int, float]:
    """One row's penalties and bonuses, by token. `favourite` is the model's own choice."""
    decoding, tokens = search.plan.decoding, hypothesis.tokens
    # Anywhere else a bonus would push an article out, or run two nouns together.
    about_to_name = bool(tokens and tokens[-1] in rules.links and rules.families[favourite])
    is_due = about_to_name and search.generated + 1 >= FIRST_BONUS_STEP
    nudges = dict(hypothesis.carried.bonuses) if is_due else {}
    nudges |= dict.fromkeys(rules.list_marks, -decoding.list_penalty)
    nudges |= dict.fromkeys(_relatives(tokens, rules), -decoding.repeat_penalty)
    if search.generated < decoding.min_tokens:
        nudges[rules.end] = -torch.inf
    return nudges
