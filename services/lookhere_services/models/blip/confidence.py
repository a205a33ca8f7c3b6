"""From BLIP's probability of an answer to the chance that it is right.

It was trained on ten people's answers to each question, so it spreads its probability over all
that they might say, and a plain watermelon gets 19%. `recipes/answer_confidence.py` fits this.
"""

import math
from collections.abc import Sequence

from lookhere.results import Alternative

Fit = tuple[float, float]  # the slope and intercept of a logistic curve

# By checkpoint: one curve for "yes" and "no", and one for all other answers.
FITS: dict[str, tuple[Fit, Fit]] = {
    "5527d2b8ecdc9750": ((1.31, 0.0), (1.72, 2.48)),  # Salesforce/blip-vqa-base
}
_SUREST = 0.99
_UNLISTED = 0.01  # less likely answers are not decoded


def is_yes_or_no(answer: str) -> bool:
    return answer in ("yes", "no")


def logit(probability: float) -> float:
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(probability / (1 - probability))


def own_chance(answers: Sequence[Alternative]) -> float:
    """The input of a curve. A yes or a no is weighed against the other alone."""
    best, *others = answers
    if not is_yes_or_no(best.text):
        return best.confidence
    opposite = sum(other.confidence for other in others if is_yes_or_no(other.text))
    return best.confidence / (best.confidence + max(opposite, _UNLISTED))


def calibrated(answers: Sequence[Alternative], checkpoint: str) -> list[Alternative]:
    """The likeliest first, and in the same order. A checkpoint with no fit keeps its own."""
    if not (fits := FITS.get(checkpoint[:16])):
        return list(answers)
    best, *others = answers
    slope, intercept = fits[0] if is_yes_or_no(best.text) else fits[1]
    chance = min(1 / (1 + math.exp(-slope * logit(own_chance(answers)) - intercept)), _SUREST)
    # The others share what is left, and none may overtake the best. A yes leaves nothing unlisted.
    listed = sum(other.confidence for other in others)
    left = listed if is_yes_or_no(best.text) else 1 - best.confidence
    scale = min((1 - chance) / max(left, 1e-6), chance / max(best.confidence, 1e-30))
    rest = [Alternative(other.text, other.confidence * scale) for other in others]
    return [Alternative(best.text, chance), *rest]
