"""Reading an English question: its words, the things that it mentions, and its premises."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lookhere.text import FUNCTION_WORDS, word_set
from lookhere_services.english import COLOURS, article_for, is_participle
from lookhere_services.pipeline.second_look.nouns import Noun, Nouns

_DEFINITE = word_set("the this that these those his her its their")
_INDEFINITE = word_set("a an any some")
_PRONOUNS = {"he": "person", "she": "person", "someone": "person", "anyone": "person"}
_ENDS_A_PHRASE = FUNCTION_WORDS | word_set("""
    next closest nearest there here not like made taken shown seen worn held about any all both
    currently probably most likely just still now have wear eat say says ,
""")
_OPENS_YES_OR_NO = word_set("is are was were do does did has have can could will would should")
# In a question these mean the photograph, or something that has no outline.
_NO_THINGS = word_set("picture pictures number numbers letter letters male female meal")
# A question may speak of these though they are out of view: "Is the sun shining?"
_UNSEEN = word_set("sun sunlight light camera photographer background")
_ONLY_ONE = word_set("sun moon sky ground")
_PHOTO = r"(?:this|the|that) (?:picture|photo|photograph|image|scene|pic|shot)"
_FILLER = re.compile(
    rf"(?: (?:shown|pictured|visible|seen|depicted|displayed|featured|present))?"
    rf"(?: (?:in|on) {_PHOTO}| here)?(?: called)?$"
)
_LONGEST_NOUN = 3  # words
_MOST_PREMISES = 2


@dataclass(frozen=True)
class Mention:
    """A noun phrase, such as "the man's red hat". It spans a question's words up to `end`."""

    words: str  # "red hat"
    noun: str  # "hat"; empty if the phrase does not end in a noun of the table
    entry: Noun | None = None
    end: int = 0
    is_definite: bool = False
    owner: "Mention | None" = None  # "the man"

    @property
    def is_plural(self) -> bool:
        if self.entry is None:
            return self.words.endswith("s") and not self.words.endswith(("ss", "us", "is"))
        singulars = [text.lower().replace("-", " ") for text in self.entry.texts]
        is_listed = self.noun.replace("-", " ") in singulars
        return bool(self.entry.flags & {"plural", "pair"}) or not is_listed

    @property
    def is_countable(self) -> bool:
        return not self.is_plural and not (self.entry and "mass" in self.entry.flags)

    @property
    def thing(self) -> str:
        """Its noun, if a box can be drawn around such a thing."""
        return self.noun if self.entry and self.entry.kind != "room" else ""

    @property
    def sought(self) -> str:
        """Its thing, or words for the finder to try."""
        return self.thing if self.entry else self.words

    def said(self, attribute: str = "") -> str:
        """As a caption opens: "a red hat", "red hats" or "red hair"."""
        words = f"{attribute} {self.words}".strip()
        if words in _ONLY_ONE:
            return f"the {words}"
        return f"{article_for(words)} {words}" if self.is_countable else words

    @property
    def probe(self) -> str:
        """A question whose answer is yes if such a thing is there."""
        if self.is_countable:
            return f"Is there {article_for(self.noun)} {self.noun} in the picture?"
        return f"{'Are' if self.is_plural else 'Is'} there any {self.noun} in the picture?"


def question_words(text: str) -> list[str]:
    """In lower case, without an ending such as "shown in this photo"."""
    text = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("colour", "color")
    text = re.sub(r"\b(what|where|who|that|it)'s\b", r"\1 is", text)
    words = re.findall(r"'s\b|\w+(?:[-:]\w+)*(?:'(?!s\b)\w+)?", text)
    return _FILLER.sub("", " ".join(words), count=1).split()


def is_yes_or_no(words: Sequence[str]) -> bool:
    return bool(words) and words[0] in _OPENS_YES_OR_NO


def known(words: str, nouns: Nouns) -> Mention:
    """These words as one noun phrase."""
    split = words.split()
    for start in range(max(len(split) - _LONGEST_NOUN, 0), len(split)):
        noun = " ".join(split[start:])
        if noun not in _NO_THINGS and (index := nouns.find(noun)) is not None:
            return Mention(words, noun, nouns[index])
    return Mention(words, "")


