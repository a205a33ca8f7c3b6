"""Which objects a caption names anywhere, allowing plurals and close synonyms."""

from collections.abc import Iterable, Iterator, Mapping

from lookhere.text import FUNCTION_WORDS, stem, words
from lookhere_eval.scoring.synonyms import LOOK_ALIKES, SYNONYMS

Phrase = tuple[str, ...]


class Mentions:
    """Reads left to right and takes the longest phrase, so a hot dog is no dog.

    A category outside COCO is named by its own name, its `synonyms` and their plurals.
    """

    def __init__(
        self, categories: Iterable[str] = (), synonyms: Mapping[str, Iterable[str]] | None = None
    ) -> None:
        meanings = dict(LOOK_ALIKES)
        for category, listed in SYNONYMS.items():
            meanings |= dict.fromkeys([category, *listed.split(",")], category)
        self._meanings: dict[Phrase, str | None] = {
            form: meaning for phrase, meaning in meanings.items() for form in forms(phrase)
        }
        own = {plain(category) for category in categories}
        for name in sorted(own - set(SYNONYMS)):
            self._meanings |= dict.fromkeys(forms(name), name)
        for category, names in (synonyms or {}).items():
            for form in (form for name in names for form in forms(name)):
                self._meanings.setdefault(form, plain(category))
        self._longest = max(map(len, self._meanings))
        self._first_words = {phrase[0] for phrase in self._meanings}

    def objects(self, text: str) -> set[str]:
        return set(self.in_order(text))

    def in_order(self, text: str) -> list[str]:
        """The objects, by where each is first named."""
        tokens = tuple(words(text))
        found: list[str | None] = []
        resume = 0
        for start, token in enumerate(tokens):
            if start < resume or token not in self._first_words or _is_colour(tokens, start):
                continue
            for end in range(min(start + self._longest, len(tokens)), start, -1):
                if tokens[start:end] in self._meanings:
                    found.append(self._meanings[tokens[start:end]])
                    resume = end
                    break
        return [name for name in dict.fromkeys(found) if name]

    def names(self, text: str, category: str) -> bool:
        return plain(category) in self.objects(text)

    def absent(self, text: str, present: Iterable[str]) -> set[str]:
        """The objects that `text` names and that are not among `present`."""
        return self.objects(text) - set(map(plain, present))


def repeats(caption: str) -> bool:
    """Whether the stem of a content word occurs twice."""
    stems = [stem(word) for word in words(caption) if word not in FUNCTION_WORDS]
    return len(set(stems)) < len(stems)


def plain(category: str) -> str:
    return category if category in SYNONYMS else " ".join(words(category))


def forms(phrase: str) -> Iterator[Phrase]:
    """The phrase, then its regular plural."""
    if not (tokens := words(phrase)):
        return
    *head, last = tokens
    yield (*head, last)
    if last.endswith(("s", "x", "ch", "sh")):
        yield (*head, f"{last}es")
    elif last.endswith("y") and not last.endswith(("ay", "ey", "oy", "uy")):
        yield (*head, f"{last[:-1]}ies")
    else:
        yield (*head, f"{last}s")


def _is_colour(tokens: Phrase, index: int) -> bool:
    """Tells "an orange cat" and "orange and white" from the fruit."""
    if tokens[index] != "orange" or index + 1 == len(tokens):
        return False
    following = tokens[index + 1 : index + 3]
    if following in (("and", "white"), ("and", "black")):
        return True
    return following[0] not in FUNCTION_WORDS | {"slice", "slices", "sitting", "cut", "tree"}
