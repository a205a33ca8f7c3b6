"""BLIP's word pieces, between text and token ids."""

import re
from collections.abc import Sequence

import torch
from tokenizers import Tokenizer
from torch import Tensor

# What BERT's tokeniser splits off, and a reader expects to be joined.
_STRAY_SPACE = re.compile(r" (?=[.,!?])|(?<=\w) (?=' \w)|(?<=\w ') (?=\w)")


class WordPieces:
    """`size` is the model's vocabulary, which has control tokens that the tokeniser lacks."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self._tokenizer = tokenizer
        self.pieces: list[str] = [tokenizer.id_to_token(i) or "[CONTROL]" for i in range(size)]
        self.unknown: int | None = tokenizer.token_to_id("[UNK]")

    def encode(self, text: str, framed: bool = False) -> list[int]:
        """`framed` puts [CLS] before and [SEP] after."""
        return list(self._tokenizer.encode(text, add_special_tokens=framed).ids)

    def words(self, ids: Sequence[int]) -> list[tuple[str, slice]]:
        """Each word, with the positions of its pieces."""
        words: list[tuple[str, slice]] = []
        for position, piece in enumerate(self.pieces[token] for token in ids):
            start, word = position, piece.removeprefix("##")
            if words and piece.startswith("##"):
                head, span = words.pop()
                start, word = span.start, head + word
            words.append((word, slice(start, position + 1)))
        return words

    def text(self, ids: Sequence[int]) -> str:
        return _STRAY_SPACE.sub("", " ".join(word for word, _ in self.words(ids)))

    def unspeakable(self, end: int) -> Tensor:
        """The ids of control tokens such as [PAD], other than `end`."""
        control = [i for i, piece in enumerate(self.pieces) if piece[0] == "[" and len(piece) > 1]
        return torch.tensor([index for index in control if index != end])
