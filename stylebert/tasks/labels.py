"""What the tasks that give a whole input one label have in common."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.readers.columns import LABEL_NAMES, TEXT_NAMES, han_count
from stylebert.tasks.base import Prediction, Record, Task, Untrainable
from stylebert.tasks.metrics import averages, per_label
from stylebert.tasks.windows import Window, softmax

MAX_LABELS = 50_000
LONG_LABEL = 8  # Han characters


def _folded(label: str) -> str:
    """A spreadsheet turns 1 into 1.0, but leaves 01 as it is."""
    return re.sub(r"^(-?(?:0|[1-9]\d*))\.0+$", r"\1", unicodedata.normalize("NFKC", label).casefold())


def distinct_labels(found: Iterable[str]) -> list[str]:
    """Labels that differ only in case, width or a final `.0` are one, under its commonest spelling."""
    spellings: dict[str, str] = {}
    for label, _ in Counter(found).most_common():
        if (usual := spellings.setdefault(_folded(label), str(label))) != label:
            log.warning(f"The label {label!r} is read as {usual!r}.")
    if len(spellings) > MAX_LABELS:
        raise InputError(f"There are over {MAX_LABELS:,} different labels. Check which column holds them (--columns).")
    return sorted(spellings.values(), key=lambda label: (len(label) if label.isdecimal() else np.inf, label))


def respelling(labels: Sequence[str]) -> Callable[[str], str]:
    """Gives a label as `labels` spell it."""
    exact, folded = set(labels), {_folded(label): label for label in labels}
    return lambda label: str(label) if label in exact else folded.get(_folded(label), str(label))


class LabelTask(Task):
    """One label for each input. A subclass needs to supply no more than `parse`."""

    columns = {"text": TEXT_NAMES, "label": LABEL_NAMES}
    head = "StyleBertForSequenceClassification"

    def fit(self, records: list[Record]) -> None:
        first, labels = records[0], distinct_labels(record.label for record in records)
        self.settings.labels = labels
        if len(labels) < 2:
            raise Untrainable(f"{first.where}: every row has the label {labels[0]!r}. Training needs two or more.")
        looks_swapped = 2 * len({record.texts for record in records}) <= len(labels) and not first.spans
        are_long = han_count(labels) >= LONG_LABEL * len(labels)
        if looks_swapped or (len(labels) > 0.9 * len(records) and (len(records) > 20 or are_long)):
            raise InputError(
                f"{first.where}: the labels look like texts, such as {first.label[:30]!r}: few rows share one. "
                "Check the order of --columns, and --separator."
            )
        if len(records) > 5 * len(labels) and sum(record.label == first.label for record in records) == 1:
            first.note = f"only this row has the label {first.label!r}; if it is a header, use --columns label=NAME"

    def conform(self, records: list[Record]) -> None:
        respelt = respelling(self.settings.labels)
        for record in records:
            known = [respelt(label) for label in (record.label if isinstance(record.label, list) else [record.label])]
            record.label = sorted(set(known)) if isinstance(record.label, list) else known[0]
            if unseen := [label for label in known if label not in self.label_ids]:
                record.note = f"the label {unseen[0]!r} is not in the training data, so it counts as an error"

    def target(self, record: Record, window: Window) -> np.ndarray:
        return np.array([self.label_ids[record.label]])

    def echo(self, record: Record) -> dict[str, Any]:
        """The part of a prediction that repeats the input."""
        return dict(zip(self.inputs, record.texts))

    def by_label(self, probabilities: np.ndarray) -> dict[str, float]:
        """Every label in order, or the likeliest `top_k` from the best down."""
        labels = self.settings.labels
        if self.top_k and self.top_k < len(labels):
            best = np.argpartition(-probabilities, self.top_k)[: self.top_k]
            best = best[np.argsort(-probabilities[best], kind="stable")]
            labels, probabilities = [labels[index] for index in best], probabilities[best]
        return dict(zip(labels, probabilities.astype(float).round(6).tolist()))

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        probabilities, best = softmax(logits[0]), int(logits[0].argmax())
        return self.echo(record) | {
            "label": self.settings.labels[best],
            "probability": round(float(probabilities[best]), 6),
            "probabilities": self.by_label(probabilities),
        }

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        gold, predicted = [record.label for record in records], [prediction["label"] for prediction in predictions]
        labels = per_label(zip(gold, range(len(gold))), zip(predicted, range(len(gold))))
        means = averages(labels)
        scores = {"accuracy": means["micro_f1"], "f1": means["macro_f1"]}
        scores |= {name: means[name] for name in ("macro_f1", "weighted_f1")}
        return scores | {"labels": labels, "confusion": Counter(zip(gold, predicted))}

    def error(self, record: Record, prediction: Prediction) -> float:
        return 0.0 if prediction["label"] == record.label else 1 + prediction["probability"]
