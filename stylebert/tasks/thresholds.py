"""Choosing, on dev data, how likely an answer must be to be given."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from stylebert.settings.base import setting
from stylebert.tasks.base import TaskSettings

USUAL, LOWEST = 0.5, 0.02
ENOUGH_FOR_ITS_OWN = 30  # dev rows with a label
_TRIED = np.array([LOWEST, *np.arange(5, 100, 5) / 100])


class ThresholdSettings(TaskSettings):
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = setting(
        None, "the probability that a triple, or one of several labels, needs (default: the best on the dev data)"
    )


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


def thresholds_by_label(
    labels: Sequence[str], golds: Sequence[Sequence[str]], chances: Sequence[Mapping[str, float]]
) -> dict[str, float]:
    """A label with few dev rows would only fit their noise, so it takes the threshold that is best for all."""
    answers, support = defaultdict(list), Counter(label for gold in golds for label in gold)
    for gold, own in zip(golds, chances):
        for label, chance in own.items():
            answers[label].append((chance, label in gold))
    shared = best_threshold([answer for own in answers.values() for answer in own], support.total())
    return {
        label: best_threshold(answers[label], support[label]) if support[label] >= ENOUGH_FOR_ITS_OWN else shared
        for label in labels
    }
