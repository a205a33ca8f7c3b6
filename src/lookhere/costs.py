"""What a target adds to the totals of its request. Clients split by these; servers refuse."""

from collections.abc import Iterable

from lookhere.limits import LIMITS
from lookhere.options import Decoding
from lookhere.regions import AttentionMap, Grid, Mask
from lookhere.targets import Target

_BYTES_A_SCORE = 64
_TOKENS_A_NAME = 32


def runs(target: Target) -> int:
    return sum(
        len(each.runs) for each in (*target.regions, *target.avoid) if isinstance(each, Mask)
    )


def map_bytes(target: Target) -> int:
    regions = (*target.regions, *target.avoid)
    return sum(each.weights.nbytes for each in regions if isinstance(each, AttentionMap))


def score_bytes(texts: Iterable[str]) -> int:
    return sum(len(text.encode()) + _BYTES_A_SCORE for text in texts)


def text_tokens(texts: Iterable[str]) -> int:
    """A client has no tokenizer, so it counts the most that there can be: one a byte."""
    return sum(len(text.encode()) for text in texts)


def tokens(target: Target, defaults: Decoding) -> int:
    """The most that the model reads and writes for it, texts to score aside."""
    decoding = target.decoding.over(defaults)
    names = _TOKENS_A_NAME * len(target.regions) if target.in_order else 0
    written = decoding.width * (decoding.max_tokens or 0)
    return text_tokens([*target.labels, decoding.prefix, decoding.instruction]) + names + written


def reply_bytes(target: Target, grid: Grid, defaults: Decoding) -> int:
    """The most that its attention maps and label scores can come to."""
    total = score_bytes(target.labels)
    if target.return_attention or target.ground:  # grounding holds the maps, even if none is sent
        decoding = target.decoding.over(defaults)
        # A prefix of more tokens than any caption has is refused; a token has a character or more.
        maps = (decoding.max_tokens or 0) + min(len(decoding.prefix), LIMITS.max_tokens)
        total += (decoding.candidates or 1) * maps * 4 * grid[0] * grid[1]
    return total
