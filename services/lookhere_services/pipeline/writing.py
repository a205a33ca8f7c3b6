"""Having the captioner write each caption: on its subject's name, or under forcing alone."""

from collections.abc import Sequence
from dataclasses import replace

from lookhere.results import Caption, Span
from lookhere_services.model import CaptionerItem, Name, Writing
from lookhere_services.pipeline.request import Record, Request, succeeded


async def write(request: Request, records: Sequence[Record]) -> None:
    results = await request.ask([(record, _item(record)) for record in records])
    for record, caption in succeeded(records, results):
        record.caption = with_names(caption, record.names)


def _item(record: Record) -> CaptionerItem:
    target = record.target
    if record.is_named:
        return Writing(target, record.names, record.image.features.size)
    if target.name and not target.decoding.prefix:
        return replace(target, decoding=replace(target.decoding, prefix=record.names[0].phrase))
    return target


def with_names(caption: Caption, names: Sequence[Name]) -> Caption:
    """The caption and its alternatives, each with the names and where it says them."""
    if not all(name.text for name in names) or not names:
        return caption
    spans, start = [], 0
    for region, name in enumerate(names):
        # A prefix may leave the name out, and a captioner may know only lower case.
        found = caption.text.lower().find(name.phrase.lower(), start)
        if found >= 0:
            start = found + len(name.phrase)
            spans.append(Span(region, found, start, name.text))
    caption = replace(
        caption,
        spans=tuple(spans) or caption.spans,
        log_probability=caption.log_probability + sum(name.log_probability for name in names),
        alternatives=tuple(with_names(other, names) for other in caption.alternatives),
    )
    return with_name(caption, names[0]) if len(names) == 1 else caption


def with_name(caption: Caption, name: Name) -> Caption:
    return replace(
        caption,
        name=name.text,
        name_confidence=name.confidence,
        name_alternatives=name.alternatives,
    )
