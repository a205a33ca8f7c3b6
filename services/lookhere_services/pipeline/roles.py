"""A captioner's calls, behind gRPC, TorchServe or a local call."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from lookhere.descriptions import pointers
from lookhere.errors import ImageNotCached, InvalidInput, attempt
from lookhere.results import Caption, Reply, TextScore
from lookhere.targets import Target
from lookhere_services.model import CaptionModel, Scoring, SegmentModel
from lookhere_services.pipeline import distinct, naming, writing, zoom
from lookhere_services.pipeline.checking.step import can_check, write_checked
from lookhere_services.pipeline.completing import completed, served_info
from lookhere_services.pipeline.finding.loading import FinderModel
from lookhere_services.pipeline.finding.searcher import Searcher
from lookhere_services.pipeline.grounding.step import ask_for_attention, ground
from lookhere_services.pipeline.outlining import Outlining
from lookhere_services.pipeline.request import Record, Request, succeeded
from lookhere_services.pipeline.second_look.namer import SecondLook, SecondModel
from lookhere_services.serving.batcher import Batcher, Stage, Ticket
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call, Encoded, Engine


class Captioning:
    """The pipeline. `run` lists its steps."""

    def __init__(
        self,
        model: CaptionModel,
        batcher: Batcher,
        cache: CacheOptions,
        segmenter: SegmentModel | None = None,
        second: SecondModel | None = None,
        finder: Callable[[], FinderModel] | None = None,
    ) -> None:
        self.engine = Engine(model, batcher, cache)
        self.outlining = Outlining(segmenter, batcher, cache) if segmenter else None
        self.own_info = model.identity.info
        namer = second.info if second else None
        self.info = served_info(self.own_info, namer, bool(segmenter), bool(finder))
        self._first_look = naming.CaptionerNamer()
        self._second_look = SecondLook(second, self.own_info, batcher, cache) if second else None
        self.viewer = self._second_look.viewer if self._second_look else None
        self.finding: Searcher | None = None
        if finder:
            self.finding = Searcher(finder, batcher, cache, self.viewer, namer, self.outlining)
        self._nearest: Stage[tuple[Sequence[str], int], dict[str, list[str]]] = Stage(
            "nearest words", lambda batch: [model.nearest_words(*job) for job in batch], 1, 1
        )

    async def caption(self, call: Call, given: Sequence[Target | InvalidInput]) -> Reply[Caption]:
        return await self.run(self.request(call, await self.encode(call, given), given))

    async def run(self, request: Request) -> Reply[Caption]:
        ask_for_attention(request)
        await self._outline(request)
        await zoom.zoom_in(request)
        await self.name(request)
        await self._write(request)
        await self.label(request)
        await zoom.zoom_out(request)
        await distinct.tell_apart(request, self.finding)
        await self.ground(request, request.live)
        results = [record.error or _with_notes(record) for record in request.records]
        reply = self.engine.reply(request.call, request.whole, results, "targets")
        revision = self.info.namer.revision if self.info.namer else ""
        return replace(reply, receipt=replace(reply.receipt, namer_revision=revision))

    async def score(
        self, call: Call, given: Sequence[Target | InvalidInput], texts: Sequence[str], names: bool
    ) -> Reply[tuple[TextScore, ...]]:
        self.info.require({"texts": "score"})
        if not texts:
            raise InvalidInput("texts", "is empty; send at least one")
        request = self.request(call, await self.encode(call, given), given)
        await self._outline(request)
        await zoom.zoom_in(request)
        live = request.live
        found = await request.ask([(r, Scoring(r.target, tuple(texts), names)) for r in live])
        scores = dict(succeeded(live, found))
        results = [record.error or scores[record] for record in request.records]
        return self.engine.reply(call, request.whole, results, "targets")

    async def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        rows = 1 + len(words) // 4
        return await self.engine.batcher.submit(self._nearest, (words, count), rows, Ticket())

    async def encode(self, call: Call, given: Sequence[Target | InvalidInput]) -> Encoded:
        """A request has one encoding, so its tokens are merged only if every target asks."""
        asks = [each.steering.merge_tokens for each in given if isinstance(each, Target)]
        if asks and all(asks) and "merge-tokens" in self.info.abilities:
            with suppress(ImageNotCached):  # the call that sent the file may have left all tokens
                return await self.engine.encode(call, merged=True)
        return await self.engine.encode(call)

    def request(
        self, call: Call, whole: Encoded, given: Sequence[Target | InvalidInput]
    ) -> Request:
        records = []
        for target in given:
            if isinstance(target, Target):
                target = attempt(completed, target, self.info, self.own_info)
            if isinstance(target, Target):
                records.append(Record(target, target, whole))
            else:
                records.append(Record(Target(), Target(), whole, error=target))
        request = Request(call, whole, self.engine, self.info, records)
        if self._second_look:
            self._second_look.viewer.keep_photo(request)
        return request

    async def name(self, request: Request) -> None:
        for namer, records in self._by_namer(request):
            await naming.name(request, records, namer)

    async def ground(self, request: Request, records: Sequence[Record]) -> None:
        if self.finding and (records := [record for record in records if record.asked.ground]):
            await ground(request, records, self.finding)

    async def close(self) -> None:
        await self.engine.cache.close()
        if self.outlining:
            await self.outlining.engine.cache.close()
        if self._second_look:
            await self._second_look.viewer.close()
        if self.finding:
            await self.finding.close()

    async def _write(self, request: Request) -> None:
        unchecked = request.live
        if self._second_look:
            checked = [record for record in unchecked if can_check(record)]
            unchecked = [record for record in unchecked if record not in checked]
            await write_checked(request, checked, self._second_look)
        await writing.write(request, unchecked)

    async def label(self, request: Request) -> None:
        for namer, records in self._by_namer(request):
            await naming.label(request, records, namer)

    def _by_namer(self, request: Request) -> list[tuple[naming.Namer, list[Record]]]:
        if not self._second_look:
            return [(self._first_look, request.live)]
        skipping = [record for record in request.live if record.asked.skip_second_look]
        others = [record for record in request.live if not record.asked.skip_second_look]
        return [(self._first_look, skipping), (self._second_look, others)]

    async def _outline(self, request: Request) -> None:
        records = [record for record in request.live if record.asked.segment]
        if not (records and self.outlining):
            return
        outlined = await self.outlining.outlined(request.call, [r.asked for r in records])
        for record, target in succeeded(records, outlined):
            record.asked = record.target = target
            if pointers([target]):
                record.notes.append("not segmented: no thing was found there")


def _with_notes(record: Record) -> Caption:
    notes = dict.fromkeys(filter(None, [record.caption.note, *record.notes]))
    return replace(record.caption, note="; ".join(notes))
