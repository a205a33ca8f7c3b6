"""The one record of a caption. JSON output, `annotate`'s lines and runs are views of it."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.results import Alternative, Caption

_DIGITS = 4


def caption_record(result: Caption | InvalidInput, per_word: bool = False) -> dict[str, Any]:
    """Fit for JSON. What a caption does not have is left out."""
    if isinstance(result, InvalidInput):
        return {"error": str(result)}
    record: dict[str, Any] = {
        "text": result.text,
        "log_probability": round(result.log_probability, _DIGITS),
        "cut_off": result.cut_off,
    }
    if result.name_confidence is not None:
        record["name"] = result.name
        record["name_confidence"] = round(result.name_confidence, _DIGITS)
        record["name_alternatives"] = _ranked(result.name_alternatives)
    optional = {
        "label": result.label,
        "label_scores": _ranked(result.label_scores),
        "spans": [asdict(span) for span in result.spans] if len(result.spans) > 1 else None,
        "zoomed": result.zoomed,
        "note": result.note,
        "alternatives": [caption_record(other, per_word) for other in result.alternatives],
        "words": [
            {"word": each.word, "attention": each.attention.weights.tolist()}
            for each in (result.words if per_word else ())
        ],
    }
    return record | {key: value for key, value in optional.items() if value}


def line_fields(result: Caption | InvalidInput) -> dict[str, Any]:
    """The record as `annotate` writes it: the text is `caption`, and alternatives are texts."""
    record = caption_record(result)
    if "alternatives" in record:
        record["alternatives"] = [other["text"] for other in record["alternatives"]]
    return {"caption" if key == "text" else key: value for key, value in record.items()}


def _ranked(choices: Sequence[Alternative]) -> list[dict[str, Any]]:
    return [{"text": each.text, "confidence": round(each.confidence, _DIGITS)} for each in choices]