def mention_at(words: Sequence[str], start: int, nouns: Nouns) -> Mention | None:
    """The noun phrase that begins there. Of "the man's hat" it is the hat."""
    first = words[start] if start < len(words) else ""
    if first in _PRONOUNS:
        return replace(known(_PRONOUNS[first], nouns), end=start + 1)
    begin = start + (first in _DEFINITE | _INDEFINITE)
    end, owner = _phrase_end(words, begin, nouns), None
    while end > begin and words[end : end + 1] == ["'s"]:
        if (owned_end := _phrase_end(words, end + 1, nouns)) == end + 1:
            break
        owner = known(" ".join(words[begin:end]), nouns)
        begin, end = end + 1, owned_end
    if end == begin:
        return None
    found = known(" ".join(words[begin:end]), nouns)
    return replace(found, end=end, is_definite=first in _DEFINITE, owner=owner)


def mentions(words: Sequence[str], nouns: Nouns) -> list[Mention]:
    """Those that end in a known noun, in order."""
    found, at = [], 0
    while at < len(words):
        mention = mention_at(words, at, nouns)
        at = mention.end if mention else at + 1
        if mention and is_yes_or_no(words):
            mention = _without_predicate(mention, nouns)
        if mention and mention.noun:
            found.append(mention)
        elif mention and mention.owner and mention.owner.noun:  # "the plane's livery"
            found.append(replace(mention.owner, end=mention.end, is_definite=mention.is_definite))
    return found


def premises(question: str, nouns: Nouns) -> list[Mention]:
    """What a question takes to be in the photo: "the hat", but not "a hat"."""
    words = question_words(question)
    # "The artist of this painting" need not be in view.
    taken = {
        each.noun: each
        for each in _taken_for_granted(words, nouns)
        if each.is_definite and each.noun not in _UNSEEN and words[each.end :][:1] != ["of"]
    }
    return list(taken.values())[:_MOST_PREMISES]


def _taken_for_granted(words: list[str], nouns: Nouns) -> list[Mention]:
    if is_yes_or_no(words):
        # "Is the cat on the bed?" needs a cat. With no bed, the answer is simply no.
        subject = mention_at(words, 1, nouns)
        subject = subject and _without_predicate(subject, nouns)
        # "Is this pizza?" asks whether it is there.
        return [subject] if subject and subject.noun and subject.end < len(words) else []
    if {"do", "does", "did"} & set(words):
        words = words[:-1]  # a verb, though it may look like a noun: "What does the man drink?"
    found = mentions(words, nouns)
    # What has a colour is a thing, even if the table lacks its noun.
    if not found and words[:2] == ["what", "color"] and len(words) == 5:
        subject = mention_at(words, 3, nouns)
        if subject and subject.words not in _NO_THINGS | {"photo", "image"}:
            return [replace(subject, noun=subject.words)]
    return found


def _phrase_end(words: Sequence[str], start: int, nouns: Nouns) -> int:
    for at in range(start, len(words)):
        word, before = words[at], known(" ".join(words[start:at]), nouns)
        if word == "and" and at > start and words[at - 1] in COLOURS:
            continue
        if at > start and nouns.find(f"{words[at - 1]} {word}") is not None:  # "trash can"
            continue
        # "Parking" is no verb in "a parking meter", nor "striped" in "the striped shirt".
        is_verb = is_participle(word) and nouns.find(" ".join(words[at : at + 2])) is None
        is_verb = is_verb and (at > start or words[at - 1] not in _DEFINITE | _INDEFINITE)
        is_link = word in _ENDS_A_PHRASE or word in _PRONOUNS or word == "'s"
        if is_verb or is_link or (before.noun and before.is_plural):
            return at
    return len(words)


def _without_predicate(mention: Mention, nouns: Nouns) -> Mention:
    """In "Is the cat orange?" and "Is the bear happy?", the phrase ends with the animal."""
    words = mention.words.split()
    for end in range(len(words), 0, -1):
        found = known(" ".join(words[:end]), nouns)
        if found.noun and (found.noun not in COLOURS or len(words) == 1):
            stop = mention.end - len(words) + end
            return replace(found, end=stop, is_definite=mention.is_definite)
    return mention
