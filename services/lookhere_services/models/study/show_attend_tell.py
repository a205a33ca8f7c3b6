"""Show, Attend and Tell (Xu et al.), as the study built it. docs/training.md has the equations."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lookhere.policies import blend

SPECIAL_WORDS = ("[PAD]", "[START]", "[END]")
PAD, START, END = range(3)
MAX_STEPS = 16  # fifteen words and the end token


class Scene(NamedTuple):
    """Each row's image. The features A are `scale * standard + shift`.

    A is never formed: `standard` needs no gradient, which halves the cost of a training step.
    """

    standard: Tensor  # (rows, cells, channels)
    keys: Tensor  # W_P A: (rows, cells, attention)


class State(NamedTuple):
    hidden: Tensor
    cell: Tensor


class Step(NamedTuple):
    state: State
    output: Tensor  # o_t: (rows, embedding)
    attention: Tensor  # as applied: (rows, cells)
    gate: Tensor  # (rows, 1)
    context: Tensor  # z_t: (rows, channels)


class Forcing(NamedTuple):
    maps: Tensor  # (rows, cells)
    strengths: Tensor  # (rows, 1)
    allowed: Tensor | None = None  # (rows, cells): where a forced row's own attention may go


class ShowAttendTell(nn.Module):
    def __init__(
        self,
        words: int,
        channels: int = 512,
        embedding: int = 512,
        hidden: int = 1024,
        attention: int = 512,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(channels, eps=1e-3, momentum=0.05, affine=False)
        self.scale = nn.Parameter(torch.ones(channels))
        self.shift = nn.Parameter(torch.zeros(channels))
        self.embed = nn.Embedding(words, embedding, padding_idx=PAD)
        nn.init.uniform_(self.embed.weight[1:], -0.05, 0.05)
        self.first_hidden = nn.Linear(channels, hidden)
        self.first_cell = nn.Linear(channels, hidden)
        self.key = nn.Linear(channels, attention)
        self.query = nn.Linear(hidden, attention, bias=False)
        self.score = nn.Linear(attention, 1, bias=False)
        self.gate = nn.Linear(hidden, 1)
        self.lstm = nn.LSTMCell(embedding + channels, hidden)
        self.from_context = nn.Linear(channels, embedding)
        self.from_hidden = nn.Linear(hidden, embedding, bias=False)
        self.to_words = nn.Linear(embedding, words)
        self.dropout = nn.Dropout(dropout)

    def look(self, features: Tensor) -> tuple[Scene, State]:
        """From (rows, cells, channels). The first state always comes from the whole image."""
        standard = self.standardise(features.flatten(0, 1)).view(features.shape)
        keys = F.linear(standard, self.key.weight * self.scale, self.key(self.shift))
        mean = standard.mean(1) * self.scale + self.shift
        state = State(self.first_hidden(mean).tanh(), self.first_cell(mean).tanh())
        return Scene(standard, keys), state

    def step(
        self, scene: Scene, state: State, words: Tensor, forcing: Forcing | None = None
    ) -> Step:
        energy = self.score((scene.keys + self.query(state.hidden)[:, None]).relu_())
        attention = energy[..., 0].softmax(-1, dtype=self.scale.dtype)
        if forcing is not None:
            if forcing.allowed is not None:
                allowed = torch.where(forcing.strengths > 0, forcing.allowed, 1)
                attention = F.normalize(attention * allowed + 1e-30 * allowed, p=1, eps=1e-36)
            attention = blend(attention, forcing.maps, forcing.strengths)
        gate = self.gate(state.hidden).sigmoid()
        context = gate * ((attention[:, None] @ scene.standard)[:, 0] * self.scale + self.shift)
        embedded = self.embed(words)
        state = State(*self.lstm(torch.cat([embedded, context], dim=1), state))
        output = (
            embedded + self.from_context(context) + self.from_hidden(self.dropout(state.hidden))
        )
        return Step(state, output, attention, gate, context)

    def logits(self, output: Tensor) -> Tensor:
        logits: Tensor = self.to_words(self.dropout(output))
        return logits

    def loss(self, features: Tensor, captions: Tensor, coverage: float) -> tuple[Tensor, Tensor]:
        """The mean loss by teacher forcing, and whether each token was predicted.

        `captions` is (rows, steps): words, the end token, then padding.
        """
        lengths, order = (captions != PAD).sum(1).sort(descending=True, stable=True)
        captions = captions[order]
        scene, state = self.look(features[order])
        looked = torch.zeros_like(scene.standard[..., 0], dtype=self.scale.dtype)
        read, outputs, wanted = torch.full_like(captions[:, 0], START), [], []
        # Longest first, so the rows that go on are always the leading ones.
        going_on = (lengths[:, None] > torch.arange(int(lengths[0]), device=lengths.device)).sum(0)
        for position, rows in enumerate(going_on.tolist()):
            if rows < len(read):
                scene = Scene(*(part[:rows] for part in scene))
                state = State(*(part[:rows] for part in state))
            step = self.step(scene, state, read[:rows])
            state, read = step.state, captions[:rows, position]
            looked = looked + F.pad(step.attention, (0, 0, 0, len(captions) - rows))
            outputs.append(step.output)
            wanted.append(read)
        logits, targets = self.logits(torch.cat(outputs)).to(looked.dtype), torch.cat(wanted)
        total = F.cross_entropy(logits, targets, reduction="sum")
        total = total + coverage * (1 - looked).square().sum()
        return total / len(captions), logits.argmax(1) == targets
