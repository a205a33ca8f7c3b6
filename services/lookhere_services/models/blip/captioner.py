"""BLIP as a captioner."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.policies import FORCING_ALONE, FORCING_KINDS, NAMED, POLICY_KINDS
from lookhere.regions import Box, Point
from lookhere.targets import Target, coverage
from lookhere_services.decoding.captions import Decoder
from lookhere_services.decoding.opening import Subject, write
from lookhere_services.decoding.proposing import Proposer, checked_writing, propose
from lookhere_services.decoding.rows import Row
from lookhere_services.decoding.texts import Texts, score_texts
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.hardware import Hardware
from lookhere_services.model import (
    CaptionerItem,
    Features,
    Identity,
    Naming,
    Writing,
    basic_info,
    run_by_kind,
)
from lookhere_services.models.blip.adapter import SHIPPED, Adapter, Focus
from lookhere_services.models.blip.checkpoint import Checkpoint
from lookhere_services.models.blip.memory import ImageMemory, Memories
from lookhere_services.models.blip.naming import Namer, NamesToScore
from lookhere_services.models.blip.stepper import ForcedStepper
from lookhere_services.models.blip.text import TextStack, WordHead
from lookhere_services.models.blip.vision import VisionEncoder

# BLIP was tuned with it. Without, captions open with "there is" or with junk such as "arafed".
PROMPT = "a picture of"
# In BLIP's embedding, synonyms have a higher cosine, and most other things a lower.
_SAME_WORD = 0.38


class BlipCaptioner:
    """With no `adapter` folder, it takes the shipped adapter if that is this checkpoint's."""

    def __init__(
        self,
        name: str,
        hardware: Hardware,
        adapter: Path | None = None,
        differentiable: bool = False,
    ) -> None:
        checkpoint = Checkpoint(name, hardware)
        hardware, config = checkpoint.hardware, checkpoint.config["text_config"]
        self.encoder = VisionEncoder(checkpoint)
        self.grid = self.encoder.grid
        cells = self.encoder.side**2
        self.stack = TextStack(checkpoint, "text_decoder.bert", cells, differentiable)
        self.head = WordHead(checkpoint, self.stack.words, differentiable)
        ends = [config.get("sep_token_id", 102)]
        self.vocabulary = Vocabulary(checkpoint.tokenizer(), self.stack.words, ends)
        self._prompt = (config.get("bos_token_id", 30522), *self.vocabulary.encode(PROMPT))
        stepper_for = partial(ForcedStepper, self.stack, self.head)
        self._decoder = Decoder(stepper_for, self.vocabulary, self.grid, _SAME_WORD)
        self._memories = Memories(self.stack)
        self._digest = checkpoint.digest
        self.namer: Namer | None = self.new_namer()
        info = basic_info(name, checkpoint.digest, self.grid, hardware, checkpoint.commit)
        info = replace(info, layers=len(self.stack.layers), heads=self.stack.heads)
        if self.namer.adapter.load(adapter or SHIPPED):
            revision = f"{info.revision}+namer.{self.namer.adapter.digest[:12]}"
            info = replace(info, revision=revision, abilities=("names", "score", "in-order"))
            info = replace(info, policies=POLICY_KINDS, default_policy=str(NAMED))
        elif adapter:
            raise InvalidInput("adapter", f"{adapter} was trained on other weights than {name}")
        else:
            self.namer = None
            info = replace(info, policies=FORCING_KINDS, default_policy=str(FORCING_ALONE))
            info = replace(info, abilities=("score",))
        info = replace(info, abilities=(*info.abilities, "merge-tokens"))
        self.identity = Identity.of(info, checkpoint.features_digest, hardware)

    def new_namer(self) -> Namer:
        """One with an untrained adapter."""
        stack, image_width = self.stack, self.encoder.positions.shape[-1]
        sizes = image_width, stack.words.shape[1], len(stack.layers), stack.heads
        adapter = Adapter(self._digest, *sizes, len(self._prompt) + 1).to(stack.words.device)
        return Namer(adapter, stack, self.head, self._decoder, self._prompt)

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        return self.vocabulary.nearest(words, count)

    def checker(self, image: Features) -> Callable[[CaptionerItem], Any]:
        return partial(self._checked, self._memories.of(image))

    def run(self, batch: Sequence[Any]) -> list[Any]:
        runners: dict[type, Callable[[list[Any]], Sequence[Any]]] = {
            Subject: partial(write, self._decoder),
            Proposer: partial(propose, self._decoder),
            Texts: partial(score_texts, self._decoder.stepper_for),
        }
        if self.namer:
            runners |= {Focus: self.namer, NamesToScore: self.namer.score}
        return run_by_kind(batch, runners)

    def _checked(self, image: ImageMemory, item: CaptionerItem) -> Any:
        if isinstance(item, Target):
            return Subject(self._row(image, item))
        target = item.target
        row = self._row(image, target)
        if isinstance(item, Writing):
            return checked_writing(item, row, self._decoder)
        if isinstance(item, Naming):
            assert target.thing
            return Focus.on(target.thing, image, self.grid, row.allowed)
        is_named = target.parsed_policy == NAMED and target.steering.allows_naming
        if self.namer and item.names and is_named and target.thing:
            texts = Texts.of(item, row, self.vocabulary.spoken, prompt_has_article=True)
            return NamesToScore(Focus.on(target.thing, image, self.grid, row.allowed), texts)
        return Texts.of(item, row, self.vocabulary.spoken)

    def _row(self, image: ImageMemory, target: Target) -> Row[ImageMemory]:
        frame, thing = (image.size, self.grid), target.thing
        policy = target.parsed_policy or FORCING_ALONE
        row_of = partial(Row.of, target, policy, image, self._prompt, self.vocabulary, frame)
        is_object = target.steering.region_map == "object" and isinstance(thing, Box | Point)
        if not (thing and is_object) or target.avoid:
            return row_of(image.find_object_on_host)
        # The map of one box or point is made on the device, so that a GPU need not wait.
        if not (row := row_of()).maps:
            return row
        weights = image.find_object(coverage(thing, *frame))
        return replace(row, maps=(weights / weights.sum(),))
