"""The evidence for an answer: the thing that it is about, and a caption that states it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from lookhere.asking import Answered, Evidence
from lookhere.errors import ImageNotCached, InvalidInput, attempt
from lookhere.geometry import bounds, box_coverage
from lookhere.regions import Box, Cells, Mask, Size, WholeImage
from lookhere.results import SURE, Caption, Reply
from lookhere.searches import Search
from lookhere.targets import Target
from lookhere_services.detecting import Detections
from lookhere_services.pipeline.asking.reading import question_words
from lookhere_services.pipeline.asking.stating import Statement, contradicts, statement
from lookhere_services.pipeline.completing import completed
from lookhere_services.pipeline.hot_spots import GRID, cleaned, hot_spot
from lookhere_services.pipeline.request import Request
from lookhere_services.pipeline.roles import Captioning
from lookhere_services.pipeline.second_look.nouns import Nouns
from lookhere_services.serving.engine import Call
from lookhere_services.serving.threads import off_loop

_DOUBTED = 0.4  # a premise is false if the answerer gives it less, and `find` lists no such thing
_BOXES_A_THING = 8
_NEAR_THE_BEST = 1.5  # logits of the detector; among such boxes, the attention chooses
# The finder's least score for a box, and for one that also holds this share of the attention.
_FOUND, _FOUND_WHERE_IT_LOOKED, _LOOKED_AT = 0.25, 0.05, 0.3
# Or the box has this many times more attention than area, and at least this logit of the detector.
_OVER_ITS_AREA, _FAINT = 1.5, -4.2


@dataclass(frozen=True)
class _Located:
    name: str = ""
    box: Box | None = None
    is_confirmed: bool = False  # by the finder's own score, or by whoever pointed at it


@dataclass(eq=False)
class _Case:
    answered: Answered
    stated: Statement
    evidence: Evidence
    has_setting: bool = False  # whether the captioner is to go on from the statement


class Explaining:
    """One request. `like` has the policy and options of its captions."""

    def __init__(self, role: Captioning, request: Request, like: Target) -> None:
        self._role, self._request, self._like = role, request, like
        self._nouns = role.viewer.lexicon.nouns if role.viewer else Nouns.load()

    async def case(self, answered: Answered) -> _Case:
        if missing := await self._missing(answered):
            return _Case(answered, Statement(), Evidence(missing=missing))
        pointed = Target(answered.regions)
        await off_loop(pointed.weights, self._request.size, GRID)  # refuses what is outside
        name = await self._name(pointed)
        stated = await off_loop(statement, answered.question, answered.answer, self._nouns, name)
        found, mask = _Located(), None
        if isinstance(pointed.thing, Box | Mask) and stated.subject and not stated.shown:
            found = _Located(stated.subject, bounds(pointed.thing, self._request.size), True)
            mask = pointed.thing if isinstance(pointed.thing, Mask) else None
        elif things := list(dict.fromkeys(filter(None, (stated.shown, stated.subject)))):
            found = await self._locate(things, await off_loop(cleaned, answered.attention))
        is_the_one_said = found.is_confirmed and found.name == (stated.shown or stated.subject)
        evidence = Evidence(stated.text, found.name, found.box, mask)
        return _Case(answered, stated, evidence, stated.goes_on and is_the_one_said)

    async def add_settings(self, cases: Sequence[_Case]) -> None:
        """Have the captioner go on from each statement, as it would from the name of a box."""
        wanted = []
        for case in cases:
            stated, box, name = case.stated, case.evidence.box, case.evidence.name
            if case.has_setting and box:
                wanted.append((case, attempt(self._going_on, stated.text, box, name)))
        if not wanted:
            return
        reply = await self._role.run(self._another([target for _, target in wanted]))
        for (case, _), result in zip(wanted, reply.results, strict=True):
            # A statement that the captioner cannot read is still true.
            if isinstance(result, Caption) and not result.cut_off:
                opening, words = question_words(case.stated.text), question_words(result.text)
                added = " ".join(words[len(opening) :])
                question = case.answered.question
                is_safe = not contradicts(added, question, case.stated, self._nouns)
                if is_safe and words[: len(opening)] == opening:
                    case.evidence = replace(case.evidence, caption=f"{case.stated.text} {added}")

    async def add_masks(self, cases: Sequence[_Case]) -> None:
        wanted = [
            (c, box)
            for c in cases
            if (box := c.evidence.box) and c.evidence.name and not c.evidence.mask
        ]
        if not (wanted and self._role.outlining):
            return
        with suppress(ImageNotCached):
            boxes = [box for _, box in wanted]
            masks = await self._role.outlining.segment(self._request.call, boxes)
            for (case, _), mask in zip(wanted, masks.results, strict=True):
                if isinstance(mask, Mask):
                    case.evidence = replace(case.evidence, mask=mask)

    async def _missing(self, answered: Answered) -> str:
        for premise in answered.premises:
            if premise.confidence < _DOUBTED and not await self._is_found(premise.text):
                return premise.text
        return ""

    async def _is_found(self, noun: str) -> bool:
        if self._role.finding:
            search = Search(max_regions=1, skip_second_look=self._like.skip_second_look)
            with suppress(ImageNotCached):
                return bool(await self._role.finding.find(self._request, [noun], search))
        return False

    async def _name(self, pointed: Target) -> str:
        """What "it" means in a question about one thing."""
        if not pointed.thing:
            return ""
        skips = self._like.skip_second_look
        request = self._another([replace(pointed, skip_second_look=skips)])
        await self._role.name(request)
        sure = [name.text for name in request.records[0].names if (name.confidence or 0) >= SURE]
        return sure[0] if sure else "object"

    async def _locate(self, things: Sequence[str], cells: Cells) -> _Located:
        """The first of the things that can be found."""
        request, finding = self._request, self._role.finding
        if finding is None:
            return _Located(box=hot_spot(cells, request.size))
        try:
            detections = await finding.detect(request, things)
            for number, thing in enumerate(things):
                if (best := _best_box(detections, number, cells, request.size)) is None:
                    continue
                box = detections.box(best)
                attention, area = _shares(box, cells, request.size)
                is_looked_at = attention >= _LOOKED_AT
                [chance] = await finding.check(request, [(thing, box)], self._like.skip_second_look)
                if chance >= (_FOUND_WHERE_IT_LOOKED if is_looked_at else _FOUND):
                    return _Located(thing, box, is_confirmed=True)
                # The finder doubts a part, such as a shirt, since it sees the whole there too.
                stands_out = is_looked_at and attention >= _OVER_ITS_AREA * area
                if stands_out and detections.logits[number, best] >= _FAINT:
                    return _Located(thing, box)
        except ImageNotCached:  # a key cannot stand for a photo that the finder has not seen
            return _Located(box=hot_spot(cells, request.size))
        return _Located()

    def _going_on(self, opening: str, box: Box, name: str) -> Target:
        decoding = replace(self._like.decoding, prefix=opening)
        return replace(self._like, regions=(box,), name=name, decoding=decoding, segment=False)

    def _another(self, targets: Sequence[Target | InvalidInput]) -> Request:
        return self._role.request(self._request.call, self._request.whole, targets)


def _best_box(detections: Detections, text: int, cells: Cells, size: Size) -> int | None:
    """Among the detector's best, the attention tells which one is meant."""
    logits, ranked = detections.logits[text], detections.best(text, _BOXES_A_THING)
    scores = {}
    for at in ranked:
        if logits[at] >= logits[ranked[0]] - _NEAR_THE_BEST:
            attention, _ = _shares(detections.box(at), cells, size)
            scores[at] = logits[at] + math.log(attention + 0.1)
    return max(scores, key=scores.__getitem__, default=None)


