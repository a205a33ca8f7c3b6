"""Merging an image's most alike tokens, so that the encoder's later blocks have fewer to read.

It follows Bolya et al., *Token Merging*. At the end each cell takes the token that it went into,
so the features keep their grid.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_SHARE = 1 / 6  # of the tokens that are left, at each merge


def merging_blocks(blocks: int) -> set[int]:
    """The blocks before which tokens are merged: four, in the first third of the encoder."""
    return {blocks * twelfths // 12 for twelfths in (1, 2, 3, 4)}


class Groups(NamedTuple):
    """Which of an image's first tokens have become one. Token 0, the class token, stays alone."""

    sizes: Tensor  # (images, tokens): how many of the first tokens each stands for
    places: Tensor  # (images, first tokens): the token that each is now part of

    @classmethod
    def of_one_each(cls, x: Tensor) -> "Groups":
        places = torch.arange(x.shape[1], device=x.device).expand(len(x), -1)
        return cls(torch.ones(places.shape, device=x.device), places)

    def merge(self, x: Tensor, share: float = _SHARE) -> tuple[Tensor, "Groups"]:
        """`x` is (images, tokens, width). Odd tokens join the even ones that they are most like."""
        images, tokens, width = x.shape
        if not (count := int(share * tokens)):
            return x, self
        directions = F.normalize(x.float(), dim=-1)
        likeness, partners = (directions[:, 1::2] @ directions[:, 2::2].mT).max(-1)
        chosen = likeness.topk(count).indices
        leaving, joined = 1 + 2 * chosen, 2 + 2 * partners.gather(1, chosen)

        stays = torch.ones_like(self.sizes, dtype=torch.long).scatter_(1, leaving, 0)
        moves = stays.cumsum(1) - 1  # each token's new place
        moves.scatter_(1, leaving, moves.gather(1, joined))
        sizes = self.sizes.new_zeros(images, tokens - count).scatter_add_(1, moves, self.sizes)
        sums = self.sizes.new_zeros(images, tokens - count, width)
        sums.scatter_add_(1, moves[..., None].expand_as(x), x * self.sizes[..., None])
        return (sums / sizes[..., None]).to(x.dtype), Groups(sizes, moves.gather(1, self.places))

    def unmerge(self, x: Tensor) -> Tensor:
        return x.gather(1, self.places[..., None].expand(-1, -1, x.shape[-1]))
