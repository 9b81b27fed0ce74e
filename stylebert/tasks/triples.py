"""Finding (head, relation, tail) triples in raw text."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from stylebert.console import log
from stylebert.readers.columns import Schema
from stylebert.readers.rows import Row, Table
from stylebert.readers.tables import Source, open_table
from stylebert.settings.base import learnt, setting
from stylebert.tasks.base import Prediction, Recipe, Record, Task, Untrainable, register_task
from stylebert.tasks.labels import distinct_labels, respelling
from stylebert.tasks.mentions import Span, sentence_of, without_tags
from stylebert.tasks.metrics import averages, per_label
from stylebert.tasks.ner import SlidingSettings
from stylebert.tasks.relation import NoRelationSettings, Relation, no_relation_label
from stylebert.tasks.sentences import Sentence, merged
from stylebert.tasks.thresholds import LOWEST, USUAL, ThresholdSettings, best_threshold
from stylebert.tasks.windows import Window, overlapping, sliding_windows
from stylebert.text.triple_tables import FoundColumn, LabelColumn

Triple = tuple[str, str, str]
PARTS = ("head", "relation", "tail")
ENOUGH_LISTS = 50  # to tell that someone labelled only one pair in each
RIVAL_SHARE = 0.5


class _Found(NamedTuple):
    probability: float
    head: Span
    tail: Span
    signature: int

    def overlaps(self, other: "_Found") -> bool:
        return all(a[0] < b[1] and b[0] < a[1] for a, b in ((self.head, other.head), (self.tail, other.tail)))


class TripleSettings(ThresholdSettings, NoRelationSettings, SlidingSettings):
    MODEL_ONLY = ("overlap", "threshold")
    partial_labels: bool | None = setting(None, "sentences may have relations that are not labelled (default: detect)")
    dev_threshold: float = learnt(USUAL)
    types: list[str] = learnt([])
    signatures: list[list[int]] = learnt([])  # each head type, relation and tail type that occur together
    most_mentions: int = learnt(1)  # pairs of them in a training text


@register_task("triples")
class Triples(Task):
    """Find (head, relation, tail) triples in raw text."""

    Settings = TripleSettings
    settings: TripleSettings
    head = "StyleBertForTripleExtraction"
    per_token = True
    columns = Relation.columns | {
        "head_type": "entity1_type e1_type subj_type subject_type",
        "tail_type": "entity2_type e2_type obj_type object_type",
    }
    label_column = "relation"
    inputs = ["text"]
    recipe = Recipe(epochs=6, batch_size=16, learning_rate=5e-5)

    def read(self, source: Source, schema: Schema) -> Table:
        if self.label_column not in schema.required:
            return open_table(source, schema)
        schema = replace(schema, required=[*Relation.inputs, "relation"], nested=("head", "tail"))
        layout, rows = open_table(source, schema)
        return Table(layout, merged(rows))

    def parse(self, row: Row, labelled: bool) -> Record:
        return row.fields["sentence"] if labelled else Record(row.where, (without_tags(sentence_of(row)),))

    def show(self, record: Record) -> dict[str, Any]:
        return {"text": record.texts[0]} | ({} if record.label is None else {"triples": record.label})

    def fit(self, records: list[Record]) -> None:
        settings, sentences = self.settings, cast(list[Sentence], records)
        pairs = [pair for sentence in sentences for pair in sentence.pairs]
        if 2 * sum(not pair.spans for pair in pairs) > len(pairs):
            where = next(sentence.where for sentence in sentences if not all(pair.spans for pair in sentence.pairs))
            raise Untrainable(f"{where}: most entities are not in their sentences. Check the order of --columns.")
        labels = distinct_labels(pair.relation for pair in pairs)
        settings.no_relation = no_relation_label(settings.no_relation, labels)
        settings.labels = [label for label in labels if label != settings.no_relation]
        if not settings.labels:
            raise Untrainable(f"{records[0].where}: the file has no relations. Check its columns.")
        if settings.no_relation:
            log.info(f"{settings.no_relation!r} is read as no relation (--no-relation).")
        settings.types = sorted({kind for pair in pairs for kind in (pair.head_type, pair.tail_type)})
        respelt, types = respelling(labels), self._type_ids
        used = {(types[p.head_type], self.label_ids.get(respelt(p.relation), -1), types[p.tail_type]) for p in pairs}
        settings.signatures = [list(signature) for signature in sorted(used) if signature[1] >= 0]
        most = max(sum(1 + len(pair.others) for pair in sentence.pairs) for sentence in sentences)
        settings.most_mentions = min(most, 2 * settings.max_length)

    @cached_property
    def _type_ids(self) -> dict[str, int]:
        return {kind: index for index, kind in enumerate(self.settings.types)}

    def conform(self, records: list[Record]) -> None:
        settings, sentences = self.settings, cast(list[Sentence], records)
        respelt = respelling([*settings.labels, *filter(None, [settings.no_relation])])
        is_partial = settings.partial_labels
        if is_partial is None and (is_partial := _looks_partial(sentences)):
            log.info(
                "Few sentences have a second pair labelled, so other pairs are taken as unknown, and precision may "
                "read low. If every relation is labelled, pass --no-partial-labels."
            )
        for sentence in sentences:
            sentence.pairs = [pair._replace(relation=respelt(pair.relation)) for pair in sentence.pairs]
            triples = dict.fromkeys(pair[:3] for pair in sentence.pairs if pair.relation != settings.no_relation)
            sentence.label = [dict(zip(PARTS, triple)) for triple in triples]
            sentence.is_partial = bool(is_partial and sentence.pairs)
            sentence.learnable = not sentence.pairs or any(pair.spans for pair in sentence.pairs)
            if unseen := [relation for _, relation, _ in triples if relation not in self.label_ids]:
                sentence.note = f"the relation {unseen[0]!r} is not in the training data, so it counts as an error"

    def windows(self, records: Sequence[Record]) -> list[Window]:
        texts = [record.texts[0] for record in records]
        return sliding_windows(self.encoder, texts, self.settings.max_length, self.settings.overlap)

    def target(self, record: Record, window: Window) -> np.ndarray:
        sentence = cast(Sentence, record)
        table = np.zeros((self.settings.most_mentions, len(LabelColumn)), dtype=np.int64)
        table[:, LabelColumn.PARTIAL] = sentence.is_partial
        for place, row in zip(range(len(table)), self._label_rows(sentence, window)):
            table[place, : LabelColumn.PARTIAL] = row
        return table[None]

    def _label_rows(self, sentence: Sentence, window: Window) -> Iterator[tuple[int, ...]]:
        def tokens(span: Span) -> tuple[int, int]:
            (first, end), part = overlapping(window.offsets, *span), window.part
            return (first - part.start + 1, end - part.start) if part.start <= first < end <= part.stop else (0, 0)

        def is_inside_an_entity(span: Span) -> bool:
            return any(start <= span[0] and span[1] <= end and span != (start, end) for start, end in entities)

        pairs = [pair for pair in sentence.pairs if pair.spans]
        entities = {span for pair in pairs for span in pair.spans}
        others = ((pair, spans) for pair in pairs for spans in pair.others)
        for is_meant, mentions in ((True, ((pair, pair.spans) for pair in pairs)), (False, others)):
            for pair, spans in mentions:
                if not is_meant and any(span not in entities and is_inside_an_entity(span) for span in spans):
                    continue
                if any(places := (*tokens(spans[0]), *tokens(spans[1]))):
                    types = (self._type_ids.get(kind, 0) for kind in (pair.head_type, pair.tail_type))
                    yield *places, self.label_ids.get(pair.relation, len(self.label_ids)), *types, is_meant

    @property
    def _threshold(self) -> float:
        return self.settings.threshold or self.settings.dev_threshold

    def compute(self, model: Any, packed: Any) -> Any:
        from stylebert.modeling.triple_head import triples_by_token

        counts = len(self.settings.labels), len(self.settings.types)
        return triples_by_token(model.logits(packed), packed, counts, self.settings.signatures, self._threshold)

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        """Each triple of names once, where it is likeliest."""
        (text,), settings = record.texts, self.settings
        found = [one for pair in zip(windows, logits) for one in self._without_rivals(list(_in_text(*pair)))]
        triples: dict[Triple, dict[str, Any]] = {}
        for probability, head, tail, signature in sorted(found, key=lambda one: -one.probability):
            head_type, relation, tail_type = settings.signatures[signature]
            names = text[slice(*head)], settings.labels[relation], text[slice(*tail)]
            types = {"head_type": settings.types[head_type], "tail_type": settings.types[tail_type]}
            details = {"probability": probability, "head_span": head, "tail_span": tail}
            details |= {name: kind for name, kind in types.items() if kind}
            triples.setdefault(names, dict(zip(PARTS, names)) | details)
        in_order = sorted(triples.values(), key=lambda one: (one["head_span"], one["tail_span"], one["relation"]))
        return {"text": text, "triples": in_order}

    def _without_rivals(self, found: list[_Found]) -> Iterator[_Found]:
        """A triple that differs from a far likelier one only in where its entities end is a slip, not a nesting."""
        kept: dict[int, list[_Found]] = defaultdict(list)
        for one in sorted(found, key=lambda one: -one.probability):
            others = kept[self.settings.signatures[one.signature][1]]
            if not any(one.probability < RIVAL_SHARE * other.probability and one.overlaps(other) for other in others):
                others.append(one)
                yield one

    def calibrate(self, records: Sequence[Record], predict: Callable[[], list[Prediction]]) -> list[Prediction]:
        if self.settings.threshold:
            return predict()
        self.settings.dev_threshold = LOWEST
        predictions = predict()
        answers = [
            (triple["probability"], _names(record, triple) in _gold(record))
            for record, prediction in zip(records, predictions)
            for triple in prediction["triples"]
        ]
        gold, is_partial = sum(len(r.label) for r in records), any(cast(Sentence, r).is_partial for r in records)
        self.settings.dev_threshold = threshold = best_threshold(answers, gold, is_partial)
        return [p | {"triples": [one for one in p["triples"] if one["probability"] >= threshold]} for p in predictions]

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        gold, found = (
            [(triple[1], (row, triple)) for row, triples in enumerate(side) for triple in triples]
            for side in (map(_gold, records), map(_found, records, predictions))
        )
        labels = per_label(gold, found)
        means = averages(labels)
        return {"f1": means.pop("micro_f1"), "threshold": self._threshold, **means, "labels": labels}

    def error(self, record: Record, prediction: Prediction) -> float:
        return len(_gold(record) ^ _found(record, prediction))


def _looks_partial(sentences: list[Sentence]) -> bool:
    """Real text that has one relation often has another. A list could have held it, so lists get more trust."""
    counts = [len({(pair.head, pair.tail) for pair in sentence.pairs}) for sentence in sentences if sentence.pairs]
    with_several = sum(count > 1 for count in counts)
    if any(sentence.is_listed for sentence in sentences):
        return not with_several and len(counts) >= ENOUGH_LISTS
    return 3 * with_several < len(counts)


def _in_text(window: Window, output: np.ndarray) -> Iterator[_Found]:
    """A triple that touches a cut in the text is left to the next window, as its entity may go on."""
    rows, part = output.reshape(-1, len(FoundColumn)), window.part
    cuts = {part.start if part.start else -1, part.stop - 1 if part.stop < window.offsets.shape[1] else -1}
    for row in rows[rows[:, FoundColumn.PROBABILITY] > 0]:
        edges = row[: FoundColumn.SIGNATURE].astype(int) + part.start - 1
        if cuts.isdisjoint(edges.tolist()):
            starts, ends = window.offsets[0, edges[::2]].tolist(), window.offsets[1, edges[1::2]].tolist()
            head, tail = zip(starts, ends)
            yield _Found(round(float(row[FoundColumn.PROBABILITY]), 6), head, tail, int(row[FoundColumn.SIGNATURE]))


def _gold(record: Record) -> set[Triple]:
    return {(triple["head"], triple["relation"], triple["tail"]) for triple in record.label}


def _names(record: Record, triple: dict[str, Any]) -> Triple:
    """From the record's own text, as the model may have been shown one with typos."""
    (text,) = record.texts
    return text[slice(*triple["head_span"])], triple["relation"], text[slice(*triple["tail_span"])]


def _found(record: Record, prediction: Prediction) -> set[Triple]:
    return {_names(record, triple) for triple in prediction["triples"]}
