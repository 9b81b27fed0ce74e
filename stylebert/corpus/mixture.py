"""Examples from several corpora, each with its share of the steps."""

from collections.abc import Sequence

import numpy as np

from stylebert.arrays import bounds_of
from stylebert.corpus.examples import Examples, Rows
from stylebert.randomness import derive, shuffled


class Mixture:
    """The examples of all parts, numbered end to end.

    An epoch has as many places as there are examples, and each part fills its share of them. A part is read to its end,
    in a new order each time, before any of its examples comes again.
    """

    def __init__(self, parts: Sequence[Examples], weights: Sequence[float] | None = None) -> None:
        self.parts, self.length, self.pair_task = parts, parts[0].length, parts[0].pair_task
        self.sizes = [len(part) for part in parts]
        self.bounds = bounds_of(self.sizes)
        self.shares = np.array(weights or self.sizes) / sum(weights or self.sizes)
        self.places = np.maximum(1, np.round(self.shares * sum(self.sizes))).astype(np.int64)

    def __len__(self) -> int:
        return int(self.places.sum())

    def examples_at(self, places: np.ndarray, epoch: int, key: np.ndarray) -> np.ndarray:
        first_places = bounds_of(self.places)
        owners = np.searchsorted(first_places, places, side="right") - 1
        draws = epoch * self.places[owners] + places - first_places[owners]
        readings, positions = np.divmod(draws, np.array(self.sizes)[owners])
        for owner, reading in set(zip(owners.tolist(), readings.tolist())):
            own = (owners == owner) & (readings == reading)
            positions[own] = shuffled(positions[own], self.sizes[owner], derive(key, owner, reading))
        return self.bounds[owners] + positions

    def rows(self, examples: np.ndarray, keys: np.ndarray) -> Rows:
        owners = np.searchsorted(self.bounds, examples, side="right") - 1
        each = [
            self.parts[owner].rows(examples[row, None] - self.bounds[owner], keys[row, None])
            for row, owner in enumerate(owners)
        ]
        *arrays, paddings = zip(*(vars(rows).values() for rows in each))
        tokens, token_types, maskable, lengths, pair_labels = map(np.concatenate, arrays)
        return Rows(tokens, token_types, maskable, lengths, pair_labels, sum(paddings))
