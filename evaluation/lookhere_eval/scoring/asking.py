"""Whether `ask` is right, knows when it is not, and shows evidence that agrees with it."""

from lookhere.geometry import iou, share_inside
from lookhere.regions import Box
from lookhere.scores.vqa_accuracy import accuracy, normalised
from lookhere.text import DIGIT_NAMES, word_set, words
from lookhere_eval.journal import Record
from lookhere_eval.records import ImageRecords
from lookhere_eval.scoring.headline import tally_confidence
from lookhere_eval.scoring.study import overlaps
from lookhere_eval.scoring.tally import Tally

# A caption with one of these that neither the question nor the answer has may be at odds with them.
_TELLING = word_set("""
    black white red blue green yellow orange brown pink purple gray grey silver gold tan beige
    man woman boy girl
""") | set(DIGIT_NAMES.values())


def score_asks(image: ImageRecords, tally: Tally) -> None:
    """Figures are filed under ("ask", measure), and ("confidence", "answers", ...)."""
    for asked in image.by_kind["ask"]:
        if "absent" in asked:
            for key in ("false_premise", f"false_premise:{asked['drawn']}"):
                tally.rate(("ask", key), bool(asked["missing"]))
            continue
        if asked["premises"]:
            tally.rate(("ask", "true_premise"), bool(asked["missing"]))
        _score_evidence(asked, tally)
        if asked["truth"] is not None:
            _score_answer(asked, tally)


def _score_answer(asked: Record, tally: Tally) -> None:
    score = accuracy(asked["answer"], asked["truth"], asked["truths"])
    tally.rate(("ask", "accuracy"), score)
    tally.rate(("ask", "accuracy:sure" if asked["sure"] else "accuracy:unsure"), score)
    tally_confidence(tally, "answers", asked["confidence"], score >= 0.5)
    if asked["answer_type"] == "other":
        tally.rate(("ask", "states"), _states(asked["caption"] or "", asked["answer"]))
        holds = overlaps(asked["caption"] or "", asked["text"], asked["truth"])["answer"]
        tally.rate(("ask", "holds"), holds)


def _score_evidence(asked: Record, tally: Tally) -> None:
    caption, box = asked["caption"], asked["box"] and Box(*asked["box"])
    is_denial = bool(asked["missing"]) or normalised(asked["answer"]) in ("no", "0")
    if is_denial:
        tally.rate(("ask", "denial_shown"), bool(caption or box))
    if caption:
        given = {*words(asked["text"]), *words(asked["answer"])}
        tally.rate(("ask", "at_odds"), is_denial or bool(_TELLING & set(words(caption)) - given))
    # A "no" is to have no box, but a thing that was wrongly called absent is a miss.
    if asked["named_boxes"] and (asked["missing"] or not is_denial):
        named = [Box(*each) for each in asked["named_boxes"]]
        is_same = bool(box) and any(iou(box, each) >= 0.5 for each in named)
        is_on = is_same or (bool(box) and any(share_inside(box, each) >= 0.5 for each in named))
        tally.rate(("ask", "box_on"), is_on)
        tally.rate(("ask", "box_same"), is_same)


def _states(caption: str, answer: str) -> bool:
    """Every word of the answer must be there."""
    wanted = set(normalised(answer).split())
    return bool(caption) and wanted <= {*normalised(caption).split(), *caption.split()}
