"""The rows of a relation file, merged into one record for each sentence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from stylebert.readers.columns import plain
from stylebert.readers.objects import nested
from stylebert.readers.rows import Row, UnusableRow, text_field
from stylebert.readers.triples import triple_rows
from stylebert.tasks.base import Record
from stylebert.tasks.mentions import NotInSentence, Span, closest_pair, mentions, name_of, sentence_of, without_tags
from stylebert.tasks.relation import NO_RELATION_NAMES

MOST_MENTIONS = 4  # of one name, that are kept from counting as wrong


class Pair(NamedTuple):
    """Two entities and their label, which may say that they have no relation."""

    head: str
    relation: str
    tail: str
    head_type: str = ""
    tail_type: str = ""
    spans: tuple[Span, ...] = ()  # the head's and the tail's; none if either is not in the sentence
    others: tuple[tuple[Span, Span], ...] = ()  # where else the two names are, if the row has no offsets


@dataclass
class Sentence(Record):
    """Its `label` lists the triples, by name."""

    pairs: list[Pair] = field(default_factory=list)
    is_listed: bool = False  # whether a row gave its relations as a list
    is_partial: bool = False  # whether it may have relations that are not labelled


def merged(rows: Iterable[Row]) -> Iterator[Row]:
    """A row whose one field is a `Sentence` for each sentence, beside the rows that cannot be used."""
    sentences: dict[str, Sentence] = {}
    in_order = []
    for whole in rows:
        for row in [whole] if whole.problem or _has_no_relation(whole) else triple_rows(whole):
            try:
                if row.problem:
                    raise UnusableRow(row.problem)
                text = without_tags(sentence_of(row))
                pair, note = (None, None) if _has_no_relation(whole) else _pair(row)
            except UnusableRow as problem:
                in_order.append(row._replace(problem=str(problem)))
                continue
            if (sentence := sentences.get(text)) is None:
                sentences[text] = sentence = Sentence(row.where, (text,), [])
                in_order.append(Row(row.where, {"sentence": sentence}))
            sentence.is_listed |= isinstance(nested(whole.fields.get("relation")), list)
            sentence.pairs += [pair] if pair else []
            if note:
                note = note if row.where == sentence.where else f"{note} ({row.where})"
                sentence.note = f"{sentence.note}; {note}" if sentence.note else note
    return iter(in_order)


def _has_no_relation(row: Row) -> bool:
    """An empty list, no head and no tail, or entities that were not linked. A missing label is not that."""
    fields = row.fields
    relation = nested(fields.get("relation"))
    if relation == [] or (relation is None and isinstance(fields.get("entities"), list)):
        return True
    if not {"head", "tail", "relation"} <= fields.keys() or any(
        str(fields[end] or "").strip() for end in ("head", "tail")
    ):
        return False
    if isinstance(text := fields.get("text"), str) and without_tags(text) != text:
        return False
    return not isinstance(relation, list | dict) and plain(relation or "") in ("", *NO_RELATION_NAMES.split())


def _type_of(row: Row, entity: str) -> str:
    value = row.fields.get(entity)
    kind = (isinstance(value, dict) and value.get("type")) or row.fields.get(f"{entity}_type")
    return kind.strip() if isinstance(kind, str) else ""


def _pair(row: Row) -> tuple[Pair, str | None]:
    relation, types = text_field(row, "relation").strip(), (_type_of(row, "head"), _type_of(row, "tail"))
    try:
        text, heads, tails, note = mentions(row)
    except NotInSentence as problem:
        pair = Pair(name_of(row, "head"), relation, name_of(row, "tail"), *types)
        return pair, f"{problem}, so its triple is scored but not learnt"
    head, tail = spans = closest_pair(heads, tails)
    near_heads, near_tails = (
        sorted(places, key=lambda place: abs(place[0] - meant[0]))[:MOST_MENTIONS]
        for places, meant in ((heads, head), (tails, tail))
    )
    others = tuple((one, other) for one in near_heads for other in near_tails if (one, other) != spans)
    return Pair(text[slice(*head)], relation, text[slice(*tail)], *types, spans, others), note
