"""Rows that hold several relations of one sentence."""

from collections.abc import Iterator
from typing import Any

from stylebert.readers.entities import place_span, span_fields
from stylebert.readers.objects import nested
from stylebert.readers.rows import Row, UnusableRow

_PARTS = {
    "head": ("subject", "h", "head"),
    "tail": ("object", "t", "tail"),
    "relation": ("predicate", "relation", "type", "label"),
    "head_type": ("subject_type", "head_type"),
    "tail_type": ("object_type", "tail_type"),
}


def triple_rows(row: Row) -> Iterator[Row]:
    """A row for each triple of DuIE's, CasRel's, doccano's or Label Studio's lists. Any other row passes."""
    if not isinstance(triples := nested(row.fields.get("relation")), list):
        yield row
        return
    if not triples:
        yield row._replace(problem="its list of relations is empty")
    for triple in triples:
        try:
            for fields in _fields_of(triple, row):
                yield row._replace(fields=row.fields | fields)
        except UnusableRow as problem:
            yield row._replace(problem=str(problem))


def _fields_of(triple: Any, row: Row) -> list[dict[str, Any]]:
    if isinstance(triple, list) and len(triple) == 3:
        return [dict(zip(("head", "relation", "tail"), triple))]
    if not isinstance(triple, dict):
        raise UnusableRow("write each relation as [subject, predicate, object], or as an object with those keys")
    fields = {part: next((triple[key] for key in keys if key in triple), None) for part, keys in _PARTS.items()}
    if "from_id" in triple:
        return [fields | {"head": _entity(row, triple["from_id"]), "tail": _entity(row, triple.get("to_id"))}]
    if isinstance(slots := fields["tail"], dict) and "@value" in slots:
        # As in DuIE 2.0's baseline, each further slot is a relation of its own, such as 饰演_inWork.
        types = fields["tail_type"] if isinstance(fields["tail_type"], dict) else {}
        return [
            fields
            | {"tail": name, "tail_type": types.get(slot)}
            | ({} if slot == "@value" else {"relation": f"{fields['relation']}_{slot}"})
            for slot, name in slots.items()
        ]
    return [fields]


def _entity(row: Row, number: Any) -> dict[str, Any]:
    text, spans = row.fields.get("text"), row.fields.get("entities")
    found = [span for span in spans or () if isinstance(span, dict) and span.get("id") == number]
    if not found or not isinstance(text, str):
        raise UnusableRow(f"a relation points to the entity {number}, which the row does not have")
    start, end, kind, name = span_fields(found[0])
    doubts: list[str] = []
    start, end = place_span(text, start, end, name, doubts)
    if doubts:
        raise UnusableRow(doubts[0])
    return {"name": text[start:end], "pos": [start], "type": kind[0] if isinstance(kind, list) and kind else kind}
