"""Classifying a text or a pair of texts, with one label or several."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from stylebert.console import log
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.task_heads import StyleBertForSequenceClassification, TaskModel
from stylebert.readers.columns import LABEL_NAMES, TEXT_NAMES
from stylebert.readers.tables import Row
from stylebert.tasks.base import Prediction, Record, UnusableRow, Window, text_field
from stylebert.tasks.labels import LabelTask, distinct_labels
from stylebert.tasks.metrics import averages, per_label

SECOND_TEXT_NAMES = "sentence2 text2 sent2 hypothesis question2 query2 sentence_b next 句子2 文本2 下句 后句"
NLI_LABELS = {"entailment", "neutral", "contradiction"}
_LABEL_SEPARATOR = re.compile(r"[,;|，；、]")


def pair_lengths(first: int, second: int, room: int) -> tuple[int, int]:
    """Shortens the longer text first."""
    first = min(first, max(room - second, (room + 1) // 2))
    return first, min(second, room - first)


def _label_list(label: str | list[str]) -> list[str]:
    """`a|b`, `a,b`, or a list that a spreadsheet holds as `['a', 'b']`."""
    if isinstance(label, str):
        label = [part.strip(" '\"") for part in _LABEL_SEPARATOR.split(label.removeprefix("[").removesuffix("]"))]
    return [part for part in label if part]


class Classify(LabelTask):
    name = "classify"
    model_class: ClassVar[type[TaskModel]] = StyleBertForSequenceClassification
    columns = {"text": TEXT_NAMES, "text_b": SECOND_TEXT_NAMES, "label": LABEL_NAMES}
    keeps_end_of_first_text = False

    @property
    def metric(self) -> str:  # type: ignore[override]
        return "f1" if self.options.get("multi_label") else "accuracy"

    def input_columns(self) -> list[str]:
        return ["text", "text_b"] if self.options.get("paired") else ["text"]

    def parse(self, row: Row, labelled: bool) -> Record:
        paired = self.options.get("paired", "text_b" in row.fields)
        texts = tuple(text_field(row, column) for column in ("text", "text_b")[: 1 + paired])
        label = row.fields.get("label") if labelled else None
        if isinstance(label, list) and all(isinstance(part, str) for part in label):
            label = [part.strip() for part in label]
        elif labelled and label != "":
            label = text_field(row, "label").strip()
        return Record(row.where, texts, label)

    def read(self, source: str, columns: Sequence[str] | None, labelled: bool) -> Iterator[Record]:
        if not labelled:
            return super().read(source, columns, labelled)
        records = list(super().read(source, columns, labelled))
        usable = [record for record in records if not record.problem]
        self._detect_kind(usable)
        for record in usable:
            try:
                record.label = self._checked_label(record)
            except UnusableRow as problem:
                record.problem = str(problem)
        return iter(records)

    def _detect_kind(self, records: list[Record]) -> None:
        """The first labelled file, the training file, decides what the settings left open."""
        options = self.options
        options.setdefault("paired", 2 * sum(len(record.texts) == 2 for record in records) > len(records))
        single = {record.label for record in records if isinstance(record.label, str)}
        if options.get("skip_labels") is None:
            is_nli = {label.lower() for label in single} - {"-", ""} <= NLI_LABELS
            options["skip_labels"] = ["-"] if is_nli else []
        if options.get("multi_label") is None:
            lists = any(isinstance(record.label, list) and len(record.label) != 1 for record in records)
            # Joined labels are told from labels with a comma in them by their parts' also standing alone.
            parts = [_label_list(label) for label in single]
            alone = {labels[0] for labels in parts if len(labels) == 1}
            options["multi_label"] = lists or any(len(labels) > 1 and alone & set(labels) for labels in parts)
            if options["multi_label"]:
                log.info("Rows have several labels each. If that is wrong, pass --no-multi-label.")

    def _checked_label(self, record: Record) -> str | list[str]:
        if len(record.texts) != len(self.input_columns()):
            raise UnusableRow(
                "text_b is missing" if self.options["paired"] else "it has a text_b, and most rows do not"
            )
        if self.options["multi_label"]:
            return _label_list(record.label)
        labels = record.label if isinstance(record.label, list) else [record.label]
        if len(labels) != 1 or not labels[0]:
            raise UnusableRow("it has several labels" if len(labels) > 1 else "label is empty")
        if labels[0] in self.options["skip_labels"]:
            raise UnusableRow(f"the label {labels[0]!r} means that it has none (--skip-labels)")
        return labels[0]

    def fit(self, records: list[Record]) -> None:
        if self.options["multi_label"]:
            self.options["labels"] = distinct_labels(label for record in records for label in record.label)
        else:
            super().fit(records)

    def configure(self, config: StyleBertConfig) -> None:
        super().configure(config)
        config.pooling, config.pooled_layer, config.head = (self.options[name] for name in ("pooling", "layer", "head"))
        config.problem_type = f"{'multi' if self.options['multi_label'] else 'single'}_label_classification"

    def adapt(self, model: Any, earlier: dict[str, Any]) -> None:
        model.bert.encoder.layer[model.depth :].requires_grad_(False)

    def windows(self, records: Sequence[Record]) -> list[Window]:
        encoded = self.encoder.encode([text for record in records for text in record.texts])
        parts = (encoded.ids[:, text] for text in encoded.texts())
        windows = []
        for index, record in enumerate(records):
            whole = [next(parts) for _ in record.texts]
            sizes, room = [part.shape[1] for part in whole], self.options["max_length"] - len(whole) - 1
            lengths = pair_lengths(sizes[0], sizes[1], room) if len(whole) == 2 else [room]
            kept = [part[:, :length] for part, length in zip(whole, lengths)]
            if self.keeps_end_of_first_text:
                kept[0] = whole[0][:, sizes[0] - lengths[0] :]
            windows.append(self.sequence(index, *kept, truncated=sum(sizes) > room))
        return windows

    def target(self, record: Record, window: Window) -> np.ndarray:
        if not self.options["multi_label"]:
            return super().target(record, window)
        target = np.zeros((1, len(self.labels)), dtype=np.float32)
        target[0, [self.label_ids[label] for label in record.label]] = 1
        return target

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        if not self.options["multi_label"]:
            return super().predict(record, windows, logits)
        labels = [label for label, logit in zip(self.labels, logits[0]) if logit > 0]
        return self.inputs(record) | {
            "labels": labels,
            "probabilities": self.by_label((1 + np.tanh(logits[0] / 2)) / 2),
        }

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        if not self.options["multi_label"]:
            return super().score(records, predictions)
        labels = per_label(
            ((label, row) for row, record in enumerate(records) for label in record.label),
            ((label, row) for row, prediction in enumerate(predictions) for label in prediction["labels"]),
        )
        means = averages(labels)
        exact = sum(not self.error(record, prediction) for record, prediction in zip(records, predictions))
        return {"accuracy": exact / len(records), "f1": means["micro_f1"], **means, "labels": labels}

    def error(self, record: Record, prediction: Prediction) -> float:
        if self.options["multi_label"]:
            return len(set(record.label) ^ set(prediction["labels"]))
        return super().error(record, prediction)
