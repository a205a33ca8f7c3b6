"""Whether forcing changed a caption, and by how much."""

from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein


def word_error_rate(reference: Sequence[str], hypothesis: Sequence[str]) -> float:
    """Word edits over the reference's length. It can exceed 1.

    The same as NLTK's `edit_distance`, which would take minutes on a run of the study's size.
    """
    return Levenshtein.distance(reference, hypothesis) / max(1, len(reference))
