"""The `Namer` role: what a thing is called, and which of a caller's labels fits it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Protocol

from lookhere.errors import InvalidInput
from lookhere.results import Alternative
from lookhere_services.model import Name, Naming
from lookhere_services.pipeline import labels
from lookhere_services.pipeline.request import Record, Request, succeeded
from lookhere_services.serving.threads import off_loop

# The label that fits best, or "" if none does; and every label's share, the best first.
Labelling = tuple[str, tuple[Alternative, ...]]


class Namer(Protocol):
    async def name(self, request: Request, records: Sequence[Record]) -> list[Name | InvalidInput]:
        """Each record points at one box, point or mask."""
        ...

    async def label(
        self, request: Request, records: Sequence[Record]
    ) -> list[Labelling | InvalidInput]:
        """Each record has labels, and may point anywhere or nowhere."""
        ...


class CaptionerNamer:
    """The captioner as its own namer. BLIP names through its adapter."""

    async def name(self, request: Request, records: Sequence[Record]) -> list[Name | InvalidInput]:
        keys, known = [_thing_of(record) for record in records], request.first_names
        new = {key: r for key, r in zip(keys, records, strict=True) if key not in known}
        found = await request.ask([(record, Naming(record.target)) for record in new.values()])
        known.update(zip(new, found, strict=True))
        return [known[key] for key in keys]

    async def label(
        self, request: Request, records: Sequence[Record]
    ) -> list[Labelling | InvalidInput]:
        items = await off_loop(lambda: [(r, labels.scoring(r.target)) for r in records])
        scores = await request.ask(items)
        given = [record.target.labels for record in records]
        return await off_loop(lambda: list(map(labels.best_label, given, scores)))


def _thing_of(record: Record) -> Hashable:
    """Equal for records that must get the same name. What is avoided changes a name."""
    return record if record.target.avoid else (record.image.key, record.target.thing)


async def name(request: Request, records: Sequence[Record], namer: Namer) -> None:
    """Name each thing under the `named` policy, unless its caller has."""
    owners, things = [], []
    for record in records:
        if record.names:
            continue
        if record.asked.name:
            record.names = (Name(" ".join(record.asked.name.split())),)
        elif record.is_named and (record.asked.thing or record.asked.in_order):
            things += record.by_region()
            owners += [record] * len(record.asked.regions)
    if things:
        for record, found in succeeded(owners, await namer.name(request, things)):
            record.names += (found,)


async def label(request: Request, records: Sequence[Record], namer: Namer) -> None:
    if records := [record for record in records if record.asked.labels]:
        for record, (best, scores) in succeeded(records, await namer.label(request, records)):
            record.caption = replace(record.caption, label=best, label_scores=scores)
