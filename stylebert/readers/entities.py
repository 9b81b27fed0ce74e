"""Entities as users write them: lists of tags, and spans."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from stylebert.readers.rows import UnusableRow, whole_number

Entity = tuple[int, int, str]  # start, end, type
_TAG = re.compile(r"O|(?P<role>[BIMESLU])(?:[-_](?P<kind>\S+))?|(?P<kind_first>\S+)[-_](?P<role_last>[BIMESLU])", re.I)
_UNTYPED = "ENTITY"
_NARROW = "\x21-\u2e7f"  # scripts that put spaces between words
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def parse_tag(tag: Any) -> tuple[str, str | None] | None:
    """The role and the type of `B-PER` or `PER-B`, or None if this is no tag."""
    if not (match := _TAG.fullmatch(str(tag))):
        return None
    return (match["role"] or match["role_last"] or "O").upper(), match["kind"] or match["kind_first"]


def entities_of_tags(tags: Sequence[str]) -> list[Entity]:
    """BIO, BMES, BIOES or BILOU, in tokens. As in conlleval, a stray inside tag begins an entity."""
    entities: list[Entity] = []
    open_type = None
    for place, tag in enumerate(tags):
        if not (parsed := parse_tag(tag)):
            raise UnusableRow(f"{tag!r} is not a tag like O, B-PER or I-PER")
        role, kind = parsed[0], parsed[1] or _UNTYPED
        if role in "IMEL" and kind == open_type:
            entities[-1] = entities[-1][0], place + 1, kind
        elif role != "O":
            entities.append((place, place + 1, kind))
        open_type = kind if role in "BIM" else None
    return entities


def _needs_space(previous: str, token: str) -> bool:
    ends_word = any(map(str.isalnum, previous)) or previous in (",", ";", "!", "?")
    return ends_word and token[:1].isalnum() and bool(re.fullmatch(f"[{_NARROW}]{{2}}", previous[-1] + token[0]))


def join_tokens(tokens: Sequence[str]) -> tuple[str, list[int], list[int]]:
    """The text, with a space only between words of an alphabet, and where each token starts and ends in it."""
    by_word = any(len(token) > 1 for token in tokens)
    pieces, starts, ends = [], [], [0]
    for previous, token in zip(chain([""], tokens), tokens):
        space = " " * (by_word and _needs_space(previous, token))
        pieces.append(space + token)
        starts.append(ends[-1] + len(space))
        ends.append(starts[-1] + len(token))
    return "".join(pieces), starts, ends[1:]


def join_tagged(tokens: Sequence[str], tags: Sequence[str] | None) -> tuple[str, list[Entity]]:
    """The text, and its entities in characters."""
    if tags is not None and len(tokens) != len(tags):
        raise UnusableRow(f"{len(tokens)} tokens but {len(tags)} tags")
    text, starts, ends = join_tokens(tokens)
    return text, [(starts[first], ends[end - 1], kind) for first, end, kind in entities_of_tags(tags or [])]


def entities_of_spans(text: str, spans: Any, notes: list[str]) -> list[Entity]:
    """CLUENER's nested objects, `[start, end, type]` lists, or objects with such fields."""
    try:
        if isinstance(spans, dict):
            found = [
                (*at, kind, name) for kind, names in spans.items() for name, places in names.items() for at in places
            ]
        else:
            found = [span_fields(span) if isinstance(span, dict) else (*span, None) for span in spans]
        return sorted(
            {
                (*place_span(text, start, end, name, notes), kind.strip())
                for start, end, kinds, name in found
                for kind in (kinds if isinstance(kinds, list) else [kinds])
            }
        )
    except (AttributeError, TypeError, ValueError):
        raise UnusableRow(
            'the entities are in no known layout; write [{"start": 0, "end": 2, "label": "PER"}]'
        ) from None


def span_fields(span: dict[str, Any]) -> tuple[Any, ...]:
    choices = (
        ("start", "start_idx", "start_offset", "start_pos", "begin"),
        ("end", "end_idx", "end_offset", "end_pos"),
        ("label", "labels", "type", "entity_type", "tag", "entity_group"),
        ("text", "entity", "name", "word", "mention"),
    )
    return tuple(next((span[name] for name in names if name in span), None) for names in choices)


def place_span(text: str, start: Any, end: Any, name: str | None, notes: list[str]) -> tuple[int, int]:
    """Offsets count characters and ends are exclusive, unless the entity's own text shows otherwise."""
    start, end = whole_number(start, "an entity's start"), whole_number(end, "an entity's end")
    readings = [(start, end)]
    if _ASTRAL.search(text, 0, max(end, 0)):  # tools that run in a browser count an emoji as two
        units = text.encode("utf-16-le", "surrogatepass")
        first, last = (len(units[: 2 * offset].decode("utf-16-le", "replace")) for offset in (start, end))
        readings += [(first, last)] * (2 * end <= len(units))
    if name is not None:
        for first, last in [*readings, (start, end + 1)]:
            if name and first >= 0 and text[first:last] == name:
                return first, first + len(name)
        raise UnusableRow(f"the entity {name!r} is not at offset {start}")
    if not (readings := [(first, last) for first, last in readings if 0 <= first < last <= len(text)]):
        raise UnusableRow(f"the span {start} to {end} is empty or outside the text; ends are exclusive")
    if len(set(readings)) > 1:
        used, other = (text[first:last] for first, last in readings)
        notes.append(
            f"the span {start} to {end} is read as {used!r}; if the offsets count an emoji as two, {other!r} was "
            "meant, and giving each span its `text` settles that"
        )
    return readings[0]