def _shares(box: Box, cells: Cells, size: Size) -> tuple[float, float]:
    """A box's share of the sharpened attention, and of the photo."""
    covered = box_coverage(box, size, GRID)
    return float(np.sum(covered * cells**2) / np.sum(cells**2)), float(covered.mean())


async def explain(
    role: Captioning,
    call: Call,
    given: Sequence[Answered | InvalidInput],
    like: Target,
    outlines: bool,
) -> Reply[Evidence]:
    completed(replace(like, regions=(WholeImage(),)), role.info, role.own_info)  # or refused
    request = role.request(call, await role.encode(call, [like]), [])
    explaining = Explaining(role, request, like)
    outcomes: list[_Case | InvalidInput] = []
    for each in given:
        try:
            outcomes.append(each if isinstance(each, InvalidInput) else await explaining.case(each))
        except InvalidInput as error:
            outcomes.append(error)
    cases = [each for each in outcomes if isinstance(each, _Case)]
    await explaining.add_settings(cases)
    if outlines:
        await explaining.add_masks(cases)
    results = [each.evidence if isinstance(each, _Case) else each for each in outcomes]
    reply = role.engine.reply(call, request.whole, results, "questions")
    revision = role.info.namer.revision if role.info.namer else ""
    return replace(reply, receipt=replace(reply.receipt, namer_revision=revision))
