"""BLIP checkpoints with random weights: full size for a machine with no network, or tiny."""

import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import BertWordPieceTokenizer

from benchmarks.workload import LABELS, QUESTIONS

ARCHITECTURES: dict[str, Any] = {
    "captioner": transformers.BlipForConditionalGeneration,
    "vqa": transformers.BlipForQuestionAnswering,
}
_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def _stack(width: int, layers: int, heads: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }


def write_full_size(folder: Path, role: str) -> Path:
    """The shapes of the default captioner or VQA model."""
    vision = _stack(1024, 24, 16) if role == "captioner" else _stack(768, 12, 12)
    letters = string.ascii_lowercase
    filler = [f"q{a}{b}{c}{d}" for a in "ab" for b in letters for c in letters for d in letters]
    # A name must be followed by a preposition, and a label should not be spelt letter by letter.
    words = ["in", "on", "at", *re.findall("[a-z]+", " ".join(LABELS + QUESTIONS).lower()), *filler]
    return _write(folder, role, vision | {"image_size": 384}, _stack(768, 12, 12), words, 30522)


def write_tiny(folder: Path, role: str, words: Sequence[str], seed: int = 0) -> Path:
    """Small enough for unit tests, with weights large enough that the image changes the words."""
    width = 48 if role == "captioner" else 32  # the VQA model needs one width throughout
    vision = _stack(width, 2, 4) | {"image_size": 96, "initializer_range": 0.2}
    text = _stack(32, 3, 4) | {"initializer_range": 0.25}
    return _write(folder, role, vision, text, words, None, seed)


def _write(
    folder: Path,
    role: str,
    vision: dict[str, Any],
    text: dict[str, Any],
    words: Sequence[str],
    size: int | None,
    seed: int = 0,
) -> Path:
    signs = string.ascii_lowercase + string.digits
    listed = [*_SPECIAL, *signs, *(f"##{sign}" for sign in signs), *",.?'", "picture", "of", *words]
    pieces = list(dict.fromkeys(listed))[:size]
    text |= {
        "vocab_size": len(pieces) + 2,  # as in BLIP, two control tokens follow the tokeniser's
        "bos_token_id": len(pieces),
        "sep_token_id": _SPECIAL.index("[SEP]"),
        "encoder_hidden_size": vision["hidden_size"],
    }
    torch.manual_seed(seed)
    model = ARCHITECTURES[role](transformers.BlipConfig(vision_config=vision, text_config=text))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                stack = vision if name.startswith("vision") else text
                weight.normal_(0, stack.get("initializer_range", 0.02))
            elif "bias" in name:
                weight.normal_(0, 0.02)
    model.save_pretrained(folder)
    side = {"height": vision["image_size"], "width": vision["image_size"]}
    transformers.BlipImageProcessorPil(size=side).save_pretrained(folder)
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))
    return folder
