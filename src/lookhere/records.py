"""The one record of a caption. JSON output, `annotate`'s lines and runs are views of it."""

from collections.abc import Sequence
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.results import Alternative, Caption, Span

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
    if result.name or result.name_confidence is not None:
        confidence = result.name_confidence  # a name that the caller gave has none
        record["name"] = result.name
        record["name_confidence"] = None if confidence is None else round(confidence, _DIGITS)
        record["name_alternatives"] = _ranked(result.name_alternatives)
    if result.label_scores:
        record["label"] = result.label or None  # none of them fits
        record["label_scores"] = _ranked(result.label_scores)
    if result.unique is not None:
        record["unique"] = result.unique
    # A lone span with no box says no more than the name does.
    has_spans = len(result.spans) > 1 or any(span.bbox for span in result.spans)
    optional = {
        "spans": span_records(result.spans) if has_spans else None,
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


def span_records(spans: Sequence[Span]) -> list[dict[str, Any]]:
    records = []
    for span in spans:
        record = {key: value for key, value in vars(span).items() if key != "bbox"}
        if span.bbox:
            record["bbox"] = [round(value, 1) for value in span.bbox.xywh]
        records.append(record)
    return records


def _ranked(choices: Sequence[Alternative]) -> list[dict[str, Any]]:
    return [{"text": each.text, "confidence": round(each.confidence, _DIGITS)} for each in choices]
