"""What a target adds to the totals of its request. Clients split by these; servers refuse."""

from collections.abc import Iterable

from lookhere.limits import LIMITS
from lookhere.regions import AttentionMap, Grid, Mask
from lookhere.targets import Decoding, Target

_BYTES_A_SCORE = 64


def runs(target: Target) -> int:
    return sum(
        len(each.runs) for each in (*target.regions, *target.avoid) if isinstance(each, Mask)
    )


def map_bytes(target: Target) -> int:
    regions = (*target.regions, *target.avoid)
    return sum(each.weights.nbytes for each in regions if isinstance(each, AttentionMap))


def score_bytes(texts: Iterable[str]) -> int:
    return sum(len(text.encode()) + _BYTES_A_SCORE for text in texts)


def reply_bytes(target: Target, grid: Grid, defaults: Decoding) -> int:
    """The most that its attention maps and label scores can come to."""
    total = score_bytes(target.labels)
    if target.return_attention:
        decoding = target.decoding.over(defaults)
        # A prefix of more tokens than any caption has is refused; a token has a character or more.
        maps = decoding.max_tokens + min(len(decoding.prefix), LIMITS.max_tokens)
        total += decoding.candidates * maps * 4 * grid[0] * grid[1]
    return total
