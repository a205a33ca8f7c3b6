"""A caption's per-word attention as a record holds it, for the report's pictures."""

import base64

import numpy as np

from lookhere.results import Caption
from lookhere_eval.journal import Record


def pack_attention(caption: Caption) -> Record:
    """One map for each word, then one for the end token if there was one, as base64 float16."""
    maps = [word.attention for word in caption.words]
    maps += [caption.end_attention] if caption.end_attention else []
    weights = np.stack([each.weights for each in maps]).astype("<f2")
    return {
        "words": [word.word for word in caption.words],
        "shape": weights.shape,
        "float16": base64.b64encode(weights.tobytes()).decode(),
    }


def unpack_attention(stored: Record) -> tuple[list[str], np.ndarray]:
    """The words, and (maps, rows, columns) weights."""
    weights = np.frombuffer(base64.b64decode(stored["float16"]), "<f2")
    return stored["words"], weights.reshape(stored["shape"]).astype(np.float32)
