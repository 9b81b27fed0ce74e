"""Where a row's head and tail are in its sentence."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from stylebert.readers.rows import Row, UnusableRow, text_field, whole_number
from stylebert.tasks.windows import nearest_occurrence

Span = tuple[int, int]
_TAG = re.compile(r"<(/?)e([12])>", re.IGNORECASE)


class NotInSentence(UnusableRow):
    def __init__(self, name: str) -> None:
        super().__init__(f"the entity {name!r} is not in the sentence")


def _tokens(row: Row) -> list | None:
    return tokens if isinstance(tokens := row.fields.get("text"), list) else None


def sentence_of(row: Row) -> str:
    return text_field(row, "text") if (tokens := _tokens(row)) is None else "".join(map(str, tokens))


def without_tags(text: str) -> str:
    return _TAG.sub("", text)


def name_of(row: Row, entity: str) -> str:
    if isinstance(value := row.fields.get(entity), dict):  # OpenNRE
        row = Row(row.where, {entity: value.get("name", value.get("word"))})
    return text_field(row, entity).strip()


def mentions(row: Row) -> tuple[str, list[Span], list[Span], str | None]:
    """The sentence, the places where its head and its tail may be, and what was repaired to find them."""
    if _TAG.search(text := sentence_of(row)):
        text, (head, tail) = strip_tags(text)
        return text, [head], [tail], None
    notes: list[str] = []
    heads, tails = (_candidates(row, entity, text, _tokens(row), notes) for entity in ("head", "tail"))
    return text, heads, tails, "; ".join(notes) or None


def _candidates(row: Row, entity: str, text: str, tokens: list | None, notes: list[str]) -> list[Span]:
    """Where an entity may be: at its offset if the row gives one, or else wherever its name is."""
    value, offset = row.fields.get(entity), row.fields.get(f"{entity}_offset")
    if isinstance(value, dict):  # OpenNRE
        position = value.get("pos")
        offset = position[0] if isinstance(position, list) and position else None
    name = name_of(row, entity)
    if offset is None or not str(offset).strip():
        return occurrences(text, name)
    start = whole_number(offset, f"the {entity}'s offset")
    if tokens is not None:
        start, name = len("".join(map(str, tokens[:start]))), name.replace(" ", "")
    if (found := nearest_occurrence(text, name, start)) is None:
        raise NotInSentence(name)
    if found != start:
        notes.append(f"{name!r} is not at offset {start}; its nearest occurrence, at {found}, is used")
    return [(found, found + len(name))]


def strip_tags(tagged: str) -> tuple[str, tuple[Span, Span]]:
    """The text without its `<e1>` and `<e2>` tags, and the spans that they marked."""
    places, removed = defaultdict(list), 0
    for tag in _TAG.finditer(tagged):
        places[tag[1] + tag[2]].append(tag.start() - removed)
        removed += len(tag[0])
    if any(len(places[name]) != 1 for name in ("1", "/1", "2", "/2")) or any(
        places[n] >= places[f"/{n}"] for n in "12"
    ):
        raise UnusableRow("the text needs one <e1>…</e1> and one <e2>…</e2>")
    return without_tags(tagged), ((places["1"][0], places["/1"][0]), (places["2"][0], places["/2"][0]))


def occurrences(text: str, name: str) -> list[Span]:
    """Exact matches or, if there are none, matches in another letter case."""
    for flags in (re.NOFLAG, re.IGNORECASE):
        if found := [match.span(1) for match in re.finditer(f"(?=({re.escape(name)}))", text, flags)]:
            return found
    raise NotInSentence(name)


def closest_pair(heads: list[Span], tails: list[Span]) -> tuple[Span, Span]:
    """The nearest two that do not overlap, the earliest on a tie. They overlap only if every pair does."""

    def badness(pair: tuple[Span, Span]) -> tuple[bool, int, int]:
        gap = max(pair[0][0], pair[1][0]) - min(pair[0][1], pair[1][1])
        return gap < 0, max(gap, 0), min(pair[0][0], pair[1][0])

    starts, ends = [start for start, _ in tails], [end for _, end in tails]
    near = (
        (head, at) for head in heads for at in (bisect_left(ends, head[0] + 1) - 1, bisect_left(starts, head[1]), 0)
    )
    return min(((head, tails[at]) for head, at in near if 0 <= at < len(tails)), key=badness)


def typed_parts(argument: str) -> Sequence[str] | None:
    """A whole input in one argument: a text with tags, or `text, head, tail` as in a row of a file."""
    if _TAG.search(argument):
        return [argument]
    row = re.fullmatch(r"(.+)[,，]\s*(.+?)\s*[,，]\s*(.+?)\s*", argument)
    return row.groups() if row and row[2] in row[1] and row[3] in row[1] else None
