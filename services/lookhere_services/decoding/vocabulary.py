"""Any tokenizer's tokens as words. What a token says comes from the tokenizer's own decoding."""

import copy
import re
import string
from collections.abc import Callable, Sequence, Set
from functools import cached_property

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit
from lookhere.text import FUNCTION_WORDS, stem
from lookhere_services.model import pause

# What some tokenizers split off, and a reader expects to be joined.
_STRAY_SPACE = re.compile(r" (?=[.,!?])|(?<=\w) (?=' \w)|(?<=\w ') (?=\w)")
_CONTROL = re.compile(r"\[.+\]|<.+>")


class Vocabulary:
    """`embeddings` has a row for each of the model's tokens, which may outnumber the tokenizer's.

    `ends` are the tokens that end a text. Without `control`, such tokens are known by their
    brackets. Masks and tables are on the embeddings' device.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        embeddings: Tensor,
        ends: Sequence[int],
        control: Set[int] | None = None,
    ) -> None:
        self._tokenizer = tokenizer
        self.embeddings = embeddings.detach()
        self.ends = tuple(ends)
        self._masks: dict[frozenset[str], Tensor] = {}
        size = max(len(embeddings), tokenizer.get_vocab_size())
        spellings = [tokenizer.id_to_token(token) for token in range(size)]
        if control is None:
            added = tokenizer.get_added_tokens_decoder()
            control = {token for token in added if added[token].special}
            control |= {at for at, each in enumerate(spellings) if _CONTROL.fullmatch(each or "")}
        self._control = {*control, *(token for token, each in enumerate(spellings) if not each)}
        # A token decodes differently at the start of a text, so a word is put before it.
        self._lead = next(token for token, each in enumerate(spellings) if each and each.isalpha())
        self._skipped = len(tokenizer.decode([self._lead]))
        pairs = [[self._lead, token] for token in range(len(embeddings))]
        self.pieces: list[str] = [text[self._skipped :] for text in tokenizer.decode_batch(pairs)]
        self.whole_words = {
            token: piece[1:].lower()
            for token, piece in enumerate(self.pieces)
            if piece[:1] == " " and piece[1:].isalpha()
        }

    def encode(self, text: str, framed: bool = False) -> list[int]:
        """`framed` adds the tokens that the tokenizer puts around a whole text."""
        return list(self._tokenizer.encode(text, add_special_tokens=framed).ids)

    def spoken(self, field: str, text: str) -> tuple[int, ...]:
        """A user's text as the model would say it, after other words."""
        tokens = self.continuing(text.strip()) if text.strip() else ()
        check_limit(field, len(tokens), LIMITS.max_tokens, "tokens")
        self.check_readable(field, tokens)
        return tokens

    def continuing(self, text: str) -> tuple[int, ...]:
        """The tokens of a text that follows other words.

        Some tokenizers put a space before any text, so " dog" alone would start with two.
        """
        return tuple(self.encode(f"a {text}")[len(self.encode("a")) :])

    def check_readable(self, field: str, tokens: Sequence[int]) -> None:
        if self._control.intersection(tokens):
            raise InvalidInput(field, "holds a word or sign that the model cannot read")

    def for_one_sentence(self) -> "Vocabulary":
        """The same, but a full stop or a new line also ends a text."""
        stops = [
            token
            for token, piece in enumerate(self.pieces)
            if piece.strip() == "." or (piece.isspace() and "\n" in piece)
        ]
        other = copy.copy(self)
        other.ends = (*self.ends, *stops)
        vars(other).pop("is_end", None)
        return other

    def text(self, tokens: Sequence[int]) -> str:
        decoded = self._tokenizer.decode([self._lead, *tokens], skip_special_tokens=False)
        return _STRAY_SPACE.sub("", decoded[self._skipped :].strip())

    def words(self, tokens: Sequence[int]) -> list[tuple[str, slice]]:
        """Each word or punctuation mark, with the positions of its tokens."""
        pieces = [self.pieces[token] for token in tokens]
        starts = [
            at
            for at, piece in enumerate(pieces)
            if not at or not piece[:1].strip() or _is_mark(piece) or _is_mark(pieces[at - 1])
        ]
        spans = map(slice, starts, [*starts[1:], len(pieces)])
        return [(word, span) for span in spans if (word := self.text(tokens[span]))]

    def mask(self, wanted: Callable[[str], object]) -> Tensor:
        """Bool (tokens,): the whole words, in lower case, that are wanted."""
        return self._marking([token for token, word in self.whole_words.items() if wanted(word)])

    def among(self, words: frozenset[str]) -> Tensor:
        """The same, for a fixed set."""
        if words not in self._masks:
            self._masks[words] = self.mask(words.__contains__)
        return self._masks[words]

    @cached_property
    def banned(self) -> Tensor:
        """Control tokens such as [PAD], other than the ends."""
        control = self._control - set(self.ends)
        return self._marking([token for token in control if token < len(self.pieces)])

    @cached_property
    def is_end(self) -> Tensor:
        return self._marking(self.ends)

    @cached_property
    def is_inner(self) -> Tensor:
        """Letters that go on with a word."""
        return self._marking([token for token, piece in enumerate(self.pieces) if piece.isalpha()])

    @cached_property
    def list_marks(self) -> Tensor:
        """The tokens that say "and" or a comma."""
        marks = [token for token, piece in enumerate(self.pieces) if piece.strip() == ","]
        marks += [token for token, word in self.whole_words.items() if word == "and"]
        return torch.tensor(marks, dtype=torch.long, device=self.embeddings.device)

    @cached_property
    def is_link(self) -> Tensor:
        """Function words and the comma, after which a phrase may open."""
        return self.among(FUNCTION_WORDS).index_fill(0, self.list_marks, True)

    @cached_property
    def families(self) -> Tensor:
        """Long (tokens,): content words with one stem share a number. Other tokens have 0."""
        families = [0] * len(self.pieces)
        for number, tokens in enumerate(self._by_stem, 1):
            for token in tokens:
                families[token] = number
        return torch.tensor(families, device=self.embeddings.device)

    @cached_property
    def relatives(self) -> Tensor:
        """Long (families, most): each one's tokens, repeated to fill its line. 0 has an end."""
        lines = [list(self.ends[:1]), *self._by_stem]
        most = max(map(len, lines))
        filled = [[*line, *line[:1] * (most - len(line))] for line in lines]
        return torch.tensor(filled, device=self.embeddings.device)

    @cached_property
    def _by_stem(self) -> list[list[int]]:
        tokens: dict[str, list[int]] = {}
        for token, word in self.whole_words.items():
            if word not in FUNCTION_WORDS:
                tokens.setdefault(stem(word), []).append(token)
        return list(tokens.values())

    def directions(self, tokens: Tensor | list[int]) -> Tensor:
        """Unit embeddings, whose products are cosines."""
        return F.normalize(self.embeddings[tokens].float(), dim=-1)

    def nearest(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        """By cosine, ties by id. A word's vector is the mean of its tokens'."""
        table, names = self.directions(list(self.whole_words)), list(self.whole_words.values())
        neighbours: dict[str, list[str]] = {word: [] for word in words}
        for word in neighbours:
            pause()
            tokens = list(self.continuing(word))
            if tokens and not self._control.intersection(tokens):
                similarity = table @ self.embeddings[tokens].float().mean(0)
                order = torch.argsort(similarity, descending=True, stable=True)[: count + 1]
                others = [names[at] for at in order.tolist() if names[at] != self.text(tokens)]
                neighbours[word] = others[:count]
        return neighbours

    def _marking(self, tokens: Sequence[int]) -> Tensor:
        marks = torch.zeros(len(self.pieces), dtype=torch.bool)
        marks[list(tokens)] = True
        return marks.to(self.embeddings.device)


def _is_mark(piece: str) -> bool:
    return bool(piece.strip()) and not piece.strip(f" {string.punctuation}")
