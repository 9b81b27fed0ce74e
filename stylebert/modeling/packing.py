"""A batch as one flat run of tokens, and the plan by which attention keeps its sequences apart."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylebert.arrays import bounds_of, power_of_two, ranges, round_up

# Sequences share a block of attention while they are at least this share of its length.
BLOCK_FILL = 0.7


class Block(NamedTuple):
    """`rows` x `length` slots. Two slots of a row attend to each other if their segments are equal."""

    rows: int
    length: int
    segments: Tensor | None  # [rows, length]; None if every row is one whole sequence


class Layout(NamedTuple):
    """Either `blocks` for dense attention, or `boundaries` for the fused variable-length kernel."""

    blocks: list[Block]
    token_of_slot: Tensor | None = None  # None if the tokens already lie in slot order
    slot_of_token: Tensor | None = None
    boundaries: Tensor | None = None
    longest: int = 0


class Packed(NamedTuple):
    ids: Tensor  # [3, tokens]: token, pinyin and glyph
    token_types: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    sequences: Tensor  # [tokens]: which sequence each token belongs to
    starts: Tensor  # [sequences]: the first token of each
    layout: Layout
    entities: Tensor | None = None  # [tokens]: 1 in a relation's head, 2 in its tail, 3 in both
    token_vectors: Tensor | None = None  # [tokens, width]: replaces the char embeddings
    real: Tensor | None = None  # [tokens]: false at any padding that was left in

    def follows(self) -> Tensor:
        """[tokens]: whether each token and the one before it are real, and of one sequence."""
        sequences = self.sequences if self.real is None else self.sequences.masked_fill(~self.real, -2)
        return (self.sequences == F.pad(sequences, (1, 0), value=-1)[:-1]) & (self.sequences == sequences)


def as_index(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.int64))


def pack(
    ids: np.ndarray, token_types: np.ndarray, lengths: np.ndarray, row_length: int = 0, fused: bool = False
) -> Packed:
    """Packs sequences that lie end to end.

    With `row_length`, they exactly fill rows of that length, and the shapes vary as little as they can, for
    `torch.compile`. `fused` selects the variable-length kernel.
    """
    bounds = bounds_of(lengths)
    sequences = np.repeat(np.arange(len(lengths)), lengths)
    if row_length:
        rows = len(sequences) // row_length
        # Empty sequences at the end keep the count at a power of two.
        count = power_of_two(max(len(lengths), 4 * rows))
        bounds = np.pad(bounds, (0, count - len(lengths)), mode="edge")
    if fused:
        layout = fused_layout(bounds, row_length or int(lengths.max()))
    elif row_length:
        layout = Layout([Block(rows, row_length, as_index(sequences.reshape(rows, row_length)))])
    else:
        layout = layout_by_length(lengths)
    starts = np.minimum(bounds[:-1], len(sequences) - 1)
    return Packed(*map(as_index, (ids, token_types, ranges(0, lengths), sequences, starts)), layout)  # type: ignore[call-arg, arg-type]


def fused_layout(bounds: np.ndarray, longest: int) -> Layout:
    return Layout([], boundaries=torch.from_numpy(bounds.astype(np.int32)), longest=longest)


def layout_by_length(lengths: np.ndarray) -> Layout:
    """Blocks of sequences of similar length, so that attention, the only padded step, pads little."""
    if (lengths == lengths[0]).all():
        return Layout([Block(len(lengths), int(lengths[0]), None)])
    starts = bounds_of(lengths)[:-1]
    waiting = np.argsort(-lengths, kind="stable")
    blocks, tokens, filled = [], [], []
    while len(waiting):
        length = round_up(int(lengths[waiting[0]]), 8)  # fewer shapes, so fewer kernels to build
        count = np.count_nonzero(lengths[waiting] >= min(length * BLOCK_FILL, length - 16))
        members, waiting = waiting[:count], waiting[count:]
        real = np.arange(length) < lengths[members, None]
        blocks.append(Block(len(members), length, None if real.all() else as_index(real)))
        tokens.append((starts[members, None] + np.arange(length) * real).ravel())
        filled.append(real.ravel())
    token_of_slot, real_slots = np.concatenate(tokens), np.flatnonzero(np.concatenate(filled))
    slot_of_token = np.empty(len(real_slots), dtype=np.int64)
    slot_of_token[token_of_slot[real_slots]] = real_slots
    return Layout(blocks, as_index(token_of_slot), as_index(slot_of_token))
