"""Named-entity recognition."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stylebert.errors import InputError
from stylebert.files import format_suffix
from stylebert.modeling.packing import IGNORED
from stylebert.modeling.task_heads import StyleBertForTokenClassification
from stylebert.readers.columns import TEXT_NAMES
from stylebert.readers.tables import Row, is_json
from stylebert.tasks.base import (
    Prediction,
    Record,
    Task,
    UnusableRow,
    Window,
    overlapping,
    sliding,
    softmax,
    stitch,
    text_field,
)
from stylebert.tasks.labels import distinct_labels, folded
from stylebert.tasks.metrics import averages, per_label
from stylebert.tasks.tagging import Entity, conll_rows, entities_of_spans, entities_of_tags, is_conll, join_tagged


def best_valid_tags(scores: np.ndarray) -> np.ndarray:
    """Viterbi over O, B-x, I-x, B-y, I-y, ..., in which I-x only follows B-x or I-x."""
    greedy = scores.argmax(axis=1)
    is_inside = (greedy > 0) & (greedy % 2 == 0)
    if (~is_inside | ((np.append(0, greedy[:-1]) + 1) // 2 == greedy // 2)).all():
        return greedy
    tags = np.arange(scores.shape[1])
    allowed = (tags % 2 == 1) | (tags == 0) | ((tags[:, None] + 1) // 2 == tags // 2)  # [before, after]
    transitions = np.where(allowed, 0.0, -np.inf)
    totals, sources = transitions[0] + scores[0], []
    for row in scores[1:]:
        paths = totals[:, None] + transitions
        sources.append(paths.argmax(axis=0))
        totals = paths.max(axis=0) + row
    path = [int(totals.argmax())]
    for source in reversed(sources):
        path.append(int(source[path[-1]]))
    return np.array(path[::-1])


def outermost(entities: Sequence[Entity]) -> list[Entity]:
    kept: list[Entity] = []
    for entity in sorted(entities, key=lambda entity: (entity[0], -entity[1])):
        if not kept or entity[0] >= kept[-1][1]:
            kept.append(entity)
    return kept


class Ner(Task):
    name = "ner"
    per_token = True
    model_class = StyleBertForTokenClassification
    columns = {
        "text": f"{TEXT_NAMES} tokens words chars",
        "label": "entities entity_list spans labels ner_tags tags ner 实体 标签",
    }

    def read(self, source: str, columns: Sequence[str] | None, labelled: bool) -> Iterator[Record]:
        path = Path(source)
        is_text = path.is_file() and format_suffix(path) not in (".parquet", ".xlsx", ".xls", ".xlsm", ".ods")
        if is_text and not is_json(path) and is_conll(path):
            return self.records(conll_rows(path), labelled)
        return super().read(source, columns, labelled)

    def parse(self, row: Row, labelled: bool) -> Record:
        tokens, marks = row.fields.get("text"), row.fields.get("label") if labelled else []
        if marks is None:
            raise UnusableRow("the entities are missing")
        marks = marks.split() if isinstance(marks, str) else marks
        tags = marks if marks and isinstance(marks, list) and isinstance(marks[0], str) else None
        if isinstance(tokens, list):
            if marks and not tags:
                raise UnusableRow("a list of tokens needs a list of tags")
            text, entities = join_tagged([str(token) for token in tokens], tags)
        elif tags:
            text = text_field(row, "text")
            text, entities = join_tagged(text if len(text) == len(tags) else text.split(), tags)
        else:
            text = text_field(row, "text")
            entities = entities_of_spans(text, marks)
        note = "entities overlap; all are scored, but only the outer ones are learnt"
        return Record(row.where, (text,), entities, note=note if len(outermost(entities)) < len(entities) else None)

    def fit(self, records: list[Record]) -> None:
        if not (kinds := distinct_labels(kind for record in records for *_, kind in record.label)):
            raise InputError(f"{records[0].where}: the file has no entities. Check its tags.")
        self.options["labels"] = ["O", *(f"{role}-{kind}" for kind in kinds for role in "BI")]

    def conform(self, records: list[Record]) -> None:
        spellings = {folded(label[2:]): label[2:] for label in self.labels[1:]}
        for record in records:
            record.label = [(start, end, spellings.get(folded(kind), kind)) for start, end, kind in record.label]
            if unseen := [kind for *_, kind in record.label if folded(kind) not in spellings]:
                record.note = f"the type {unseen[0]!r} is not in the training data, so it counts as an error"

    def windows(self, records: Sequence[Record]) -> list[Window]:
        encoded = self.encoder.encode([record.texts[0] for record in records])
        return [
            self.sequence(index, encoded.ids[:, text][:, part], offsets=encoded.offsets[:, text], part=part)
            for index, text in enumerate(encoded.texts())
            for part in sliding(text.stop - text.start, self.options["max_length"] - 2, self.options["overlap"])
        ]

    def target(self, record: Record, window: Window) -> np.ndarray:
        if record.token_labels is None:
            record.token_labels = tags = np.zeros(window.offsets.shape[1], dtype=np.int64)
            for start, end, kind in outermost(record.label):
                first, stop = overlapping(window.offsets, start, end)
                tags[first:stop] = self.label_ids[f"I-{kind}"]
                tags[first : min(first + 1, stop)] = self.label_ids[f"B-{kind}"]
        return np.concatenate([[IGNORED], record.token_labels[window.part], [IGNORED]])

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        (text,), offsets, scores = record.texts, windows[0].offsets, stitch(windows, logits)
        tags = best_valid_tags(scores)
        confidence = softmax(scores)[np.arange(len(tags)), tags]
        entities = []
        for first, stop, kind in entities_of_tags([self.labels[tag] for tag in tags]):
            start, end = int(offsets[0, first]), int(offsets[1, stop - 1])
            probability = round(float(confidence[first:stop].mean()), 6)
            entities.append(
                {"text": text[start:end], "label": kind, "start": start, "end": end, "probability": probability}
            )
        return {"text": text, "entities": entities}

    @staticmethod
    def _found(prediction: Prediction) -> set[Entity]:
        return {(entity["start"], entity["end"], entity["label"]) for entity in prediction["entities"]}

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        gold, predicted = (
            [(kind, (row, start, end)) for row, entities in enumerate(side) for start, end, kind in entities]
            for side in ([record.label for record in records], map(self._found, predictions))
        )
        labels = per_label(gold, predicted)
        means = averages(labels)
        return {"f1": means.pop("micro_f1"), **means, "labels": labels}

    def error(self, record: Record, prediction: Prediction) -> float:
        return len(set(record.label) ^ self._found(prediction))
