"""Reading a proposal as one claim, and saying that claim in sound English.

Only the words that a claim holds are said, so whatever cannot be checked is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from lookhere.text import FUNCTION_WORDS
from lookhere_services.english import ATTRIBUTES, article_for, is_participle
from lookhere_services.model import Word
from lookhere_services.pipeline.second_look.nouns import Noun, Nouns

# Each way that a captioner links two things, and the plain way that we say it.
_PREPOSITIONS = {
    **{word: word for word in ("on", "in", "at", "under", "behind", "with", "of", "against")},
    **{word: word for word in ("in front of", "next to", "near", "above")},
    **dict.fromkeys(("on top of", "atop", "down", "on the side of", "on the edge of"), "on"),
    **dict.fromkeys(("inside", "inside of", "in the middle of", "in the corner of"), "in"),
    **dict.fromkeys(("through", "across"), "in"),
    **dict.fromkeys(("beside", "by"), "next to"),
    **dict.fromkeys(("full of", "filled with"), "of"),
    "underneath": "under",
    "over": "above",
}
_DETERMINERS = frozenset({"a", "an", "the", "some", "his", "her", "its", "their"})
# "A bunch of flowers" is about flowers.
_QUANTITIES = frozenset({"bunch", "pile", "piece", "slice", "pair", "lot", "lots", "group", "body"})
_LONGEST_LINK, _LONGEST_NOUN = 4, 3  # words


@dataclass(frozen=True)
class Claim:
    """What follows a name, such as "sitting on a wooden bench". Any part but the noun may be ""."""

    verb: str
    preposition: str
    determiner: str
    attribute: str
    words: str  # the noun as it was said, which may be a synonym or a plural
    noun: int  # its index in `Nouns`
    source: tuple[Word, ...]  # the captioner's own words for it

    @property
    def log_probability(self) -> float:
        return sum(word.log_probability for word in self.source)

    def text(self, nouns: Nouns) -> str:
        thing = f"{self.attribute} {self.words}".strip()
        noun = nouns[self.noun]
        is_singular = self.words in map(str.lower, noun.texts)
        is_contents = self.preposition == "of" and not self.determiner  # "a bowl of salad"
        if "scene" in noun.flags and (self.determiner == "the" or "mass" in noun.flags):
            thing = f"the {thing}"
        elif is_singular and is_countable(noun) and not is_contents:
            thing = f"{article_for(thing)} {thing}"
        return " ".join(filter(None, (self.verb, self.preposition, thing)))


def is_countable(noun: Noun) -> bool:
    return not noun.flags & {"mass", "pair", "plural"}


def quantifier_for(name: str, nouns: Nouns) -> str:
    """What stands before a name in place of "a", if anything does."""
    noun = nouns.find(name)
    if noun is None or is_countable(nouns[noun]):
        return ""
    return "a pair of" if "pair" in nouns[noun].flags else "some"


def read_claim(proposal: Sequence[Word], nouns: Nouns) -> Claim | None:
    """The first phrase of what follows a name; None unless it ends in a noun that we know."""
    words = [word.text.lower() for word in proposal]
    at, verb, preposition, determiner = 0, "", "", ""
    if words and is_participle(words[0]) and words[0] != "filled":
        at, verb = 1, words[0]
    for end in range(min(at + _LONGEST_LINK, len(words) - 1), at, -1):
        if preposition := _PREPOSITIONS.get(" ".join(words[at:end]), ""):
            at = end
            break
    if at in (0, len(words)):
        return None
    if words[at] in _DETERMINERS:
        at, determiner = at + 1, words[at]
    if words[at + 1 : at + 2] == ["of"] and words[at] in _QUANTITIES:
        at, determiner = at + 2, ""
    phrase = _noun_phrase(words[at:], nouns)
    for start in range(max(len(phrase) - _LONGEST_NOUN, 0), len(phrase)):
        said = " ".join(phrase[start:]).replace(" - ", "-")
        if (noun := nouns.find(said)) is not None:
            before = " ".join(phrase[:start])
            attribute = before if before in ATTRIBUTES else ""
            source = tuple(proposal[: at + len(phrase)])
            return Claim(verb, preposition, determiner, attribute, said, noun, source)
    return None


def _noun_phrase(words: Sequence[str], nouns: Nouns) -> Sequence[str]:
    """The words up to the next link. "Parking" in "a parking lot" is none."""
    for at, word in enumerate(words):
        if word == "and" and at and words[at - 1] in ATTRIBUTES:
            continue
        is_link = word in FUNCTION_WORDS - {"can"} or word in ("next", "full", ",")
        is_verb = at > 0 and is_participle(word) and nouns.find(words[at - 1]) is not None
        if is_link or (is_verb and nouns.find(" ".join(words[at : at + 2])) is None):
            return words[:at]
        if word == "'":  # "in a man's hand" is not about being in the man
            return []
    return words
