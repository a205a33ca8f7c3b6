"""An answer for a person: what the two services pass between them, and what comes of it."""

from dataclasses import dataclass
from typing import Any

from lookhere.checks import check_number, check_text
from lookhere.descriptions import mask_record
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit
from lookhere.queries import Query
from lookhere.regions import AttentionMap, Box, Mask, Region, Size
from lookhere.results import SURE, Alternative, Answer
from lookhere.targets import Target

_MOST_PREMISES = 8
_DIGITS = 4


@dataclass(frozen=True)
class Answered:
    """A question with an answerer's reply, as the captioning service takes it."""

    question: str
    answer: str
    attention: AttentionMap
    premises: tuple[Alternative, ...] = ()  # as `Answer.premises`
    regions: tuple[Region, ...] = ()

    def __post_init__(self) -> None:
        check_limit("premises", len(self.premises), _MOST_PREMISES, "premises")
        check_limit("regions", len(self.regions), LIMITS.max_regions, "regions")
        texts = {"question": self.question, "answer": self.answer}
        for index, premise in enumerate(self.premises):
            check_number(f"premises[{index}].confidence", premise.confidence, 0, 1)
            texts[f"premises[{index}].text"] = premise.text
        for field, text in texts.items():
            length = len(check_text(field, text))
            check_limit(field, length, LIMITS.max_text_characters, "characters")

    @classmethod
    def of(cls, query: Query, answer: Answer, level: str) -> "Answered":
        if level not in answer.attention:
            raise InvalidInput("level", f"{level!r} is not one of {', '.join(answer.attention)}")
        text = answer.text[: LIMITS.max_text_characters]
        return cls(query.text, text, answer.attention[level], answer.premises, query.regions)


@dataclass(frozen=True)
class Evidence:
    """The captioning service's reply. Its fields are those of `FocusedAnswer`."""

    caption: str = ""
    name: str = ""
    box: Box | None = None
    mask: Mask | None = None
    missing: str = ""


@dataclass(frozen=True)
class FocusedAnswer:
    """An answer with its evidence. A "no", a zero or an absent thing has no box and no caption."""

    answer: str
    confidence: float
    alternatives: tuple[Alternative, ...]
    caption: str  # it states the answer; empty if no such caption could be had
    box: Box | None  # around the thing that the answer is about
    attention: AttentionMap
    sure: bool
    name: str  # of the thing in the box; empty if the box is only where the model looked
    mask: Mask | None  # of that thing, if the service has a segmenter
    missing: str  # what the question takes for granted, and is not there
    image_size: Size

    @classmethod
    def of(cls, answer: Answer, level: str, evidence: Evidence, size: Size) -> "FocusedAnswer":
        text, confidence, others = answer.text, answer.confidence, answer.alternatives
        for premise in answer.premises:
            if premise.text == evidence.missing:
                text, confidence, others = f"I see no {premise.text}", 1 - premise.confidence, ()
        attention, sure = answer.attention[level], confidence >= SURE
        fields = vars(evidence)
        return cls(
            text, confidence, others, attention=attention, sure=sure, image_size=size, **fields
        )

    def record(self) -> dict[str, Any]:
        """Fit for JSON. The mask is in COCO's run lengths, at the image's size."""
        return {
            "answer": self.answer,
            "confidence": round(self.confidence, _DIGITS),
            "sure": self.sure,
            "alternatives": [
                {"text": other.text, "confidence": round(other.confidence, _DIGITS)}
                for other in self.alternatives
            ],
            "missing": self.missing or None,
            "caption": self.caption or None,
            "name": self.name or None,
            "box": [round(value, 1) for value in self.box.xywh] if self.box else None,
            "segmentation": mask_record(self.mask, self.image_size) if self.mask else None,
        }


def checked_like(like: Target | None) -> Target:
    """The options of an answer's caption. Its opening and its thing follow from the answer."""
    like = like or Target()
    given = {"regions": like.regions, "avoid": like.avoid, "prefix": like.decoding.prefix}
    for name in ("name", "labels", "in_order", "distinct", "ground"):
        given[name] = getattr(like, name)
    for name, value in given.items():
        if value:
            raise InvalidInput(name, "does not apply to the caption of an answer; leave it out")
    return like
