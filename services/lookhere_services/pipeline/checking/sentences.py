"""Cutting a captioner's own sentence back to what a second model has seen."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

from lookhere.results import Caption, WordAttention
from lookhere.text import FUNCTION_WORDS, word_set
from lookhere_services.english import (
    ATTRIBUTES,
    KINDS_OF_PERSON,
    article_for,
    is_participle,
)
from lookhere_services.pipeline.checking.attributes import confirms
from lookhere_services.pipeline.checking.evidence import Sightings
from lookhere_services.pipeline.checking.phrases import is_countable
from lookhere_services.pipeline.grounding.mentions import (
    NO_THINGS,
    NUMBERS,
    Mention,
    mentions_in,
)
from lookhere_services.pipeline.second_look.nouns import Nouns

# A noun's least probability among all nouns, at the spot where it is likeliest. A spot on a person
# is seen mostly as a person, so clothes and kinds of people get little.
_SEEN, _SEEN_AS_SCENE, _SEEN_ON_A_PERSON = 0.15, 0.03, 0.008
_PLAIN_WORDS = (FUNCTION_WORDS | NO_THINGS) | word_set("""
    , each full next together outdoors indoors away picture camera
    eats flies hangs holds lies looks plays rides runs sits stands walks wears
""")
# The captioner cannot read, and what it says is written there is made up.
_READING = word_set("reading saying written labeled named")
# Other adjectives are dropped, but a toy lizard is no lizard.
_LIKENESSES = word_set("toy stuffed model cartoon fake")
_RELATIVE = re.compile(r"\b(?:that|who|which) (?:is|are)\b ?")


def checked(caption: Caption, seen: Sightings, nouns: Nouns, found: Sequence[str] = ()) -> Caption:
    """The sentence from its first thing up to the first word that is not borne out. It may be "".

    `found` has a name for each thing that is already known to be there.
    """
    listed = [nouns.find(name) for name in found]
    counts = Counter(up for noun in listed if noun is not None for up in nouns.lineages[noun])
    pieces: list[str] = []
    mentions, last = mentions_in(caption.text, nouns), None
    for before, mention in zip([None, *mentions], mentions, strict=False):
        link = _RELATIVE.sub("", mention.link) if pieces else ""
        phrase = _phrase(mention, counts, seen, nouns, is_first=not pieces)
        is_scenery = mention.noun is not None and "scene" in nouns[mention.noun].flags
        if pieces and is_scenery and not phrase:
            continue  # in "a dog on the ground next to a bike", it is the dog that is next to it
        if not (phrase and _is_plain(link)):
            break
        if before and before is not last and link in ("", "and", "of", "with"):
            break  # this goes with the scenery that was left out
        if before and not link:  # an item of a list, or a second noun with no link
            if "," not in caption.text[before.end : mention.start]:
                break
            pieces[-1] += ","
        last = mention
        pieces.append(f"{link} {phrase}".strip())
    if pieces and last is mentions[-1] and not caption.cut_off:
        ending = _RELATIVE.sub("", caption.text[mentions[-1].end :].lower()).strip(" .,!")
        pieces += [ending] if ending and _is_plain(ending) else []
    return reworded(caption, " ".join(pieces))


def reworded(caption: Caption, text: str) -> Caption:
    """Each word keeps its attention. A new one, such as an article, takes the next old one's."""
    old, new = caption.words, text.replace(",", "").split()
    if not (old and new):
        return Caption(text, caption.log_probability)
    alignment = SequenceMatcher(None, [each.word.lower() for each in old], new, autojunk=False)
    words = []
    for change, old_start, _, start, end in alignment.get_opcodes():
        for offset, word in enumerate(new[start:end]):
            source = min(old_start + offset * (change == "equal"), len(old) - 1)
            words.append(WordAttention(word, old[source].attention))
    ended = caption.end_attention
    return Caption(text, caption.log_probability, words=tuple(words), end_attention=ended)


def _is_plain(link: str) -> bool:
    """Whether it only relates things, and claims no thing or quality of its own."""
    words = link.replace(",", " , ").split()
    return all(w in _PLAIN_WORDS or (is_participle(w) and w not in _READING) for w in words)


def _phrase(
    mention: Mention, counts: Counter[int], seen: Sightings, nouns: Nouns, is_first: bool
) -> str:
    """With no colour, number or kind of person that is not borne out; "" if its noun is not."""
    if mention.noun is None:
        return ""
    at, words, noun = mention.noun, mention.words, nouns[mention.noun]
    person = nouns.find("person")
    assert person is not None
    has_people = counts[person] or seen.best(person) >= _SEEN
    least = _SEEN_AS_SCENE if "scene" in noun.flags else _SEEN
    least = _SEEN_ON_A_PERSON if has_people and noun.flags & {"person", "wear"} else least
    is_seen = counts[at] or seen.best(at) >= least
    if "person" in noun.flags:
        if not has_people:
            return ""
        if not (counts[at] or (is_seen and _is_that_kind(at, seen, nouns))):
            is_several = mention.is_plural or not is_countable(noun)
            at, words = person, "people" if is_several else "person"
        at = person if noun.name == "people" else at
    elif not is_seen:
        return ""
    elif attribute := _attribute(mention.modifiers):
        spot = int(seen.nouns[:, at].argmax())
        words = f"{attribute} {words}" if confirms(seen.attributes[spot], attribute) else words
    if likeness := [word for word in mention.modifiers if word in _LIKENESSES]:
        words = f"{likeness[-1]} {words}"
    determiner = mention.determiner
    if determiner in NUMBERS:
        determiner = determiner if counts[at] == NUMBERS[determiner] else ""
    elif determiner in ("a", "an") or (not determiner and (is_first or "person" in noun.flags)):
        is_one = not mention.is_plural and is_countable(nouns[at])
        determiner = article_for(words) if is_one else ""
    return f"{determiner} {words}".strip()


def _attribute(modifiers: Sequence[str]) -> str:
    """The colour or material before a noun. Half of "red and white" would not be true."""
    for words in (modifiers[-3:], modifiers[-1:] if "and" not in modifiers else ()):
        if " ".join(words) in ATTRIBUTES:
            return " ".join(words)
    return ""


def _is_that_kind(kind: int, seen: Sightings, nouns: Nouns) -> bool:
    """A wrong guess at someone's sex or age is worse than none."""
    if nouns[kind].name not in KINDS_OF_PERSON:
        return True
    chances = seen.nouns[seen.nouns[:, kind].argmax()]
    rivals = [nouns.find(name) for name in ("man", "woman", "child", "baby")]
    return bool(chances[kind] > 0.5 * sum(chances[rival] for rival in rivals))
