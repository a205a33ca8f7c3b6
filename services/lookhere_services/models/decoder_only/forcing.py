"""Stepping rows of text after their images, each under its own map and strength."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere.policies import Policy, blend
from lookhere.targets import Target
from lookhere_services.decoding.rows import (
    PAD,
    Aim,
    Row,
    Step,
    Tokens,
    allowed_table,
    head_table,
    map_table,
)
from lookhere_services.model import Features
from lookhere_services.models.decoder_only.attention import SharedPrefix
from lookhere_services.models.decoder_only.heads import HeadFit
from lookhere_services.models.decoder_only.network import Network

_ROOM_BYTES = 2**29  # for the keys and values of a batch's own text


class ForcedStepper:
    """With `tallies`, `opening` is each layer's attention as the rows' prompts were read:
    (layers, rows, tokens, cells), summed over heads.
    """

    opening: Tensor

    def __init__(
        self,
        network: Network,
        rows: Sequence[Row[Features]],
        tallies: bool = False,
        fit: HeadFit | None = None,
    ) -> None:
        self._network, self._rows, self._tallies, self._fit = network, rows, tallies, fit
        self._device = device = network.hardware.device
        self._records = any(row.records_attention for row in rows)
        self._text = SharedPrefix([row.source.values for row in rows], device)
        cells = network.grid[0] * network.grid[1]
        self._maps = F.normalize(map_table(rows, cells), p=1, dim=-1).to(device)
        self._damping = self._maps.new_tensor([row.damping for row in rows])
        allowed = allowed_table(rows, cells)
        self._allowed = None if allowed is None else allowed.to(device)
        heads = head_table(rows, network.layers, network.heads)
        self._heads = None if heads is None else heads.to(device)
        self._seen: list[Tensor] = []

    def prefill(self, tokens: Tensor, aim: Aim) -> Step:
        # Policies that differ only in when they let go open alike, and are read once.
        openings = list(map(_opening, self._rows))
        firsts = {opening: at for at, opening in reversed(list(enumerate(openings)))}
        distinct = sorted(firsts.values())
        self.keep(distinct)
        step = self.step(tokens[distinct], Aim(*(part[distinct] for part in aim)))
        self.keep(copies := [distinct.index(firsts[opening]) for opening in openings])
        if self._tallies:
            self.opening = torch.stack(self._seen)[:, copies]
        attention = None if step.attention is None else step.attention[copies]
        return Step(step.log_probabilities[copies], attention)

    def step(self, tokens: Tensor, aim: Aim) -> Step:
        tokens, cells = tokens.to(self._device), self._network.cells
        # Each is (rows, 1, tokens, 1 or cells), to meet the weights.
        strengths = aim.strengths.to(self._maps)[:, None, :, None]
        maps = self._maps.take_along_dim(aim.maps.to(self._device)[..., None], dim=1)[:, None]
        gain = 1 - self._damping[:, None, None, None] * strengths
        forces = bool(aim.strengths.any())
        self._seen = seen = []

        def steer(layer: int, weights: Tensor) -> Tensor:
            on_image = weights[..., cells]
            if forces:
                aimed = self._fit.maps(layer, maps, on_image) if self._fit else maps
                forced = gain * self._forced(on_image, aimed, strengths)
                on_image = self._in_chosen_heads(layer, forced, on_image)
            if self._records or self._tallies:
                seen.append(on_image.sum((0, 2)))
            return weights.slice_scatter(on_image, -1, cells.start, cells.stop)

        places, attention = self._text.reading(tokens != PAD, steer)
        positions = places + self._network.first_position
        scores = self._network.read(tokens.clamp(min=0), positions, attention)
        applied = F.normalize(torch.stack(seen).sum(0), p=1, dim=-1) if self._records else None
        return Step(scores, applied)

    def keep(self, rows: Sequence[int]) -> None:
        index = torch.tensor(rows, device=self._device)
        self._text.keep(rows, index)
        self._maps, self._damping = self._maps[index], self._damping[index]
        if self._allowed is not None:
            self._allowed = self._allowed[index]
        if self._heads is not None:
            self._heads = self._heads[index]

    def _forced(self, own: Tensor, maps: Tensor, strengths: Tensor) -> Tensor:
        share = own.sum(-1, keepdim=True)
        if self._allowed is not None:
            # While a row is forced, its own part of the share also stays off what it avoids.
            allowed = torch.where(strengths > 0, self._allowed[:, None, None], 1)
            own = share * F.normalize(own * allowed, p=1, dim=-1, eps=1e-30)
        return blend(own, share * maps, strengths)

    def _in_chosen_heads(self, layer: int, forced: Tensor, own: Tensor) -> Tensor:
        """Both are (key heads, rows, heads of each, tokens, cells)."""
        if self._heads is None:
            return forced
        chosen = self._heads[:, layer].unflatten(1, (len(own), -1)).transpose(0, 1)
        return torch.where(chosen[..., None, None], forced, own)


class NamingStepper(ForcedStepper):
    """Rows with the fit's prompt take their first word from a second reading, under the fit.

    They go on from the plain reading. After the fitted one, twice as many would say no more.
    """

    def __init__(self, network: Network, fit: HeadFit, rows: Sequence[Row[Features]]) -> None:
        super().__init__(network, rows)
        self._naming = fit

    def prefill(self, tokens: Tensor, aim: Aim) -> Step:
        step, fit = super().prefill(tokens, aim), self._naming
        if named := [at for at, row in enumerate(self._rows) if row.prompt == fit.prompt]:
            stepper = ForcedStepper(self._network, [self._rows[at] for at in named], fit=fit)
            fitted = stepper.prefill(tokens[named], Aim(*(part[named] for part in aim)))
            for whole, part in zip(step, fitted, strict=True):
                if whole is not None and part is not None:
                    whole[named] = part
        return step


def row_of(
    network: Network, image: Features, target: Target, policy: Policy, prompt: Tokens
) -> Row[Features]:
    """`prompt` follows the image."""
    words, frame = network.chat.vocabulary, (image.size, network.grid)
    return Row.of(target, policy, image, network.after_image + prompt, words, frame)


def in_batches(network: Network, rows: Sequence[Row[Features]]) -> Iterator[list[Row[Features]]]:
    """Runs of rows whose caches fit together. A row of long text takes far more than a caption."""
    batch: list[Row[Features]] = []
    hypotheses = longest = 0
    for row in rows:
        length = len(row.prompt) + len(row.prefix) + row.max_tokens
        tokens = (hypotheses + row.width) * max(longest, length)
        if batch and tokens * network.bytes_a_token > _ROOM_BYTES:
            yield batch
            batch, hypotheses, longest = [], 0, 0
        batch.append(row)
        hypotheses, longest = hypotheses + row.width, max(longest, length)
    if batch:
        yield batch


def _opening(row: Row[Any]) -> tuple[object, ...]:
    """Rows that agree in this are in the same state once their prompts are read."""
    alike = Row(row.source, row.prompt, row.prefix, maps=row.maps, turns=row.turns)
    allowed = None if row.allowed is None else row.allowed.tobytes()
    return alike.identity, allowed, row.damping, row.layers, row.heads, row.policy.strength(1)
