"""A decoder-only model as an answerer.

It has no word, phrase and question attention of its own. They are derived: what the question's
words attend to in the middle third of the layers and in the last third, and what the token that
opens the answer attends to in the last third. Some cells draw attention whatever is asked, so
each map is divided by that of a general question about the same image.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere.options import Decoding, Steering
from lookhere.policies import Policy
from lookhere.queries import Query
from lookhere.regions import AttentionMap
from lookhere.results import LEVELS, Alternative, Answer
from lookhere.targets import Target
from lookhere_services.decoding.rows import Row, Tokens
from lookhere_services.decoding.search import Hypothesis, decode
from lookhere_services.hardware import Hardware
from lookhere_services.model import Features, Identity
from lookhere_services.models.decoder_only.forcing import ForcedStepper, in_batches, row_of
from lookhere_services.models.decoder_only.network import Network

BRIEFLY = "\nGive a very brief answer."
_GENERAL = Query("What is in the image?", alternatives=0)
_STEERING = Steering(carry=0, damping=0)
_DECODING = Decoding(max_tokens=32, repeat_penalty=0, list_penalty=0)
# A first token this unlikely opens noise, not another answer.
_LEAST_LIKELY = math.log(1e-2)
_FLOOR = 1e-12


@dataclass(frozen=True, eq=False)
class _Asked:
    row: Row[Features]
    question: Tokens


class DecoderOnlyAnswerer:
    def __init__(self, name: str, hardware: Hardware) -> None:
        self.encoder = network = Network.shared(name, hardware)
        self._words = network.chat.vocabulary
        info = replace(network.info, levels=LEVELS, abilities=("regions", "premises"))
        self.identity = Identity.of(info, network.digest, hardware)

    def checker(self, image: Features) -> Callable[[Query], _Asked]:
        return lambda query: self._asked(image, query)

    def run(self, batch: Sequence[_Asked]) -> list[Answer]:
        general: dict[Features, _Asked] = {}
        together = []
        for each in batch:
            if not each.row.maps and (image := each.row.source) not in general:
                asked = self._asked(image, _GENERAL)
                general[image] = replace(asked, row=replace(asked.row, max_tokens=1))
                together.append(general[image])
            together.append(each)
        found, maps = self._read(together)
        for each in batch:
            if not each.row.maps:  # a pointed question's maps are its regions'
                maps[each] = maps[each] / maps[general[each.row.source]]
        return [self._present(each, found[each], maps[each]) for each in batch]

    def _asked(self, image: Features, query: Query) -> _Asked:
        chat = self.encoder.chat
        prompt = chat.turn("text", query.text.strip() + BRIEFLY)
        target = Target(query.regions, steering=_STEERING, decoding=_DECODING)
        row = row_of(self.encoder, image, target, Policy("unlimited"), prompt)
        row = replace(row, width=1 + query.alternatives, branching=_LEAST_LIKELY)
        return _Asked(row, chat.typed("text", query.text))

    def _read(
        self, batch: Sequence[_Asked]
    ) -> tuple[dict[_Asked, list[Hypothesis]], dict[_Asked, Tensor]]:
        found, maps, pending = {}, {}, iter(batch)
        for rows in in_batches(self.encoder, [each.row for each in batch]):
            stepper = ForcedStepper(self.encoder, rows, tallies=True)
            for at, ranked in enumerate(decode(stepper, rows, self._words)):
                found[asked := next(pending)] = ranked
                maps[asked] = self._levels(asked, stepper.opening[:, at])
        return found, maps

    def _levels(self, asked: _Asked, seen: Tensor) -> Tensor:
        """From (layers, tokens, cells) to (levels, cells)."""
        third = max(len(seen) // 3, 1)
        middle, late = seen[len(seen) // 3 : -third], seen[-third:]
        start = seen.shape[1] - len(asked.row.prompt) + len(self.encoder.after_image)
        words = slice(start, start + len(asked.question))
        levels = [each.sum((0, 1)) for each in (middle[:, words], late[:, words], late[:, -1:])]
        return F.normalize(torch.stack(levels).cpu().double(), p=1, dim=-1) + _FLOOR

    def _present(self, asked: _Asked, found: list[Hypothesis], maps: Tensor) -> Answer:
        answers: dict[str, Alternative] = {}
        for each in found:
            text = self._words.text(each.said).removesuffix(".")
            answers.setdefault(text.casefold(), Alternative(text, math.exp(each.log_probability)))
        best, *others = answers.values()
        grids = F.normalize(maps, p=1, dim=-1).unflatten(-1, self.encoder.grid).numpy()
        return Answer(
            best.text,
            best.confidence,
            dict(zip(LEVELS, map(AttentionMap, grids), strict=True)),
            tuple(sorted(others, key=lambda other: -other.confidence)),
            tuple(word for word, _ in self._words.words(asked.question)),
        )
