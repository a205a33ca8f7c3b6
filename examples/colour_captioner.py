"""A captioner of your own, in full: it names the commonest colour where it is told to look.

lookhere check captioner --model examples.colour_captioner:ColourCaptioner
lookhere serve captioner --model examples.colour_captioner:ColourCaptioner
"""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor

from lookhere import Caption, ImageKey, InvalidInput, ModelInfo, Receipt, Reply, Target, load_image

GRID = (16, 16)
COLOURS = ("black", "white", "grey", "red", "green", "blue", "yellow", "orange")


class ColourCaptioner:
    def info(self) -> ModelInfo:
        return ModelInfo("colours", "1", GRID, policies=("unlimited",), default_policy="unlimited")

    def caption(self, image: bytes, targets: Sequence[Target]) -> Reply[Caption]:
        picture = load_image(image)  # raises InvalidInput for a broken file
        cells = np.asarray(picture.resize(GRID[::-1], Image.Resampling.BOX), float).reshape(
            -1, 1, 3
        )
        nearest = np.square(cells - [ImageColor.getrgb(c) for c in COLOURS]).sum(2).argmin(1)
        results: list[Caption | InvalidInput] = []
        for target in targets:
            try:
                weights = target.weights(picture.size, GRID)  # None if the target is unforced
            except InvalidInput as error:
                results.append(error)  # a bad target fails alone
                continue
            votes = np.bincount(nearest, None if weights is None else weights.ravel())
            share = votes.max() / votes.sum()
            results.append(Caption(f"something {COLOURS[votes.argmax()]}", math.log(share)))
        return Reply(results, Receipt(ImageKey.of(image), picture.size))

    def nearest_words(self, words: Sequence[str], count: int) -> dict[str, list[str]]:
        return {word: [] for word in words}
