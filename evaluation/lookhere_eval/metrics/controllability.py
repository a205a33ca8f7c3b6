"""The study's exact test of whether a caption mentions a category."""

from collections.abc import Mapping, Sequence, Set
from itertools import zip_longest

from lookhere.text import words

KS = (1, 5)
NEIGHBOURS = 4  # k@5 is the name and four neighbours

Entry = tuple[str, ...]


def accepted_entries(category: str, neighbours: Mapping[str, Sequence[str]], k: int) -> list[Entry]:
    """The name, then the neighbours of its words in turn, nearest first and each once."""
    name = tuple(words(category))
    in_turn = zip_longest(*(neighbours.get(word, ()) for word in name))
    near = [(word,) for rank in in_turn for word in rank if word is not None]
    return list(dict.fromkeys([name, *near]))[:k]


def mentions(caption_words: Set[str], entries: Sequence[Entry]) -> bool:
    """All of an entry's words must occur whole, in any order, with no stemming."""
    return any(entry and caption_words >= set(entry) for entry in entries)
