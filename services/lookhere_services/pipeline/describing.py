"""Describing a whole image: its things are proposed, named and outlined, and then captioned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lookhere.descriptions import Description, Finding, Thing
from lookhere.errors import ImageNotCached, InvalidInput
from lookhere.geometry import bounds
from lookhere.policies import NAMED
from lookhere.regions import Box, Mask, Point, WholeImage
from lookhere.results import Caption
from lookhere.searches import Search
from lookhere.targets import Target
from lookhere_services.model import Name
from lookhere_services.pipeline import detected, overview, proposals, zoom
from lookhere_services.pipeline.checking import sentences
from lookhere_services.pipeline.checking.evidence import in_photo
from lookhere_services.pipeline.completing import completed
from lookhere_services.pipeline.detected import Named
from lookhere_services.pipeline.listing import listed
from lookhere_services.pipeline.request import Record, Request
from lookhere_services.pipeline.roles import Captioning
from lookhere_services.pipeline.second_look.nouns import plain
from lookhere_services.pipeline.writing import with_name
from lookhere_services.serving.engine import Call
from lookhere_services.serving.threads import off_loop


@dataclass(frozen=True)
class _Proposed:
    region: Box | Mask  # what is captioned
    mask: Mask
    name: Name
    is_settled: bool  # else the caption names it again, with a closer look
    labelled: Caption | None = None  # has its label, if it was found by that


async def describe(role: Captioning, call: Call, finding: Finding) -> Description:
    role.info.require({"describe": "describe"})
    assert role.outlining
    like = replace(finding.like, segment=False)
    _check_options(role, like)
    survey = role.request(call, await role.encode(call, [like]), [])
    looks_twice = bool(role.viewer) and not like.skip_second_look
    if role.finding and looks_twice:
        proposed = await _by_the_finder(role, survey, finding)
    else:
        proposed = await _by_the_segmenter(role, survey, finding)

    targets = [
        replace(like, regions=(each.region,), labels=() if each.labelled else like.labels)
        for each in proposed
    ]
    request = role.request(call, survey.whole, targets)
    windows = zoom.windows_for(targets, request.size) if like.zoom else {}
    zoomed = {at for members in windows.values() for at in members}
    for at, (each, record) in enumerate(zip(proposed, request.records, strict=True)):
        if record.is_named and each.is_settled:
            # Where a thing was seen in the whole photo is no map of its window.
            record.names = (replace(each.name, weights=None) if at in zoomed else each.name,)
    reply = await role.run(request)

    things = []
    for each, caption in zip(proposed, reply, strict=True):
        # Only the `named` policy gives a caption a name of its own.
        caption = caption if caption.name else with_name(caption, each.name)
        if labelled := each.labelled:
            caption = replace(caption, label=labelled.label, label_scores=labelled.label_scores)
        if like.labels and looks_twice:
            caption = replace(caption, name=caption.label)
        # A closer look may have lowered the confidence, or found that no label fits.
        if caption.name and (caption.name_confidence or 0) >= finding.min_confidence:
            things.append(_thing(each.mask, caption, request))
    overall = await _overall(role, survey, like, things)
    waited, computed = call.ticket.queue_seconds, call.ticket.compute_seconds
    receipt = replace(reply.receipt, queue_seconds=waited, compute_seconds=computed)
    revision = role.outlining.info.revision
    return Description(overall.text, tuple(things), receipt, revision, overall.spans)


def _check_options(role: Captioning, like: Target) -> None:
    try:
        if like.name:
            raise InvalidInput("name", "is for one region; describe names each thing itself")
        if like.skip_second_look:
            role.own_info.require({"skip_second_look": "names"})
        completed(replace(like, regions=(Point(0, 0),)), role.info, role.own_info)
    except InvalidInput as error:
        raise error.within("like") from None


async def _by_the_finder(role: Captioning, survey: Request, finding: Finding) -> list[_Proposed]:
    """Its boxes are on whole things. The segmenter only outlines those that are listed."""
    assert role.outlining
    labelled: dict[Box, Caption] = {}
    if finding.like.labels:
        named, labelled = await _of_the_labels(role, survey, finding)
    else:
        named = await _of_any_name(role, survey, finding)
    if not (named := detected.by_prominence(named, survey.size)[: finding.max_regions]):
        return []
    masks = await role.outlining.segment(survey.call, [box for box, _ in named])
    return [
        _Proposed(box, mask, name, is_settled=True, labelled=labelled.get(box))
        for (box, name), mask in zip(named, masks.results, strict=True)
        if isinstance(mask, Mask)
    ]


async def _of_any_name(role: Captioning, survey: Request, finding: Finding) -> list[Named]:
    assert role.finding
    vocabulary = await off_loop(detected.vocabulary_of, await role.finding.nouns())
    detections = await role.finding.detect(survey, vocabulary.texts)
    boxes = await off_loop(detected.worth_naming, detections, vocabulary, finding)
    targets = [Target(detections.box(index), policy=NAMED) for index in boxes]
    naming = role.request(survey.call, survey.whole, targets)
    await role.name(naming)
    names = {at: r.names[0] for at, r in zip(boxes, naming.records, strict=True) if r.names}
    return await off_loop(detected.whole_things, detections, vocabulary, names, finding)


async def _of_the_labels(
    role: Captioning, survey: Request, finding: Finding
) -> tuple[list[Named], dict[Box, Caption]]:
    """The things, and for each a caption that has only its label and the labels' scores."""
    assert role.finding
    labels = finding.like.labels
    await role.finding.check_cost("like.labels", labels)
    search = Search(min(Search().min_score, finding.min_confidence), finding.max_regions + 4)
    found = await role.finding.find(survey, labels, search)
    boxes = list(dict.fromkeys(each.box for each in found))
    labelling = role.request(survey.call, survey.whole, [Target(b, labels=labels) for b in boxes])
    await role.label(labelling)
    verdicts = dict(zip(boxes, labelling.records, strict=True))
    named, labelled = [], {}
    for each in found:
        if error := verdicts[each.box].error:
            raise error.within("like")
        # A truck is also found as a car, and the namer is the better judge of which it is.
        verdict = verdicts[each.box].caption
        # The namer gives a label only at even odds or better, so that halves the finder's doubt.
        vouched = verdict.label_scores[0].confidence / 2 if verdict.label else 0
        confidence = 1 - (1 - each.score) * (1 - vouched)
        is_sure = verdict.label in ("", each.query) and confidence >= finding.min_confidence
        if is_sure and each.box not in labelled:
            labelled[each.box] = replace(verdict, label=each.query)
            named.append((each.box, Name(plain(each.query), confidence)))
    return detected.once_each(named, await role.finding.nouns()), labelled


