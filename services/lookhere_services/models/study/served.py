"""The study's two models as a captioner and an answerer. The encoder computes in the chosen
precision; the small networks after it, in fp32.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor, nn

from lookhere.errors import InvalidInput
from lookhere.policies import FORCING_ALONE, FORCING_KINDS
from lookhere.queries import Query
from lookhere.regions import AttentionMap
from lookhere.results import LEVELS, Alternative, Answer
from lookhere.targets import Target
from lookhere.text import caption_words
from lookhere_services.decoding.captions import Decoder
from lookhere_services.decoding.opening import Subject, write
from lookhere_services.decoding.proposing import Proposer, checked_writing, propose
from lookhere_services.decoding.rows import Aim, Row, Step, allowed_table, map_table
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.hardware import Hardware
from lookhere_services.legibility import check_english
from lookhere_services.model import (
    CaptionerItem,
    Features,
    Identity,
    Writing,
    basic_info,
    pause,
    run_by_kind,
)
from lookhere_services.models.study.checkpoint import ANSWERER, CAPTIONER, StudyCheckpoint, unpacked
from lookhere_services.models.study.encoder import ImageEncoder
from lookhere_services.models.study.hiecoatt import HieCoAtt, question_ids, question_words
from lookhere_services.models.study.show_attend_tell import (
    END,
    START,
    Forcing,
    Scene,
    ShowAttendTell,
    State,
)

Network = TypeVar("Network", bound=nn.Module)

_SAME_WORD = 0.38
_QUESTIONS_AT_ONCE = 32  # between two pauses


class _Loaded(Generic[Network]):
    def __init__(
        self, name: str, architecture: str, build: Callable[..., Network], hardware: Hardware
    ) -> None:
        folder = Path(name).expanduser()
        checkpoint = StudyCheckpoint(folder, architecture)
        self.description, self.digest = checkpoint.description, checkpoint.digest
        spec = self.description.encoder
        try:
            self.encoder = ImageEncoder(spec, unpacked(checkpoint.tensors, "encoder"), hardware)
            network = build(**self.description.sizes)
            network.load_state_dict(unpacked(checkpoint.tensors, "network"))
        except (RuntimeError, TypeError) as error:
            raise checkpoint.damaged(error) from error
        self.network = network.to(hardware.device).eval()
        self.info = basic_info(str(folder), self.digest, (spec.grid[0], spec.grid[1]), hardware)


class WholeWords(Vocabulary):
    """A vocabulary whose tokens are the words of the training captions."""

    def __init__(self, words: Sequence[str], embeddings: Tensor) -> None:
        ids = {word: index for index, word in enumerate([*words, "[UNK]"])}
        tokenizer = Tokenizer(models.WordLevel(ids, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        super().__init__(tokenizer, embeddings, [END])

    def encode(self, text: str, framed: bool = False) -> list[int]:
        return super().encode(" ".join(caption_words(text)))


class ShowAttendTellCaptioner:
    def __init__(self, name: str, hardware: Hardware) -> None:
        loaded = _Loaded(name, CAPTIONER, ShowAttendTell, hardware)
        info = replace(loaded.info, policies=FORCING_KINDS, default_policy=str(FORCING_ALONE))
        self.encoder, self.identity = loaded.encoder, Identity.of(info, loaded.digest, hardware)
        self._words = WholeWords(loaded.description.vocabulary, loaded.network.embed.weight)
        stepper_for = partial(ShowAttendTellStepper, loaded.network)
        self._decoder = Decoder(stepper_for, self._words, info.grid, _SAME_WORD)

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        return self._words.nearest(words, count)

    def checker(self, image: Features) -> Callable[[CaptionerItem], Any]:
        def check(item: CaptionerItem) -> Subject[Tensor] | Proposer[Tensor]:
            target = item if isinstance(item, Target) else item.target
            policy, frame = target.parsed_policy or FORCING_ALONE, (image.size, self._decoder.grid)
            row = Row.of(target, policy, image.values, (START,), self._words, frame)
            if isinstance(item, Writing) and item.names:
                return checked_writing(item, row, self._decoder)
            return Subject(row)

        return check

    def run(self, batch: Sequence[Any]) -> list[Any]:
        decoder = self._decoder
        return run_by_kind(
            batch, {Subject: partial(write, decoder), Proposer: partial(propose, decoder)}
        )


class ShowAttendTellStepper:
    """A row's source is its image's features, (cells, channels)."""

    def __init__(self, network: ShowAttendTell, rows: Sequence[Row[Tensor]]) -> None:
        self._network = network
        self._records = any(row.records_attention for row in rows)
        images = {id(row.source): row.source for row in rows}
        features = torch.stack(list(images.values())).to(network.scale)
        self._scene, self._state = network.look(features)
        self._select([list(images).index(id(row.source)) for row in rows])
        self._maps = map_table(rows, features.shape[1]).to(features)
        allowed = allowed_table(rows, features.shape[1])
        self._allowed = None if allowed is None else allowed.to(features)

    def prefill(self, tokens: Tensor, aim: Aim) -> Step:
        seen = []
        for at in range(tokens.shape[1]):
            pause()
            before, is_word = self._state, tokens[:, at, None].to(self._maps.device) >= 0
            step = self.step(tokens[:, at, None].clamp(min=0), Aim(*(a[:, at, None] for a in aim)))
            pairs = zip(self._state, before, strict=True)
            self._state = State(*(torch.where(is_word, new, old) for new, old in pairs))
            seen += [] if step.attention is None else [step.attention]
        return Step(step.log_probabilities, torch.cat(seen, dim=1) if seen else None)

    def step(self, tokens: Tensor, aim: Aim) -> Step:
        device = self._maps.device
        maps = self._maps.take_along_dim(aim.maps.to(device)[..., None], dim=1)[:, 0]
        forcing = Forcing(maps, aim.strengths.to(maps), self._allowed)
        step = self._network.step(self._scene, self._state, tokens[:, 0].to(device), forcing)
        self._state = step.state
        scores = self._network.logits(step.output).log_softmax(-1)
        return Step(scores, step.attention[:, None] if self._records else None)

    def keep(self, rows: Sequence[int]) -> None:
        index = self._select(rows)
        self._maps = self._maps[index]
        if self._allowed is not None:
            self._allowed = self._allowed[index]

    def _select(self, rows: Sequence[int]) -> Tensor:
        index = torch.tensor(rows, device=self._scene.keys.device)
        self._scene = Scene(*(part[index] for part in self._scene))
        self._state = State(*(part[index] for part in self._state))
        return index


class HieCoAttAnswerer:
    """Its three levels are the model's own."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        loaded = _Loaded(name, ANSWERER, HieCoAtt, hardware)
        info = replace(loaded.info, levels=LEVELS, answers=tuple(loaded.description.answers))
        self.encoder, self.identity = loaded.encoder, Identity.of(info, loaded.digest, hardware)
        self._network, self._device = loaded.network, hardware.device
        self._ids = {word: index for index, word in enumerate(loaded.description.vocabulary)}

    def checker(self, image: Features) -> Callable[[Query], tuple[Tensor, Query, list[str]]]:
        def check(query: Query) -> tuple[Tensor, Query, list[str]]:
            if query.checked:
                check_english(query.text, self._ids.__contains__)
            if not (words := question_words(query.text)):
                raise InvalidInput("text", "the question is empty: it has no word")
            return image.values, query, words

        return check

    def run(self, batch: Sequence[tuple[Tensor, Query, list[str]]]) -> list[Answer]:
        answers = []
        for start in range(0, len(batch), _QUESTIONS_AT_ONCE):
            pause()
            answers += self._answer(batch[start : start + _QUESTIONS_AT_ONCE])
        return answers

    def _answer(self, batch: Sequence[tuple[Tensor, Query, list[str]]]) -> list[Answer]:
        features, queries, questions = zip(*batch, strict=True)
        ids = question_ids(questions, self._ids).to(self._device)
        prediction = self._network(torch.stack(features).to(self._device).float(), ids)
        return list(map(self._present, queries, questions, *(part.cpu() for part in prediction)))

    def _present(
        self, query: Query, words: list[str], logits: Tensor, on_image: Tensor, on_words: Tensor
    ) -> Answer:
        info = self.identity.info
        chances, ids = logits.softmax(0).topk(min(1 + query.alternatives, len(logits)))
        names = [info.answers[index] for index in ids.tolist()]
        best, *others = map(Alternative, names, chances.tolist())
        maps = (AttentionMap(cells.view(info.grid).numpy()) for cells in on_image)
        weights = map(tuple, on_words[:, : len(words)].tolist())
        return Answer(
            best.text,
            best.confidence,
            dict(zip(LEVELS, maps, strict=True)),
            tuple(others),
            tuple(words),
            dict(zip(LEVELS, weights, strict=True)),
        )
