"""The step that gives each mention its box, and leaves out of a caption what it cannot place."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lookhere.geometry import bounds
from lookhere.regions import AttentionMap, Box, Mask, Point, Size
from lookhere.results import Caption, Span
from lookhere_services.detecting import Detections
from lookhere_services.pipeline.finding.searcher import Searcher
from lookhere_services.pipeline.grounding.mentions import (
    Mention,
    mentions_in,
    without,
    word_places,
)
from lookhere_services.pipeline.grounding.placing import box_at, boxes_for
from lookhere_services.pipeline.request import Record, Request
from lookhere_services.pipeline.second_look.nouns import Noun, Nouns
from lookhere_services.pipeline.second_look.windows import view_of, whole_photo
from lookhere_services.serving.threads import off_loop

_LIKELY = 0.15  # the finder's least score for a box of a thing that no second model has seen yet
_MOST_MENTIONS = 16  # of a caption; what follows them is not said


@dataclass(eq=False)
class _Draft:
    """A record's caption, or one of its alternatives."""

    record: Record
    caption: Caption
    mentions: list[Mention]  # those after the words that name its regions
    boxes: list[list[Box]] = field(default_factory=list)  # for each of them


def ask_for_attention(request: Request) -> None:
    """A word's attention helps to place it, whether or not the caller wants to see that."""
    for record in request.live:
        if record.asked.ground and not record.asked.return_attention:
            record.hides_attention = True
            record.asked = replace(record.asked, return_attention=True)
            record.target = replace(record.target, return_attention=True)


async def ground(request: Request, records: Sequence[Record], finder: Searcher) -> None:
    nouns = await finder.nouns()
    drafts = await off_loop(_drafts, records, nouns)
    wanted = [_query(mention, nouns) for draft in drafts for mention in draft.mentions]
    for draft in drafts:
        regions = draft.record.asked.regions
        wanted += [s.name for s in draft.caption.spans if isinstance(regions[s.region], Point)]
    rows = {text: row for row, text in enumerate(dict.fromkeys(wanted))}
    detections = await finder.detect(request, list(rows)) if rows else None
    for draft in drafts:
        await off_loop(_place, draft, detections, rows, nouns, request.size)
    await _check(request, drafts, finder, nouns)
    said: dict[Record, dict[str, Caption]] = {record: {} for record in records}
    for draft in drafts:
        caption = _said(draft, nouns)
        said[draft.record].setdefault(caption.text, caption)
    for record, captions in said.items():
        best, *others = captions.values()
        record.caption = replace(best, alternatives=tuple(other for other in others if other.text))
        if not best.text:
            record.notes.append("nothing that the caption mentioned could be placed")


def _drafts(records: Sequence[Record], nouns: Nouns) -> list[_Draft]:
    drafts = []
    for record in records:
        for caption in (record.caption, *record.caption.alternatives):
            named = max((span.end for span in caption.spans), default=0)
            mentions = mentions_in(caption.text, nouns, named)
            if len(mentions) > _MOST_MENTIONS:
                mentions = mentions[:_MOST_MENTIONS]
                caption = without(caption, mentions[-1].end, len(caption.text))
            drafts.append(_Draft(record, caption, mentions))
    return drafts


def _query(mention: Mention, nouns: Nouns) -> str:
    if mention.noun is None:
        return mention.words
    noun = nouns[mention.noun]
    return "person" if "people" in (noun.name, noun.broader) else noun.name


def _place(
    draft: _Draft, detections: Detections | None, rows: dict[str, int], nouns: Nouns, size: Size
) -> None:
    record, spans = draft.record, []
    for span in draft.caption.spans:
        region = record.asked.regions[span.region]
        if isinstance(region, Point):
            found = box_at(region, detections, rows[span.name]) if detections else None
            region = found or _extent(record, span.region, size)
        assert isinstance(region, Box | Mask)
        spans.append(replace(span, bbox=bounds(region, size)))
    draft.caption = replace(draft.caption, spans=tuple(spans))
    # Only in a checked caption is every phrase known to be said of the region.
    subject = spans[0].bbox if record.is_checked and spans else None
    for mention in draft.mentions:
        assert detections
        noun = Noun("") if mention.noun is None else nouns[mention.noun]
        if noun.kind == "room":
            draft.boxes.append([whole_photo(size)])
        else:
            row, attention = rows[_query(mention, nouns)], _attention_of(mention, draft.caption)
            scores_low = bool(noun.flags & {"scene", "wear"})
            found_boxes = boxes_for(mention, detections, row, attention, subject, size, scores_low)
            draft.boxes.append(found_boxes)


def _extent(record: Record, region: int, size: Size) -> Box | Mask:
    """Where the namer saw the thing at a point."""
    alone = replace(record.by_region()[region], names=(record.names[region],))
    return view_of(alone, size)[1]


def _attention_of(mention: Mention, caption: Caption) -> AttentionMap | None:
    """That of its noun. A captioner of the user's own may give none."""
    own = [word for at, word in word_places(caption) if mention.start <= at < mention.end]
    return own[-1].attention if own else None


async def _check(
    request: Request, drafts: Sequence[_Draft], finder: Searcher, nouns: Nouns
) -> None:
    """Drop the boxes of unchecked captions that the second look does not bear out."""
    doubted = []
    for draft in drafts:
        if not (draft.record.is_checked or draft.record.asked.skip_second_look):
            for mention, boxes in zip(draft.mentions, draft.boxes, strict=True):
                if mention.noun is None or "scene" not in nouns[mention.noun].flags:
                    doubted.append((_query(mention, nouns), boxes))
    claims = list(dict.fromkeys((text, box) for text, boxes in doubted for box in boxes))
    scores = dict(zip(claims, await finder.check(request, claims), strict=True))
    for text, boxes in doubted:
        boxes[:] = [box for box in boxes if scores[text, box] >= _LIKELY]


def _said(draft: _Draft, nouns: Nouns) -> Caption:
    record, caption = draft.record, draft.caption
    region, named = (caption.spans[-1].region, caption.spans[-1].end) if caption.spans else (0, 0)
    spans = list(caption.spans)
    for mention, boxes in zip(draft.mentions, draft.boxes, strict=True):
        name = mention.words if mention.noun is None else nouns[mention.noun].name
        spans += [Span(region, mention.start, mention.end, name, box) for box in boxes]
    caption = replace(caption, spans=tuple(spans))
    own_words = len(record.asked.decoding.prefix.strip())  # the caller's stand as they are
    starts = [named, *(mention.end for mention in draft.mentions)]
    for at in reversed(range(len(draft.mentions))):  # from the end, so that the rest stays put
        if draft.boxes[at] or draft.mentions[at].end <= own_words:
            continue
        start, end = max(starts[at], own_words), draft.mentions[at].end
        if not (record.is_checked and named):
            end = len(caption.text)  # what follows may be said of the thing that is left out
        end += caption.text.startswith(",", end)
        if start == named and end < len(caption.text):  # "the man on the left, on a street"
            start += caption.text.startswith(",", start)
        caption = without(caption, start, end)
    if record.hides_attention:
        caption = replace(caption, words=(), end_attention=None)
    return caption
