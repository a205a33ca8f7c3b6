"""Reading a caption as the things that it mentions, and leaving some of them out.

Captions are short and formulaic, so word lists and the table of nouns do without a tagger.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lookhere.results import Caption, WordAttention
from lookhere.text import FUNCTION_WORDS, word_set
from lookhere_services.english import ATTRIBUTES, is_participle
from lookhere_services.pipeline.second_look.nouns import Nouns

# BLIP's tokenizer spells "t - shirt" and "man ' s". Each is one word here.
_WORD = re.compile(r"[^\W_]+(?: ?- ?[^\W_]+| ?' ?s\b)*|[,.;:!?]")
_LONGEST_NOUN = 3  # words
_ONE = word_set("a an one another")
NUMBERS = dict(zip(("two", "three", "four", "five", "six", "seven"), range(2, 8), strict=True))
_DETERMINERS = _ONE | word_set("the this his her its their some several many") | NUMBERS.keys()
_LINKS = (FUNCTION_WORDS - _DETERMINERS - {"can"}) | word_set(", . ; : ! ? next full there")
# "A bunch of flowers" is about flowers.
_QUANTITIES = word_set("""
    assortment body bunch collection couple crowd flock group herd line lot lots number pair
    piece pieces pile row set slice slices stack variety
""")
# These follow an article as a thing would: "in the background", "looking at the camera".
NO_THINGS = word_set("""
    air area back background bottom center close corner dark day distance edge end foreground front
    image left middle night other photo photograph right scene side time top view way
""")
_IDIOM = re.compile(
    r"(?:at|for|into|to) the camera\b|(?:taking|for|takes) a picture\b|^(?:a|this) picture\b"
)
_PLURALS = word_set("people men women children cattle geese mice")


@dataclass(frozen=True)
class Mention:
    """`text[start:end]` is a noun phrase, such as "a red bicycle"."""

    start: int
    end: int
    link: str  # the words since the mention before, such as "sitting on"
    determiner: str  # "a", "two" or "a group of"; it may be ""
    modifiers: tuple[str, ...]
    words: str  # the noun as it was said
    noun: int | None  # its index in `Nouns`, if it is there
    is_plural: bool


def mentions_in(text: str, nouns: Nouns, start: int = 0) -> list[Mention]:
    """Those from the character `start` on."""
    matches = list(_WORD.finditer(text, start))
    words = [match[0].lower() for match in matches]
    idioms = {idiom.end() for idiom in _IDIOM.finditer(text.lower())}
    found: list[Mention] = []
    at = 0
    while at < len(words):
        # "People stand": with no link and no determiner, the word after a noun is its verb.
        is_verb = bool(found) and found[-1].end == matches[at - 1].end()
        if is_verb and words[at] not in _DETERMINERS:
            at += 1
            continue
        if words[at] in _LINKS or (is_participle(words[at]) and not _opens_noun(words[at:], nouns)):
            at += 1
            continue
        body = _after_determiner(words, at)
        end = _phrase_end(words, body, nouns)
        head = _head(words[body:end], words[at] in _ONE and body == at + 1, nouns)
        if head is None and at < body < end and words[end - 1] not in NO_THINGS:
            head = end - body - 1, end - body, None  # a thing that the table lacks
        if head is not None:
            first, last, noun = body + head[0], body + head[1], head[2]
            said = " ".join(words[first:last]).replace(" - ", "-")
            if said not in NO_THINGS and matches[last - 1].end() not in idioms:
                since = found[-1].end if found else start
                mention = Mention(
                    matches[at].start(),
                    matches[last - 1].end(),
                    text[since : matches[at].start()].strip(" ,").lower(),
                    " ".join(words[at:body]),
                    tuple(words[body:first]),
                    said,
                    noun,
                    _is_plural(said, noun, nouns),
                )
                found.append(mention)
            end = last
        at = max(end, at + 1)
    return found


def _opens_noun(words: Sequence[str], nouns: Nouns) -> bool:
    """As "parking" does in "parking meters"."""
    return len(words) > 1 and nouns.find(" ".join(words[:2])) is not None


def _after_determiner(words: Sequence[str], start: int) -> int:
    at = start
    while at < len(words) and words[at] in _DETERMINERS:
        at += 1
    for quantity in (at, at + 1):  # "a group of", "a large group of"
        pair = words[quantity : quantity + 2]
        if pair[1:] == ["of"] and pair[0] in _QUANTITIES and words[at] not in _LINKS:
            return _after_determiner(words, quantity + 2)
    return at


def _phrase_end(words: Sequence[str], start: int, nouns: Nouns) -> int:
    """At the next link, determiner or verb."""
    for at in range(start, len(words)):
        word, before = words[at], words[at - 1] if at > start else ""
        if word == "and" and before in ATTRIBUTES and set(words[at + 1 : at + 2]) & set(ATTRIBUTES):
            continue
        if word in _LINKS or word in _DETERMINERS:
            return at
        follows_noun = before not in ATTRIBUTES and nouns.find(before) is not None
        is_in_noun = _opens_noun(words[at:], nouns) or _opens_noun([before, word], nouns)
        # "A man painting a wall" has a verb, though a painting is a thing.
        takes_object = word.endswith("ing") and set(words[at + 1 : at + 2]) & _DETERMINERS
        if follows_noun and (is_participle(word) or takes_object) and not is_in_noun:
            return at
    return len(words)


def _head(words: Sequence[str], is_one: bool, nouns: Nouns) -> tuple[int, int, int | None] | None:
    """The start, end and index of the last noun. After "a", "stands" and "skis" are verbs."""
    head = None
    for end in range(1, len(words) + 1):
        for start in range(max(end - _LONGEST_NOUN, 0), end):
            said = " ".join(words[start:end])
            if (noun := nouns.find(said)) is None:
                continue
            is_plural = _is_plural(said, noun, nouns)
            if head and is_one and is_plural:
                return head
            head = start, end, noun
            if is_plural and not _opens_noun(words[end - 1 :], nouns):
                return head  # "people stand"
            break
    return head


def _is_plural(said: str, noun: int | None, nouns: Nouns) -> bool:
    if said.split()[-1] in _PLURALS:
        return True
    if noun is None:
        return False
    return said.endswith("s") and said not in map(str.lower, nouns[noun].texts)


def are_akin(one: int | None, other: int | None, nouns: Nouns) -> bool:
    """Whether two nouns may name one thing, as "table" and "dining table" do."""
    if one is None or other is None:
        return False
    are_people = "person" in nouns[one].flags & nouns[other].flags
    return are_people or one in nouns.lineages[other] or other in nouns.lineages[one]


def word_places(caption: Caption) -> list[tuple[int, WordAttention]]:
    """Each word that has attention, with where it starts in the text."""
    places, at = [], 0
    for word in caption.words:
        if (found := caption.text.find(word.word, at)) >= 0:
            places.append((found, word))
            at = found + len(word.word)
    return places


def without(caption: Caption, start: int, end: int) -> Caption:
    """Less the characters from `start` to `end`, with their words and spans."""
    if start >= end:
        return caption
    spans = []
    for span in caption.spans:
        if span.end <= start:
            spans.append(span)
        elif span.start >= end:
            spans.append(replace(span, start=span.start - end + start, end=span.end - end + start))
    return replace(
        caption,
        text=caption.text[:start] + caption.text[end:],
        words=tuple(word for at, word in word_places(caption) if not start <= at < end),
        spans=tuple(spans),
        cut_off=caption.cut_off and end < len(caption.text),
    )
