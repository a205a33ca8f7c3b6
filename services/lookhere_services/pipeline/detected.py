"""From the finder's boxes for every noun to a list of whole things, each once. It runs no model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lookhere.descriptions import Finding
from lookhere.geometry import iou, share_inside
from lookhere.regions import Box, Size
from lookhere.results import SURE, Alternative
from lookhere.text import word_set
from lookhere_services.detecting import SAME_THING, Detections
from lookhere_services.english import KINDS_OF_PERSON
from lookhere_services.model import Name
from lookhere_services.pipeline.grounding.mentions import are_akin
from lookhere_services.pipeline.second_look.nouns import Noun, Nouns
from lookhere_services.pipeline.second_look.weights import mentions

Named: TypeAlias = tuple[Box, Name]

_LEAST_MENTIONS = 3  # in COCO's captions. Rarer nouns add more false boxes than true ones
_LEAST_LOGIT = -2.0  # the detector's, for a box at the default confidence
_PART_BY = 0.5  # logits: a box that fits a part this much better than any whole is that part
_INDOORS_BY = 0.75  # logits: a building's box that fits a room nearly as well is its inside
_SPARE = 4  # boxes are named beyond those that may be listed, since some will be dropped
_SAME_BOX = 0.7  # IoU at which two boxes are one thing, whatever their names
_WITHIN, _MOSTLY = 0.8, 0.6  # of a box lies in another
_PIECE = 0.15  # of a thing's area; a smaller one of its name inside it is another, further away
# The detector's vote on a name: the weight of each logit under its best for that box, and how
# likely it finds a name that the namer did not list.
_VOTE, _UNLISTED = 0.7, 0.35
# What is worn on, or built into, one of these is a part of it.
_WEARERS = frozenset({"person", "animal"})
_BUILT = frozenset({"building", "vehicle", "appliance", "furniture"})
_ALSO_PARTS = word_set("emblem engine label lid light logo mirror screen seat sticker")
_NO_THINGS = frozenset({"material", "natural feature"})


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """What the detector is asked for. Parts and scenes are there only as rivals of whole things."""

    nouns: Nouns
    indices: NDArray[np.int64]
    is_whole: NDArray[np.bool_]
    is_room: NDArray[np.bool_]

    @property
    def texts(self) -> list[str]:
        return [self.nouns[index].name for index in self.indices]

    def rows_of(self, name: str) -> NDArray[np.bool_]:
        """Those of the nouns that may name the same thing."""
        noun = self.nouns.find(name)
        return np.array([are_akin(noun, index, self.nouns) for index in self.indices])


@lru_cache(maxsize=1)
def vocabulary_of(nouns: Nouns) -> Vocabulary:
    def is_asked(noun: Noun) -> bool:
        is_common = noun.is_added or mentions().get(noun.name, 0) >= _LEAST_MENTIONS
        if "person" in noun.flags and not noun.is_added:
            # The detector scores "person" far under "man" or "woman". With that word alone,
            # people go unlisted and their clothes are listed.
            return noun.name in ("person", *KINDS_OF_PERSON)
        return is_common

    indices = [index for index, noun in enumerate(nouns) if is_asked(noun)]
    is_whole = np.array([_is_whole(nouns[index]) for index in indices])
    return Vocabulary(nouns, np.array(indices), is_whole, nouns.of_kind("room")[indices])


def _is_whole(noun: Noun) -> bool:
    return noun.is_added or not (noun.flags & {"part", "scene"} or noun.kind in _NO_THINGS)


def _least_logit(finding: Finding) -> float:
    """Whoever accepts less sure names also gets weaker boxes."""
    return _LEAST_LOGIT + 2 * min(finding.min_confidence - SURE, 0)


def worth_naming(detections: Detections, vocabulary: Vocabulary, finding: Finding) -> list[int]:
    """The boxes that are likeliest to be whole things, by the detector alone."""
    logits, nouns = detections.logits, vocabulary.nouns
    of_wholes = np.where(vocabulary.is_whole[:, None], logits, -np.inf)
    best, rows = of_wholes.max(0), of_wholes.argmax(0)
    has_area = (detections.corners[:, 2:] - detections.corners[:, :2] >= 1).all(1)
    is_likely = has_area & (best >= _least_logit(finding)) & (best + _PART_BY >= logits.max(0))
    guessed = {}
    for index in sorted(np.flatnonzero(is_likely).tolist(), key=lambda index: -best[index]):
        guess = Name(nouns[vocabulary.indices[rows[index]]].name)
        guessed[detections.box(index), guess] = index
    kept = _without_parts(once_each(list(guessed), nouns), nouns)
    # Naming is the largest cost, and a large thing is missed more than a small one.
    kept.sort(key=lambda each: -best[guessed[each]] - 0.15 * math.log(_area(each[0])))
    return [guessed[each] for each in kept[: finding.max_regions + _SPARE]]


def whole_things(
    detections: Detections, vocabulary: Vocabulary, names: Mapping[int, Name], finding: Finding
) -> list[Named]:
    """Those of the named boxes that both the namer and the detector take for a whole thing."""
    nouns, scored = vocabulary.nouns, []
    for index, given in names.items():
        logits = detections.logits[:, index]
        name = _with_the_detectors_vote(given, logits, vocabulary)
        noun, logit = nouns.find(name.text), _logit_of(name.text, logits, vocabulary)
        # The namer calls a fender a car, but the detector knows that a car has another box.
        is_whole = (noun is None or _is_whole(nouns[noun])) and logit >= _least_logit(finding)
        if noun is not None and nouns[noun].kind == "building":  # else every room is a house
            is_whole &= logit > logits[vocabulary.is_room].max(initial=-np.inf) + _INDOORS_BY
        if is_whole and (name.confidence or 0) >= finding.min_confidence:
            scored.append((logit, (detections.box(index), name)))
    ranked = [named for _, named in sorted(scored, key=lambda pair: -pair[0])]
    return _without_parts(once_each(ranked, nouns), nouns)


def _logit_of(name: str, logits: NDArray[np.float32], vocabulary: Vocabulary) -> float:
    """A name that the detector was not asked for is taken to fit a little worse than its best."""
    rows = vocabulary.rows_of(name)
    return float(logits[rows].max() if rows.any() else logits.max() - 1)


def _with_the_detectors_vote(
    name: Name, logits: NDArray[np.float32], vocabulary: Vocabulary
) -> Name:
    """The namer's chances, weighed by how well the detector finds that each name fits the box."""
    chances = {name.text: name.confidence or 0}
    chances |= {other.text: other.confidence for other in name.alternatives}
    total = _UNLISTED * max(1 - sum(chances.values()), 0) + 1e-9
    for text in chances:
        chances[text] *= math.exp(_VOTE * (_logit_of(text, logits, vocabulary) - logits.max()))
        total += chances[text]
    best, *others = sorted(chances, key=lambda text: -chances[text])
    alternatives = tuple(Alternative(text, chances[text] / total) for text in others)
    name = name if best == name.text else replace(name, attribute="")
    return replace(name, text=best, confidence=chances[best] / total, alternatives=alternatives)


