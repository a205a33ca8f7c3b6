"""A question and its answer as the words of a caption: "an orange suit", "a cat on a bed".

A caption that opens with these states the answer by construction. A question of a form that is
not listed here gets no caption.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from lookhere.scores.vqa_accuracy import normalised
from lookhere.text import DIGIT_NAMES, FUNCTION_WORDS, word_set
from lookhere_services.english import ATTRIBUTES, is_participle
from lookhere_services.pipeline.asking.reading import (
    Mention,
    is_yes_or_no,
    known,
    mention_at,
    mentions,
    question_words,
)
from lookhere_services.pipeline.second_look.nouns import Noun, Nouns

_DENIALS = word_set("no not nothing nobody nowhere neither unknown")
_PREPOSITIONS = word_set("""
    on in at under underneath beneath behind above below over near next beside by inside outside
    around between against across along to with for from into of
""")
_OTHER_LINKS = word_set("worn made held closest nearest")
_DIRECTIONS = word_set("up down outside inside indoors outdoors away forward home downtown")
_SIDES = word_set("left right top bottom side")
_STOOD_ON = word_set("""
    street road highway sidewalk beach runway tarmac court slope mountain hill farm track tracks
    bridge boat bus train plane
""")
_STOOD_AT = word_set("airport station zoo market intersection")
_HAVE_AN_INSIDE = word_set("container vehicle room place")
_IT = word_set("it this that these those they there")
# "What object is..." says nothing that the answer does not.
_VAGUE = word_set("""
    object objects item items thing things animal animals food foods fruit fruits vegetable
    vegetables vehicle vehicles room furniture appliance appliances device machine place city
