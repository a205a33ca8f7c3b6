"""Whether a caption is about one given thing: its subject names it, and in the singular.

The subject is the opening noun phrase, up to the first verb, conjunction or preposition other
than "of". Captions are short and formulaic, so word lists find it without a tagger. The lists
are model-labelled.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType

from lookhere.text import FUNCTION_WORDS, word_set
from lookhere_eval.scoring.synonyms import LOOK_ALIKES, SUBJECT_SYNONYMS, SYNONYMS

Phrase = tuple[str, ...]

_ONE = word_set("a an one another")
_DETERMINERS = _ONE | word_set("the this his her its their my our your some")
_MANY = word_set("""
    two three four five six seven eight nine ten eleven twelve dozen several many multiple various
    numerous few both these those assorted
""")
_GROUPS = word_set("""
    group herd flock bunch crowd couple pair trio team family row line stack pile collection
    assortment variety number lot set cluster fleet bundle array selection display pack heap
""")
_STOPS = (FUNCTION_WORDS - _DETERMINERS - _MANY - {"of", "s", "can"}) | word_set("""
    , ; : . next close full ready alone together asleep awake like just still all also almost
    outdoors indoors nearby away past alongside amid underwater upside here there mid midair
""")
_MODIFIERS = word_set("""
    black white red green blue yellow orange brown grey gray pink purple tan beige silver gold
    golden dark light bright colorful colourful big small large little tall short long tiny huge
    giant young old older elderly adult new modern vintage antique wooden wood metal plastic
    leather steel glass clean dirty empty cute pretty beautiful happy fluffy furry shiny rusty
    blurry very single lone half striped spotted plaid fresh ripe round square open male female
""")
# Forms that no ending gives away.
_PARTICIPLES = word_set("""
    made seen shown cut set sat lit stuck hung held worn drawn left built laid split broken taken
    eaten thrown caught hidden put spread
""")
_VERBS = word_set("""
    sits stands holds lies lays looks walks runs rides flies eats plays rests hangs wears shows
    waits sleeps grazes swings throws jumps poses travels drives takes goes
""")
_NOT_PARTICIPLES = word_set("""
    building painting ceiling clothing earring awning railing frosting icing topping bedding
    string thing something dumpling duckling pudding drawing carving dressing stuffing
    seaweed steed speed
""")
# "A pizza slice" is pizza and "a dog's face" a dog, but "a dog bowl" is not one.
_PARTS = word_set("slice piece half wedge floret head face hand arm leg body closeup")
_PLURAL_ONLY = word_set("""
    skis scissors jeans pants trousers shorts trunks overalls glasses sunglasses eyeglasses
    spectacles specs goggles binoculars headphones earphones pliers plyers tongs shears leggings
    tights pajamas stairs blinds chopsticks
