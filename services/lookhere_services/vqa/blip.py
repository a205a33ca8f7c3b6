"""BLIP as an answerer."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lookhere.errors import InvalidInput, LimitExceeded
from lookhere.queries import Query
from lookhere.regions import AttentionMap
from lookhere.results import LEVELS, Alternative, Answer, ModelInfo
from lookhere_services.blip.engine import BlipEngine
from lookhere_services.blip.memories import ImageMemory, Memories
from lookhere_services.blip.text import TextStack
from lookhere_services.blip.wordpieces import WordPieces
from lookhere_services.hardware import Hardware
from lookhere_services.runtime.engine import Work, fill_in
from lookhere_services.vqa.answers import AnswerDecoder, Draft
from lookhere_services.vqa.engine import AnswerEngine
from lookhere_services.vqa.levels import LevelRecorder

# Questions are padded to the longest of their batch; this bounds questions x tokens.
_MAX_PADDED_TOKENS = 2048


class BlipAnswerer(BlipEngine[Query, Answer], AnswerEngine):
    def __init__(self, name: str, hardware: Hardware) -> None:
        super().__init__(name, "BlipForQuestionAnswering", hardware)
        self._encoder = TextStack(self.checkpoint, "text_encoder", self.vision.side**2)
        self._decoder = AnswerDecoder(self.checkpoint)
        self._memories = Memories(self._encoder)
        self._pieces = WordPieces(self.checkpoint.tokenizer(), len(self._decoder.stack.words))
        self._banned = self._pieces.unspeakable(self._decoder.end).to(hardware.device)

    def info(self) -> ModelInfo:
        return self.describe(levels=LEVELS)

    def rows(self, item: Query) -> int:
        return 1 + item.alternatives

    @torch.inference_mode()
    def run(self, batch: Sequence[Work[Query]]) -> list[list[Answer | InvalidInput]]:
        memories = [self._memories.of(work.features) for work in batch]
        checked = [[self._tokenise(query) for query in work.items] for work in batch]
        asked = [
            (image, query, ids)
            for image, work in enumerate(batch)
            for query, ids in zip(work.items, checked[image], strict=True)
            if not isinstance(ids, InvalidInput)
        ]
        size = max(_MAX_PADDED_TOKENS // max((len(ids) for *_, ids in asked), default=1), 1)
        parts = (asked[start : start + size] for start in range(0, len(asked), size))
        return fill_in(checked, (each for part in parts for each in self._answer(memories, part)))

    def _tokenise(self, query: Query) -> list[int] | InvalidInput:
        ids = self._pieces.encode(query.text, framed=True)
        if len(ids) == 2:
            return InvalidInput("text", "the question is empty: it has no visible character")
        if len(ids) > (limit := len(self._encoder.positions)):
            return LimitExceeded("text", f"{len(ids)} tokens is over the model's limit of {limit}")
        return ids

    def _answer(
        self, memories: Sequence[ImageMemory], asked: Sequence[tuple[int, Query, list[int]]]
    ) -> list[Answer]:
        padded = pad_sequence([torch.tensor(ids) for *_, ids in asked], True, padding_value=-1)
        padded = padded.to(self.hardware.device)
        is_word = padded >= 0
        recorder = LevelRecorder(memories, [image for image, *_ in asked], is_word)
        states = self._encoder.encode(padded.clamp(min=0), is_word, recorder)
        counts = [self.rows(query) for _, query, _ in asked]
        drafts = self._decoder(states, is_word, counts, self._banned)
        maps = recorder.maps().unflatten(-1, self.grid).cpu()
        return [self._present(ids, drafts[row], maps[row]) for row, (*_, ids) in enumerate(asked)]

    def _present(self, question: list[int], drafts: list[Draft], maps: Tensor) -> Answer:
        best, *others = (
            Alternative(self._pieces.text(draft.tokens), math.exp(draft.log_probability))
            for draft in drafts
        )
        return Answer(
            best.text,
            best.confidence,
            {level: AttentionMap(cells.numpy()) for level, cells in zip(LEVELS, maps, strict=True)},
            tuple(sorted(others, key=lambda other: -other.confidence)),
            tuple(word for word, _ in self._pieces.words(question[1:-1])),
        )
