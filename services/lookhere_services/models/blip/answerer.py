"""BLIP as an answerer.

It has no word, phrase and question attention of its own. They are derived from depth: the
question encoder's early, middle and late thirds. A question with regions has that encoder's
cross-attention forced onto them; as in the captioner, the sinks keep their share.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lookhere.errors import InvalidInput, LimitExceeded
from lookhere.queries import Query
from lookhere.regions import AttentionMap, Cells
from lookhere.results import LEVELS, Alternative, Answer
from lookhere.targets import Target
from lookhere_services.decoding.rows import Aim, Row, Step
from lookhere_services.decoding.search import Hypothesis, decode
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.hardware import Hardware
from lookhere_services.legibility import check_english
from lookhere_services.model import Features, Identity, basic_info
from lookhere_services.models.blip.checkpoint import Checkpoint
from lookhere_services.models.blip.confidence import calibrated
from lookhere_services.models.blip.memory import ImageMemory, Memories, SharedAttention
from lookhere_services.models.blip.text import TextStack, WordHead
from lookhere_services.models.blip.vision import VisionEncoder

_MAX_TOKENS = 20
# A first piece this unlikely opens noise, not another answer.
_LEAST_LIKELY = math.log(1e-2)
# Questions are padded to the longest of their batch; this bounds questions x tokens.
_MAX_PADDED_TOKENS = 2048
_LEAST_MASS = 1e-9


class _Asked(NamedTuple):
    image: ImageMemory
    tokens: list[int]
    answers: int
    weights: Cells | None  # the map of its regions


class BlipAnswerer:
    def __init__(self, name: str, hardware: Hardware) -> None:
        checkpoint = Checkpoint(name, hardware)
        hardware, config = checkpoint.hardware, checkpoint.config["text_config"]
        self.encoder = VisionEncoder(checkpoint)
        self._reader = TextStack(checkpoint, "text_encoder", self.encoder.side**2)
        self._writer = TextStack(checkpoint, "text_decoder.bert", source_tokens=64)
        self._head = WordHead(checkpoint, self._writer.words)
        self._start: int = config.get("bos_token_id", 30522)
        ends = [config.get("sep_token_id", 102)]
        self._vocabulary = Vocabulary(checkpoint.tokenizer(), self._writer.words, ends)
        self._memories, self._digest = Memories(self._reader), checkpoint.digest
        info = basic_info(name, checkpoint.digest, self.encoder.grid, hardware, checkpoint.commit)
        info = replace(info, levels=LEVELS, abilities=("regions", "premises"))
        self.identity = Identity.of(info, checkpoint.features_digest, hardware)

    def checker(self, image: Features) -> Callable[[Query], _Asked]:
        memory = self._memories.of(image)

        def check(query: Query) -> _Asked:
            if query.checked:
                check_english(query.text, lambda word: len(self._vocabulary.encode(word)) == 1)
            frame = image.size, self.encoder.grid
            weights = Target(query.regions).weights(*frame, memory.find_object_on_host)
            return _Asked(memory, self._tokens(query.text), 1 + query.alternatives, weights)

        return check

    def run(self, batch: Sequence[_Asked]) -> list[Answer]:
        size = max(_MAX_PADDED_TOKENS // max(len(each.tokens) for each in batch), 1)
        parts = (batch[start : start + size] for start in range(0, len(batch), size))
        return [answer for part in parts for answer in self._answer(part)]

    def _tokens(self, question: str) -> list[int]:
        ids = self._vocabulary.encode(question, framed=True)
        if len(ids) == 2:
            raise InvalidInput("text", "the question is empty: it has no visible character")
        if len(ids) > (limit := len(self._reader.positions)):
            raise LimitExceeded("text", f"{len(ids)} tokens is over the model's limit of {limit}")
        return ids

    def _answer(self, batch: Sequence[_Asked]) -> list[Answer]:
        padded = pad_sequence([torch.tensor(each.tokens) for each in batch], True, -1)
        padded = padded.to(self._reader.words.device)
        is_word = padded >= 0
        recorder = _LevelRecorder(batch, is_word)
        states = self._reader.encode(padded.clamp(min=0), is_word, recorder)
        like = Row(None, (self._start,), max_tokens=_MAX_TOKENS, branching=_LEAST_LIKELY)
        rows = [replace(like, width=each.answers) for each in batch]
        stepper = _AnswerStepper(self._writer, self._head, states, is_word)
        found = decode(stepper, rows, self._vocabulary)
        maps = recorder.maps().unflatten(-1, self.encoder.grid).cpu()
        return list(map(self._present, batch, found, maps))

    def _present(self, asked: _Asked, found: list[Hypothesis], maps: Tensor) -> Answer:
        answers = [
            Alternative(self._vocabulary.text(each.said), math.exp(each.log_probability))
            for each in sorted(found, key=lambda each: -each.log_probability)
        ]
        best, *others = calibrated(answers, self._digest)
        return Answer(
            best.text,
            best.confidence,
            {level: AttentionMap(cells.numpy()) for level, cells in zip(LEVELS, maps, strict=True)},
            tuple(others),
            tuple(word for word, _ in self._vocabulary.words(asked.tokens[1:-1])),
        )


class _AnswerStepper:
    """Each row reads its own question's `states` (questions, tokens, width), and is not forced."""

    def __init__(self, stack: TextStack, head: WordHead, states: Tensor, is_word: Tensor) -> None:
        self._stack, self._head, self._is_word = stack, head, is_word
        self._layers = stack.project(states, states.dtype)
        self._cache = stack.new_cache(len(states))
        self._questions = torch.arange(len(states), device=states.device)

    def step(self, tokens: Tensor, aim: Aim) -> Step:
        states = self._stack.decode(tokens.to(self._questions.device), self._cache, self._attend)
        return Step(self._head(states), None)

    prefill = step

    def keep(self, rows: Sequence[int]) -> None:
        index = self._questions.new_tensor(rows)
        self._cache.keep(index)
        self._questions = self._questions[index]

    def _attend(self, layer: int, queries: Tensor) -> Tensor:
        keys, values = self._layers[layer][:, self._questions]
        mask = self._is_word[self._questions, None, None]
        context = F.scaled_dot_product_attention(queries.transpose(1, 2), keys, values, mask)
        return context.transpose(1, 2)


