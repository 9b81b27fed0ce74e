"""Entities as users write them: CoNLL columns, lists of tags, and JSON spans."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from stylebert.console import log
from stylebert.files import read_lines
from stylebert.readers.tables import Row
from stylebert.tasks.base import UnusableRow, whole_number

Entity = tuple[int, int, str]  # start, end, type
_TAG = re.compile(r"O|([BIMESLU])(?:[-_](.+))?", re.IGNORECASE)
_UNTYPED = "ENTITY"


def entities_of_tags(tags: Sequence[str]) -> list[Entity]:
    """BIO, BMES, BIOES or BILOU, in tokens. As in conlleval, a stray inside tag begins an entity."""
    entities: list[Entity] = []
    open_type = None
    for place, tag in enumerate(tags):
        if not (match := _TAG.fullmatch(str(tag))):
            raise UnusableRow(f"{tag!r} is not a tag like O, B-PER or I-PER")
        role, kind = (match[1] or "O").upper(), match[2] or _UNTYPED
        if role in "IMEL" and kind == open_type:
            entities[-1] = entities[-1][0], place + 1, kind
        elif role != "O":
            entities.append((place, place + 1, kind))
        open_type = kind if role in "BIM" else None
    return entities


def join_tagged(tokens: Sequence[str], tags: Sequence[str] | None) -> tuple[str, list[Entity]]:
    """The text, with a space only between Latin words, and its entities in characters."""
    if tags is not None and len(tokens) != len(tags):
        raise UnusableRow(f"{len(tokens)} tokens but {len(tags)} tags")
    by_word = any(len(token) > 1 for token in tokens)
    pieces, starts, ends = [], [], [0]
    for previous, token in zip(chain([""], tokens), tokens):
        space = " " * bool(by_word and re.fullmatch("[0-9A-Za-z]{2}", previous[-1:] + token[:1]))
        pieces.append(space + token)
        starts.append(ends[-1] + len(space))
        ends.append(starts[-1] + len(token))
    return "".join(pieces), [(starts[first], ends[end], kind) for first, end, kind in entities_of_tags(tags or [])]


def entities_of_spans(text: str, spans: Any) -> list[Entity]:
    """CLUENER's nested objects, `[start, end, type]` lists, or objects with such fields."""
    try:
        if isinstance(spans, dict):
            found = [
                (*at, kind, name) for kind, names in spans.items() for name, places in names.items() for at in places
            ]
        else:
            found = [_span_fields(span) if isinstance(span, dict) else (*span, None) for span in spans]
        return sorted({_checked(text, *span) for span in found})
    except (AttributeError, TypeError):
        raise UnusableRow(
            'the entities are in no known layout; write [{"start": 0, "end": 2, "label": "PER"}]'
        ) from None


def _span_fields(span: dict[str, Any]) -> tuple[Any, ...]:
    choices = (
        ("start", "start_idx", "start_offset", "start_pos", "begin"),
        ("end", "end_idx", "end_offset", "end_pos"),
        ("label", "type", "entity_type", "tag", "entity_group"),
        ("text", "entity", "name", "word", "mention"),
    )
    return tuple(next((span[name] for name in names if name in span), None) for names in choices)


def _checked(text: str, start: Any, end: Any, kind: Any, name: str | None) -> Entity:
    """Ends are exclusive, unless the entity's own text shows them to be inclusive."""
    start, end = whole_number(start, "an entity's start"), whole_number(end, "an entity's end")
    if name is not None and text[start:end] != name:
        end += 1
        if text[start:end] != name:
            raise UnusableRow(f"the entity {name!r} is not at offset {start}")
    if not 0 <= start < end <= len(text):
        raise UnusableRow(f"the span {start} to {end} is empty or outside the text; ends are exclusive")
    return start, end, kind.strip()


def _token_and_tag(line: str) -> tuple[str, str] | None:
    fields = line.replace(",", " ", 1).split() if re.fullmatch(r"[^\s,]+,\S+\s*", line) else line.split()
    if not fields or not _TAG.fullmatch(fields[-1]):
        return None
    return (fields[0], fields[-1]) if len(fields) > 1 else (" ", fields[0]) if line[0].isspace() else None


def is_conll(path: Path) -> bool:
    lines = [line for _, line in islice(read_lines(path), 200) if line.strip()]
    return sum(bool(_token_and_tag(line)) and len(line.split()) <= 10 for line in lines) > 0.7 * len(lines)


def conll_rows(path: Path) -> Iterator[Row]:
    """A token and its tag on each line, and a blank line after each sentence."""
    head = [pair[0] for _, line in islice(read_lines(path), 2000) if (pair := _token_and_tag(line))]
    # Weibo's layout puts each character's place in its word after it.
    numbered = all(re.fullmatch(r".+\d", token) for token in head)
    for filled, group in groupby(read_lines(path), key=lambda entry: bool(entry[1].strip())):
        lines = [entry for entry in group if not entry[1].startswith("-DOCSTART-")]
        if filled and lines and lines[0][0] == 1 and not _token_and_tag(lines[0][1]):
            log.info(f"{path}:1: not a token and a tag, so it is taken for a header.")
            del lines[0]
        if not filled or not lines:
            continue
        pairs = [_token_and_tag(line) for _, line in lines]
        if None in pairs:
            number = lines[pairs.index(None)][0]
            yield Row(
                f"{path}:{number}", {}, "expected a token and a tag like O or B-PER, so this sentence is left out"
            )
            continue
        tokens, tags = zip(*filter(None, pairs))
        bare = [token[0] + token[1:].rstrip("0123456789") for token in tokens] if numbered else list(tokens)
        yield Row(f"{path}:{lines[0][0]}", {"text": bare, "label": list(tags)})
