"""Relation extraction: given a sentence and two entities, name the relation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.readers.columns import TEXT_NAMES, Schema, plain
from stylebert.readers.rows import Row, Table, text_field
from stylebert.readers.tables import Source, open_table
from stylebert.readers.triples import triple_rows
from stylebert.settings.base import setting
from stylebert.tasks.base import Prediction, Recipe, Record, TaskSettings, register_task
from stylebert.tasks.labels import LabelTask
from stylebert.tasks.mentions import closest_pair, mentions, typed_parts
from stylebert.tasks.metrics import averages, per_label
from stylebert.tasks.weights import WeightSettings
from stylebert.tasks.windows import Window, overlapping, sequence
from stylebert.text.encoder import HEAD, TAIL
from stylebert.text.vocabulary import ENTITY_MARKERS

# In order of how surely each means "no relation".
NO_RELATION_NAMES = "norelation na 无关系 没有关系 无 none null unknown unknow unk 未知 无关 other others 其他 其它"
_BRACKETS = ("<", ">", "{", "}")


def no_relation_label(named: str | None, labels: Sequence[str]) -> str | None:
    if named and named not in labels:
        raise InputError(f"--no-relation {named}: the training file has no such label.")
    by_name = {plain(label): label for label in labels}
    return named or next((by_name[name] for name in NO_RELATION_NAMES.split() if name in by_name), None)


class NoRelationSettings(TaskSettings):
    no_relation: str | None = setting(None, "the label that F1 leaves out (default: NA, unknown, other, ...)")


class RelationSettings(WeightSettings, NoRelationSettings):
    MODEL_ONLY = ("entities", "class_weights")
    entities: Literal["markers", "segments"] = setting("markers", "how the model is shown the two entities")


@register_task("relation")
class Relation(LabelTask):
    """Name the relation between two entities."""

    Settings = RelationSettings
    settings: RelationSettings
    head = "StyleBertForRelationExtraction"
    columns = {
        "text": f"{TEXT_NAMES} token tokens",
        "head": "entity1 e1 ent1 h subject subj head_entity entity_a 实体1 实体一 头实体 主体 人物1",
        "tail": "entity2 e2 ent2 t object obj tail_entity entity_b 实体2 实体二 尾实体 客体 人物2",
        "relation": "relations spo_list triple_list triples label rel predicate 关系 关系类型 标签",
        "head_offset": "head_start entity1_start e1_start subj_start subject_start",
        "tail_offset": "tail_start entity2_start e2_start obj_start object_start",
        "entities": "",  # the spans that doccano's and Label Studio's relations point to
    }
    label_column = "relation"
    inputs = ["text", "head", "tail"]
    recipe = Recipe(epochs=5, learning_rate=5e-5)

    def grouped(self, arguments: Sequence[str]) -> list[Sequence[str]]:
        typed = [parts for argument in arguments if (parts := typed_parts(argument))]
        return typed if len(typed) == len(arguments) else super().grouped(arguments)

    def read(self, source: Source, schema: Schema) -> Table:
        # Tags in the text, or a list of triples, can stand for the head and the tail.
        layout, rows = open_table(source, replace(schema, nested=("head", "tail")))
        return Table(layout, (triple for row in rows for triple in triple_rows(row)))

    def parse(self, row: Row, labelled: bool) -> Record:
        label = text_field(row, "relation").strip() if labelled else None
        text, heads, tails, note = mentions(row)
        return Record(row.where, (text,), label, closest_pair(heads, tails), note=note)

    def show(self, record: Record) -> dict[str, Any]:
        shown = self.echo(record)
        offsets = {f"{entity}_offset": shown.pop(f"{entity}_span")[0] for entity in ("head", "tail")}
        return shown | ({} if record.label is None else {"relation": record.label}) | offsets

    def fit(self, records: list[Record]) -> None:
        super().fit(records)
        self.settings.no_relation = named = no_relation_label(self.settings.no_relation, self.settings.labels)
        log.info(
            f"F1 leaves out {named!r}, the no-relation label."
            if named
            else "No label seems to mean `no relation` (--no-relation)."
        )

    def adapt(self, model: Any, earlier: dict[str, Any]) -> None:
        import torch

        if self.settings.entities == "markers" and earlier.get("entities") != "markers":
            # A checkpoint's unused tokens are nearly one vector, so the markers start as brackets.
            table = model.get_input_embeddings().weight.data
            table[self._markers()] = table[self._token_ids(_BRACKETS)]
        if self.settings.entities == "segments" and model.config.type_vocab_size < 4:
            # The new segments start near the first, so the model begins almost as it was.
            first = model.bert.embeddings.token_type_embeddings.weight.detach()[:1]
            rows = torch.cat([first, first + model.config.initializer_range * torch.randn(3, first.shape[1])])
            model.bert.embeddings.token_type_embeddings = torch.nn.Embedding.from_pretrained(rows, freeze=False)
            model.config.type_vocab_size = 4

    def _token_ids(self, tokens: Sequence[str]) -> list[int]:
        return [self.encoder.vocabulary.get(token, self.encoder.unk_id) for token in tokens]

    def _markers(self) -> list[int]:
        has_spare_tokens = all(name in self.encoder.vocabulary for name in ENTITY_MARKERS)
        return self._token_ids(ENTITY_MARKERS if has_spare_tokens else _BRACKETS)

    def windows(self, records: Sequence[Record]) -> list[Window]:
        markers, marked = np.array([self._markers(), [0] * 4, [0] * 4]), self.settings.entities == "markers"
        room = self.settings.max_length - 2 - 4 * marked
        encoded = self.encoder.encode([record.texts[0] for record in records])
        windows = []
        for index, (record, text) in enumerate(zip(records, encoded.texts())):
            ids = encoded.ids[:, text]
            edges = np.array([overlapping(encoded.offsets[:, text], *span) for span in record.spans])
            if truncated := ids.shape[1] > room:
                kept = _nearest_tokens(ids.shape[1], edges, room)
                ids, edges = ids[:, kept], np.searchsorted(kept, edges)
            entities = np.zeros(ids.shape[1], dtype=np.int8)
            for bit, (first, end) in zip((HEAD, TAIL), edges):
                entities[first:end] |= bit
            if marked:
                # At one place, closing comes before opening, and the inner entity's marker is the inner one.
                order = np.lexsort((-edges[:, ::-1].ravel(), np.array([1, 0, 1, 0]), edges.ravel()))
                ids = np.insert(ids, edges.ravel()[order], markers[:, order], axis=1)
                entities = np.insert(entities, edges.ravel()[order], np.array([HEAD, HEAD, TAIL, TAIL])[order])
            window = sequence(
                self.encoder, index, ids, truncated=truncated, entities=np.concatenate([[0], entities, [0]])
            )
            if not marked and window.entities is not None:
                window.token_types = window.entities
            windows.append(window)
        return windows

    def echo(self, record: Record) -> dict[str, Any]:
        (text,), (head, tail) = record.texts, record.spans
        return {
            "text": text,
            "head": text[slice(*head)],
            "tail": text[slice(*tail)],
            "head_span": head,
            "tail_span": tail,
        }

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        prediction = super().predict(record, windows, logits)
        return self.echo(record) | {"relation": prediction["label"]} | prediction

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        scores, negative = super().score(records, predictions), self.settings.no_relation
        means = averages(scores["labels"], without=negative)
        scores |= {"f1": means["micro_f1"], **means, "weighted_f1_all_labels": scores["weighted_f1"]}
        golds = defaultdict(set)
        for record in records:
            golds[record.texts, record.spans].add(record.label)
        if any(len(labels) > 1 for labels in golds.values()):
            guesses = [prediction["label"] for prediction in predictions]
            lenient = [guess if guess in golds[r.texts, r.spans] else r.label for r, guess in zip(records, guesses)]
            rows = range(len(records))
            scores["f1_any_gold"] = averages(per_label(zip(lenient, rows), zip(guesses, rows)), negative)["micro_f1"]
        return scores


def _nearest_tokens(length: int, edges: np.ndarray, room: int) -> np.ndarray:
    """The `room` tokens nearest to the entities. If those alone are too long, each keeps its beginning."""
    places = np.arange(length)
    outside = [np.maximum(first - places, places - end + 1) for first, end in edges]
    ranks = [np.where(distance > 0, length + distance, places - first) for distance, (first, _) in zip(outside, edges)]
    return np.sort(np.argsort(np.minimum(*ranks), kind="stable")[:room])
