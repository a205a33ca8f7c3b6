"""Decoding BLIP's answers from encoded questions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere_services.blip.checkpoint import Checkpoint
from lookhere_services.blip.text import TextStack, WordHead

_MAX_TOKENS = 20
# A first piece this unlikely opens noise, not another answer.
_LEAST_LIKELY = math.log(1e-3)


@dataclass
class Draft:
    question: int
    tokens: list[int] = field(default_factory=list)
    log_probability: float = 0


class AnswerDecoder:
    """The answer is the greedy one. Alternatives are greedy from the next best first pieces."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.config["text_config"]
        self.start: int = config.get("bos_token_id", 30522)
        self.end: int = config.get("sep_token_id", 102)
        self.stack = TextStack(checkpoint, "text_decoder.bert", source_tokens=64)
        self.head = WordHead(checkpoint, self.stack.words)

    def __call__(
        self, states: Tensor, is_word: Tensor, counts: Sequence[int], banned: Tensor
    ) -> list[list[Draft]]:
        """Up to `counts[i]` answers for question i of `states` (questions, tokens, width)."""
        memory = self.stack.project(states)
        cache = self.stack.new_cache(len(states), _MAX_TOKENS)
        live = [Draft(question) for question in range(len(states))]

        def step(tokens: list[int]) -> Tensor:
            questions = torch.tensor([draft.question for draft in live], device=states.device)
            mask = is_word[questions, None, None]

            def cross(layer: int, queries: Tensor) -> Tensor:
                keys, values = memory[layer][:, questions]
                context = F.scaled_dot_product_attention(
                    queries.transpose(1, 2), keys, values, mask
                )
                return context.transpose(1, 2)

            read = torch.tensor(tokens, device=states.device)[:, None]
            scores = self.head(self.stack.decode(read, cache, cross))
            return scores.index_fill_(1, banned, -torch.inf)

        first = step([self.start] * len(live))
        first[:, self.end] = -torch.inf  # an empty answer is none
        answers = [
            [
                Draft(question, [token], score)
                for rank, (score, token) in enumerate(zip(scores, tokens, strict=True))
                if rank == 0 or (rank < counts[question] and score > _LEAST_LIKELY)
            ]
            for question, (scores, tokens) in enumerate(_best(first, max(counts)))
        ]
        live = [draft for drafts in answers for draft in drafts]
        rows = [draft.question for draft in live]
        while live and cache.length < _MAX_TOKENS:
            cache.keep(torch.tensor(rows, device=states.device))
            choices = _best(step([draft.tokens[-1] for draft in live]), 1)
            rows = []
            for row, (draft, ([score], [token])) in enumerate(zip(live, choices, strict=True)):
                draft.log_probability += score
                if token != self.end:
                    draft.tokens.append(token)
                    rows.append(row)
            live = [live[row] for row in rows]
        return answers


def _best(scores: Tensor, count: int) -> list[tuple[list[float], list[int]]]:
    values, tokens = scores.topk(count)
    return list(zip(values.tolist(), tokens.tolist(), strict=True))