class _LevelRecorder:
    """Cross-attention that also tallies how much of each patch each question token takes in."""

    def __init__(self, batch: Sequence[_Asked], is_word: Tensor) -> None:
        images = [each.image for each in batch]
        self._attention = SharedAttention(images)
        self._layers = len(images[0].layers)
        self._sinks = torch.stack([image.sinks for image in images])
        self._is_word = is_word
        shape = (len(LEVELS), *is_word.shape, self._sinks.shape[1])
        self._flow = torch.zeros(shape, device=is_word.device)
        self._maps = {
            at: _off_sinks(each.weights, each.image.sinks)
            for at, each in enumerate(batch)
            if each.weights is not None
        }

    def __call__(self, layer: int, queries: Tensor) -> Tensor:
        weights = self._attention.scores(layer, queries).softmax(-1)
        for at, cells in self._maps.items():
            parked = weights[:, at] * self._sinks[at]
            weights[:, at] = parked + (1 - parked.sum(-1, keepdim=True)) * cells
        # Attention to a patch with a small value changes little, so weigh it by that norm.
        norms = self._attention.value_norms(layer)[:, :, None]
        self._flow[layer * len(LEVELS) // self._layers] += (weights * norms).sum(0)
        return self._attention.context(layer, weights)

    def maps(self) -> Tensor:
        """(questions, levels, cells), without sinks, each summing to 1."""
        hidden = self._sinks.clone()
        for at, cells in self._maps.items():
            hidden[at] &= cells == 0
        flow = (self._flow * self._is_word[..., None]).sum(2).masked_fill(hidden, 0)[..., 1:]
        flow = flow + torch.finfo(flow.dtype).tiny
        return (flow / flow.sum(-1, keepdim=True)).transpose(0, 1)


def _off_sinks(weights: Cells, sinks: Tensor) -> Tensor:
    """A map over the image's tokens. One that falls wholly on sinks is used as it is."""
    cells = F.pad(torch.from_numpy(weights).flatten(), (1, 0)).to(sinks.device, torch.float32)
    rest = cells * ~sinks
    return F.normalize(rest if rest.sum() > _LEAST_MASS else cells, p=1, dim=0)
