"""Training Show, Attend and Tell."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lookhere.errors import InvalidInput
from lookhere.policies import SELF_ATTENDING
from lookhere.scores.fluency import ORDERS, Corpus, References, bleu
from lookhere.targets import THESIS_DECODING
from lookhere.text import caption_words
from lookhere_services.captioning.decoding import Plan, decode
from lookhere_services.captioning.show_attend_tell import ShowAttendTellStepper, WholeWords
from lookhere_services.captioning.steered import Row
from lookhere_services.study.checkpoint import CAPTIONER, Description
from lookhere_services.study.encoder import ImageEncoder
from lookhere_services.study.show_attend_tell import (
    END,
    MAX_STEPS,
    PAD,
    SPECIAL_WORDS,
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
        rules, plan = vocabulary.rules(END), Plan(SELF_ATTENDING, (), THESIS_DECODING)
        described = [at for at, sample in enumerate(split.samples) if sample.captions]
        if not described:
            raise InvalidInput("data", "the images to score on have no captions")
        corpus, counts = Corpus(), []
        for start in range(0, len(described), _CAPTIONS_AT_ONCE):
            part = described[start : start + _CAPTIONS_AT_ONCE]
            rows = [Row(image, plan, None, None, False) for image in range(len(part))]
            stepper = ShowAttendTellStepper(self._network, split.features(part), rows)
            for at, [best] in zip(part, decode(stepper, [plan] * len(part), rules), strict=True):
                text = vocabulary.text(best.tokens[:-1] if best.ended else best.tokens)
                counts.append(References(split.samples[at].captions, corpus).bleu_counts(text))
        sums = np.array(counts, dtype=np.float64).sum(0)
        return {f"BLEU-{n}": 100 * float(bleu(sums, n)) for n in range(1, ORDERS + 1)}

    def baselines(self, split: Split) -> dict[str, float]:
        return {}
