"""Which of the captioner's claims the evidence bears out.

The second look is blind to relations, so it judges only whether a thing is there, and where.
The relation rests on the captioner's likelihood, and on what kinds of thing can stand in it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lookhere_services.model import Name
from lookhere_services.pipeline.checking.attributes import confirms
from lookhere_services.pipeline.checking.evidence import Evidence
from lookhere_services.pipeline.checking.phrases import Claim
from lookhere_services.pipeline.second_look.nouns import Noun, Nouns

# A noun's least probability among all nouns, at the spot where it is likeliest.
_SEEN_INSIDE, _SEEN_BESIDE, _SEEN_AS_SCENE, _SEEN_CLEARLY = 0.03, 0.15, 0.03, 0.5
# Every spot on a person is seen mostly as that person, so clothes get little.
_SEEN_WITH_ITS_COLOUR = 0.008
_LEAST_BESIDE_OUTSIDE = 0.15  # what is seen far better outside a region is a neighbour's
# The captioner's least log-probability for a whole phrase, and for a verb that is to be said.
_LIKELY_DETAIL, _LIKELY_SETTING, _LIKELY_VERB = -6.0, -7.0, math.log(0.2)
_SURE_OF_KIND = 0.7

# Kinds, as the sections of nouns.txt name them.
_VESSELS = frozenset({"container", "tableware"})
_CONTENTS = frozenset({"food", "fruit", "vegetable", "dessert", "drink", "plant"})
_LIVING = frozenset({"person", "animal", "bird"})
_LARGE_THINGS = frozenset({"furniture", "appliance", "vehicle", "building", "structure"})
_PLACES = frozenset({"room", "place"})
_EVERYDAY_WORDS = {
    **{kind: kind for kind in ("person", "animal", "bird", "vehicle", "building", "plant")},
    **{kind: kind for kind in ("container", "bag", "hat", "shoe", "sign", "toy", "tool")},
    **dict.fromkeys(("food", "fruit", "vegetable", "dessert"), "food"),
    "furniture": "piece of furniture",
    "clothing": "piece of clothing",
}
_GOES_WITHOUT_SAYING = frozenset({"shirt", "clothes", "head", "face", "hair", "headlights"})


def plain_kind(guess: Name, evidence: Evidence, nouns: Nouns) -> str:
    """What sort of thing an unsure name is of, if that much is sure.

    It is if the second look sees that sort, or if the doubt is between such as a bus and a truck.
    """

    def kind_of(text: str) -> str:
        noun = nouns.find(text)
        return "" if noun is None else _EVERYDAY_WORDS.get(nouns[noun].kind, "")

    word = kind_of(guess.text)
    is_alike = np.array([_EVERYDAY_WORDS.get(noun.kind) == word for noun in nouns])
    named = guess.confidence or 0
    named += sum(other.confidence for other in guess.alternatives if kind_of(other.text) == word)
    if word == "person":  # the doubt is mostly between someone and what they wear
        for other in guess.alternatives:
            noun = nouns.find(other.text)
            named += other.confidence * (noun is not None and "wear" in nouns[noun].flags)
    return word if max(named, evidence.whole[is_alike].sum()) >= _SURE_OF_KIND else ""


class Judge:
    """For the claims about one thing. `thing` is None if its name is not among the nouns."""

    def __init__(self, nouns: Nouns, thing: int | None, evidence: Evidence, is_sure: bool) -> None:
        self._nouns, self._thing, self._evidence = nouns, thing, evidence
        self._subject = nouns[thing] if thing is not None and is_sure else Noun("")

    def details(self, claims: Sequence[Claim]) -> list[Claim]:
        """What the thing wears, holds, has or contains; the likeliest first."""
        passed = []
        for claim in self._news(claims, _LIKELY_DETAIL):
            if detail := self._as_detail(claim):
                detail = self._with_colour_checked(detail)
                is_idle = not detail.attribute and detail.words in _GOES_WITHOUT_SAYING
                if not is_idle and self._is_inside(detail):
                    passed.append(detail)
        return passed

    def settings(self, claims: Sequence[Claim]) -> list[Claim]:
        """Where the thing is; the likeliest first."""
        worded = (self._as_setting(claim) for claim in self._news(claims, _LIKELY_SETTING))
        return [setting for setting in worded if setting and self._is_outside(setting)]

    def _news(self, claims: Sequence[Claim], least: float) -> list[Claim]:
        """The likely ones. "A phone next to a smartphone" is most often one thing said twice."""
        likely = [claim for claim in claims if claim.log_probability >= least]
        if self._thing is not None:
            lineages, own = self._nouns.lineages, self._nouns.lineages[self._thing]
            likely = [c for c in likely if c.noun not in own and own[0] not in lineages[c.noun]]
        return sorted(likely, key=lambda claim: -claim.log_probability)

    def _as_detail(self, claim: Claim) -> Claim | None:
        """None unless such a thing can belong to the subject in that way."""
        noun, subject = self._nouns[claim.noun], self._subject
        link = claim.verb + claim.preposition
        if noun.flags & {"scene", "person"}:
            return None
        if "person" in subject.flags:
            if link in ("wearing", "in", "with") and "wear" in noun.flags and noun.kind != "bag":
                return replace(claim, verb="wearing", preposition="")
            can_be_held = noun.kind not in _LARGE_THINGS | _LIVING
            return claim if link in ("with", "holding", "carrying") and can_be_held else None
        if subject.kind in _VESSELS and noun.kind in _CONTENTS and link in ("of", "with"):
            is_one = claim.determiner in ("a", "an")  # not "a bowl of a salad"
            return replace(claim, preposition="with") if is_one else claim
        # A captioner says "with" of any neighbour. Only a part, or a load, belongs to the thing.
        is_load = subject.kind == "furniture" and noun.kind not in _LARGE_THINGS
        is_part = noun.kind == f"part of a {subject.kind}"
        return claim if link == "with" and (is_load or is_part) else None

    def _as_setting(self, claim: Claim) -> Claim | None:
        """None unless such a thing can place the subject in that way."""
        noun, subject = self._nouns[claim.noun], self._subject
        keeps_verb = subject.kind in _LIVING and claim.source[0].log_probability >= _LIKELY_VERB
        if noun.flags & {"wear", "part"} or claim.preposition in ("with", "of"):
            return None
        if not claim.preposition and not (keeps_verb and claim.verb == "riding"):
            return None
        # Only what is worn is on a person, and that is not beside them.
        if "person" in noun.flags and (claim.preposition == "on") != ("wear" in subject.flags):
            return None
        has_an_inside = "scene" in noun.flags or noun.kind in _VESSELS | {"vehicle", "building"}
        if claim.preposition == "in" and not has_an_inside:
            return None
        if noun.kind == "room" and claim.preposition in ("at", "on"):
            claim = replace(claim, preposition="in")
        return replace(claim, verb=claim.verb if keeps_verb else "", attribute="")

    def _with_colour_checked(self, detail: Claim) -> Claim:
        """The colour stays if the second look sees it where it sees the noun."""
        inside = self._evidence.inside
        spot = int(inside.nouns[:, detail.noun].argmax())
        is_seen = detail.attribute and confirms(inside.attributes[spot], detail.attribute)
        return detail if is_seen else replace(detail, attribute="")

    def _is_inside(self, detail: Claim) -> bool:
        seen = self._evidence.inside.best(detail.noun)
        least = (
            _SEEN_WITH_ITS_COLOUR if detail.verb == "wearing" and detail.attribute else _SEEN_INSIDE
        )
        return seen >= max(least, _LEAST_BESIDE_OUTSIDE * self._evidence.around.best(detail.noun))

    def _is_outside(self, setting: Claim) -> bool:
        evidence, at, noun = self._evidence, setting.noun, self._nouns[setting.noun]
        touching, near = evidence.around.best(at), evidence.nearby.best(at)
        if noun.kind in _PLACES:
            near = evidence.photo.best(at)
        if "scene" in noun.flags:
            return max(touching, near) >= _SEEN_AS_SCENE
        # What is seen better inside the region is the thing itself, by another name. But a
        # person's or an animal's box also holds what they sit on.
        if self._subject.kind not in _LIVING and evidence.inside.best(at) > max(touching, near):
            return False
        seen = touching if setting.preposition in ("on", "in") else max(touching, near)
        # A bystander is easy to see, but whether it is a man or a woman is not.
        is_kind_of_person = "person" in noun.flags and noun.broader
        return seen >= (_SEEN_CLEARLY if is_kind_of_person else _SEEN_BESIDE)
