"""A thing's colour or material. Either model alone is weak at this, but they seldom err alike."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from lookhere_services.english import ATTRIBUTES, COLOURS, MATERIALS

Logits = NDArray[np.float32]  # the second look's, in the order of `ATTRIBUTES`

# The least share of the product of both models' probabilities, among those of its kind.
_COLOUR_SHARE, _MATERIAL_SHARE = 0.6, 0.8
# The second look need not rank a colour first if the captioner is this likely to say it.
_VOLUNTEERED = 0.003
_NEAR_THE_BEST = 0.25
_PLAIN = 0.65  # the second look's share for a colour, where the captioner would say none


def colour_or_material(proposed: Mapping[str, float], seen: Logits, name: str) -> str:
    """The one that both models agree on, or none. `proposed` has the captioner's probabilities."""
    if set(name.split()) & set(ATTRIBUTES):  # not "an orange orange", or "a red red pepper"
        return ""
    agreed = []
    for kind, least_share in ((COLOURS, _COLOUR_SHARE), (MATERIALS, _MATERIAL_SHARE)):
        both = _beside_the_best(seen, kind) * [proposed.get(attribute, 0) for attribute in kind]
        best = kind[int(both.argmax())]
        if both.any() and both.max() >= least_share * both.sum():
            agreed += [best] if confirms(seen, best, proposed[best] >= _VOLUNTEERED) else []
    return max(agreed, key=proposed.__getitem__, default="")


def plain_colour(proposed: Mapping[str, float], seen: Logits, name: str) -> str:
    """The second look's own, if it is sure and the captioner offers none.

    A captioner offers none for a thing that it would never open a caption with, as a watch.
    """
    if set(name.split()) & set(ATTRIBUTES) or any(proposed.get(colour) for colour in COLOURS):
        return ""
    colours = [colour for colour in COLOURS if colour != "black and white"]
    ratios = _beside_the_best(seen, colours)
    best = colours[int(ratios.argmax())]
    # "Gray" is what it says of anything dull or clear.
    return best if best != "gray" and 1 / ratios.sum() >= _PLAIN else ""


def confirms(seen: Logits, attribute: str, is_volunteered: bool = True) -> bool:
    if attribute in MATERIALS:
        return bool(_beside_the_best(seen, MATERIALS)[MATERIALS.index(attribute)] == 1)
    # The second look calls whatever is black, white or grey "black and white".
    rivals = [colour for colour in COLOURS if colour != "black and white" or colour == attribute]
    least = _NEAR_THE_BEST if is_volunteered else 1
    return bool(_beside_the_best(seen, rivals)[rivals.index(attribute)] >= least)


def _beside_the_best(seen: Logits, rivals: Sequence[str]) -> Logits:
    """Each one's probability over that of the likeliest."""
    logits = seen[[ATTRIBUTES.index(attribute) for attribute in rivals]]
    ratios: Logits = np.exp(logits - logits.max())
    return ratios
