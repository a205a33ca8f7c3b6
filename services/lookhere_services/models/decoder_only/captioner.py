"""A decoder-only model as a captioner."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from lookhere.limits import LIMITS
from lookhere.options import LONGEST_TEXT, Decoding, Steering
from lookhere.policies import FORCING_KINDS, NAMED, Policy
from lookhere.results import Caption
from lookhere.targets import Target
from lookhere_services.decoding.captions import Decoder
from lookhere_services.decoding.opening import Subject, write
from lookhere_services.decoding.proposing import Proposer, checked_writing, propose
from lookhere_services.decoding.rows import STOP_AT_A_REPEAT, Row, StepperFor
from lookhere_services.decoding.texts import Texts, score_texts
from lookhere_services.english import article_for
from lookhere_services.hardware import Hardware
from lookhere_services.model import CaptionerItem, Features, Identity, Scoring, Writing, run_by_kind
from lookhere_services.models.decoder_only.forcing import (
    ForcedStepper,
    NamingStepper,
    in_batches,
    row_of,
)
from lookhere_services.models.decoder_only.heads import HeadFit
from lookhere_services.models.decoder_only.network import Network

# For a target with no instruction: what is asked, and how the reply is begun.
INSTRUCTION, LEAD_IN = "Describe the image briefly.", "A close-up of"
# Cells are large, so a thing's region takes in its neighbours, and the model says "a group of".
ONE_THING_LEAD_IN = "A photo of a single"
_ONE_THING_GAIN = 1.4  # on the image's share of attention
_POLICY = Policy("unlimited")
_STEERING = Steering(carry=0, damping=0)
# In a longer text, words rightly come again, so there is no penalty.
_DECODING = Decoding(max_tokens=128, repeat_penalty=0, list_penalty=0)


class _Instructed(NamedTuple):
    """Its caption is the whole reply, and not just the first sentence."""

    row: Row[Features]


class _OneThing(NamedTuple):
    """Its lead-in has the article that its caption lacks."""

    row: Row[Features]


class DecoderOnlyCaptioner:
    def __init__(self, name: str, hardware: Hardware, differentiable: bool = False) -> None:
        self.encoder = network = Network.shared(name, hardware, differentiable)
        self._chat = chat = network.chat
        self._words = words = chat.vocabulary
        self._prompt, one_thing = (
            chat.turn("model", INSTRUCTION) + chat.reply("model", lead_in)
            for lead_in in (LEAD_IN, ONE_THING_LEAD_IN)
        )
        self._word_starts = words.mask(str.isalpha)
        self._one_thing_prompt = network.after_image + one_thing
        fit = HeadFit.stored(network, self._one_thing_prompt)
        self._stepper_for: StepperFor[Features] = (
            partial(NamingStepper, network, fit) if fit else partial(ForcedStepper, network)
        )
        split = partial(in_batches, network)
        self._replies = Decoder(self._stepper_for, words, network.grid, split=split)
        self._sentences = replace(self._replies, vocabulary=words.for_one_sentence())
        info = replace(
            network.info,
            revision=network.info.revision + (f"+heads.{fit.digest[:12]}" if fit else ""),
            policies=FORCING_KINDS,
            default_policy=str(_POLICY),
            limits=replace(LIMITS, max_tokens=LONGEST_TEXT),
            steering=_STEERING,
            decoding=_DECODING,
            abilities=("score", "instruct"),
            layers=network.layers,
            heads=network.heads,
        )
        self.identity = Identity.of(info, network.digest, hardware)

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        return self._words.nearest(words, count)

    def checker(self, image: Features) -> Callable[[CaptionerItem], Any]:
        return partial(self.checked, image)

    def run(self, batch: Sequence[Any]) -> list[Any]:
        def of_one_thing(items: list[_OneThing]) -> list[Caption]:
            return list(map(_with_article, self._sentences.best([item.row for item in items])))

        return run_by_kind(
            batch,
            {
                _Instructed: lambda items: self._replies.best([item.row for item in items]),
                _OneThing: of_one_thing,
                Subject: partial(write, self._sentences),
                Proposer: partial(propose, self._sentences),
                Texts: partial(score_texts, self._stepper_for),
            },
        )

    def checked(self, image: Features, item: CaptionerItem) -> Any:
        if isinstance(item, Scoring):
            return self._texts(image, item)
        target = item if isinstance(item, Target) else item.target
        row = self._row(image, target)
        if target.decoding.instruction.strip():
            return _Instructed(row)
        if isinstance(item, Writing) and item.names:
            return checked_writing(item, replace(row, stop=None), self._sentences)
        is_own_sentence = row.stop is not None and not row.prefix  # forced, and not dictated
        if not (target.thing and is_own_sentence):
            return Subject(row)
        row = replace(
            row,
            prompt=self._one_thing_prompt,
            first=self._word_starts,  # not as in "single-engine"
            damping=1 - _ONE_THING_GAIN * (1 - row.damping),
            max_tokens=max(row.max_tokens - 1, 1),
        )
        return _OneThing(row)

    def _row(self, image: Features, target: Target) -> Row[Features]:
        prompt, decoding = self._prompt, target.decoding
        if instruction := decoding.instruction.strip():
            prompt = self._chat.turn("decoding.instruction", instruction)
        policy = target.parsed_policy
        if policy is None or policy == NAMED:
            policy = _POLICY
        row = row_of(self.encoder, image, target, policy, prompt)
        if instruction:
            return replace(row, prefix=self._chat.reply("decoding.prefix", decoding.prefix))
        # Another kind of map is asked for in order to see what it does, and a length is to be kept.
        if row.maps and target.steering.region_map == "object" and row.min_tokens == 1:
            # A forced sentence with nothing more to say would list its things again without end.
            return replace(row, stop=STOP_AT_A_REPEAT)
        return row

    def _texts(self, image: Features, scoring: Scoring) -> Texts[Features]:
        target = scoring.target
        if scoring.names:  # a name follows the usual lead-in, whatever else was asked for
            target = replace(target, decoding=replace(target.decoding, instruction="", prefix=""))
        row = self._row(image, target)
        opens_reply = target.decoding.instruction.strip() and not row.prefix
        return Texts.of(scoring, row, self._chat.reply if opens_reply else self._words.spoken)


def _with_article(caption: Caption) -> Caption:
    """It looked where its noun did."""
    article = article_for(caption.text)
    words = (*(replace(first, word=article) for first in caption.words[:1]), *caption.words)
    others = tuple(map(_with_article, caption.alternatives))
    return replace(caption, text=f"{article} {caption.text}", words=words, alternatives=others)
