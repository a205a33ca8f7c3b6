"""Hierarchical co-attention (Lu et al.), as the study built it. See docs/training.md."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lookhere.text import basic

SPECIAL_WORDS = ("[PAD]", "[UNKNOWN]")
PAD, UNKNOWN = range(2)
MAX_WORDS = 22


def question_words(text: str) -> list[str]:
    return basic(text)[:MAX_WORDS]


def question_ids(questions: Sequence[Sequence[str]], ids: Mapping[str, int]) -> Tensor:
    """(questions, words), padded to the longest. Padding changes no result."""
    rows = [torch.tensor([ids.get(word, UNKNOWN) for word in words]) for words in questions]
    return pad_sequence(rows, batch_first=True, padding_value=PAD)


class Prediction(NamedTuple):
    logits: Tensor  # (questions, answers)
    on_image: Tensor  # (questions, levels, cells)
    on_words: Tensor  # (questions, levels, words)


class CoAttention(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.affinity = nn.Linear(width, width)
        self.image = nn.Linear(width, width)
        self.question = nn.Linear(width, width)
        self.image_score = nn.Linear(width, 1)
        self.word_score = nn.Linear(width, 1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, cells: Tensor, words: Tensor, is_word: Tensor) -> tuple[Tensor, ...]:
        """The level's summary u, its attention over the cells, and over the words."""
        affinity = (words @ self.affinity(cells).mT).tanh()  # (questions, words, cells)
        image, question = self.image(cells), self.question(words)
        cell_scores = self.image_score(self.dropout((image + affinity.mT @ question).tanh()))
        word_scores = self.word_score(self.dropout((question + affinity @ image).tanh()))
        on_image = cell_scores.softmax(1)
        on_words = word_scores.masked_fill(~is_word, -torch.inf).softmax(1)
        summary = on_image.mT @ cells + on_words.mT @ words
        return summary[:, 0], on_image[..., 0], on_words[..., 0]


class HieCoAtt(nn.Module):
    def __init__(
        self, words: int, answers: int, channels: int = 512, width: int = 512, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.adapter = nn.Linear(channels, width)
        self.adapter_dropout = nn.Dropout(0.1)
        self.embed = nn.Embedding(words, width, padding_idx=PAD)
        self.grams = nn.ModuleList(nn.Conv1d(width, width, size) for size in (1, 2, 3))
        self.lstm = nn.LSTM(width, width, num_layers=2, dropout=dropout, batch_first=True)
        self.levels = nn.ModuleList(CoAttention(width, dropout) for _ in range(3))
        self.joins = nn.ModuleList(
            nn.Linear(inputs * width, outputs * width)
            for inputs, outputs in ((1, 1), (2, 1), (2, 2))
        )
        self.to_answers = nn.Linear(2 * width, answers)
        self.dropout = nn.Dropout(dropout)

    def forward(self, features: Tensor, questions: Tensor) -> Prediction:
        """`features` is (questions, cells, channels), and `questions` holds padded word ids."""
        is_word = (questions != PAD)[..., None]
        cells = self.adapter_dropout(self.adapter(features).tanh())
        words = self.dropout(self.embed(questions).tanh()) * is_word
        # Windows over words t, then t and t + 1, then t - 1 to t + 1.
        windows = zip(self.grams, ((0, 0), (0, 1), (1, 1)), strict=True)
        grams = torch.stack([gram(F.pad(words.mT, padding)) for gram, padding in windows])
        phrases = self.dropout(grams.amax(0).mT.tanh()) * is_word
        # cuDNN's autocast would run it in fp16 even when asked for bf16, and gradients underflow.
        with torch.autocast(phrases.device.type, enabled=False):
            states, _ = self.lstm(phrases.to(self.lstm.weight_ih_l0.dtype))
        sentence = self.dropout(states) * is_word
        joined: list[Tensor] = []
        on_image, on_words = [], []
        for level, join, read in zip(
            self.levels, self.joins, (words, phrases, sentence), strict=True
        ):
            summary, image_weights, word_weights = level(cells, read, is_word)
            joined = [join(self.dropout(torch.cat([summary, *joined], dim=1))).tanh()]
            on_image.append(image_weights)
            on_words.append(word_weights)
        logits = self.to_answers(self.dropout(joined[0]))
        return Prediction(logits, torch.stack(on_image, 1), torch.stack(on_words, 1))
