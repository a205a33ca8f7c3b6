"""Hierarchical co-attention as an answerer. Its three levels are the model's own."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from lookhere.errors import InvalidInput
from lookhere.queries import Query
from lookhere.regions import AttentionMap
from lookhere.results import LEVELS, Alternative, Answer, ModelInfo
from lookhere_services.hardware import Hardware
from lookhere_services.runtime.engine import Work, fill_in
from lookhere_services.study.checkpoint import ANSWERER
from lookhere_services.study.engine import StudyEngine
from lookhere_services.study.hiecoatt import HieCoAtt, question_ids, question_words
from lookhere_services.vqa.engine import AnswerEngine


class HieCoAttAnswerer(StudyEngine[Query, Answer], AnswerEngine):
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        self.network = self.load(folder, ANSWERER, HieCoAtt, hardware)
        self._ids = {word: index for index, word in enumerate(self.description.vocabulary)}

    def info(self) -> ModelInfo:
        return self.describe(levels=LEVELS, answers=tuple(self.description.answers))

    @torch.inference_mode()
    def run(self, batch: Sequence[Work[Query]]) -> list[list[Answer | InvalidInput]]:
        no_word = InvalidInput("text", "the question is empty: it has no word")
        checked = [
            [question_words(query.text) or no_word for query in work.items] for work in batch
        ]
        asked = [
            (work.features.values, query, words)
            for work, split in zip(batch, checked, strict=True)
            for query, words in zip(work.items, split, strict=True)
            if isinstance(words, list)
        ]
        if not asked:
            return fill_in(checked, ())
        features, queries, questions = zip(*asked, strict=True)
        device = self.hardware.device
        prediction = self.network(
            torch.stack(features).to(device).float(), question_ids(questions, self._ids).to(device)
        )
        parts = (part.cpu() for part in prediction)
        return fill_in(checked, map(self._present, queries, questions, *parts))

    def _present(
        self, query: Query, words: list[str], logits: Tensor, on_image: Tensor, on_words: Tensor
    ) -> Answer:
        chances, ids = logits.softmax(0).topk(min(1 + query.alternatives, len(logits)))
        names = [self.description.answers[index] for index in ids.tolist()]
        best, *others = map(Alternative, names, chances.tolist())
        maps = (AttentionMap(cells.view(self.grid).numpy()) for cells in on_image)
        weights = map(tuple, on_words[:, : len(words)].tolist())
        return Answer(
            best.text,
            best.confidence,
            dict(zip(LEVELS, maps, strict=True)),
            tuple(others),
            tuple(words),
            dict(zip(LEVELS, weights, strict=True)),
        )
