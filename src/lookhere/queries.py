"""A question put to an answerer."""

from collections.abc import Iterable
from dataclasses import dataclass

from lookhere.checks import check_text, check_whole
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit
from lookhere.regions import Region
from lookhere.targets import checked_regions


@dataclass(frozen=True, init=False)
class Query:
    text: str
    alternatives: int = 2  # runners-up to return, at most
    regions: tuple[Region, ...] = ()  # what it is about, for a model with the ability "regions"
    checked: bool = False  # refuse it if the model cannot read it, and weigh its premises

    def __init__(
        self,
        text: str,
        alternatives: int = 2,
        regions: Region | Iterable[Region] = (),
        checked: bool = False,
    ) -> None:
        if not check_text("text", text).strip():
            raise InvalidInput("text", "the question is empty")
        check_limit("text", len(text), LIMITS.max_text_characters, "characters")
        check_whole("alternatives", alternatives, 0, LIMITS.max_beams - 1)
        regions = checked_regions("regions", regions)
        check_limit("regions", len(regions), LIMITS.max_regions, "regions")
        vars(self).update(text=text, alternatives=alternatives, regions=regions, checked=checked)

    @property
    def needs(self) -> dict[str, str]:
        """As `Target.needs`."""
        return {"regions": "regions"} if self.regions else {}
