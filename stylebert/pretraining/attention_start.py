"""The attention weights that a new rotary model starts with.

With random ones, it attends evenly and stalls for hundreds of steps at the loss of character frequencies.
"""

import torch
from torch import nn

from stylebert.modeling.encoder import PackedEncoder, rotate, rotation_of

# Local heads: the share of the rotary frequencies that they use, the score at their peak, and the peaks' distances.
LOCAL_FREQUENCIES = 0.375
LOCAL_SCORE = 10.0
LOCAL_OFFSETS = (1, 2)
HEADS_PER_MATCHING_HEAD = 4
FAST_FREQUENCY_GAIN = 0.1
COPYING_GAIN = 0.9


@torch.no_grad()
def start_attention(encoder: PackedEncoder, only_local: bool = False) -> None:
    heads = encoder.config.num_attention_heads
    for depth, layer in enumerate(encoder.layer):
        attention = layer.get_submodule("attention")
        _look_at_neighbours(attention, heads)
        if only_local:
            continue
        if depth and heads > 1:
            _look_for_matches(attention, heads)
        _copy_what_is_seen(attention)


def _look_at_neighbours(attention: nn.Module, heads: int) -> None:
    """A query bias that is the key bias turned by `offset` positions peaks at that offset."""
    head_size = len(attention.get_parameter("self.key.bias")) // heads
    fast = int(head_size // 2 * LOCAL_FREQUENCIES)
    key = torch.zeros(heads, 1, head_size)
    key[..., :fast] = (LOCAL_SCORE * head_size**0.5 / fast) ** 0.5
    offsets = torch.tensor([(-1) ** head * LOCAL_OFFSETS[head // 2 % len(LOCAL_OFFSETS)] for head in range(heads)])
    query = rotate(key, *rotation_of(offsets, head_size, torch.float32))
    attention.get_parameter("self.key.bias").copy_(key.flatten())
    attention.get_parameter("self.query.bias").copy_(query.flatten())


def _look_for_matches(attention: nn.Module, heads: int) -> None:
    """With equal queries and keys, the last heads find tokens like their own, at any distance."""
    width = len(attention.get_parameter("self.key.bias"))
    weight = torch.randn(max(1, heads // HEADS_PER_MATCHING_HEAD), 2, width // heads // 2, width) * width**-0.5
    weight[:, :, : weight.shape[2] // 2] *= FAST_FREQUENCY_GAIN  # these turn too quickly to match far apart
    weight = weight.flatten(0, 2)
    for name in ("query", "key"):
        attention.get_parameter(f"self.{name}.weight")[-len(weight) :] = weight
        attention.get_parameter(f"self.{name}.bias")[-len(weight) :] = 0


def _copy_what_is_seen(attention: nn.Module) -> None:
    """The output undoes the values' rotation, after mimetic initialisation (Trockman and Kolter 2023)."""
    values = nn.init.orthogonal_(attention.get_parameter("self.value.weight"), COPYING_GAIN)
    attention.get_parameter("output.dense.weight").copy_(values.T)
