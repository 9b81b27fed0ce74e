"""Named-entity recognition."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from stylebert.readers.columns import TEXT_NAMES, Schema
from stylebert.readers.conll import conll_table
from stylebert.readers.entities import Entity, entities_of_spans, entities_of_tags, join_tagged
from stylebert.readers.objects import nested
from stylebert.readers.rows import Row, Table, UnusableRow, text_field
from stylebert.readers.tables import Source, is_text_file, open_table
from stylebert.settings.base import setting
from stylebert.tasks.base import Prediction, Recipe, Record, Task, TaskSettings, Untrainable, register_task
from stylebert.tasks.labels import distinct_labels, respelling
from stylebert.tasks.metrics import averages, per_label
from stylebert.tasks.windows import Window, overlapping, sliding_windows, softmax, stitch
from stylebert.text.encoder import IGNORED


class SlidingSettings(TaskSettings):
    MODEL_ONLY = ("overlap", "max_answer_length")
    overlap: Annotated[int, Field(ge=0)] = setting(128, "tokens shared by two windows of a long text, at most half")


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


@register_task("ner")
class Ner(Task):
    """Find named entities."""

    Settings = SlidingSettings
    settings: SlidingSettings
    head = "StyleBertForTokenClassification"
    per_token = True
    columns = {
        "text": f"{TEXT_NAMES} tokens words chars",
        "label": "entities entity_list spans labels ner_tags tags ner 实体 标签",
    }
    recipe = Recipe(epochs=6, batch_size=16, learning_rate=5e-5)

    def read(self, source: Source, schema: Schema) -> Table:
        return (conll_table(Path(source), schema) if is_text_file(source) else None) or open_table(source, schema)

    def parse(self, row: Row, labelled: bool) -> Record:
        tokens, marks = nested(row.fields.get("text")), nested(row.fields.get("label")) if labelled else []
        if marks is None:
            raise UnusableRow("the entities are missing")
        marks = marks.split() if isinstance(marks, str) else marks
        tags = marks if marks and isinstance(marks, list) and isinstance(marks[0], str) else None
        notes: list[str] = []
        if isinstance(tokens, list) and (tags or isinstance(row.fields["text"], list)):
            if marks and not tags:
                raise UnusableRow("a list of tokens needs a list of tags")
            text, entities = join_tagged([str(token) for token in tokens], tags)
        elif tags:
            text = text_field(row, "text")
            text, entities = join_tagged(text if len(text) == len(tags) else text.split(), tags)
        else:
            text = text_field(row, "text")
            entities = entities_of_spans(text, marks, notes)
        if len(outermost(entities)) < len(entities):
            notes.append("entities overlap; all are scored, but only the outer ones are learnt")
        return Record(row.where, (text,), entities if labelled else None, note="; ".join(notes) or None)

    def show(self, record: Record) -> dict[str, Any]:
        (text,) = record.texts
        spans = [{"text": text[s:e], "label": kind, "start": s, "end": e} for s, e, kind in record.label or ()]
        return {"text": text} | ({} if record.label is None else {"label": spans})

    def fit(self, records: list[Record]) -> None:
        if not (kinds := distinct_labels(kind for record in records for *_, kind in record.label)):
            raise Untrainable(f"{records[0].where}: the file has no entities. Check its tags.")
        self.settings.labels = ["O", *(f"{role}-{kind}" for kind in kinds for role in "BI")]

    def conform(self, records: list[Record]) -> None:
        respelt = respelling([label[2:] for label in self.settings.labels[1::2]])
        for record in records:
            record.label = [(start, end, respelt(kind)) for start, end, kind in record.label]
            if unseen := [kind for *_, kind in record.label if f"B-{kind}" not in self.label_ids]:
                record.note = f"the type {unseen[0]!r} is not in the training data, so it counts as an error"

    def windows(self, records: Sequence[Record]) -> list[Window]:
        texts = [record.texts[0] for record in records]
        return sliding_windows(self.encoder, texts, self.settings.max_length, self.settings.overlap)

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
        for first, stop, kind in entities_of_tags([self.settings.labels[tag] for tag in tags]):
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
