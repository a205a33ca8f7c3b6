"""The second look at candidates: all in the whole photo, and a few small ones from close by."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from lookhere.errors import ImageNotCached
from lookhere.regions import Box, Grid, Size
from lookhere_services.detecting import box_of
from lookhere_services.matching import Pooling
from lookhere_services.pipeline.finding.candidates import Candidates, Seen
from lookhere_services.pipeline.finding.wanted import Wanted
from lookhere_services.pipeline.request import Photo
from lookhere_services.pipeline.second_look import windows
from lookhere_services.pipeline.second_look.viewer import Look, Viewer
from lookhere_services.serving.threads import off_loop

_SMALL = 0.35  # of the photo's longer side. A larger box has enough patches of the whole photo
_PROMISING = -2.4  # the detector's logit
# A window costs a third as much as the detector.
_WINDOWS_A_TEXT, _WINDOWS_A_SEARCH = 3, 6


def promising(candidates: Candidates, size: Size) -> set[Box]:
    """The boxes that are worth a window of their own. `candidates` are the best first."""
    chosen: set[Box] = set()
    ranks: Counter[int] = Counter()
    for text, corners, logit in zip(
        candidates.texts, candidates.corners, candidates.logits, strict=True
    ):
        if logit < _PROMISING or len(chosen) == _WINDOWS_A_SEARCH:
            break
        ranks[text] += 1
        if ranks[text] <= _WINDOWS_A_TEXT and is_small(box := box_of(corners), size):
            chosen.add(box)
    return chosen


def is_small(box: Box, size: Size) -> bool:
    return max(box.width, box.height) < _SMALL * max(size)


async def look_at(
    viewer: Viewer,
    photo: Photo,
    wanted: Sequence[Wanted],
    boxes: Sequence[Box],
    close: Collection[Box],
) -> Seen:
    """`boxes` has each candidate's. Those in `close` get a window of their own."""
    by_window: dict[Box, list[Box]] = {}
    whole = windows.whole_photo(photo.size)
    for box in dict.fromkeys(boxes):
        window = windows.window_for(box, photo.size) if box in close else whole
        by_window.setdefault(window, []).append(box)
    found = await viewer.see(photo, await off_loop(_looks, by_window, photo.size, viewer.grid))
    seen = [embeddings for embeddings in found if embeddings is not None]
    if len(seen) < len(found):
        raise ImageNotCached("image.key: checking a new box needs the image's bytes")
    in_order = [box for members in by_window.values() for box in members]
    rows = {box: row for row, box in enumerate(in_order)}
    texts = await viewer.embed(photo, [each.prompt for each in wanted])
    return Seen(viewer.lexicon, texts, np.concatenate(seen), np.array([rows[b] for b in boxes]))


def _looks(by_window: dict[Box, list[Box]], size: Size, grid: Grid) -> list[Look]:
    looks = []
    for window, boxes in by_window.items():
        covered = [windows.coverage_in(window, box, size, grid) for box in boxes]
        looks.append(Look(window, Pooling(np.stack(covered))))
    return looks
