"""Classifying a text or a pair of texts, with one label or several."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.readers.objects import nested
from stylebert.readers.rows import Row, UnusableRow, text_field
from stylebert.settings.base import Names, learnt, setting
from stylebert.tasks.base import Prediction, Recipe, Record, Untrainable, register_task
from stylebert.tasks.labels import LabelTask, distinct_labels
from stylebert.tasks.metrics import averages, per_label
from stylebert.tasks.pooled import PooledSettings, PooledTask
from stylebert.tasks.thresholds import USUAL, ThresholdSettings, thresholds_by_label
from stylebert.tasks.weights import WeightSettings
from stylebert.tasks.windows import Window

NLI_LABELS = {"entailment", "neutral", "contradiction"}
# doccano joins labels with #, which also ends the label C#.
_LABEL_SEPARATOR = re.compile(r"[,;|，；、]|(?<=\S)#(?=[^\s,;|，；、#'\"])")
MOST_LABELS_OF_A_ROW = 100  # the likeliest, while thresholds are chosen
_FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}


class ClassifySettings(WeightSettings, ThresholdSettings, PooledSettings):
    multi_label: bool | None = setting(
        None, "a row has a list of labels, or labels joined by , ; | # (default: detect)"
    )
    skip_labels: Names | None = setting(None, "labels that mean `not labelled` (default: - among NLI labels)")
    decimal_labels: bool = setting(False, "labels such as 0.5 and 4.2 are classes, not scores")
    one_hot: int = learnt(0)  # the length of the lists, if labels are written like [0, 1, 0]
    dev_thresholds: list[float] = learnt([])  # one for each label


def _label_list(label: str | list[str]) -> list[str]:
    """`a|b`, `a,b`, or a list that a spreadsheet holds as `['a', 'b']`."""
    if isinstance(label, str):
        label = [part.strip(" '\"") for part in _LABEL_SEPARATOR.split(label.removeprefix("[").removesuffix("]"))]
    return [part for part in label if part]


@register_task("classify")
class Classify(PooledTask, LabelTask):
    """Label a text or a pair of texts."""

    Settings = ClassifySettings
    settings: ClassifySettings
    recipe = Recipe(epochs=2, learning_rate=4e-5)

    @property
    def metric(self) -> str:  # type: ignore[override]
        return "f1" if self.settings.multi_label else "accuracy"

    def parse(self, row: Row, labelled: bool) -> Record:
        texts, label = self.texts_of(row), row.fields.get("label") if labelled else None
        if isinstance(answer := nested(label), dict):  # Label Studio's
            label = answer.get("choices")
        if isinstance(label, list) and all(isinstance(part, str) for part in label):
            label = [part.strip() for part in label]
        elif labelled:
            label = "" if label == "" else text_field(row, "label").strip()
        return Record(row.where, texts, label)

    def fit(self, records: list[Record]) -> None:
        settings = self.settings
        self.fit_pairing(records)
        lists = [_label_list(record.label) for record in records]
        widths = {len(labels) for labels in lists if labels}
        if len(widths) == 1 and min(widths) > 1 and all(label in _FLAGS for labels in lists for label in labels):
            settings.one_hot = min(widths)
            log.info(f"Lists of 0 and 1 are read as {settings.one_hot} labels, named by their place from 0 on.")
        if settings.skip_labels is None:
            is_nli = {label.lower() for labels in lists for label in labels} - {"-"} <= NLI_LABELS
            settings.skip_labels = ["-"] if is_nli else []
        if settings.multi_label is None:
            settings.multi_label = self._has_several_labels(records)
            if settings.multi_label:
                log.info("Rows have several labels each. If that is wrong, pass --no-multi-label.")
        if not (records := self._with_clean_labels([replace(record) for record in records])):
            return
        if not settings.multi_label:
            settings.refuse_given(["threshold"], "when each row has one label")
            self._refuse_scores(records)
            super().fit(records)
        elif not (labels := distinct_labels(label for record in records for label in record.label)):
            raise Untrainable(f"{records[0].where}: no row has a label. Check which column holds them (--columns).")
        else:
            settings.labels = labels

    def _has_several_labels(self, records: list[Record]) -> bool:
        if self.settings.one_hot:
            return any(
                sum(_FLAGS[flag] for flag in _label_list(record.label)) != 1 for record in records if record.label
            )
        listed = {tuple(record.label) for record in records if isinstance(record.label, list)}
        if any(len(labels) > 1 for labels in listed) or (len(listed) == 2 and () in listed):
            return True
        # Joined labels are told from labels with a comma in them by their parts' also standing alone.
        parts = {record.label: _label_list(record.label) for record in records if isinstance(record.label, str)}
        alone = {labels[0] for labels in parts.values() if len(labels) == 1}
        joined = {label: labels for label, labels in parts.items() if len(labels) > 1}
        if any(alone & set(labels) for labels in joined.values()):
            return True
        uses = Counter(part for labels in joined.values() for part in set(labels))
        if doubtful := [r for r in records if any(uses[part] > 1 for part in joined.get(str(r.label), ()))]:
            raise InputError(
                f"{doubtful[0].where}: {doubtful[0].label!r} could be one label or several. "
                "Say which with --no-multi-label or --multi-label."
            )
        return False

    def _refuse_scores(self, records: list[Record]) -> None:
        labels = {record.label for record in records}
        if self.settings.decimal_labels or not all(re.fullmatch(r"[-+]?\d*\.?\d+([eE]-?\d+)?", one) for one in labels):
            return
        if len(labels) > 2 and (fractional := next((r for r in records if float(r.label) % 1), None)):
            raise InputError(
                f"{fractional.where}: the {len(labels):,} labels, such as {fractional.label}, look like scores, and "
                "classify would not know that near ones are alike. Use `finetune regress`, or pass "
                "--decimal-labels to keep each as a class."
            )

    def _with_clean_labels(self, records: list[Record]) -> list[Record]:
        """Those that are usable."""
        for record in self.conform_pairing(records):
            try:
                record.label = self._clean_label(record.label)
            except UnusableRow as problem:
                record.problem = str(problem)
        return [record for record in records if not record.problem]

    def _clean_label(self, label: str | list[str]) -> str | list[str]:
        settings = self.settings
        if settings.one_hot:
            if len(flags := _label_list(label)) != settings.one_hot or not set(flags) <= _FLAGS.keys():
                raise UnusableRow(f"the label is not a list of {settings.one_hot} zeros and ones")
            label = [str(place) for place, flag in enumerate(flags) if _FLAGS[flag]]
        if settings.multi_label:
            labels = _label_list(label)
        elif len(labels := label if isinstance(label, list) else [label]) != 1 or not labels[0]:
            raise UnusableRow("it has several labels" if len(labels) > 1 else "label is empty")
        if skipped := set(labels) & set(settings.skip_labels or ()):
            raise UnusableRow(f"the label {min(skipped)!r} means that it has none (--skip-labels)")
        return labels if settings.multi_label else labels[0]

    def conform(self, records: list[Record]) -> None:
        super().conform(self._with_clean_labels(records))

    def configure(self, config: Any) -> None:
        super().configure(config)
        config.problem_type = f"{'multi' if self.settings.multi_label else 'single'}_label_classification"

    def target(self, record: Record, window: Window) -> np.ndarray:
        if not self.settings.multi_label:
            return super().target(record, window)
        target = np.zeros((1, len(self.settings.labels)), dtype=np.float32)
        target[0, [self.label_ids[label] for label in record.label]] = 1
        return target

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        if not self.settings.multi_label:
            return super().predict(record, windows, logits)
        probabilities = ((1 + np.tanh(logits[0] / 2)) / 2).astype(float).round(6)
        thresholds = self.settings.threshold or self.settings.dev_thresholds or USUAL
        return self.echo(record) | {
            "labels": [self.settings.labels[index] for index in np.flatnonzero(probabilities >= thresholds)],
            "probabilities": self.by_label(probabilities),
        }

    def calibrate(self, records: Sequence[Record], predict: Callable[[], list[Prediction]]) -> list[Prediction]:
        settings = self.settings
        if not settings.multi_label or settings.threshold:
            return predict()
        shown, self.top_k = self.top_k, MOST_LABELS_OF_A_ROW
        chances = [prediction["probabilities"] for prediction in predict()]
        self.top_k = shown
        chosen = thresholds_by_label(settings.labels, [record.label for record in records], chances)
        settings.dev_thresholds = list(chosen.values())
        given = ([label for label, chance in own.items() if chance >= chosen[label]] for own in chances)
        return [
            self.echo(record) | {"labels": sorted(labels, key=self.label_ids.__getitem__)}
            for record, labels in zip(records, given)
        ]

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        if not self.settings.multi_label:
            return super().score(records, predictions)
        labels = per_label(
            ((label, row) for row, record in enumerate(records) for label in record.label),
            ((label, row) for row, prediction in enumerate(predictions) for label in prediction["labels"]),
        )
        means = averages(labels)
        exact = sum(not self.error(record, prediction) for record, prediction in zip(records, predictions))
        return {"accuracy": exact / len(records), "f1": means["micro_f1"], **means, "labels": labels}

    def error(self, record: Record, prediction: Prediction) -> float:
        if self.settings.multi_label:
            return len(set(record.label) ^ set(prediction["labels"]))
        return super().error(record, prediction)
