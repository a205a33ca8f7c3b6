"""BLIP's text stack: BERT layers with cross-attention. Captioner and VQA model are built of it."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere_services.decoding.runners import runner_for
from lookhere_services.model import pause
from lookhere_services.models.blip.checkpoint import Checkpoint
from lookhere_services.models.layers import Dense

# (layer index, queries (rows, tokens, heads, head width)) -> context of the same shape.
CrossAttend = Callable[[int, Tensor], Tensor]

_TYPICAL_ROWS = 64


class SelfAttentionCache:
    """Keys and values of the tokens that each row has read so far.

    One tensor for all layers would be too large for the allocator to reuse, and faulting in new
    pages takes longer than a step. They grow as needed, since most texts end long before their
    limit, and room that is never used leaves holes in the heap.
    """

    def __init__(self, layers: list[Tensor]) -> None:
        self._layers = layers  # each (capacity, rows, 2, heads, head width)
        self.length = 0
        self.padding: Tensor | None = None  # (rows, 1): how many of each row's tokens are padding

    def extend(self, layer: int, new: Tensor) -> Tensor:
        """Takes and gives (rows, 2, heads, tokens, head width)."""
        end, old = self.length + new.shape[3], self._layers[layer]
        if end > len(old):
            self._renewed(layer, old.shape[1], end).copy_(old[: self.length])
        store = self._layers[layer][:end].movedim(0, 3)
        store[:, :, :, self.length :] = new
        return store

    def stacked(self, rows: Tensor) -> Tensor:
        """A copy, as (layers, rows, 2, heads, tokens, head width)."""
        return torch.stack([each[: self.length, rows].movedim(0, 3) for each in self._layers])

    def keep(self, rows: Tensor) -> None:
        """Continue with these rows, in this order; a row may be named twice."""
        for layer, old in enumerate(self._layers):
            new = self._renewed(layer, len(rows), self.length + 1)
            torch.index_select(old[: self.length], 1, rows, out=new)
        if self.padding is not None:
            self.padding = self.padding[rows]

    def _renewed(self, layer: int, rows: int, tokens: int) -> Tensor:
        """Make room for a third more than `tokens`. Gives the part that has to be filled again."""
        old = self._layers[layer]
        self._layers[layer] = old.new_empty(tokens + tokens // 3, rows, *old.shape[2:])
        return self._layers[layer][: self.length]


class _Layer:
    def __init__(
        self, checkpoint: Checkpoint, prefix: str, epsilon: float, source: int, rows: int | None
    ) -> None:
        def linear(*names: str) -> Dense:
            return checkpoint.linear(*(f"{prefix}.{name}" for name in names), rows=rows)

        self.qkv = linear("attention.self.query", "attention.self.key", "attention.self.value")
        self.self_output = linear("attention.output.dense")
        self.self_norm = checkpoint.norm(f"{prefix}.attention.output.LayerNorm", epsilon)
        self.query = linear("crossattention.self.query")
        self.key_value = checkpoint.linear(
            f"{prefix}.crossattention.self.key", f"{prefix}.crossattention.self.value", rows=source
        )
        self.cross_output = linear("crossattention.output.dense")
        self.cross_norm = checkpoint.norm(f"{prefix}.crossattention.output.LayerNorm", epsilon)
        self.expand = linear("intermediate.dense")
        self.contract = linear("output.dense")
        self.mlp_norm = checkpoint.norm(f"{prefix}.output.LayerNorm", epsilon)


class TextStack:
    """`source_tokens` is the usual length of what the stack cross-attends to.

    Gradients pass only through a stack that is `differentiable`, which decodes more slowly.
    """

    def __init__(
        self, checkpoint: Checkpoint, prefix: str, source_tokens: int, differentiable: bool = False
    ) -> None:
        rows = None if differentiable else _TYPICAL_ROWS
        config = checkpoint.config["text_config"]
        epsilon = config.get("layer_norm_eps", 1e-12)
        self.runner = runner_for(checkpoint.hardware)
        self.attention_dtype = checkpoint.hardware.attention_dtype
        self.heads: int = config.get("num_attention_heads", 8)
        self.words = checkpoint.tensor(f"{prefix}.embeddings.word_embeddings.weight")
        self.positions = checkpoint.tensor(f"{prefix}.embeddings.position_embeddings.weight")
        self.norm = checkpoint.norm(f"{prefix}.embeddings.LayerNorm", epsilon)
        self.layers = [
            _Layer(checkpoint, f"{prefix}.encoder.layer.{index}", epsilon, source_tokens, rows)
            for index in range(config.get("num_hidden_layers", 12))
        ]

    def project(self, source: Tensor, dtype: torch.dtype) -> list[Tensor]:
        """Each layer's cross-attention keys and values of (..., tokens, width).

        Each is (2, ..., heads, tokens, head width).
        """
        projected = []
        for layer in self.layers:
            pause()
            pair = layer.key_value(source).unflatten(-1, (2, self.heads, -1))
            pair = pair.movedim(-3, 0).transpose(-2, -3)
            projected.append(pair.new_empty(pair.shape, dtype=dtype).copy_(pair))
        return projected

    def new_cache(self, rows: int) -> SelfAttentionCache:
        shape = (0, rows, 2, self.heads, self.words.shape[1] // self.heads)
        # On a CPU, attention over a few tokens takes less than half as long in fp32 as in bf16.
        dtype = self.words.dtype if self.words.is_cuda else torch.float32
        return SelfAttentionCache([self.words.new_empty(shape, dtype=dtype) for _ in self.layers])

    def encode(self, tokens: Tensor, is_word: Tensor, cross: CrossAttend) -> Tensor:
        """Read padded (rows, tokens) in both directions; `is_word` is false on the padding."""
        x = self.norm(self.words[tokens] + self.positions[: tokens.shape[1]])
        for index, layer in enumerate(self.layers):
            pause()
            queries, keys, values = self._split(layer, x).unbind(1)
            context = F.scaled_dot_product_attention(queries, keys, values, is_word[:, None, None])
            x = self._finish(index, x, context, cross)
        return x

    def forward(self, tokens: Tensor, cross: CrossAttend, offsets: Tensor | None = None) -> Tensor:
        """Read whole texts, padded on the right. Returns every state, (rows, tokens, width).

        `offsets` are added to the embeddings of the first tokens.
        """
        x = self._embedded(tokens, self.positions[: tokens.shape[1]], offsets)
        for index, layer in enumerate(self.layers):
            queries, keys, values = self._split(layer, x).unbind(1)
            context = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
            x = self._finish(index, x, context, cross)
        return x

    def decode(
        self,
        tokens: Tensor,
        cache: SelfAttentionCache,
        cross: CrossAttend,
        offsets: Tensor | None = None,
        watched: bool = False,
    ) -> Tensor:
        """Read a prompt, or after it one token a row. Returns the last state, (rows, width).

        If `watched`, every token reaches `cross` in the last layer too.
        """
        end = cache.length + tokens.shape[1]
        positions, visible = self.positions[cache.length : end], None
        if cache.padding is not None:
            places = torch.arange(end, device=tokens.device)
            new = places[cache.length :]
            positions = self.positions[(new - cache.padding).clamp(min=0)]
            # Padding sees itself, so that its softmax is defined.
            earliest = torch.minimum(new, cache.padding)[..., None]
            visible = ((earliest <= places) & (places <= new[:, None]))[:, None]
        x = self._embedded(tokens, positions, offsets)
        for index, layer in enumerate(self.layers):
            if tokens.numel() > _TYPICAL_ROWS:  # a smaller reading is over soon enough
                pause()
            qkv = self._split(layer, x)
            keys, values = cache.extend(index, qkv[:, 1:]).unbind(1)
            if index == len(self.layers) - 1 and not watched:  # only the last state is needed
                x, qkv = x[:, -1:], qkv[:, :, :, -1:]
                visible = None if visible is None else visible[:, :, -1:]
            is_causal = visible is None and x.shape[1] > 1
            context = F.scaled_dot_product_attention(
                qkv[:, 0].to(keys.dtype), keys, values, visible, is_causal=is_causal
            )
            x = self._finish(index, x, context.to(x.dtype), cross)
        cache.length = end
        return x[:, -1]

    def decode_at(
        self, place: Tensor, tokens: Tensor, store: Tensor, padding: Tensor, cross: CrossAttend
    ) -> Tensor:
        """`decode` for one token a row, with the same shapes at every `place` (1,) in the cache."""
        places = torch.arange(store.shape[4], device=store.device)
        visible = ((padding <= places) & (places <= place))[:, None, None]
        # A row that has ended is still read while others go on, perhaps past the last position.
        positions = self.positions[(place - padding).clamp(max=len(self.positions) - 1)]
        x = self._embedded(tokens, positions, None)
        for index, layer in enumerate(self.layers):
            qkv = self._split(layer, x).to(store.dtype)
            keys, values = store[index].index_copy_(3, place, qkv[:, 1:]).unbind(1)
            context = F.scaled_dot_product_attention(qkv[:, 0], keys, values, visible)
            x = self._finish(index, x, context.to(x.dtype), cross)
        return x[:, -1]

    def _embedded(self, tokens: Tensor, positions: Tensor, offsets: Tensor | None) -> Tensor:
        x = self.norm(self.words[tokens] + positions)
        if offsets is None:
            return x
        return x + F.pad(offsets.to(x.dtype), (0, 0, 0, x.shape[1] - offsets.shape[1]))

    def _split(self, layer: _Layer, x: Tensor) -> Tensor:
        """(rows, 3, heads, tokens, head width)."""
        qkv: Tensor = layer.qkv(x).unflatten(-1, (3, self.heads, -1))
        return qkv.permute(0, 2, 3, 1, 4)

    def _finish(self, index: int, x: Tensor, context: Tensor, cross: CrossAttend) -> Tensor:
        layer = self.layers[index]
        x = layer.self_norm(layer.self_output(context.transpose(1, 2).flatten(2)).add_(x))
        seen = cross(index, layer.query(x).unflatten(-1, (self.heads, -1)))
        x = layer.cross_norm(layer.cross_output(seen.flatten(2).to(x.dtype)).add_(x))
        return layer.mlp_norm(layer.contract(layer.expand.then_gelu(x)).add_(x))


class WordHead:
    """Turns decoder states into float32 log-probabilities of the next token."""

    def __init__(self, checkpoint: Checkpoint, words: Tensor, differentiable: bool = False) -> None:
        rows = None if differentiable else _TYPICAL_ROWS
        prefix = "text_decoder.cls.predictions"
        epsilon = checkpoint.config["text_config"].get("layer_norm_eps", 1e-12)
        self.transform = checkpoint.linear(f"{prefix}.transform.dense", rows=rows)
        self.norm = checkpoint.norm(f"{prefix}.transform.LayerNorm", epsilon)
        # Tied tensors are saved under one of their names only.
        weight, bias = f"{prefix}.decoder.weight", f"{prefix}.decoder.bias"
        self.output = checkpoint.dense(
            f"{prefix}.decoder",
            checkpoint.tensor(weight) if weight in checkpoint else words,
            checkpoint.tensor(bias if bias in checkpoint else f"{prefix}.bias"),
            rows,
        )

    def __call__(self, states: Tensor) -> Tensor:
        logits = self.output(self.norm(self.transform.then_gelu(states)))
        return logits.log_softmax(-1, dtype=torch.float32)
