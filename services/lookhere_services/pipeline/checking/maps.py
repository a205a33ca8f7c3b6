"""The caption of an attention map: the thing where it is hottest, then the sentence that it steers.

Either alone misses much. The sentence has actions and surroundings, but a small thing and its
colour are seen only in a window of its own.
"""

from dataclasses import replace

from lookhere.regions import AttentionMap, Size
from lookhere.results import Caption
from lookhere.text import FUNCTION_WORDS, basic
from lookhere_services.model import Name
from lookhere_services.pipeline.grounding.mentions import are_akin, mentions_in
from lookhere_services.pipeline.hot_spots import cleaned, hot_spot
from lookhere_services.pipeline.request import Record
from lookhere_services.pipeline.second_look.nouns import Nouns
from lookhere_services.pipeline.writing import with_name


def at_hot_spot(record: Record, size: Size) -> Record | None:
    """The same request, of a box around the map's hot spot. None unless it points with one map."""
    [region, *others] = record.asked.regions or [None]
    if others or record.asked.avoid or not isinstance(region, AttentionMap):
        return None
    box = hot_spot(cleaned(region), size)
    decoding = replace(record.asked.decoding, candidates=1)
    target = replace(record.asked, regions=(box,), decoding=decoding)
    return Record(target, target, record.image)


def joined(thing: Caption, sentence: Caption, nouns: Nouns, most_words: int) -> Caption:
    """Both, unless one says all that the other does, or together they are too long."""
    thing = replace(thing, spans=())  # a span belongs to one of the caller's regions
    name = Name(thing.name, confidence=thing.name_confidence, alternatives=thing.name_alternatives)
    sentence, both = with_name(sentence, name), f"{thing.text}; {sentence.text}"
    if not _adds_to(thing.text, sentence.text, nouns):
        return thing
    if not _adds_to(sentence.text, thing.text, nouns):
        return sentence
    if len(both.split()) > most_words:
        return thing
    return replace(
        sentence,
        text=both,
        words=thing.words + sentence.words,
        log_probability=thing.log_probability + sentence.log_probability,
    )


def _adds_to(said: str, text: str, nouns: Nouns) -> bool:
    """Whether `text` has news. "A kitty" has none after "a cat", and nor has "an object"."""
    known = {*basic(said), *FUNCTION_WORDS, "object", "small"}
    earlier = [mention.noun for mention in mentions_in(said, nouns)]
    for mention in mentions_in(text, nouns):
        if any(are_akin(mention.noun, noun, nouns) for noun in earlier):
            known.update(basic(mention.words))
    return not known.issuperset(basic(text))
