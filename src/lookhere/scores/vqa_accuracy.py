"""VQA accuracy.

The prediction and the human answers are normalised alike, as later tools do: `Black.` matches
ten answers of `black`. The original script skips normalising when all ten agree, and gives 0.
"""

import re
from collections.abc import Sequence

from lookhere.text import DIGIT_NAMES

_NUMBERS = {name: digit for digit, name in DIGIT_NAMES.items()} | {"none": "0", "ten": "10"}
_JOINING = re.compile(r"'|(?<=\d),(?=\d)|\.(?!\d)")
_WORD = re.compile(r"[\w.]+")


def normalised(answer: str) -> str:
    """Lower case, with no punctuation or articles, and small numbers as digits."""
    tokens = [_NUMBERS.get(word, word) for word in _WORD.findall(_JOINING.sub("", answer.lower()))]
    # "A" can be the whole answer, to a question about a letter.
    return " ".join([word for word in tokens if word not in ("a", "an", "the")] or tokens)


def accuracy(prediction: str, majority: str, answers: Sequence[str]) -> float:
    """min(agreeing / 3, 1), averaged over leaving out each human answer in turn.

    With fewer than four human answers, it is a plain match with the majority answer.
    """
    predicted = normalised(prediction)
    if len(answers) < 4:
        return float(predicted == normalised(majority))
    agrees = [normalised(answer) == predicted for answer in answers]
    return sum(min((sum(agrees) - own) / 3, 1) for own in agrees) / len(agrees)


def answer_type(answer: str, question: str) -> str:
    """VQA's three types, for files that do not state them."""
    plain = normalised(answer)
    if plain in ("yes", "no"):
        return "yes/no"
    counts = question.lower().startswith(("how many", "what number"))
    return "number" if counts or plain.isdecimal() else "other"
