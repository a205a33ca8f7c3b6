"""Finding things by text: what is asked for, and the JSON of what comes back."""

from dataclasses import dataclass
from typing import Any

from lookhere.checks import check_number, check_whole
from lookhere.descriptions import mask_record
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS
from lookhere.options import checked_texts
from lookhere.regions import Size
from lookhere.results import Found


@dataclass(frozen=True)
class Search:
    """Which of the boxes that were found are returned."""

    min_score: float = 0.2
    max_regions: int = 100
    segment: bool = False  # outline each thing
    skip_second_look: bool = False  # the detector alone: faster, and less often right

    def __post_init__(self) -> None:
        most = check_whole("max_regions", self.max_regions, 1, LIMITS.max_items)
        object.__setattr__(self, "max_regions", most)
        object.__setattr__(self, "min_score", check_number("min_score", self.min_score, 0, 1))

    @classmethod
    def of(cls, **options: Any) -> "Search":
        """An option that is None has its default."""
        return cls(**{name: value for name, value in options.items() if value is not None})

    @property
    def needs(self) -> dict[str, str]:
        return {"segment": "segment"} if self.segment else {}


def checked_queries(texts: Any) -> tuple[str, ...]:
    """The texts to look for. A bare string is one text."""
    checked = checked_texts("texts", texts)
    if not checked:
        raise InvalidInput("texts", "is empty; say what to look for")
    for index, text in enumerate(checked):
        if not any(letter.isalnum() for letter in text):
            raise InvalidInput(f"texts[{index}]", f"{text!r} has no letter or digit")
    return checked


def found_record(found: Found, size: Size) -> dict[str, Any]:
    """Fit for JSON. A mask is in COCO's run lengths, at the image's `size`."""
    box = [round(value, 1) for value in found.box.xywh]
    record: dict[str, Any] = {"query": found.query, "bbox": box, "score": round(found.score, 4)}
    if found.mask:
        record["segmentation"] = mask_record(found.mask, size)
    return record
