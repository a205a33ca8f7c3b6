"""Training the hierarchical co-attention model."""

import logging
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lookhere.datasets import Question
from lookhere.errors import InvalidInput
from lookhere.scores.vqa_accuracy import accuracy
from lookhere_services.models.study.checkpoint import ANSWERER, Description
from lookhere_services.models.study.encoder import ImageEncoder
from lookhere_services.models.study.hiecoatt import (
    SPECIAL_WORDS,
    HieCoAtt,
    question_ids,
    question_words,
)
from lookhere_services.training.features import Split
from lookhere_services.training.settings import AnswererSettings
from lookhere_services.training.task import commonest

logger = logging.getLogger(__name__)

_QUESTIONS_AT_ONCE = 64


class _Example(NamedTuple):
    image: int
    words: list[str]
    answer: str
    question: Question

    @property
    def kind(self) -> str:
        return self.question.question_type or " ".join(self.words[:2])


class AnswererTask:
    selected_by = "accuracy"
    patience: int | None = 5

    def __init__(self, train: Split, settings: AnswererSettings, encoder: ImageEncoder) -> None:
        self._all = _examples(train)
        answers = commonest((each.answer for each in self._all), settings.answers)
        self._classes = {answer: index for index, answer in enumerate(answers)}
        self._kept = [each for each in self._all if each.answer in self._classes]
        vocabulary = [*SPECIAL_WORDS, *commonest(w for each in self._kept for w in each.words)]
        counts = len(self._kept), len(self._all), len(vocabulary)
        logger.info("%d of %d questions, %d words", *counts)
        self._ids = {word: index for index, word in enumerate(vocabulary)}
        self._train, self._hardware = train, encoder.hardware
        sizes = {"words": len(vocabulary), "answers": len(answers), "width": settings.hidden}
        sizes["channels"] = encoder.spec.channels
        self.network: nn.Module = HieCoAtt(**sizes, dropout=settings.dropout)
        self.network.to(self._hardware.device)
        self.description = Description(ANSWERER, sizes, encoder.spec, vocabulary, answers)
        self.optimiser: torch.optim.Optimizer = torch.optim.RMSprop(
            self.network.parameters(), settings.learning_rate, alpha=0.99
        )
        self.examples = len(self._kept)

    def loss(self, batch: Sequence[int]) -> tuple[Tensor, Tensor]:
        chosen = [self._kept[index] for index in batch]
        logits = self._logits(self._train, chosen, self._hardware.dtype).float()
        wanted = torch.tensor([self._classes[each.answer] for each in chosen], device=logits.device)
        return F.cross_entropy(logits, wanted), logits.argmax(1) == wanted

    def scores(self, split: Split) -> dict[str, float]:
        """Over every question, so one whose answer is not among the classes is a miss."""
        examples, predicted = _examples(split), []
        for start in range(0, len(examples), _QUESTIONS_AT_ONCE):
            part = examples[start : start + _QUESTIONS_AT_ONCE]
            predicted += self._logits(split, part, torch.float32).argmax(1).tolist()
        return {"accuracy": _accuracy([self.description.answers[i] for i in predicted], examples)}

    def baselines(self, split: Split) -> dict[str, float]:
        seen = defaultdict(list)
        for example in self._all:
            seen[example.kind].append(example.answer)
        guesses = {kind: commonest(answers)[0] for kind, answers in seen.items()}
        examples = _examples(split)
        guessed = [guesses.get(each.kind, self.description.answers[0]) for each in examples]
        return {"commonest answer of each question type": _accuracy(guessed, examples)}

    def _logits(self, split: Split, examples: Sequence[_Example], dtype: torch.dtype) -> Tensor:
        features = split.features([each.image for each in examples])
        questions = question_ids([each.words for each in examples], self._ids)
        device = self._hardware.device
        logits: Tensor = self.network(features.to(device, dtype), questions.to(device)).logits
        return logits


def _examples(split: Split) -> list[_Example]:
    examples = [
        _Example(position, words, question.answer, question)
        for position, sample in enumerate(split.samples)
        for question in sample.questions
        if question.answer and (words := question_words(question.text))
    ]
    if not examples:
        raise InvalidInput("data", "has no question with an answer")
    return examples


def _accuracy(predictions: Sequence[str], examples: Sequence[_Example]) -> float:
    return 100 * statistics.fmean(
        accuracy(prediction, each.answer, each.question.answers)
        for prediction, each in zip(predictions, examples, strict=True)
    )
