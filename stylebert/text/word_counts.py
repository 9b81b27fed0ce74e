"""How common words and characters are, by jieba's dictionary."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from stylebert.arrays import code_points
from stylebert.text.lexicon import CODE_POINTS


@cache
def dictionary_words() -> tuple[list[str], np.ndarray]:
    """The words and their counts. rjieba holds them too, but does not give them out."""
    spec = find_spec("jieba")
    assert spec is not None and spec.origin is not None
    fields = Path(spec.origin).with_name("dict.txt").read_text(encoding="utf-8").split()
    return fields[::3], np.array(fields[1::3], dtype=np.float64)


def character_counts(words: list[str], counts: np.ndarray) -> np.ndarray:
    """By code point."""
    lengths = np.fromiter(map(len, words), dtype=np.int64)
    return np.bincount(code_points("".join(words)), np.repeat(counts, lengths), CODE_POINTS)
