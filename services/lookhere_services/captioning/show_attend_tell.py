"""Show, Attend and Tell as a captioner."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor

from lookhere.policies import DEFAULT_POLICY, POLICY_KINDS
from lookhere.regions import Cells
from lookhere.results import Caption, ModelInfo
from lookhere.targets import Target
from lookhere.text import caption_words
from lookhere_services.captioning.decoding import Stepper
from lookhere_services.captioning.steered import Row, SteeredCaptioner
from lookhere_services.captioning.vocabulary import Vocabulary
from lookhere_services.hardware import Hardware
from lookhere_services.runtime.features import Features
from lookhere_services.study.checkpoint import CAPTIONER
from lookhere_services.study.engine import StudyEngine
from lookhere_services.study.show_attend_tell import (
    END,
    START,
    Forcing,
    Scene,
    ShowAttendTell,
    State,
)


class WholeWords(Vocabulary):
    """A vocabulary whose pieces are the words of the training captions."""

    def __init__(self, words: Sequence[str], embeddings: Tensor) -> None:
        ids = {word: index for index, word in enumerate([*words, "[UNK]"])}
        tokenizer = Tokenizer(models.WordLevel(ids, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        super().__init__(tokenizer, embeddings.detach())

    def encode(self, text: str, framed: bool = False) -> list[int]:
        return super().encode(" ".join(caption_words(text)))


class ShowAttendTellCaptioner(StudyEngine[Target, Caption], SteeredCaptioner):
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        self.network = self.load(folder, CAPTIONER, ShowAttendTell, hardware)
        self.vocabulary = WholeWords(self.description.vocabulary, self.network.embed.weight)
        self.rules = self.vocabulary.rules(END)

    def info(self) -> ModelInfo:
        return self.describe(policies=POLICY_KINDS, default_policy=DEFAULT_POLICY)

    def stepper(self, images: Sequence[Features], rows: Sequence[Row]) -> Stepper:
        features = torch.stack([image.values for image in images])
        return ShowAttendTellStepper(self.network, features, rows)


class ShowAttendTellStepper:
    """`features` is (images, cells, channels)."""

    def __init__(self, network: ShowAttendTell, features: Tensor, rows: Sequence[Row]) -> None:
        self._network = network
        self._records = any(row.records_attention for row in rows)
        features = features.to(network.scale)
        self._scene, self._state = network.look(features)

        def table(grids: list[Cells | None]) -> Tensor:
            flat = [np.ones(features.shape[1]) if each is None else each.ravel() for each in grids]
            return torch.from_numpy(np.stack(flat)).to(features)

        self._select([row.image for row in rows])
        self._maps = table([row.weights for row in rows])
        avoids = any(row.allowed is not None for row in rows)
        self._allowed = table([row.allowed for row in rows]) if avoids else None

    def step(
        self, tokens: Tensor | None, strengths: Sequence[float]
    ) -> tuple[Tensor, Tensor | None]:
        if tokens is None:
            tokens = torch.full((len(strengths),), START, device=self._maps.device)
        forcing = Forcing(self._maps, self._maps.new_tensor(strengths)[:, None], self._allowed)
        step = self._network.step(self._scene, self._state, tokens, forcing)
        self._state = step.state
        scores = self._network.logits(step.output).log_softmax(-1)
        return scores, step.attention if self._records else None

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
