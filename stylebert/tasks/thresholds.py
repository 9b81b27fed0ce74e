"""Choosing, on dev data, how likely an answer must be to be given."""

from collections.abc import Sequence

import numpy as np

USUAL, LOWEST = 0.5, 0.02
_TRIED = np.array([LOWEST, *np.arange(5, 100, 5) / 100])


def best_threshold(answers: Sequence[tuple[float, bool]], gold: int, partial: bool = False) -> float:
    """The threshold with the best F1 and, of equals, the nearest to a half. An answer is its probability, and
    whether it is right.

    If the labels are `partial`, some right answers count as wrong, and F1 would favour silence. That lowers precision
    by about the same factor at any threshold, so precision times recall is used (Lee and Liu, ICML 2003).
    """
    every, right = sorted(chance for chance, _ in answers), sorted(chance for chance, is_right in answers if is_right)
    given, correct = (len(side) - np.searchsorted(side, _TRIED) for side in (every, right))
    merits = correct**2 / given.clip(min=1) if partial else correct / (given + gold).clip(min=1)
    return float(min(_TRIED[merits == merits.max()], key=lambda threshold: abs(threshold - USUAL)))
