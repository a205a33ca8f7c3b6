"""What one request may hold. Services report these in their info."""

from dataclasses import dataclass

from lookhere.errors import LimitExceeded

MAX_PIXELS = 80_000_000
MAX_SIDE = 65_535  # JPEG's own. Each row and column has a cost, however short it is.
# Set on both ends: gRPC's own 4 MiB would refuse a phone photo.
MAX_MESSAGE_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Limits:
    max_image_bytes: int = 64 * 2**20
    max_image_pixels: int = MAX_PIXELS
    max_items: int = 256  # targets or questions in a request
    max_regions: int = 128  # in a target, those to avoid included
    max_map_cells: int = 1024 * 1024
    max_text_characters: int = 500  # a question, a prefix or a text to score
    max_tokens: int = 64  # of a caption; a model may state more
    max_beams: int = 8
    max_texts: int = 2048  # labels, or texts to score
    max_windows: int = 16  # that zooming adds to a request
    max_side: int = MAX_SIDE  # of an image, a mask or a map
    max_request_regions: int = 4096
    max_request_runs: int = 4 * 2**20
    max_reply_bytes: int = 16 * 2**20  # of attention maps and scores
    max_request_tokens: int = 2**18  # to read and write, as `costs.tokens` counts them


LIMITS = Limits()


def check_limit(field: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise LimitExceeded(field, f"{size:,} {unit} is over the limit of {limit:,}")
