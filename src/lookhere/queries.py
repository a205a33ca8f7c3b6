"""A question put to an answerer."""

from collections.abc import Sequence
from dataclasses import dataclass

from lookhere.checks import check_text, check_whole
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit


@dataclass(frozen=True)
class Query:
    text: str
    alternatives: int = 2  # runners-up to return, at most

    def __post_init__(self) -> None:
        if not check_text("text", self.text).strip():
            raise InvalidInput("text", "the question is empty")
        check_limit("text", len(self.text), LIMITS.max_text_characters, "characters")
        check_whole("alternatives", self.alternatives, 0, LIMITS.max_beams - 1)


def as_questions(questions: Sequence[Query | str] | Query) -> Sequence[Query | str]:
    """A bare string is one question, not a list of letters."""
    return [questions] if isinstance(questions, Query | str) else questions
