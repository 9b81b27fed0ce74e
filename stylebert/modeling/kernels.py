"""The few operations whose fastest form depends on the device."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylebert.modeling.packing import Layout
from stylebert.text.encoder import IGNORED


def is_eager_cpu(tensor: Tensor) -> bool:
    """Whether shapes may depend on values here without stalling a device or breaking a graph."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()


def compute_dtype(tensor: Tensor) -> torch.dtype:
    device = tensor.device.type
    mixed = device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if mixed else tensor.dtype


def dropout(values: Tensor, rate: float) -> Tensor:
    """On a CPU, four decisions come from each 64-bit draw, where `F.dropout` makes one draw for each."""
    if not rate or not is_eager_cpu(values):
        return F.dropout(values, rate) if rate else values
    generator = np.random.SFC64(int(torch.randint(2**62, ())))  # quicker than torch's, and seeded by it
    draws = torch.from_numpy(generator.random_raw((values.numel() + 3) // 4).view(np.int16))
    # clamp() is a comparison that stays vectorised: 0 below the threshold, 1 from it on.
    threshold = round(rate * 2**16) - 2**15
    kept = draws[: values.numel()].clamp_(max(threshold - 1, -(2**15)), threshold).sub_(threshold - 1)
    return values * kept.view(values.shape).to(values.dtype).mul_(1 / (1 - rate))


class FrozenLinear(nn.Module):
    """Linear layers on one input as one product, for inference. Their weights are cast and laid out only once."""

    USUAL_ROWS = 64

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype, then_gelu: bool = False) -> None:
        super().__init__()
        self.weight = torch.cat([layer.weight.detach() for layer in layers]).to(dtype)
        self.bias, self.then_gelu = torch.cat([layer.bias.detach() for layer in layers]).to(dtype), then_gelu
        has_onednn = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        if self.weight.is_cpu and has_onednn and (dtype == torch.float32 or torch.cpu._is_avx512_bf16_supported()):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, self.USUAL_ROWS)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.bias.dtype)
        if self.weight.is_mkldnn:
            after: tuple[str, list, str] = ("gelu", [], "none") if self.then_gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, *after)
        outputs = F.linear(inputs, self.weight, self.bias)
        return F.gelu(outputs) if self.then_gelu else outputs


class _LinearSoftmaxLoss(torch.autograd.Function):
    ROWS_IN_CACHE = 32

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
        counted, places = labels != IGNORED, (torch.arange(len(labels)), labels.clamp(min=0))
        errors = hidden @ weight.T
        for rows in errors.split(_LinearSoftmaxLoss.ROWS_IN_CACHE):
            rows.copy_(rows.add_(bias).softmax(dim=1))
        picked = errors[places]
        errors[places] = picked - 1
        errors[~counted] = 0
        context.save_for_backward(hidden, weight, errors)
        return -(picked.float().clamp(min=1e-37).log() * counted).sum()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        hidden, weight, errors = context.saved_tensors
        return (errors @ weight) * gradient, errors.T @ (hidden * gradient), errors.sum(dim=0) * gradient, None


def linear_cross_entropy(hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
    """The summed loss of a linear layer. On a CPU, the logits turn into their own gradient in place."""
    if not is_eager_cpu(hidden):
        return F.cross_entropy(F.linear(hidden, weight, bias), labels, reduction="sum")
    dtype = compute_dtype(hidden)
    return _LinearSoftmaxLoss.apply(hidden.to(dtype), weight.to(dtype), bias.to(dtype), labels)


@cache
def fuses_attention(device: torch.device, dtype: torch.dtype) -> bool:
    """The variable-length kernel needs 16 bits and an Ampere card or newer, and Windows builds lack it."""
    is_built = device.type == "cuda" and torch.backends.cuda.is_flash_attention_available()
    return is_built and dtype != torch.float32 and torch.cuda.get_device_capability(device)[0] >= 8


def flash_attention(*heads: Tensor, boundaries: Tensor, longest: int, dropout_rate: float, scale: float) -> Tensor:
    """The operator behind torch's `varlen_attn`, which does not pass dropout on."""
    return torch.ops.aten._flash_attention_forward(
        *heads, boundaries, boundaries, longest, longest, dropout_rate, False, False, scale=scale
    )[0]


def _attend_fused(query: Tensor, key: Tensor, value: Tensor, layout: Layout, dropout_rate: float) -> Tensor:
    assert layout.boundaries is not None
    size = query.shape[-1]
    spare = -size % 8  # the kernel takes multiples of 8, and zeros change no score
    heads = (F.pad(tensor, (0, spare)) if spare else tensor for tensor in (query, key, value))
    attended = flash_attention(
        *heads, boundaries=layout.boundaries, longest=layout.longest, dropout_rate=dropout_rate, scale=size**-0.5
    )
    return attended[..., :size] if spare else attended


def attention_biases(layout: Layout, dtype: torch.dtype) -> list[Tensor | None]:
    """For each block, [rows, 1, length, length] to add to its scores."""
    biases: list[Tensor | None] = []
    for block in layout.blocks:
        if block.segments is None:
            biases.append(None)
        else:
            apart = block.segments[:, None, :, None] != block.segments[:, None, None, :]
            biases.append(apart.to(dtype) * -1e4)
    return biases


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    layout: Layout,
    biases: list[Tensor | None],
    dropout_rate: float,
    weights: list[Tensor] | None = None,
) -> Tensor:
    """Attention within each sequence, on [tokens, heads, head size]. Each block's weights go into `weights`."""
    if layout.boundaries is not None:
        return _attend_fused(query, key, value, layout, dropout_rate)
    inputs = [query, key, value]
    if layout.token_of_slot is not None:
        inputs = [
            tensor.flatten(1).index_select(0, layout.token_of_slot).view(-1, *query.shape[1:]) for tensor in inputs
        ]
    sizes = [block.rows * block.length for block in layout.blocks]
    pieces = zip(*(tensor.split(sizes) for tensor in inputs)) if len(sizes) > 1 else [inputs]
    # On a CPU, torch's fused attention is the slower one in bf16, and has no dropout.
    explicit = weights is not None or (is_eager_cpu(query) and (dropout_rate > 0 or query.dtype != torch.float32))
    outputs = []
    for block, bias, piece in zip(layout.blocks, biases, pieces):
        q, k, v = (tensor.unflatten(0, (block.rows, block.length)).transpose(1, 2) for tensor in piece)
        if explicit:
            scores = (q * q.shape[-1] ** -0.5) @ k.contiguous().transpose(-1, -2)
            probabilities = (scores if bias is None else scores.add_(bias)).softmax(dim=-1)
            if weights is not None:
                weights.append(probabilities)
            output = dropout(probabilities, dropout_rate) @ v
        else:
            output = F.scaled_dot_product_attention(q, k, v, attn_mask=bias, dropout_p=dropout_rate)
        outputs.append(output.transpose(1, 2).reshape(block.rows * block.length, -1))
    context = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
    return context if layout.slot_of_token is None else context.index_select(0, layout.slot_of_token)
