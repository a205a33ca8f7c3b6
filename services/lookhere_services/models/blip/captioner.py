"""BLIP as a captioner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lookhere.english import with_article
from lookhere.errors import InvalidInput
from lookhere.policies import FORCING_ALONE, FORCING_KINDS, NAMED, POLICY_KINDS, Policy
from lookhere.regions import Box, Mask, Point
from lookhere.results import Caption, TextScore
from lookhere.targets import Target, coverage
from lookhere_services.decoding.captions import Decoder
from lookhere_services.decoding.rows import Row, Tokens
from lookhere_services.decoding.scoring import score
from lookhere_services.decoding.vocabulary import Vocabulary
from lookhere_services.hardware import Hardware
from lookhere_services.model import Features, Identity, Scoring, basic_info
from lookhere_services.models.blip.adapter import SHIPPED, Adapter, Focus
from lookhere_services.models.blip.checkpoint import Checkpoint
from lookhere_services.models.blip.describing import Subject, describe
from lookhere_services.models.blip.memory import ImageMemory, Memories
from lookhere_services.models.blip.naming import Namer
from lookhere_services.models.blip.stepper import ForcedStepper
from lookhere_services.models.blip.text import TextStack, WordHead
from lookhere_services.models.blip.vision import VisionEncoder

# BLIP was tuned with it. Without, captions open with "there is" or with junk such as "arafed".
PROMPT = "a picture of"
# In BLIP's embedding, synonyms have a higher cosine, and most other things a lower.
_SAME_WORD = 0.38


@dataclass(frozen=True, eq=False)
class _Texts:
    """A checked `Scoring`. With a `focus`, the texts are names, which the adapter reads."""

    row: Row[ImageMemory]
    focus: Focus | None
    texts: tuple[str, ...]
    tokens: tuple[Tokens, ...]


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
        self.identity = Identity.of(info, checkpoint.features_digest, hardware)

    def new_namer(self) -> Namer:
        """One with an untrained adapter."""
        stack, image_width = self.stack, self.encoder.positions.shape[-1]
        sizes = image_width, stack.words.shape[1], len(stack.layers), stack.heads
        adapter = Adapter(self._digest, *sizes, len(self._prompt) + 1).to(stack.words.device)
        return Namer(adapter, stack, self.head, self._decoder, self._prompt)

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        return self.vocabulary.nearest(words, count)

    def checker(self, image: Features) -> Callable[[Target | Scoring], Subject | _Texts]:
        memory = self._memories.of(image)
        return lambda item: (
            self._subject(memory, item) if isinstance(item, Target) else self._texts(memory, item)
        )

    def run(self, batch: Sequence[Subject | _Texts]) -> list[Caption | tuple[TextScore, ...]]:
        subjects = [each for each in batch if isinstance(each, Subject)]
        captions = iter(describe(subjects, self._decoder, self.namer))
        scores = iter(self._scores([each for each in batch if isinstance(each, _Texts)]))
        return [next(captions) if isinstance(each, Subject) else next(scores) for each in batch]

    def _subject(self, image: ImageMemory, target: Target) -> Subject:
        policy = target.parsed_policy or FORCING_ALONE
        row = self._row(image, target, policy)
        # Another kind of map is asked for in order to see what that map does.
        is_named = policy == NAMED and target.steering.region_map == "object" and bool(row.maps)
        things = [each for each in target.regions if isinstance(each, Box | Point | Mask)]
        if target.in_order and not (is_named and things and len(things) == len(target.regions)):
            raise InvalidInput("in_order", "takes boxes, points and masks, under the named policy")
        focuses = [
            Focus.on(thing, image, self.grid, row.allowed)
            for thing in (things if is_named and (target.thing or target.in_order) else ())
        ]
        return Subject(row, target.decoding.candidates, is_named, tuple(focuses))

    def _row(self, image: ImageMemory, target: Target, policy: Policy) -> Row[ImageMemory]:
        frame, thing = (image.size, self.grid), target.thing
        row_of = partial(Row.of, target, policy, image, self._prompt, self.vocabulary, frame)
        is_object = target.steering.region_map == "object" and isinstance(thing, Box | Point)
        if not (thing and is_object) or target.avoid:
            return row_of(image.find_object_on_host)
        if not (row := row_of()).maps:
            return row
        weights = image.find_object(coverage(thing, *frame))
        return replace(row, maps=(weights / weights.sum(),))

    def _texts(self, image: ImageMemory, scoring: Scoring) -> _Texts:
        subject = self._subject(image, replace(scoring.target, in_order=False))
        focus = subject.focuses[0] if scoring.names and subject.focuses else None
        needs_article = scoring.names and not focus
        tokens = []
        for index, text in enumerate(scoring.texts):
            # Class names are often written as "traffic_light".
            field, text = f"texts[{index}]", text.replace("_", " ") if scoring.names else text
            if not self.vocabulary.spoken(field, text):
                raise InvalidInput(field, "has no visible character")
            said = with_article(text.strip()) if needs_article else text
            tokens.append(self.vocabulary.spoken(field, said))
        row = replace(subject.row, records_attention=False)
        return _Texts(row, focus, scoring.texts, tuple(tokens))

    def _scores(self, batch: Sequence[_Texts]) -> list[tuple[TextScore, ...]]:
        # The baseline does not depend on the region, so an image's targets share one.
        keys = [(each.row.source, each.row.prefix, each.tokens, not each.focus) for each in batch]
        blind = dict(zip(keys, batch, strict=True))
        baselines = dict(zip(blind, self._scored(list(blind.values()), blind=True), strict=True))
        return [
            tuple(map(TextScore, each.texts, found, baselines[key]))
            for each, key, found in zip(batch, keys, self._scored(batch), strict=True)
        ]

    def _scored(self, batch: Sequence[_Texts], blind: bool = False) -> list[list[float]]:
        names = [(each.focus, each.tokens) for each in batch if each.focus]
        as_names = iter(self.namer.score(names, blind) if self.namer else ())
        rows = [(e.row.blinded() if blind else e.row, e.tokens) for e in batch if not e.focus]
        as_captions = iter(score(self._decoder.stepper_for, rows))
        return [next(as_names if each.focus else as_captions) for each in batch]
