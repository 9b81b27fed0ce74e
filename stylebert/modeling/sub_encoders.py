"""Sub-encoders turn rows of a feature table into vectors. Symbol 0 is padding."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylebert.modeling.kernels import compute_dtype
from stylebert.registry import Registry

SUB_ENCODERS: Registry[type["SubEncoder"]] = Registry("sub-encoder")
register_sub_encoder = SUB_ENCODERS.register


class SubEncoder(nn.Module):
    """Maps [rows, length] symbols, each below `alphabet`, to [rows, output_size]."""

    output_size: int
    ignores_padding = False  # whether columns of zeros at the end can be cut off without changing the result
    reads_neighbours = False  # whether it gets the rows of the tokens before, at and after each place, side by side

    def __init__(self, alphabet: int, length: int, size: int) -> None:
        super().__init__()


@register_sub_encoder("textcnn")
class TextCNN(SubEncoder):
    """Convolutions of several widths, max-pooled over the windows that start at a symbol."""

    WIDTHS = (1, 2, 3)
    ignores_padding = True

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
        weights = [cast(Tensor, filters.weight) for filters in self.filters]
        weight = torch.cat([F.pad(part, (0, windows.shape[-1] - part.shape[1])) for part in weights])
        # A window of padding gives zero, which never beats a rectified value.
        return F.linear(windows, weight).amax(dim=0).relu()


@register_sub_encoder("rnn")
class AttentionRNN(SubEncoder):
    """A bidirectional RNN with a skip connection, then attention pooling (Zhou et al. 2016).

    It is written out because `torch.compile` cannot trace `nn.RNN`. Both directions advance together.
    """

    ignores_padding = True

    def __init__(self, alphabet: int, length: int, size: int) -> None:
        super().__init__(alphabet, length, size)
        self.symbols = nn.Embedding(alphabet, size, padding_idx=0)
        self.from_input = nn.Linear(size, size)  # the forward half, then the backward half
        self.from_state = nn.ModuleList(nn.Linear(size // 2, size // 2, bias=False) for _ in range(2))
        self.attention = nn.Linear(size, 1, bias=False)
        self.output_size = size

    def forward(self, symbols: Tensor) -> Tensor:
        symbols = symbols.T  # [length, rows]
        present = (symbols > 0).unsqueeze(-1)
        embedded = self.symbols(symbols)
        embedded = embedded.to(compute_dtype(embedded))
        # With no input at padding, the backward state stays zero until it reaches the last symbol.
        ahead, behind = (self.from_input(embedded) * present).chunk(2, dim=-1)
        first, *rest = torch.stack([ahead, behind.flip(0)], dim=1).unbind()  # each [direction, rows, size / 2]
        weight = torch.stack([cast(Tensor, layer.weight).T for layer in self.from_state]).to(embedded.dtype)
        states = [first.tanh()]
        for inputs in rest:
            states.append(torch.baddbmm(inputs, states[-1], weight).tanh())
        ahead, behind = torch.stack(states).unbind(1)
        hidden = torch.cat([ahead, behind.flip(0)], dim=-1) + embedded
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


@register_sub_encoder("pairs")
class HashedPairs(SubEncoder):
    """A vector for a symbol with the one before it, and one with the one after, from a table of hashed pairs."""

    ROWS, MULTIPLIER = 131_071, 40_507  # both prime
    reads_neighbours = True

    def __init__(self, alphabet: int, length: int, size: int) -> None:
        super().__init__(alphabet, length, size)
        self.symbols = nn.Embedding(self.ROWS, size // 2)
        self.output_size = 2 * (size // 2)

    def forward(self, symbols: Tensor) -> Tensor:
        return self.symbols((symbols[:, :2] * self.MULTIPLIER + symbols[:, 1:]) % self.ROWS).flatten(1)
