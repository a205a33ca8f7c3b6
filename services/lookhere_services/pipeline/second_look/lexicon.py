"""The nouns with their embeddings. Those of the default model ship, so its text tower can rest."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from cachetools import LRUCache
from numpy.typing import NDArray
from safetensors import safe_open

from lookhere.limits import LIMITS
from lookhere.stored.files import write_atomically
from lookhere_services.english import COLOURS, MATERIALS
from lookhere_services.matching import Embeddings, Matcher
from lookhere_services.pipeline.second_look.nouns import Nouns, prompt_for

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
FOLDER = Path(__file__).with_name("embeddings")
ATTRIBUTES = (*COLOURS, *MATERIALS)
ATTRIBUTE_PROMPTS = tuple(prompt_for(f"{attribute} object") for attribute in ATTRIBUTES)


class Lexicon:
    """It embeds whatever is not stored for this matcher, so make it while the models load."""

    def __init__(self, matcher: Matcher, nouns: Nouns) -> None:
        self.nouns, self.scale = nouns, matcher.scale
        known, prompts = load_embeddings(matcher.digest), [*nouns.prompts, *ATTRIBUTE_PROMPTS]
        if missing := [prompt for prompt in dict.fromkeys(prompts) if prompt not in known]:
            logger.info("Embedding %d nouns for the second look", len(missing))
            known |= zip(missing, matcher.embed(missing), strict=True)
        table = np.stack([known[prompt] for prompt in prompts])
        self._stored = dict(zip(prompts, table, strict=True))
        self._recent: LRUCache[str, Embeddings] = LRUCache(2 * LIMITS.max_texts)
        self._of_nouns, self._of_attributes = np.split(table, [len(nouns.prompts)])
        self._mean = self._of_nouns.mean(0)
        self.directions = self.direction_of(np.stack([known[noun.prompts[0]] for noun in nouns]))

    def direction_of(self, texts: Embeddings) -> Embeddings:
        """Without what all prompts share, so that a cosine tells how alike two nouns are."""
        centred = texts - self._mean
        directions: Embeddings = centred / np.linalg.norm(centred, axis=-1, keepdims=True)
        return directions

    def known(self, prompt: str) -> Embeddings | None:
        return self._stored[prompt] if prompt in self._stored else self._recent.get(prompt)

    def of_noun(self, name: str) -> Embeddings:
        """The embedding of a noun that is in the table."""
        noun = self.nouns.find(name)
        assert noun is not None
        embedding: Embeddings = self._stored[self.nouns[noun].prompts[0]]
        return embedding

    def remember(self, prompt: str, embedding: Embeddings) -> None:
        """Keep a caller's text for a while: a job sends the same labels with every image."""
        self._recent[prompt] = embedding.copy()

    def logits(self, seen: Embeddings) -> NDArray[np.float32]:
        """(count, prompts), in the order of `nouns.prompts`."""
        return self.scale * (seen @ self._of_nouns.T)

    def log_probabilities(self, seen: Embeddings) -> NDArray[np.float64]:
        """Of each noun among all nouns: (count, nouns)."""
        return self.nouns.log_probabilities(self.logits(seen))

    def attribute_logits(self, seen: Embeddings) -> NDArray[np.float32]:
        """(count, attributes), in the order of `ATTRIBUTES`."""
        return self.scale * (seen @ self._of_attributes.T)


def load_embeddings(checkpoint: str) -> dict[str, Embeddings]:
    """By prompt. `checkpoint` is its digest; one that has none stored gets none."""
    if not (path := _path_of(checkpoint)).exists():
        return {}
    with safe_open(path, "np") as file:
        prompts = json.loads(file.metadata()["prompts"])
        table = file.get_tensor("mean") + file.get_tensor("levels") * file.get_tensor("steps")
    return dict(zip(prompts, table, strict=True))


def save_embeddings(
    checkpoint: str, prompts: Sequence[str], known: Mapping[str, Embeddings]
) -> Path:
    """In int8, around their mean: the prompts are alike, and only their differences count."""
    table = np.stack([known[prompt] for prompt in prompts])
    mean = table.mean(0)
    steps = np.maximum(np.abs(table - mean).max(0), 1e-12) / 127
    levels = np.rint((table - mean) / steps).astype(np.int8)
    tensors = {"mean": mean, "steps": steps, "levels": levels}
    FOLDER.mkdir(exist_ok=True)
    content = safetensors.numpy.save(tensors, {"prompts": json.dumps(list(prompts))})
    write_atomically(path := _path_of(checkpoint), content)
    return path


def _path_of(checkpoint: str) -> Path:
    return FOLDER / f"{checkpoint[:16]}.v{FORMAT_VERSION}.safetensors"
