"""Precision, recall and F1 for every task, and CMRC's scores for answers."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from typing import Any

# The marks that CMRC 2018's scorer ignores.
_PUNCTUATION = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
_ANSWER_UNIT = re.compile(r"[\u4e00-\u9fa5]|(?:\d[.,](?=\d)|[^\s\u4e00-\u9fa5,;?!%$&#@()\[\]{}<>\"])+|\S")

Found = Iterable[tuple[str, Hashable]]  # a label and what it was given to


def precision_recall_f1(correct: float, predicted: float, gold: float) -> dict[str, float]:
    return {
        "precision": correct / predicted if predicted else 0.0,
        "recall": correct / gold if gold else 0.0,
        "f1": 2 * correct / (predicted + gold) if correct else 0.0,
    }


def per_label(gold: Found, predicted: Found) -> dict[str, dict[str, Any]]:
    gold, predicted = set(gold), set(predicted)
    correct, guessed, support = (Counter(label for label, _ in found) for found in (gold & predicted, predicted, gold))
    return {
        label: precision_recall_f1(correct[label], guessed[label], support[label])
        | {"support": support[label], "predicted": guessed[label], "correct": correct[label]}
        for label in sorted(guessed | support)
    }


def averages(labels: dict[str, dict[str, Any]], without: str | None = None) -> dict[str, float]:
    """Micro, macro and weighted means. As in OpenNRE, the label `without` earns nothing and costs nothing.

    The macro mean is over the labels that the data has, so it covers the same ones whatever is predicted.
    """
    rows = [row for label, row in labels.items() if label != without]
    correct, predicted, support = (sum(row[name] for row in rows) for name in ("correct", "predicted", "support"))
    micro = precision_recall_f1(correct, predicted, support)
    return {
        "micro_f1": micro["f1"],
        "macro_f1": sum(row["f1"] for row in rows) / max(sum(row["support"] > 0 for row in rows), 1),
        "weighted_f1": sum(row["f1"] * row["support"] for row in rows) / max(support, 1),
        "precision": micro["precision"],
        "recall": micro["recall"],
    }


def answer_scores(predicted: str, answers: Sequence[str]) -> tuple[float, float]:
    """Exact match, and F1 of the longest common run of Han characters and other words, against the best answer."""
    guess, *golds = (text.lower().strip().translate(_PUNCTUATION) for text in (predicted, *(answers or [""])))
    guess_units, best = _ANSWER_UNIT.findall(guess), float(not answers and not guess)
    for gold_units in map(_ANSWER_UNIT.findall, golds):
        common = SequenceMatcher(None, guess_units, gold_units, autojunk=False).find_longest_match().size
        best = max(best, precision_recall_f1(common, len(guess_units), len(gold_units))["f1"])
    return float(guess in golds), best
