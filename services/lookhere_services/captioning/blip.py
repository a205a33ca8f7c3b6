"""BLIP as a captioner."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lookhere.policies import DEFAULT_POLICY, POLICY_KINDS
from lookhere.results import Caption, ModelInfo
from lookhere.targets import Target
from lookhere_services.blip.engine import BlipEngine
from lookhere_services.blip.memories import Memories
from lookhere_services.blip.text import TextStack, WordHead
from lookhere_services.captioning.decoding import Stepper
from lookhere_services.captioning.forcing import ForcedAttention
from lookhere_services.captioning.objects import ObjectFinder
from lookhere_services.captioning.steered import Row, SteeredCaptioner
from lookhere_services.captioning.vocabulary import Vocabulary
from lookhere_services.hardware import Hardware
from lookhere_services.runtime.features import Features

# BLIP was tuned with it. Without, captions open with "there is" or with junk such as "arafed".
PROMPT = "a picture of"


class BlipCaptioner(BlipEngine[Target, Caption], SteeredCaptioner):
    def __init__(self, name: str, hardware: Hardware) -> None:
        super().__init__(name, "BlipForConditionalGeneration", hardware)
        config = self.checkpoint.config["text_config"]
        self.stack = TextStack(self.checkpoint, "text_decoder.bert", self.vision.side**2)
        self.head = WordHead(self.checkpoint, self.stack.words)
        self.vocabulary = Vocabulary(self.checkpoint.tokenizer(), self.stack.words)
        self.rules = self.vocabulary.rules(config.get("sep_token_id", 102))
        self.prompt = [config.get("bos_token_id", 30522), *self.vocabulary.encode(PROMPT)]
        self._memories = Memories(self.stack)

    def info(self) -> ModelInfo:
        return self.describe(policies=POLICY_KINDS, default_policy=DEFAULT_POLICY)

    def object_finder(self, image: Features) -> ObjectFinder:
        return ObjectFinder(image.values)

    def stepper(self, images: Sequence[Features], rows: Sequence[Row]) -> Stepper:
        attention = ForcedAttention([self._memories.of(image) for image in images], rows)
        return _BlipStepper(self, attention, rows)


class _BlipStepper:
    def __init__(
        self, model: BlipCaptioner, attention: ForcedAttention, rows: Sequence[Row]
    ) -> None:
        longest = max(len(row.plan.prefix) + row.plan.decoding.max_tokens for row in rows)
        self._model = model
        self._attention = attention
        self._cache = model.stack.new_cache(len(rows), len(model.prompt) + longest)
        self._device = model.hardware.device

    def step(
        self, tokens: Tensor | None, strengths: Sequence[float]
    ) -> tuple[Tensor, Tensor | None]:
        if tokens is None:
            read = torch.tensor([self._model.prompt] * len(strengths), device=self._device)
        else:
            read = tokens[:, None]
        self._attention.start_step(strengths)
        states = self._model.stack.decode(read, self._cache, self._attention)
        return self._model.head(states), self._attention.applied()

    def keep(self, rows: Sequence[int]) -> None:
        self._cache.keep(torch.tensor(rows, device=self._device))
        self._attention.keep(rows)