""")
_PLURALS = word_set("people men women children geese cattle calves knives mice feet teeth")
_SAME_IN_PLURAL = word_set("sheep deer fish aircraft")

_OPENING = re.compile(r"^\W*(?:there|this|that|it|here|these|they)\s*(?:is|are|shows|'\s*s)\b")
_CLOSE_UP = re.compile(r"\bclose\W*up\b")
_TOKEN = re.compile(r"[^\W_]+|[,;:.]")


class Subjects:
    """Judges captions against `categories`, each with any `synonyms` that its data set gives.

    A category of COCO has its listed synonyms too. Any other is also named by the last word of
    a synonym, as "a cap" names a baseball cap.
    """

    def __init__(
        self,
        categories: Iterable[str] = (),
        synonyms: Mapping[str, Iterable[str]] = MappingProxyType({}),
    ) -> None:
        self._synonyms = {category: tuple(names) for category, names in synonyms.items()}
        self._accepted: dict[str, dict[Phrase, bool]] = {}
        self._of_coco = {form for name in SYNONYMS for form in _forms_of(_coco_names(name))}
        self._of_coco |= set(_forms_of(LOOK_ALIKES))
        self._nouns = self._of_coco.union(*map(self._names, categories))
        self._longest = max(map(len, self._nouns))

    def judge(self, text: str, category: str) -> tuple[bool, bool]:
        """Whether the subject names `category`; and whether it does so as one thing."""
        subject, single, is_several = self.subject(text), [], False
        # Each noun of "a slice of pizza" or "a bowl of oranges" may be the one.
        start = 0
        for end in (*(at for at, word in enumerate(subject) if word == "of"), len(subject)):
            part, start = subject[start:end], end + 1
            if not part:
                continue
            is_several = (is_several and part[0] not in _ONE) or any(map(_counts, part))
            is_plural = self._named_in_plural(subject[:end], category)
            if is_plural is not None:
                is_plural |= part[-1] in _SAME_IN_PLURAL and part[0] not in _DETERMINERS
                single.append(not (is_several or is_plural))
            is_one_pair = part[-1] in ("pair", "set") and subject[-1] in _PLURAL_ONLY
            is_several |= (part[-1] in _GROUPS and not is_one_pair) or _is_plural(part[-1])
        return bool(single), any(single)

    def subject(self, text: str) -> Phrase:
        """The words of the opening noun phrase."""
        tokens = _tokens(_OPENING.sub("", text.lower()))
        at = 0
        while at < len(tokens):
            known = range(min(self._longest, len(tokens) - at), 1, -1)
            if length := next((n for n in known if tokens[at : at + n] in self._nouns), 0):
                at += length  # "parking meter" holds no verb
            elif self._ends_at(tokens, at):
                break
            else:
                at += 1
        return tokens[:at]

    def is_bare(self, text: str, name: str = "") -> bool:
        """Whether a caption is just an article and a name: `name`, a known one, or one word."""
        said = tuple(word for word in _tokens(text) if word.isalnum())
        said = said[1:] if said and said[0] in _DETERMINERS else said
        return len(said) <= 1 or said == _tokens(name) or said in self._nouns

    def _ends_at(self, tokens: Phrase, at: int) -> bool:
        word = tokens[at]
        before = tokens[at - 1] if at else "of"
        after = tokens[at + 1] if at + 1 < len(tokens) else "."
        if word in ("and", ",") and before in _MODIFIERS and after in _MODIFIERS:
            return False  # "a black and white cat"
        if word == "," and before in _MODIFIERS and (before,) not in self._nouns:
            return False  # "a long, narrow boat"
        if word in _STOPS:
            return True
        if word in _DETERMINERS:
            return before != "of"
        if word in ("of", "s") or before in _DETERMINERS or before in ("of", "s"):
            return False
        follows_noun = before not in _MODIFIERS and any(
            tokens[start:at] in self._nouns for start in range(max(at - self._longest, 0), at)
        )
        is_last = after in _STOPS or after in _DETERMINERS
        if word in _VERBS or (follows_noun and _is_plural(before)):
            return True
        if word in _NOT_PARTICIPLES or (word,) in self._nouns:
            # "a man skis down a hill", "a man painting a wall"
            is_verb = word.endswith("ing") or (_is_plural(word) and tokens[0] in _ONE)
            return follows_noun and is_verb
        if len(word) > 4 and word.endswith("ing"):
            return is_last or before not in _MODIFIERS | _MANY
        if word in _PARTICIPLES or (len(word) > 4 and word.endswith(("ed", "ly"))):
            return is_last or follows_noun
        return follows_noun and _is_plural(word) and tokens[0] in _ONE and "of" not in tokens[:at]

    def _named_in_plural(self, phrase: Phrase, category: str) -> bool | None:
        """None unless `phrase` ends in a name of the category."""
        names = self._names(category)
        is_of_coco = " ".join(_tokens(category)) in SYNONYMS
        # Longest first, so that a hot dog is no dog.
        for start in range(len(phrase)):
            if phrase[start:] in names:
                return names[phrase[start:]]
            if is_of_coco and phrase[start:] in self._of_coco:
                return None
        if len(phrase) > 1 and phrase[-1].removesuffix("s") in _PARTS:
            if phrase[-2] == "s":
                return self._named_in_plural(phrase[:-2], category)
            whole = self._named_in_plural(phrase[:-1], category)
            return None if whole is None else whole or phrase[-1] not in _PARTS
        return None

    def _names(self, category: str) -> dict[Phrase, bool]:
        """Each way to name the category, and whether it is a plural."""
        if category not in self._accepted:
            names = [category, *self._synonyms.get(category, ())]
            if (plain := " ".join(_tokens(category))) in SYNONYMS:
                names += _coco_names(plain)
            else:
                names += [word for name in names for word in _tokens(_unqualified(name))[-1:]]
            self._accepted[category] = _forms_of(names)
        return self._accepted[category]


def _tokens(text: str) -> Phrase:
    return tuple(_TOKEN.findall(_CLOSE_UP.sub("closeup", text.lower())))


def _unqualified(name: str) -> str:
    """LVIS writes "bow_(weapon)"."""
    return name.partition("(")[0] or name


def _coco_names(category: str) -> Iterator[str]:
    yield category
    yield from f"{SYNONYMS[category]},{SUBJECT_SYNONYMS.get(category, '')}".split(",")
    yield from (phrase for phrase, meaning in LOOK_ALIKES.items() if meaning == category)


def _forms_of(names: Iterable[str]) -> dict[Phrase, bool]:
    forms: dict[Phrase, bool] = {}
    for phrase in filter(None, (_tokens(_unqualified(name)) for name in names)):
        *rest, last = phrase
        for plural in _plurals(last):
            forms.setdefault((*rest, plural), plural not in _PLURAL_ONLY or last == "glass")
        forms[phrase] = last in _PLURALS or ("of" in rest and _is_plural(rest[0]))
        if _is_plural(last) and last not in _PLURAL_ONLY | _PLURALS:  # a class named "bolts"
            forms.setdefault((*rest, last[:-1]), False)
    return forms


def _plurals(word: str) -> Iterator[str]:
    if word.endswith("man"):
        yield f"{word[:-3]}men"
    if word.endswith(("f", "fe")):
        yield f"{word.removesuffix('e')[:-1]}ves"
    if word.endswith(("s", "x", "ch", "sh", "o")):
        yield f"{word}es"
    yield f"{word[:-1]}ies" if re.search("[^aeiou]y$", word) else f"{word}s"


def _is_plural(word: str) -> bool:
    regular = len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us", "nis"))
    return regular or word in _PLURALS


def _counts(word: str) -> bool:
    # A longer number is a model or a year, as in "a 747 jet".
    return word in _MANY or (word.isdecimal() and len(word) <= 2 and int(word) > 1)
