"""What the tasks that give a whole input one label have in common."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.tasks.base import Prediction, Record, Task, Window, softmax
from stylebert.tasks.metrics import averages, per_label

MAX_LABELS = 50_000


def folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


def distinct_labels(found: Iterable[str]) -> list[str]:
    """Labels that differ only in case or width are one, under its commonest spelling. Numbers sort as numbers."""
    spellings: dict[str, str] = {}
    for label, _ in Counter(found).most_common():
        if spellings.setdefault(folded(label), label) != label:
            log.warning(f"The label {label!r} is read as {spellings[folded(label)]!r}.")
    if len(spellings) > MAX_LABELS:
        raise InputError(f"There are over {MAX_LABELS:,} different labels. Check which column holds them (--columns).")
    return sorted(spellings.values(), key=lambda label: (len(label) if label.isdecimal() else np.inf, label))


class LabelTask(Task):
    def fit(self, records: list[Record]) -> None:
        counts = Counter(record.label for record in records)
        self.options["labels"] = distinct_labels(record.label for record in records)
        if len(self.labels) < 2:
            raise InputError(
                f"{records[0].where}: every row has the label {self.labels[0]!r}. Training needs two or more."
            )
        looks_swapped = 2 * len({record.texts for record in records}) <= len(self.labels) and not records[0].spans
        if (len(records) > 20 and len(self.labels) > 0.9 * len(records)) or looks_swapped:
            raise InputError(
                f"{records[0].where}: the labels look like texts: few rows share one. Check the order of --columns."
            )
        if counts[records[0].label] == 1 and len(records) > 5 * len(counts):
            records[
                0
            ].note = f"only this row has the label {records[0].label!r}; if it is a header, use --columns label=NAME"

    def conform(self, records: list[Record]) -> None:
        spellings = {folded(label): label for label in self.labels}
        for record in records:
            given = record.label if isinstance(record.label, list) else [record.label]
            known = [spellings.get(folded(label), label) for label in given]
            record.label = sorted(set(known)) if isinstance(record.label, list) else known[0]
            if unseen := [label for label in known if label not in self.label_ids]:
                record.note = f"the label {unseen[0]!r} is not in the training data, so it counts as an error"

    def target(self, record: Record, window: Window) -> np.ndarray:
        return np.array([self.label_ids[record.label]])

    def inputs(self, record: Record) -> dict[str, Any]:
        return dict(zip(self.input_columns(), record.texts))

    def by_label(self, probabilities: np.ndarray) -> dict[str, float]:
        return dict(zip(self.labels, probabilities.astype(float).round(6).tolist()))

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        probabilities, label = self.by_label(softmax(logits[0])), self.labels[int(logits[0].argmax())]
        return self.inputs(record) | {
            "label": label,
            "probability": probabilities[label],
            "probabilities": probabilities,
        }

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        gold, predicted = [record.label for record in records], [prediction["label"] for prediction in predictions]
        labels = per_label(zip(gold, range(len(gold))), zip(predicted, range(len(gold))))
        means = averages(labels)
        scores = {"accuracy": means["micro_f1"], "f1": means["macro_f1"], "weighted_f1": means["weighted_f1"]}
        return scores | {"labels": labels, "confusion": Counter(zip(gold, predicted))}

    def error(self, record: Record, prediction: Prediction) -> float:
        return (
            0.0
            if prediction["label"] == record.label
            else 1 + prediction["probability"] - prediction["probabilities"].get(record.label, 0)
        )
