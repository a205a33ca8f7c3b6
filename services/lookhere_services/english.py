"""The little grammar that building a caption on a name takes. It picks no name for a thing."""

from collections.abc import Sequence

from lookhere.text import FUNCTION_WORDS


def _word_set(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


ARTICLES = _word_set("a an the")
_DETERMINERS = ARTICLES | _word_set("my our your his her their this some two three")
COLOURS = (
    *("black", "white", "red", "blue", "green", "yellow", "orange", "brown", "pink", "purple"),
    *("gray", "silver", "gold", "black and white"),
)
MATERIALS = ("wooden", "metal", "glass", "plastic", "leather", "paper", "brick", "stone", "wicker")
ATTRIBUTES = (*COLOURS, *MATERIALS)
KINDS_OF_PERSON = ("man", "woman", "boy", "girl", "child", "baby")
# A colour before one of these would describe skin, not clothes.
_PEOPLE = _word_set("""
    adult baby boy bride chef child children couple family female gentleman girl groom guy human
    kid lady male man men officer people person player teenager toddler woman women
    batter catcher umpire skier surfer skateboarder snowboarder rider worker
""")
_BODY_PARTS = _word_set("face hand arm leg head")
# Names that take no "a".
_PAIRS = _word_set("scissors glasses sunglasses goggles pants jeans shorts trousers tongs skis")
_MASSES = _word_set("""
    bacon bread broccoli butter cauliflower celery cheese chocolate coffee corn food grass hair hay
    ice ketchup lettuce luggage meat milk pasta rice sand sauce snow soap soup spinach toast water
""")
_IRREGULAR_PLURALS = {
    "person": "people",
    "snowman": "snowmen",
    "mouse": "mice",
    "goose": "geese",
    "ox": "oxen",
    **{name: name for name in ("sheep", "deer", "fish", "goldfish", "moose", "bison", "shrimp")},
}
_OPENERS = _word_set("""
    above across against along among around at atop behind below beneath beside between by for in
    inside near next on outside over through under underneath with full
""")
_PHRASE_OPENERS = FUNCTION_WORDS - {"s"}  # "in an astronaut's suit" is one phrase
_LAST_WORDS = _word_set("it them him up down off out")
# These need more words after them, wherever they stand.
_DANGLING = _word_set("""
    next close full one two three several many some other another each very sits stands lies rests
    holds shows made worn seen shown taken , - '
""")
_NOT_VERBS = _word_set("""
    awning building ceiling clothing dressing evening frosting icing king morning painting pudding
    railing ring spring string swing thing topping wedding wing bed red shed sled seed speed
""")


def with_article(phrase: str, name: str | None = None) -> str:
    """`name` is the phrase's noun, if it is not all of it."""
    noun = (name or phrase).split()[-1].lower()
    if " " in phrase and phrase.split()[0].lower() in _DETERMINERS:
        return phrase
    if noun in _PAIRS:
        return f"a pair of {phrase}"
    if noun in _MASSES:
        return f"some {phrase}"
    return f"{article_for(phrase)} {phrase}"


def article_for(phrase: str) -> str:
    start = phrase.lower()
    is_vowel = start[0] in "aeiou" and not start.startswith(("uni", "ute", "eu", "uri", "usb"))
    return "an" if is_vowel or start.startswith("hour") else "a"


def plural_of(name: str) -> str:
    start, space, last = name.rpartition(" ")
    if " of " in name:
        first, _, rest = name.partition(" of ")
        return f"{plural_of(first)} of {rest}"
    if last in _IRREGULAR_PLURALS:
        return start + space + _IRREGULAR_PLURALS[last]
    if last.endswith(("knife", "shelf", "leaf", "loaf", "scarf", "calf", "wolf")):
        return f"{name.removesuffix('e')[:-1]}ves"
    if last.endswith(("s", "x", "ch", "sh", "tomato", "potato")):
        return f"{name}es"
    return f"{name[:-1]}ies" if last.endswith("y") and last[-2:-1] not in "aeou" else f"{name}s"


def is_person(name: str) -> bool:
    """A part of the body counts only as the whole name: a clock face is no person."""
    return name.split()[-1] in _PEOPLE or name in _BODY_PARTS


def opens_context(word: str) -> bool:
    """Whether it may follow a name and leave it whole: not "room" after "bed"."""
    return word in _OPENERS or is_participle(word)


def whole_phrases(words: Sequence[str], is_finished: bool) -> int:
    """How many of the words make whole phrases.

    Unless the text `is_finished`, its last phrase is taken to lack its noun.
    """
    end = len(words)
    if is_finished and end and words[-1] in _LAST_WORDS:
        return end
    while not is_finished and end and words[end - 1] not in _PHRASE_OPENERS:
        end -= 1
    while end and _dangles(words[end - 1], is_cut=end < len(words)):
        end -= 1
    # "In the shape" and "on top" say nothing without the "of" that followed.
    if end < len(words) and words[end] == "of":
        return whole_phrases(words[:end], is_finished=False) or end
    return end


def _dangles(word: str, is_cut: bool) -> bool:
    return word in FUNCTION_WORDS or word in _DANGLING or (is_cut and is_participle(word))


def is_participle(word: str) -> bool:
    return word.endswith(("ing", "ed")) and word not in _NOT_VERBS
