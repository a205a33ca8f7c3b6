"""Training Show, Attend and Tell."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lookhere.errors import InvalidInput
from lookhere.scores.fluency import ORDERS, Corpus, References, bleu
from lookhere.text import caption_words
from lookhere_services.decoding.rows import Row
from lookhere_services.decoding.search import decode
from lookhere_services.models.study.checkpoint import CAPTIONER, Description
from lookhere_services.models.study.encoder import ImageEncoder
from lookhere_services.models.study.served import ShowAttendTellStepper, WholeWords
from lookhere_services.models.study.show_attend_tell import (
    END,
    MAX_STEPS,
    PAD,
    SPECIAL_WORDS,
    START,
    ShowAttendTell,
)
from lookhere_services.training.features import Split
from lookhere_services.training.settings import CaptionerSettings
from lookhere_services.training.task import commonest

logger = logging.getLogger(__name__)

_CAPTIONS_AT_ONCE = 64


class CaptionerTask:
    selected_by = "BLEU-4"
    patience: int | None = None

    def __init__(self, train: Split, settings: CaptionerSettings, encoder: ImageEncoder) -> None:
        pairs = [
            (position, caption_words(text))
            for position, sample in enumerate(train.samples)
            for text in sample.captions
        ]
        short = [(position, words) for position, words in pairs if 0 < len(words) < MAX_STEPS]
        known = set(commonest((word for _, words in short for word in words), settings.vocabulary))
        kept = [(position, words) for position, words in short if known.issuperset(words)]
        if not kept:
            raise InvalidInput("data", "has no caption of at most 15 words, all in the vocabulary")
        vocabulary = [*SPECIAL_WORDS, *commonest(word for _, words in kept for word in words)]
        logger.info("%d of %d captions, %d words", len(kept), len(pairs), len(vocabulary))
        ids = {word: index for index, word in enumerate(vocabulary)}
        padded = ([*map(ids.get, words), END, *[PAD] * MAX_STEPS][:MAX_STEPS] for _, words in kept)
        self._captions = torch.tensor(list(padded))
        self._images = [position for position, _ in kept]
        self._train, self._hardware, self._coverage = train, encoder.hardware, settings.coverage
        sizes = {name: getattr(settings, name) for name in ("embedding", "hidden", "attention")}
        sizes |= {"words": len(vocabulary), "channels": encoder.spec.channels}
        self._network = ShowAttendTell(**sizes, dropout=settings.dropout).to(self._hardware.device)
        self.network: nn.Module = self._network
        self.description = Description(CAPTIONER, sizes, encoder.spec, vocabulary)
        self.optimiser: torch.optim.Optimizer = torch.optim.Adam(
            self.network.parameters(), settings.learning_rate, fused=True
        )
        self.examples = len(kept)

    def loss(self, batch: Sequence[int]) -> tuple[Tensor, Tensor]:
        device = self._hardware.device
        features = self._train.features([self._images[example] for example in batch])
        captions = self._captions[list(batch)].to(device)
        return self._network.loss(
            features.to(device, self._hardware.dtype), captions, self._coverage
        )

    def scores(self, split: Split) -> dict[str, float]:
        """Corpus BLEU of greedy captions, decoded by the loop that serves them."""
        vocabulary = WholeWords(self.description.vocabulary, self._network.embed.weight)
        described = [at for at, sample in enumerate(split.samples) if sample.captions]
        if not described:
            raise InvalidInput("data", "the images to score on have no captions")
        corpus, counts = Corpus(), []
        for start in range(0, len(described), _CAPTIONS_AT_ONCE):
            part = described[start : start + _CAPTIONS_AT_ONCE]
            rows = [Row(image, (START,), max_tokens=MAX_STEPS) for image in split.features(part)]
            found = decode(ShowAttendTellStepper(self._network, rows), rows, vocabulary)
            for at, [best] in zip(part, found, strict=True):
                text = vocabulary.text(best.said)
                counts.append(References(split.samples[at].captions, corpus).bleu_counts(text))
        sums = np.array(counts, dtype=np.float64).sum(0)
        return {f"BLEU-{n}": 100 * float(bleu(sums, n)) for n in range(1, ORDERS + 1)}

    def baselines(self, split: Split) -> dict[str, float]:
        return {}
