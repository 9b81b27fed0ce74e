"""Random numbers that are a function of where they are used, so that no state has to be saved or replayed."""

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(keys: np.ndarray | int, salt: np.ndarray | int) -> np.ndarray:
    """SplitMix64: the `salt`-th output of the generator seeded with each key."""
    with np.errstate(over="ignore"):
        bits = np.asarray(keys).astype(np.uint64) + (np.asarray(salt).astype(np.uint64) + np.uint64(1)) * _GOLDEN
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return bits ^ (bits >> np.uint64(31))


def derive(*path: np.ndarray | int) -> np.ndarray:
    """The key of a path such as (seed, epoch, example)."""
    keys = np.zeros((), dtype=np.uint64)
    for part in path:
        keys = mix(keys, part)
    return keys


def uniform(keys: np.ndarray, salt: np.ndarray | int) -> np.ndarray:
    """In [0, 1)."""
    return (mix(keys, salt) >> np.uint64(11)) * 2.0**-53


def shuffled(positions: np.ndarray, size: int, key: np.ndarray) -> np.ndarray:
    """What stands at `positions` of a random permutation of `range(size)`, without building it.

    A Feistel network permutes the next power of four, and is applied again to results out of range.
    """
    half = np.uint64(max(2, ((size - 1).bit_length() + 1) // 2))
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    round_keys = mix(key, np.arange(4))
    values = positions.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & low_bits
        for round_key in round_keys:
            left, right = right, left ^ (mix(round_key, right) & low_bits)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)
