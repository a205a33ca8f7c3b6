"""A captioner's word pieces: text to ids and back, repeats, and neighbours."""

from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from lookhere.text import FUNCTION_WORDS, stem
from lookhere_services.blip.wordpieces import WordPieces
from lookhere_services.captioning.decoding import TokenRules


class Vocabulary(WordPieces):
    def __init__(self, tokenizer: Tokenizer, embeddings: Tensor) -> None:
        super().__init__(tokenizer, len(embeddings))
        self._embeddings = embeddings
        self._whole_words = [index for index, piece in enumerate(self.pieces) if piece.isalpha()]

    def rules(self, end: int) -> TokenRules:
        by_stem: defaultdict[str, list[int]] = defaultdict(list)
        families: list[Sequence[int]] = [()] * len(self.pieces)
        for index in self._whole_words:
            if self.pieces[index] not in FUNCTION_WORDS:
                family = by_stem[stem(self.pieces[index])]
                family.append(index)
                families[index] = family
        list_marks = [index for index, piece in enumerate(self.pieces) if piece in ("and", ",")]
        links = {index for index, piece in enumerate(self.pieces) if piece in FUNCTION_WORDS}
        links.update(list_marks)
        banned = self.unspeakable(end).to(self._embeddings.device)
        return TokenRules(end, banned, families, list_marks, links, self._embeddings.detach().cpu())

    def nearest(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        """By cosine, ties by id. A word's vector is the mean of its pieces'."""
        table = F.normalize(self._embeddings[self._whole_words].float(), dim=1)
        names = [self.pieces[index] for index in self._whole_words]
        neighbours: dict[str, list[str]] = {word: [] for word in words}
        for word in neighbours:
            ids = self.encode(word)
            if ids and self.unknown not in ids:
                similarity = table @ self._embeddings[ids].float().mean(0)
                order = torch.argsort(similarity, descending=True, stable=True)[: count + 1]
                others = [names[at] for at in order.tolist() if names[at] != self.text(ids)]
                neighbours[word] = others[:count]
        return neighbours
