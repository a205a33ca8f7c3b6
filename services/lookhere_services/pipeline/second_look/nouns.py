"""The table of nouns among which the second look chooses. `nouns.txt` describes its format."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lookhere.datasets.text_file import read_text
from lookhere.errors import InvalidInput
from lookhere.limits import check_limit
from lookhere_services.english import article_for

SHIPPED = Path(__file__).with_name("nouns.txt")
FLAGS = ("mass", "pair", "plural", "person", "part", "wear", "scene")
_WITHOUT_ARTICLE = frozenset({"mass", "pair", "plural"})
_MOST_ADDED = 10_000  # names and synonyms; each is embedded at every start
_LONGEST = 60  # characters
_PLURAL_ENDINGS = (
    *(("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"), ("men", "man")),
    *(("children", "child"), ("feet", "foot"), ("teeth", "tooth"), ("geese", "goose")),
    ("mice", "mouse"),
)


@dataclass(frozen=True)
class Noun:
    name: str  # what we say
    synonyms: tuple[str, ...] = ()
    kind: str = ""  # the section that it is listed in
    broader: str = ""  # another noun that is also a right name for it
    flags: frozenset[str] = frozenset()
    is_added: bool = False  # by the user

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.name, *self.synonyms)

    @property
    def prompts(self) -> list[str]:
        """What the text tower reads for each of its texts."""
        if self.flags & _WITHOUT_ARTICLE:
            return [f"a photo of {text}." for text in self.texts]
        return [prompt_for(text) for text in self.texts]


class Nouns:
    """A noun is known by its index here. Arrays "by noun" are in this order."""

    def __init__(self, entries: Sequence[Noun]) -> None:
        self._entries = list(entries)
        self._indices = {_key(text): at for at, noun in enumerate(entries) for text in noun.texts}
        self.prompts = [prompt for noun in entries for prompt in noun.prompts]
        self._first_prompts = np.cumsum([0, *(len(noun.texts) for noun in entries)])[:-1]
        # Each noun, then its broader noun, then that one's, and so on.
        self.lineages = [self._lineage(at) for at in range(len(entries))]
        self._links = np.array([(at, up) for at, line in enumerate(self.lineages) for up in line])
        self._flagged = {f: np.array([f in noun.flags for noun in entries]) for f in FLAGS}
        self._kinds = np.array([noun.kind for noun in entries])
        self.digest = hashlib.sha256(
            repr([(n.texts, n.kind, n.broader, sorted(n.flags)) for n in entries]).encode()
        ).hexdigest()

    @classmethod
    def load(cls, added: Path | None = None) -> "Nouns":
        """The shipped nouns, with those of the user's file."""
        if added is None:
            return _shipped()
        own = [replace(noun, is_added=True) for noun in _read(added)]
        if not own:
            raise InvalidInput(str(added), "holds no nouns; write one on each line")
        check_limit(str(added), sum(len(noun.texts) for noun in own), _MOST_ADDED, "nouns")
        return cls(_merged([*_shipped(), *own]))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Noun:
        return self._entries[index]

    def __iter__(self) -> Iterator[Noun]:
        return iter(self._entries)

    def find(self, text: str) -> int | None:
        """The noun that has this name or synonym, in any case, spacing or number."""
        key = _key(text)
        forms = [key.removesuffix(end) + new for end, new in _PLURAL_ENDINGS if key.endswith(end)]
        return next((self._indices[form] for form in (key, *forms) if form in self._indices), None)

    def having(self, flag: str) -> NDArray[np.bool_]:
        return self._flagged[flag]

    def of_kind(self, kind: str) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self._kinds == kind
        return found

    def log_probabilities(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        """From logits by prompt (..., prompts) to a softmax by noun, in which synonyms pool."""
        shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
        pooled = np.add.reduceat(np.exp(shifted), self._first_prompts, axis=-1)
        result: NDArray[np.float64] = np.log(pooled / pooled.sum(-1, keepdims=True))
        return result

    def with_narrower(self, chances: NDArray[np.floating]) -> NDArray[np.float64]:
        """Probabilities by noun (nouns,), with those of "poodle" and "puppy" added to "dog"."""
        narrow, broad = self._links.T
        return np.bincount(broad, chances[narrow], len(self)).astype(np.float64)

    def _lineage(self, index: int) -> tuple[int, ...]:
        lineage = [index]
        while broader := self._entries[lineage[-1]].broader:
            found, name = self.find(broader), self._entries[lineage[-1]].name
            if found is None:
                raise InvalidInput("nouns", f"{name} > {broader}: give {broader} a line of its own")
            if found in lineage:
                raise InvalidInput("nouns", f"{name} > {broader} makes {name} broader than itself")
            lineage.append(found)
        return tuple(lineage)


def prompt_for(text: str) -> str:
    """What the text tower reads for a countable noun."""
    return f"a photo of {article_for(text)} {text}."


def plain(text: str) -> str:
    """Class names are often written as "Traffic_light"."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().replace("_", " ").split())


def is_visible(text: str) -> bool:
    """Whether anything of it is left for a prompt."""
    return any(letter.isprintable() for letter in plain(text).replace(" ", ""))


def _key(text: str) -> str:
    # BLIP's tokenizer spells "t - shirt".
    return " ".join(plain(text).replace("-", " ").replace(" ' ", "'").split())


@cache
def _shipped() -> Nouns:
    return Nouns(list(_read(SHIPPED)))


def _read(path: Path) -> Iterator[Noun]:
    kind = ""
    for number, written in enumerate(read_text(path)[0].splitlines(), 1):
        line = re.sub(r"(^|\s)#.*", "", written).strip()
        if line.startswith("[") and line.endswith("]"):
            kind = plain(line[1:-1])
        elif line:
            yield _parsed(line, kind, f"{path}, line {number}")


def _parsed(line: str, kind: str, place: str) -> Noun:
    line, *marks = re.split(r"\s!", line)
    flags = frozenset(map(plain, marks))
    if unknown := sorted(flags.difference(FLAGS)):
        raise InvalidInput(place, f"!{unknown[0][:_LONGEST]} is not one of !{', !'.join(FLAGS)}")
    listed, _, broader = line.partition(">")
    # Users' nouns keep their capitals, as in "Allen key".
    texts = [" ".join(text.replace("_", " ").split()) for text in listed.split(",")]
    if not (texts := [text for text in texts if any(map(str.isalnum, text))]):
        raise InvalidInput(place, "has no noun; expected NAME[, SYNONYM...] [> BROADER]")
    check_limit(place, max(map(len, texts)), _LONGEST, "characters in a noun")
    return Noun(texts[0], tuple(texts[1:]), kind, plain(broader), flags)


def _merged(entries: Sequence[Noun]) -> list[Noun]:
    """An entry absorbs the earlier ones that share a text with it, so no vote is split."""
    merged: dict[int, Noun] = {}
    owners: dict[str, int] = {}
    for at, noun in enumerate(entries):
        for earlier in dict.fromkeys(owners.get(_key(text)) for text in noun.texts):
            if earlier is not None:
                noun = _absorbing(noun, merged.pop(earlier))
        merged[at] = noun
        owners |= {_key(text): at for text in noun.texts}
    return list(merged.values())


def _absorbing(noun: Noun, earlier: Noun) -> Noun:
    texts = {_key(text): text for text in (*earlier.texts, *noun.texts)}
    broader = [text for text in (noun.broader, earlier.broader) if text and _key(text) not in texts]
    del texts[_key(noun.name)]
    return replace(
        noun,
        synonyms=tuple(texts.values()),
        kind=noun.kind or earlier.kind,
        broader=broader[0] if broader else "",
        flags=noun.flags or earlier.flags,
    )
