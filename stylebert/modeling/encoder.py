"""BERT's layers, with BERT's weight names, over packed tokens."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.models.bert.modeling_bert import BertLayer

from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.kernels import FrozenLinear, attend, attention_biases, compute_dtype, dropout
from stylebert.modeling.packing import Layout, Packed
from stylebert.modeling.replay import Replay

ROW_MULTIPLE = 32  # bf16 matrix products are up to a third slower on odd sizes
ROTARY_BASE = 1000.0


class Context(NamedTuple):
    """What all layers of one pass share."""

    layout: Layout
    biases: list[Tensor | None]
    rotation: tuple[Tensor, Tensor] | None


class Trace(NamedTuple):
    """Collects what `output_hidden_states` and `output_attentions` ask for."""

    hidden_states: list[Tensor] | None = None
    attentions: list[Tensor] | None = None


UNTRACED = Trace()


def rotation_of(positions: Tensor, head_size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    frequencies = ROTARY_BASE ** (torch.arange(0, head_size, 2, device=positions.device) / -head_size)
    angles = positions[:, None, None] * frequencies
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
    return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.addcmul(heads * cos, heads.roll(heads.shape[-1] // 2, dims=-1), sin)


class PackedLayer(BertLayer):
    is_compiled_alone = True  # every layer then reuses the first one's kernels

    def freeze(self, dtype: torch.dtype) -> None:
        attention = self.attention.self
        attention.together = FrozenLinear([attention.query, attention.key, attention.value], dtype)
        attention.query = attention.key = attention.value = None
        for part in (self.attention.output, self.output):
            part.dense = FrozenLinear([part.dense], dtype)
        if attention.config.hidden_act == "gelu":
            self.intermediate: nn.Module = FrozenLinear([self.intermediate.dense], dtype, then_gelu=True)
        else:
            self.intermediate.dense = FrozenLinear([self.intermediate.dense], dtype)

    def project(self, hidden: Tensor) -> Sequence[Tensor]:
        """Queries, keys and values, each [tokens, heads, head size]."""
        attention = self.attention.self
        layers, heads = (attention.query, attention.key, attention.value), attention.num_attention_heads
        inputs = hidden.to(compute_dtype(hidden))
        if attention.query is None:
            return attention.together(inputs).unflatten(-1, (3, heads, -1)).unbind(1)
        if hidden.is_cpu or any(type(layer) is not nn.Linear for layer in layers):  # as under LoRA
            return [layer(inputs).unflatten(-1, (heads, -1)) for layer in layers]
        weight, bias = torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers])
        return F.linear(inputs, weight, bias).unflatten(-1, (3, heads, -1)).unbind(1)

    def forward(
        self, hidden: Tensor, context: Context, rows: Tensor | None = None, attentions: list[Tensor] | None = None
    ) -> Tensor:
        """[tokens, width] to the same, or to the given `rows` only."""
        attention, merge = self.attention.self, self.attention.output
        hidden_dropout = merge.dropout.p * self.training
        query, key, value = self.project(hidden)
        if context.rotation is not None:
            query, key = rotate(query, *context.rotation), rotate(key, *context.rotation)
        attended = attend(
            query, key, value, context.layout, context.biases, attention.dropout.p * self.training, attentions
        ).flatten(1)
        if rows is not None:
            attended, hidden = attended.index_select(0, rows), hidden.index_select(0, rows)
        hidden = merge.LayerNorm(hidden + dropout(merge.dense(attended), hidden_dropout))
        return self.output.LayerNorm(hidden + dropout(self.output.dense(self.intermediate(hidden)), hidden_dropout))


class PackedEncoder(nn.Module):
    def __init__(self, config: StyleBertConfig) -> None:
        super().__init__()
        self.config = config
        self.layer = nn.ModuleList(PackedLayer(config, layer_idx=i) for i in range(config.num_hidden_layers))
        self.gradient_checkpointing = False
        self.replay: Replay | None = None

    def freeze(self, dtype: torch.dtype) -> None:
        """Makes it quicker at inference in `dtype`, and good for nothing else."""
        for layer in self.layer:
            cast(PackedLayer, layer).freeze(dtype)
        self.replay_small_batches()

    def replay_small_batches(self) -> None:
        """On a GPU, once the weights have their place and type for good."""
        if next(self.parameters()).is_cuda and not self.gradient_checkpointing:
            self.replay = Replay(self)

    def run(self, hidden: Tensor, packed: Packed, rows: Tensor | None, depth: int | None, trace: Trace) -> Tensor:
        """The output of layer `depth` (the last by default), for `rows` (all by default)."""
        if self.replay and depth in (None, len(self.layer)) and trace == UNTRACED:
            output = self.replay(hidden, packed.positions, packed.layout)
            if output is not None:
                return output if rows is None else output.index_select(0, rows)
        return self(hidden, packed.positions, packed.layout, rows, depth, trace)

    def forward(
        self,
        hidden: Tensor,
        positions: Tensor,
        layout: Layout,
        rows: Tensor | None = None,
        depth: int | None = None,
        trace: Trace = UNTRACED,
    ) -> Tensor:
        tokens = hidden.shape[0]
        if layout.slot_of_token is not None and (spare := -tokens % ROW_MULTIPLE):
            # No slot holds a spare row, so nothing attends to one.
            hidden, positions = F.pad(hidden, (0, 0, 0, spare)), F.pad(positions, (0, spare))
            layout = layout._replace(slot_of_token=F.pad(layout.slot_of_token, (0, spare)))
        dtype, rotation = compute_dtype(hidden), None
        if self.config.positions == "rotary":
            rotation = rotation_of(positions, self.config.hidden_size // self.config.num_attention_heads, dtype)
        context = Context(layout, attention_biases(layout, dtype), rotation)
        layers = list(self.layer)[:depth]
        selects_early = rows is not None and bool(layers) and trace.hidden_states is None
        for index, layer in enumerate(layers):
            if trace.hidden_states is not None:
                trace.hidden_states.append(hidden[:tokens])
            wanted = rows if selects_early and index == len(layers) - 1 else None
            if self.gradient_checkpointing and self.training:
                hidden = checkpoint(layer.forward, hidden, context, wanted, trace.attentions, use_reentrant=False)
            else:
                hidden = layer(hidden, context, wanted, trace.attentions)
        if selects_early:
            return hidden
        if trace.hidden_states is not None:
            trace.hidden_states.append(hidden[:tokens])
        return hidden[:tokens] if rows is None else hidden.index_select(0, rows)
