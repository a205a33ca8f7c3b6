"""A decoder-only model as a captioner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lookhere.english import article_for, with_article
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS
from lookhere.policies import FORCING_KINDS, Policy
from lookhere.results import Caption, TextScore
from lookhere.targets import LONGEST_TEXT, Decoding, Steering, Target
from lookhere_services.decoding.captions import Decoder, best_of
from lookhere_services.decoding.rows import Row, StepperFor, Tokens
from lookhere_services.decoding.scoring import score
from lookhere_services.hardware import Hardware
from lookhere_services.model import Features, Identity, Scoring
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
# In a longer text, words rightly come again, so there is no penalty. But a forced sentence that
# has run out of things to say lists them anew without end, so it is stopped at its first repeat.
_ONLY_AT_A_REPEAT = (-math.inf, -math.inf)
_DECODING = Decoding(max_tokens=128, repeat_penalty=0, list_penalty=0)


@dataclass(frozen=True, eq=False)
class _Wanted:
    row: Row[Features]
    candidates: int
    is_instructed: bool
    lacks_article: bool = False  # the lead-in has it


@dataclass(frozen=True, eq=False)
class _Texts:
    row: Row[Features]
    texts: tuple[str, ...]
    tokens: tuple[Tokens, ...]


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
        # By whether a row is instructed. If not, its caption is the reply's first sentence.
        self._decoders = {
            True: Decoder(self._stepper_for, words, network.grid),
            False: Decoder(self._stepper_for, words.for_one_sentence(), network.grid),
        }
        info = replace(
            network.info,
            revision=network.info.revision + (f"+heads.{fit.digest[:12]}" if fit else ""),
            policies=FORCING_KINDS,
            default_policy=str(_POLICY),
            limits=replace(LIMITS, max_tokens=LONGEST_TEXT),
            steering=_STEERING,
            decoding=_DECODING,
            abilities=("score", "instruct"),
        )
        self.identity = Identity.of(info, network.digest, hardware)

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        return self._words.nearest(words, count)

    def checker(self, image: Features) -> Callable[[Target | Scoring], _Wanted | _Texts]:
        return lambda item: (
            self.captioned(image, item) if isinstance(item, Target) else self._texts(image, item)
        )

    def run(self, batch: Sequence[_Wanted | _Texts]) -> list[Caption | tuple[TextScore, ...]]:
        results: dict[_Wanted | _Texts, Caption | tuple[TextScore, ...]] = {}
        captioned = [each for each in batch if isinstance(each, _Wanted)]
        for is_instructed, decoder in self._decoders.items():
            own = [each for each in captioned if each.is_instructed == is_instructed]
            parts = in_batches(self.encoder, [each.row for each in own])
            found = (ranked for rows in parts for ranked in decoder.captions(rows))
            for each, ranked in zip(own, found, strict=True):
                whole = list(map(_with_article, ranked)) if each.lacks_article else ranked
                results[each] = best_of(whole, each.candidates)
        scored = [each for each in batch if isinstance(each, _Texts)]
        results.update(zip(scored, self._scores(scored), strict=True))
        return [results[each] for each in batch]

    def captioned(self, image: Features, target: Target) -> _Wanted:
        wanted = self._wanted(image, target)
        row = wanted.row
        is_own_sentence = row.doubt is not None and not row.prefix  # forced, and not dictated
        if not (target.thing and is_own_sentence):
            return wanted
        row = replace(
            row,
            prompt=self._one_thing_prompt,
            first=self._word_starts,  # not as in "single-engine"
            damping=1 - _ONE_THING_GAIN * (1 - row.damping),
            max_tokens=max(row.max_tokens - 1, 1),
        )
        return replace(wanted, row=row, lacks_article=True)

    def _wanted(self, image: Features, target: Target) -> _Wanted:
        prompt, decoding = self._prompt, target.decoding
        if instruction := decoding.instruction.strip():
            prompt = self._chat.turn("decoding.instruction", instruction)
        row = row_of(self.encoder, image, target, target.parsed_policy or _POLICY, prompt)
        if instruction:
            row = replace(row, prefix=self._chat.reply("decoding.prefix", decoding.prefix))
        # Another kind of map is asked for in order to see what it does, and a length is to be kept.
        elif row.maps and target.steering.region_map == "object" and decoding.min_tokens == 1:
            row = replace(row, doubt=_ONLY_AT_A_REPEAT)
        return _Wanted(row, decoding.candidates, bool(instruction))

    def _texts(self, image: Features, scoring: Scoring) -> _Texts:
        target, tokens = scoring.target, []
        if scoring.names:  # a name follows the usual lead-in, whatever else was asked for
            target = replace(target, decoding=replace(target.decoding, instruction="", prefix=""))
        wanted = self._wanted(image, target)
        opens_reply = wanted.is_instructed and not wanted.row.prefix
        spoken = self._chat.reply if opens_reply else self._words.spoken
        for index, text in enumerate(scoring.texts):
            # Class names are often written as "traffic_light".
            field, text = f"texts[{index}]", text.replace("_", " ") if scoring.names else text
            if not text.strip():
                raise InvalidInput(field, "has no visible character")
            said = with_article(text.strip()) if scoring.names else text
            tokens.append(spoken(field, said))
        return _Texts(replace(wanted.row, records_attention=False), scoring.texts, tuple(tokens))

    def _scores(self, batch: Sequence[_Texts]) -> list[tuple[TextScore, ...]]:
        # The baseline does not depend on the region, so an image's targets share one.
        keys = [(each.row.source, each.row.prompt, each.row.prefix, each.tokens) for each in batch]
        blind = {key: (e.row.blinded(), e.tokens) for key, e in zip(keys, batch, strict=True)}
        baselines = dict(zip(blind, score(self._stepper_for, list(blind.values())), strict=True))
        found = score(self._stepper_for, [(each.row, each.tokens) for each in batch])
        return [
            tuple(map(TextScore, each.texts, own, baselines[key]))
            for each, key, own in zip(batch, keys, found, strict=True)
        ]


def _with_article(caption: Caption) -> Caption:
    """It looked where its noun did."""
    article = article_for(caption.text)
    words = (*(replace(first, word=article) for first in caption.words[:1]), *caption.words)
    return replace(caption, text=f"{article} {caption.text}", words=words)
