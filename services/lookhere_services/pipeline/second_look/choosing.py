"""Choosing a thing's name among both models' candidates, and saying how sure that is."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lookhere.results import Alternative
from lookhere_services.english import KINDS_OF_PERSON
from lookhere_services.model import Name
from lookhere_services.pipeline.second_look.nouns import FLAGS, Nouns
from lookhere_services.pipeline.second_look.sighting import (
    VIEWS,
    Chances,
    Votes,
    log_first,
    log_second,
)
from lookhere_services.pipeline.second_look.weights import (
    Signals,
    Weights,
    chance,
    logit,
    mentions,
    shares,
)

_LIKELIEST = 12  # of the second look's nouns are candidates
_ALTERNATIVES = 4
_LEAST_ALTERNATIVE = 0.01
_MAJORITY = 0.5
_UNLIKELY = -5  # a log-probability
# These are true of so much that they name nothing.
_TOO_BROAD = frozenset(
    {"animal", "food", "vegetable", "fruit", "produce", "seafood", "dessert", "drink"}
    | {"tool", "utensil", "musical instrument", "vehicle", "furniture", "fixture", "container"}
    | {"appliance", "device", "electronics", "machine", "equipment"}
    | {"clothing", "jewelry", "accessory", "decoration"}
)


class Candidates:
    """The nouns that either model finds likely, and their broader nouns."""

    def __init__(self, votes: Votes) -> None:
        self.votes, self._nouns = votes, votes.lexicon.nouns
        nouns, inside = self._nouns, votes.second["inside"]
        proposed = set(np.flatnonzero(votes.first))
        for chances in (inside, votes.second["guided"], nouns.with_narrower(inside)):
            proposed.update(np.argsort(-chances)[:_LIKELIEST])
        found = {int(noun) for narrow in proposed for noun in nouns.lineages[narrow]}
        self.indices = np.array(sorted(n for n in found if _may_be_said(n, nouns)) or sorted(found))
        self._plainer = np.array([_plainer(noun, nouns) for noun in self.indices])
        self.signals = self._signals_of_words() | self._signals_of_second_look()
        if votes.sighting.first:
            self.signals |= self._signals_of_first_look(votes.sighting.first)

    def best(self, weights: Weights) -> Name:
        nouns, first = self._nouns, self.votes.sighting.first
        split = shares(self.signals, weights.name)
        at = int(split.argmax())
        confidence = chance(self.confidence_signals(split, at), weights.confidence)
        # The first look has never heard of a user's nouns, so it gets no say against them.
        inside = self.votes.second["inside"][self.indices]
        surest = int(inside.argmax())
        if surest != at and inside[surest] > _MAJORITY and nouns[self.indices[surest]].is_added:
            at, split, confidence = surest, inside, float(inside[surest])
        text = nouns[self.indices[at]].name
        if "person" in nouns[self.indices[at]].flags and not nouns[self.indices[at]].is_added:
            text = self._kind_of_person() or text
        name = Name(text, confidence, self._alternatives(split, at, confidence))
        name = replace(name, log_probability=math.log(split[at]))
        if first:
            is_own = nouns.find(first.text) == self.indices[at]
            name = replace(name, weights=first.weights, attribute=first.attribute if is_own else "")
        return name

    def confidence_signals(self, split: Chances, at: int) -> Signals:
        """`split` is the chooser's share for each candidate, and `at` the place of its choice."""
        sighting, lineages, chosen = self.votes.sighting, self._nouns.lineages, self.indices[at]
        is_akin = [chosen in lineages[noun] or noun in lineages[chosen] for noun in self.indices]
        signals: Signals = {
            "constant": 1,
            "share": logit(split[at]),
            "share_with_kin": logit(split[is_akin].sum()),
            "size": sighting.size,
            "point": sighting.is_point,
        }
        for key in ("inside", "near", "outside", "in_photo", "person", "first", "first_choice"):
            if key in self.signals:
                signals[key] = np.asarray(self.signals[key])[at]
        return signals

    def shares_by_noun(self, weights: Mapping[str, float]) -> Chances:
        """How the choice would fall, over all nouns."""
        by_noun = np.zeros(len(self._nouns))
        by_noun[self.indices] = shares(self.signals, weights)
        return by_noun

    def _signals_of_words(self) -> Signals:
        """What makes a noun a good name, whatever the picture."""
        nouns, own = self._nouns, self.indices
        names = [nouns[noun].name for noun in own]
        plainer_names = [nouns[noun].name for noun in self._plainer]
        signals: Signals = {
            "mentions": np.log1p([mentions().get(name, 0) for name in names]),
            "words": [name.count(" ") for name in names],
            "narrow": own != self._plainer,  # as "poodle" is
            "narrow_wear": (own != self._plainer) & nouns.having("wear")[own],  # as "jeans" is
            "compound": [  # as "table lamp" is
                name.endswith(f" {plainer}")
                for name, plainer in zip(names, plainer_names, strict=True)
            ],
        }
        return signals | {flag: nouns.having(flag)[own] for flag in FLAGS}

    def _signals_of_second_look(self) -> Signals:
        votes, nouns, own = self.votes, self._nouns, self.indices
        sighting, second = votes.sighting, votes.second
        pooled = {view: nouns.with_narrower(chances) for view, chances in second.items()}
        inside, outside, guided, in_photo = (log_second(pooled[view][own]) for view in VIEWS)
        is_person, is_piece = nouns.having("person"), nouns.having("part") | nouns.having("wear")
        head_above = votes.head_above()
        signals: Signals = {
            "inside": inside,
            "inside_chance": np.exp(inside),
            "inside_alone": log_second(second["inside"][own]),
            "inside_broader": log_second(pooled["inside"][self._plainer]),
            "inside_by_size": inside * sighting.size,
            "near": log_second(votes.near(second["inside"], votes.lexicon.directions[own])),
            "outside": outside,
            "outside_likely": np.maximum(outside, _UNLIKELY),
            "scene_outside": nouns.having("scene")[own] * outside,  # scenery does go on outside
            "in_photo": in_photo,
            "in_photo_by_size": in_photo * sighting.size,
            # A point on a shirt or a wheel usually means the person or the car.
            "piece_at_point": is_piece[own] & sighting.is_point,
            "person_at_point": is_person[own] & sighting.is_point,
            "person_under_a_head": is_person[own] * head_above,
            "wear_under_a_head": nouns.having("wear")[own] * head_above,
        }
        # Of a person, the second look mostly sees clothes and limbs. If those go on outside the
        # region, it holds only a part of someone.
        for view in ("inside", "outside"):
            human = second[view][
                is_person | nouns.having("wear") | nouns.of_kind("body part")
            ].sum()
            signals[f"person_{view}"] = is_person[own] * np.log(human + 1e-3)
        if sighting.first:
            signals |= {
                "guided": guided,
                "guided_at_point": guided * sighting.is_point,
                "inside_at_point": inside * sighting.is_point,
                "inside_by_first_confidence": inside * (sighting.first.confidence or 0),
                "inside_if_unlisted": inside * (nouns.with_narrower(votes.first)[own] == 0),
            }
        return signals

    def _signals_of_first_look(self, first: Name) -> Signals:
        votes, nouns, own = self.votes, self._nouns, self.indices
        pooled, said = nouns.with_narrower(votes.first), nouns.find(first.text)
        if said is not None and not _may_be_said(said, nouns):
            said = nouns.lineages[said][-1]
        return {
            "first": log_first(pooled[own]),
            "first_alone": log_first(np.where(nouns.having("person"), pooled, votes.first)[own]),
            "first_broader": log_first(pooled[self._plainer]),
            "first_near": log_first(votes.near(votes.first, votes.lexicon.directions[own])),
            "first_choice": (own == said) * (first.confidence or 0),
            "first_at_point": log_first(pooled[own]) * votes.sighting.is_point,
            "unlisted": pooled[own] == 0,
        }

    def _kind_of_person(self) -> str:
        """Only if both models agree: a wrong guess at someone's sex or age is worse than none."""
        first, nouns = self.votes.sighting.first, self._nouns
        if not first or first.text not in KINDS_OF_PERSON:
            return ""
        pooled = nouns.with_narrower(self.votes.second["inside"])
        kinds = {kind: nouns.find(kind) for kind in KINDS_OF_PERSON}
        total = sum(pooled[kinds[kind]] for kind in ("man", "woman", "child", "baby"))
        return first.text if pooled[kinds[first.text]] > _MAJORITY * total else ""

    def _alternatives(self, split: Chances, at: int, confidence: float) -> tuple[Alternative, ...]:
        """Scaled so that none outranks the name, and all come to 1 at most."""
        scale = min(confidence / split[at], (1 - confidence) / max(1 - split[at], 1e-9))
        others = [place for place in np.argsort(-split) if place != at][:_ALTERNATIVES]
        return tuple(
            Alternative(self._nouns[self.indices[place]].name, float(split[place] * scale))
            for place in others
            if split[place] * scale >= _LEAST_ALTERNATIVE
        )


def _may_be_said(index: int, nouns: Nouns) -> bool:
    """A person's trade or part in life is a guess, so all of those count for "person"."""
    noun = nouns[index]
    is_guess = "person" in noun.flags and "person" not in noun.texts
    return noun.is_added or not (is_guess or noun.name in _TOO_BROAD)


def _plainer(index: int, nouns: Nouns) -> int:
    """Its broader noun, if that would do as a name; else itself."""
    broader = nouns.lineages[index][1:]
    return broader[0] if broader and _may_be_said(broader[0], nouns) else index
