"""From targets to captions, for every model that decodes in the shared loop."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lookhere.errors import InvalidInput, attempt
from lookhere.limits import LIMITS, check_limit
from lookhere.policies import DEFAULT_POLICY, SELF_ATTENDING, Policy
from lookhere.regions import AttentionMap, Cells, Grid
from lookhere.results import Caption, WordAttention
from lookhere.targets import Target
from lookhere_services.captioning.decoding import Hypothesis, Plan, Stepper, TokenRules, decode
from lookhere_services.captioning.engine import CaptionEngine
from lookhere_services.captioning.vocabulary import Vocabulary
from lookhere_services.runtime.engine import Work, fill_in
from lookhere_services.runtime.features import Features


@dataclass(frozen=True)
class Row:
    """A checked target. `weights` is None if it is unforced, `allowed` if it avoids nothing."""

    image: int
    plan: Plan
    weights: Cells | None
    allowed: Cells | None
    records_attention: bool
    damping: float = 0

    @property
    def identity(self) -> tuple[object, ...]:
        """Rows that agree in this have the same caption, and are decoded once."""
        maps = (
            None if cells is None else cells.tobytes() for cells in (self.weights, self.allowed)
        )
        return self.image, self.plan, self.records_attention, self.damping, *maps


class SteeredCaptioner(CaptionEngine):
    grid: Grid
    vocabulary: Vocabulary
    rules: TokenRules

    @abstractmethod
    def stepper(self, images: Sequence[Features], rows: Sequence[Row]) -> Stepper:
        """The model, ready to decode `rows`. Those of one image are adjacent."""

    def object_finder(self, image: Features) -> Callable[[Cells], Cells] | None:
        """See `Target.weights`."""
        return None

    def encode_prefix(self, prefix: str) -> tuple[int, ...]:
        ids = self.vocabulary.encode(prefix) if prefix else []
        check_limit("decoding.prefix", len(ids), LIMITS.max_tokens, "tokens")
        if self.vocabulary.unknown in ids:
            raise InvalidInput("decoding.prefix", "holds a word or sign that the model cannot read")
        return tuple(ids)

    def nearest_words(self, words: Sequence[str], count: int = 4) -> dict[str, list[str]]:
        return self.vocabulary.nearest(words, count)

    @torch.inference_mode()
    def run(self, batch: Sequence[Work[Target]]) -> list[list[Caption | InvalidInput]]:
        checked = []
        for image, work in enumerate(batch):
            finder = self.object_finder(work.features)
            checked.append([attempt(self._row, image, work, each, finder) for each in work.items])
        valid = [row for rows in checked for row in rows if isinstance(row, Row)]
        rows = list({row.identity: row for row in valid}.values())
        captions = {}
        if rows:
            stepper = self.stepper([work.features for work in batch], rows)
            found = decode(stepper, [row.plan for row in rows], self.rules)
            captions = {
                row.identity: self._best(row, ranked)
                for row, ranked in zip(rows, found, strict=True)
            }
        return fill_in(checked, (captions[row.identity] for row in valid))

    def _row(
        self,
        image: int,
        work: Work[Target],
        target: Target,
        finder: Callable[[Cells], Cells] | None,
    ) -> Row:
        policy = target.parsed_policy or Policy.parse(DEFAULT_POLICY)
        weights = target.weights(work.features.size, self.grid, finder)
        # No policy grows stronger with time, so this one never forces.
        if weights is None or not policy.strength(1):
            policy, weights = SELF_ATTENDING, None
        avoids = weights is not None and target.avoid
        allowed = target.allowed(work.features.size, self.grid) if avoids else None
        prefix = self.encode_prefix(target.decoding.prefix)
        plan = Plan(policy, prefix, target.decoding, target.steering.carry)
        return Row(image, plan, weights, allowed, target.return_attention, target.steering.damping)

    def _best(self, row: Row, ranked: Sequence[Hypothesis]) -> Caption:
        wanted = ranked[: row.plan.decoding.candidates]
        best, *others = (self._caption(each, row.records_attention) for each in wanted)
        return replace(best, alternatives=tuple(others))

    def _caption(self, hypothesis: Hypothesis, with_attention: bool) -> Caption:
        said = hypothesis.tokens[:-1] if hypothesis.ended else hypothesis.tokens
        caption = Caption(
            self.vocabulary.text(said), hypothesis.log_probability, not hypothesis.ended
        )
        if not with_attention:
            return caption
        steps = torch.stack(hypothesis.attention).cpu()  # (tokens, cells)
        words = tuple(
            WordAttention(word, self._map(steps[pieces].mean(0)))
            for word, pieces in self.vocabulary.words(said)
        )
        end = self._map(steps[-1]) if hypothesis.ended else None
        return replace(caption, words=words, end_attention=end)

    def _map(self, cells: Tensor) -> AttentionMap:
        cells = cells.double() + torch.finfo(torch.float32).tiny
        return AttentionMap((cells / cells.sum()).view(self.grid).numpy())