""")
_NOT_IN_A_NOUN = FUNCTION_WORDS | set(DIGIT_NAMES)
# The sport "baseball" is no ball.
_NO_THINGS = word_set("sport game color brand pattern material shape")
_THEY = Mention("they are", "", Noun("they", flags=frozenset({"plural"})))
_WHAT = r"(?:what|which)"
_BE = r"(?:is|are|was|were)"
_KIND_OF = r"(?:(?:kinds?|types?|sort|breed|species|style|brand) of )?"


@dataclass(frozen=True)
class Statement:
    """Any field may be empty. A "no", a zero or "nothing" has none at all."""

    text: str = ""
    subject: str = ""  # the noun of the thing that is asked about
    shown: str = ""  # that of another thing, which the answer names: what the man is holding
    goes_on: bool = False  # whether the setting of that thing may follow the text


def statement(question: str, answer: str, nouns: Nouns, pointed_at: str = "") -> Statement:
    """`pointed_at` is the name of what "it" or "this" means, if the asker pointed at a thing."""
    words = question_words(question)
    reader = _Stating(answer, nouns, pointed_at)
    is_quoted = bool({"say", "says", "read", "written"} & set(words)) and " " in reader.answer
    plain = normalised(answer)
    is_denial = plain in ("", "0") or plain.split()[0] in _DENIALS
    if is_denial and not is_quoted:  # a sign may say "no parking"
        return Statement()
    things = [each.thing for each in mentions(words, nouns) if each.thing]
    for pattern, rule in _RULES:
        if (match := re.fullmatch(pattern, " ".join(words))) and (
            stated := rule(reader, *(group or "" for group in match.groups()))
        ):
            text = stated.text.replace(" 's", "'s")
            return replace(stated, text=text, subject=stated.subject or "".join(things[:1]))
    shown = "" if is_yes_or_no(words) else reader.named.thing
    return Statement(subject="".join(things[:1]), shown=shown)


def contradicts(addition: str, question: str, stated: Statement, nouns: Nouns) -> bool:
    """Whether words that follow a statement might gainsay it, or what the question assumes.

    It errs on the safe side. They may name no colour or material, no person, whose sex and age the
    question may have given, nothing that the thing does, and nothing that was already spoken of.
    """
    words = question_words(addition)
    spoken_of = {*question_words(question), *question_words(stated.text)} - FUNCTION_WORDS
    if spoken_of.intersection(words) or set(ATTRIBUTES).intersection(words):
        return True
    if not words or words[0] not in _PREPOSITIONS - {"with", "of", "for"}:
        return True
    return any(each.entry and "person" in each.entry.flags for each in mentions(words, nouns))


class _Stating:
    """Each public method is a rule. It takes its pattern's groups, and gives None if they do not
    fit it after all."""

    def __init__(self, answer: str, nouns: Nouns, pointed_at: str) -> None:
        # BLIP's tokenizer spells "t - shirt" and "4 : 40".
        self.answer = re.sub(r" ([-:'/]) ", r"\1", answer.strip().lower().removesuffix("."))
        self.answer = re.sub(r"^(an?|the) (?=\w)", "", self.answer)
        self.named = known(self.answer, nouns)
        self._nouns, self._pointed_at = nouns, pointed_at

    def existence(self, phrase: str) -> Statement | None:
        subject, rest = self._split(phrase)
        if self.answer != "yes" or not subject or not subject.noun:
            return None
        return Statement(f"{subject.said()} {rest}".strip(), subject.thing, goes_on=not rest)

    def count(self, phrase: str, rest: str) -> Statement | None:
        number, (subject, _) = normalised(self.answer), self._split(phrase)
        if not (number.isdecimal() and subject):
            return None
        counted = phrase
        if number == "1":
            if not (subject.entry and subject.words == phrase):
                return None
            singular = "person" if subject.noun == "people" else subject.entry.name
            phrase = phrase.removesuffix(subject.noun) + singular
        rest = rest.removeprefix("there").strip()
        rest = rest if self._describes(rest) else ""
        text = f"{DIGIT_NAMES.get(number, number)} {phrase} {rest}".strip()
        return Statement(text, subject.thing, goes_on=not rest and subject.words == counted)

    def colour(self, phrase: str) -> Statement | None:
        subject, rest = self._split(phrase)
        if not subject:
            is_placed = phrase.partition(" ")[0] in _PREPOSITIONS
            return Statement(f"{self.answer} {phrase}") if is_placed else None
        if rest.endswith("wearing"):
            return Statement(f"{subject.said()} wearing {self.answer}", subject.thing)
        if subject.entry and "person" in subject.entry.flags:
            return None
        if not subject.noun and subject.is_definite:  # it may or may not take "a"
            verb = "are" if subject.is_plural else "is"
            return Statement(
                f"{phrase} {verb} {_listed(self.answer)}", "" if rest else subject.words
            )
        # Of "the black dog", the answer is the one that counts.
        plain = " ".join(word for word in subject.words.split()[:-1] if word not in ATTRIBUTES)
        subject = replace(subject, words=f"{plain} {subject.words.split()[-1]}".strip())
        text = subject.said(_listed(self.answer))
        return Statement(text, subject.thing, goes_on=not rest and bool(subject.noun))

    def material(self, phrase: str) -> Statement | None:
        subject, _ = self._split(phrase)
        if not subject:
            return None
        return Statement(f"{subject.said()} made of {self.answer}", subject.sought)

    def writing(self, phrase: str) -> Statement | None:
        subject, _ = self._split(phrase)
        if not subject:
            return None
        verb = "say" if subject.is_plural else "says"
        return Statement(f'{subject.said()} that {verb} "{self.answer}"', subject.sought)

    def place(self, phrase: str) -> Statement | None:
        subject, rest = self._split(phrase)
        where = self._where()
        if not subject or subject.words in ("picture", "photo", "image", "scene", "photograph"):
            return Statement(f"a scene {where}")
        if not (subject.entry or subject.is_definite):  # someone's name
            return None
        verb = rest if is_participle(rest) and " " not in rest and rest != "located" else ""
        text = " ".join(filter(None, (subject.said(), verb, where)))
        return Statement(text, subject.sought)

    def possession(self, category: str, phrase: str, where: str) -> Statement | None:
        subject, _ = self._split(phrase)
        said, shown = self._answer_as(category)
        if not (subject and shown):
            return None
        where = "" if where == " on" else where
        return Statement(f"{subject.said()} with {said}{where}", subject.thing, shown)

    def identity(self, kind: str, category: str, phrase: str) -> Statement | None:
        """For "What [kind of] [category] is ...?" and "Who is ...?"."""
        said, shown = self._answer_as(category)
        if self.answer in ("both", "all") or category.partition(" ")[0] in FUNCTION_WORDS:
            return None
        if phrase in ATTRIBUTES and shown:  # "What is green?"
            return Statement(self.named.said(phrase), shown)
        if not phrase or phrase in _IT:
            if shown or (self.named.noun and category not in _NO_THINGS):
                return Statement(said, shown, goes_on=bool(shown))
            if label := f"{kind}{category}":
                return Statement(f"the {label} is {self.answer}")
            return Statement(f"this is {self.answer}", self.answer)
        if self._describes(phrase):
            return Statement(f"{said} {phrase}", shown=shown)
        subject, rest = self._split(phrase)
        if not subject:
            return None
        if "doing" in rest.split():
            text = f"{subject.said()} {rest.replace('doing', self.answer)}"
            return Statement(text, subject.thing, goes_on=rest == "doing")
        if filled := _with_object(rest, said):
            text = f"{subject.said()} {filled}"
            return Statement(text, subject.thing, shown, bool(shown) and text.endswith(said))
        if shown and (subject.noun or subject.words.split()[-1] in _VAGUE):
            return Statement(said, shown, goes_on=not rest)  # "What is the red thing?"
        if not subject.is_definite or rest.endswith(" do"):
            return None
        phrase = re.sub(r" like\b", "", phrase)
        if category:
            return Statement(f"the {kind}{category} of {phrase} is {self.answer}", subject.thing)
        verb = "are" if subject.is_plural else "is"
        return Statement(f"{phrase} {verb} {said}", subject.thing, shown)

    def agent(self, category: str, action: str) -> Statement | None:
        """For "What covers the ground?"."""
        said, shown = self._answer_as(category.strip())
        return Statement(f"{said} that {action}", shown=shown) if self.named.noun else None

    def quality(self, verb: str, phrase: str) -> Statement | None:
        """For "How tall is the giraffe?" and "Is the door open or closed?"."""
        words = phrase.split()
        if self.answer == "yes":
            return None
        if words[0] in _IT and (words[0] == "it" or words[1:2] in (["a"], ["an"])):
            said = self.named.said() if self.named.noun and words[0] != "it" else self.answer
            return Statement(f"{words[0]} {verb} {said}")
        found = mentions([verb, *words], self._nouns)
        if not found and words[0] in _IT and self.answer in words:
            return Statement(f"{words[0]} {verb} {self.answer}")
        if not found or any(word in _PREPOSITIONS for word in words[: found[0].end - 1]):
            return None
        if found[0].is_plural != (verb in ("are", "were")):  # "the dogs tooth"
            return None
        subject = " ".join(words[: found[0].end - 1])
        said = self._where() if self.answer in _SIDES else self.answer
        return Statement(f"{subject} {verb} {said}", found[0].thing)

    def _split(self, phrase: str) -> tuple[Mention | None, str]:
        """The noun phrase that opens it, and the rest."""
        words = phrase.split()
        if subject := mention_at(words, 0, self._nouns):
            return subject, " ".join(words[subject.end :])
        if words[:1] == ["they"] and not self._pointed_at:
            return _THEY, " ".join(words[1:])
        if words and words[0] in _IT and self._pointed_at:
            return known(self._pointed_at, self._nouns), " ".join(words[1:])
        return None, phrase

    def _describes(self, phrase: str) -> bool:
        """Whether it can follow a noun, as "on the table" and "covering the ground" can."""
        first = phrase.removeprefix("not ").partition(" ")[0]
        return first in _PREPOSITIONS or is_participle(first) or first in _OTHER_LINKS

    def _answer_as(self, category: str) -> tuple[str, str]:
        """The answer as a noun phrase, and its thing: "a palm tree" for a kind of tree."""
        named, asked = self.named, known(category, self._nouns)
        # "Which train...?" may be answered with a kind of train, but "Which man...?" is not.
        has_kinds = asked.entry and asked.noun not in _VAGUE and "person" not in asked.entry.flags
        if has_kinds and not self._is_a(named, asked) and not (named.noun and named.is_plural):
            return replace(asked, words=asked.noun).said(self.answer), asked.thing
        # Only a plain noun phrase takes an article: not "dog and cat", or "2 cats".
        if not named.noun or _NOT_IN_A_NOUN.intersection(self.answer.split()):
            return self.answer, named.thing
        if category in _NO_THINGS:
            return self.answer, ""
        return named.said(), named.thing

    def _is_a(self, named: Mention, asked: Mention) -> bool:
        index, broader = self._nouns.find(named.noun), self._nouns.find(asked.noun)
        is_said = asked.noun.removesuffix("s") in self.answer
        return is_said or (index is not None and broader in self._nouns.lineages[index])

    def _where(self) -> str:
        first, _, rest = self.answer.partition(" ")
        if self.answer in _DIRECTIONS:
            return self.answer
        if first in _PREPOSITIONS:
            is_bare = rest and (rest in _SIDES or known(rest, self._nouns).noun == rest)
            return f"{first} the {rest}" if is_bare else self.answer
        entry = self.named.entry
        if self.answer in _SIDES or self.named.noun.rpartition(" ")[2] in _STOOD_ON:
            return f"on the {self.answer}"
        if entry is None:
            return f"in {self.answer}"  # most often the name of a city or country
        if entry.kind == "building" or self.named.noun.rpartition(" ")[2] in _STOOD_AT:
            return f"at the {self.answer}"
        if entry.kind in _HAVE_AN_INSIDE or self.named.noun in ("sky", "water", "snow", "grass"):
            return f"in the {self.answer}"
        return f"on the {self.answer}"


def _with_object(rest: str, said: str) -> str:
    """ "holding in his hand" as "holding a cup in his hand"; empty if nothing is missing."""
    words = rest.split()
    if not words or words[-1] in ("like", "for", "called"):
        return ""
    if words[-1] in _PREPOSITIONS or is_participle(words[-1]):
        return f"{rest} {said}"
    if is_participle(words[0]) and words[1] in _PREPOSITIONS:
        return " ".join([words[0], said, *words[1:]])
    return ""


def _listed(colours: str) -> str:
    """BLIP answers "red white blue"."""
    words = [word for word in colours.replace(",", " ").split() if word != "and"]
    if len(words) < 2 or not all(word in ATTRIBUTES for word in words):
        return colours
    return f"{', '.join(words[:-1])} and {words[-1]}"


# The first rule that fits is taken.
_RULES: list[tuple[str, Callable[..., Statement | None]]] = [
    (rf"(?:{_BE} there|(?:can|do) you see) (.+)", _Stating.existence),
    (rf"how many (.+?)(?: {_BE}(?: (.+))?| (?:can|do|does|did) .+)?", _Stating.count),
    (rf"{_WHAT} colors? {_BE} (.+)", _Stating.colour),
    (rf"{_WHAT} {_BE} the (?:\w+ )?colors? of (.+)", _Stating.colour),
    (rf"{_WHAT} colors? (?:of )?(.+?) (?:{_BE}|do|does)(?: .+)?", _Stating.colour),
    (rf"{_WHAT} (?:.+ )?{_BE} (.+?) made (?:out )?(?:of|from)", _Stating.material),
    (rf"{_WHAT} {_KIND_OF}material {_BE} ((?:the|this|these) .+)", _Stating.material),
    (rf"{_WHAT} (?:do|does) (.+) (?:say|read)", _Stating.writing),
    (rf"{_WHAT} (?:\w+ )?{_BE} written on (.+)", _Stating.writing),
    (rf"where {_BE} (.+)", _Stating.place),
    (
        rf"{_WHAT} {_KIND_OF}(?:(.+) )?(?:do|does) (.+) have((?: (?:on|in)(?: .+)?)?)",
        _Stating.possession,
    ),
    (rf"(?:{_WHAT}|who) ({_KIND_OF})(?:(.+?) )??{_BE}(?: (.+))?", _Stating.identity),
    (
        rf"(?:{_WHAT}|who) {_KIND_OF}(\w+ )??((?!does|is|was)\w+s (?:the|an?|on|in|this) .+)",
        _Stating.agent,
    ),
    (rf"how (?!many|much)(?:\w+ )?({_BE}) (.+)", _Stating.quality),
    (rf"({_BE}) (.+ or .+)", _Stating.quality),
]