def once_each(ranked: Sequence[Named], nouns: Nouns) -> list[Named]:
    """Without a box that repeats an earlier one, lies on a piece of it, or takes it in."""
    kept: list[Named] = []
    for box, name in ranked:
        noun = nouns.find(name.text)
        for other, said in kept:
            is_alike = name.text == said.text or are_akin(noun, nouns.find(said.text), nouns)
            smaller, larger = sorted((box, other), key=_area)
            is_nested = share_inside(smaller, larger) > _WITHIN
            is_piece = is_nested and _area(smaller) > _PIECE * _area(larger)
            if iou(box, other) > (SAME_THING if is_alike else _SAME_BOX) or (is_alike and is_piece):
                break
        else:
            kept.append((box, name))
    return kept


def _without_parts(things: Sequence[Named], nouns: Nouns) -> list[Named]:
    """A shirt is a thing on a hanger, but not on a man; nor is a door on a bus."""
    found = [nouns.find(name.text) for _, name in things]
    entries = [Noun("") if noun is None else nouns[noun] for noun in found]
    kept = []
    for (box, name), entry in zip(things, entries, strict=True):
        may_be_built_in = entry.kind == "part of a building" or entry.name in _ALSO_PARTS
        wholes = _BUILT if may_be_built_in else frozenset[str]()
        wholes = _WEARERS if "wear" in entry.flags else wholes
        around = (other for (other, _), e in zip(things, entries, strict=True) if e.kind in wholes)
        if not any(other != box and share_inside(box, other) > _MOSTLY for other in around):
            kept.append((box, name))
    return kept


def by_prominence(things: Sequence[Named], size: Size) -> list[Named]:
    """Large, sure and near the middle."""

    def prominence(thing: Named) -> float:
        box, name = thing
        centre = np.array([box.x + box.width / 2, box.y + box.height / 2]) / size
        off_centre = float(np.hypot(*(centre - 0.5)))
        return math.sqrt(_area(box)) * (name.confidence or 0) ** 2 * (1 - off_centre)

    return sorted(things, key=prominence, reverse=True)


def _area(box: Box) -> float:
    return box.width * box.height