async def _by_the_segmenter(role: Captioning, survey: Request, finding: Finding) -> list[_Proposed]:
    assert role.outlining
    found, like = await role.outlining.propose(survey.call), finding.like
    # Proposals are named from their coarse pixels, which are still finer than any model's grid.
    masks = [Mask.from_array(proposal.pixels) for proposal in found]
    # A window for each would double the time, so a captioner that can name sifts them alone.
    to_name = Target(policy=NAMED, skip_second_look="names" in role.own_info.abilities)
    targets = [replace(to_name, regions=(mask,)) for mask in masks]
    naming = role.request(survey.call, survey.whole, targets)
    await role.name(naming)
    names = [record.names[0] if record.names else Name("") for record in naming.records]
    kept = await off_loop(listed, found, names, finding.min_confidence)
    is_same_look = not role.info.namer or like.skip_second_look == to_name.skip_second_look
    proposed = []
    for at in kept[: finding.max_regions]:
        fine = await off_loop(proposals.mask_of, found[at].outline, survey.size)
        is_settled = is_same_look and not like.zoom
        proposed.append(_Proposed(masks[at], fine or masks[at], names[at], is_settled))
    return proposed


def _thing(mask: Mask, caption: Caption, request: Request) -> Thing:
    """The phrase that names it gets the box of its outline, as it does itself."""
    box, spans = bounds(mask, request.size), caption.spans
    if spans and spans[0].start == 0 and spans[0].bbox and request.records[0].is_named:
        spans = (replace(spans[0], bbox=box), *spans[1:])
    return Thing(box, mask, replace(caption, spans=spans))


async def _overall(
    role: Captioning, survey: Request, like: Target, things: Sequence[Thing]
) -> Caption:
    target = Target(decoding=like.decoding, skip_second_look=like.skip_second_look)
    viewer, size = role.viewer, survey.size
    decoding = like.decoding
    wants_own_text = decoding.prefix or decoding.instruction or (decoding.min_tokens or 1) > 1
    if not viewer or like.skip_second_look or wants_own_text:
        target = replace(target, ground=like.ground)
        return (await role.run(role.request(survey.call, survey.whole, [target])))[0]
    target = replace(target, return_attention=like.ground)
    [caption] = await role.run(role.request(survey.call, survey.whole, [target]))
    if (seen := await in_photo(survey, viewer, target)) is None:
        raise ImageNotCached("image.key: describing needs the image's bytes")
    nouns, names = viewer.lexicon.nouns, [thing.caption.name for thing in things]
    opening = await off_loop(sentences.checked, caption, seen, nouns, names)
    if not (opening.text or things):  # forced, it gets at least the second look's own name
        evenly = replace(target, regions=(WholeImage(),), policy=str(NAMED))
        [opening] = await role.run(role.request(survey.call, survey.whole, [evenly]))
    target = replace(target, ground=like.ground)
    record = Record(target, target, survey.whole, caption=opening, is_checked=True)
    await role.ground(survey, [record])
    return overview.finished(record.caption, things, nouns, size, with_spans=like.ground)
