"""Mistyping a share of the characters of a text."""

import numpy as np
import xxhash

from stylebert.arrays import code_points, from_code_points
from stylebert.noise.confusions import Confusions
from stylebert.randomness import derive, uniform
from stylebert.text.encoder import TextEncoder


class Typos:
    """Swaps characters one for one, so offsets and labels still hold."""

    def __init__(self, encoder: TextEncoder, kind: str, rate: float) -> None:
        self.encoder, self.kind, self.rate = encoder, kind, rate
        self.confusions = Confusions(encoder)
        self.characters = np.array([ord(token[0]) if token else 0 for token in encoder.tokens], dtype=np.uint32)

    def __call__(self, text: str, key: int) -> str:
        """The same text and key always give the same typos."""
        points = code_points(text).copy()
        keys = derive(key, xxhash.xxh32_intdigest(points.tobytes()), np.arange(len(text)))
        chosen = np.flatnonzero(uniform(keys, 0) < self.rate)
        own = [self.encoder.vocabulary.get(text[place], -1) for place in chosen]
        ids = np.vstack([np.array(own, dtype=np.int64), self.encoder.character_features(text)[:, chosen]])
        alike = self.confusions.pick(self.kind, ids, uniform(keys[chosen], 1))
        points[chosen[alike >= 0]] = self.characters[alike[alike >= 0]]
        return from_code_points(points)
