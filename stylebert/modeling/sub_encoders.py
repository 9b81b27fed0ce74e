"""Sub-encoders turn rows of a feature table into vectors. Symbol 0 is padding and affects no result."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylebert.modeling.kernels import compute_dtype

SUB_ENCODERS: dict[str, type["SubEncoder"]] = {}


class SubEncoder(nn.Module):
    """Maps [rows, length] symbols, each below `alphabet`, to [rows, output_size]."""

    output_size: int

    def __init__(self, alphabet: int, length: int, size: int) -> None:
        super().__init__()


def register_sub_encoder(name: str) -> Callable[[type[SubEncoder]], type[SubEncoder]]:
    def register(sub_encoder: type[SubEncoder]) -> type[SubEncoder]:
        SUB_ENCODERS[name] = sub_encoder
        return sub_encoder

    return register


@register_sub_encoder("textcnn")
class TextCNN(SubEncoder):
    """Convolutions of several widths, max-pooled over the windows that start at a symbol."""

    WIDTHS = (1, 2, 3)

    def __init__(self, alphabet: int, length: int, size: int) -> None:
        super().__init__(alphabet, length, size)
        self.symbols = nn.Embedding(alphabet, size, padding_idx=0)
        # Linear layers over windows: on a CPU, Conv1d builds a new kernel for every new number of rows.
        self.filters = nn.ModuleList(nn.Linear(width * size, size // 2, bias=False) for width in self.WIDTHS)
        self.output_size = len(self.WIDTHS) * (size // 2)

    def forward(self, symbols: Tensor) -> Tensor:
        embedded = self.symbols(symbols.T)  # [length, rows, size]
        embedded = F.pad(embedded.to(compute_dtype(embedded)), (0, 0, 0, 0, 0, max(self.WIDTHS) - 1))
        length = symbols.shape[1]
        windows = torch.cat([embedded[shift : shift + length] for shift in range(max(self.WIDTHS))], dim=-1)
        weights = [filters.get_parameter("weight") for filters in self.filters]
        weight = torch.cat([F.pad(part, (0, windows.shape[-1] - part.shape[1])) for part in weights])
        # A window of padding gives zero, which never beats a rectified value.
        return F.linear(windows, weight).amax(dim=0).relu()


@register_sub_encoder("rnn")
class AttentionRNN(SubEncoder):
    """A bidirectional GRU with a skip connection, then attention pooling (Zhou et al. 2016).

    The GRU is written out because `torch.compile` cannot trace `nn.GRU`. Both directions advance together.
    """

    def __init__(self, alphabet: int, length: int, size: int) -> None:
        super().__init__(alphabet, length, size)
        self.symbols = nn.Embedding(alphabet, size, padding_idx=0)
        self.input_gates = nn.Linear(size, 3 * size)  # reset, update, candidate; each is forward, then backward
        self.state_gates = nn.ModuleList(nn.Linear(size // 2, 3 * (size // 2), bias=False) for _ in range(2))
        self.attention = nn.Linear(size, 1, bias=False)
        self.output_size = size

    def forward(self, symbols: Tensor) -> Tensor:
        symbols = symbols.T  # [length, rows]
        present = (symbols > 0).unsqueeze(-1)
        embedded = self.symbols(symbols)
        ahead, behind = self.input_gates(embedded).float().unflatten(-1, (3, 2, -1)).unbind(3)
        inputs = torch.stack([ahead, behind.flip(0)], dim=1)  # [length, direction, rows, gate, size / 2]
        active = torch.stack([present, present.flip(0)], dim=1).to(inputs.dtype)
        weight = torch.stack([gates.get_parameter("weight").T for gates in self.state_gates])

        state = torch.zeros_like(inputs[0, :, :, 0])
        states = []
        for step_inputs, step_active in zip(inputs.unbind(), active.unbind()):
            input_reset, input_update, input_new = step_inputs.unbind(2)
            reset, update, new = torch.bmm(state.to(weight.dtype), weight).float().chunk(3, dim=-1)
            candidate = torch.addcmul(input_new, (input_reset + reset).sigmoid(), new).tanh()
            # Padding zeroes the state, so the backward direction starts at the last symbol.
            state = candidate.lerp(state, (input_update + update).sigmoid()) * step_active
            states.append(state)
        ahead, behind = torch.stack(states).unbind(1)
        hidden = torch.cat([ahead, behind.flip(0)], dim=-1).to(embedded.dtype) + embedded
        scores = self.attention(hidden.tanh()).masked_fill(~present, -1e4)
        return (scores.softmax(dim=0) * hidden).sum(dim=0)


@register_sub_encoder("pixels")
class Pixels(SubEncoder):
    """ChineseBERT's glyph embedding: one linear layer over the flattened images."""

    def __init__(self, alphabet: int, length: int, size: int) -> None:
        super().__init__(alphabet, length, size)
        self.output_size = 2 * size
        self.dense = nn.Linear(length, self.output_size, bias=False)

    def forward(self, symbols: Tensor) -> Tensor:
        ink = symbols.to(self.dense.weight.dtype) / 255
        return self.dense(ink - ink.mean(dim=1, keepdim=True))
