"""Pairs of wrong and right texts, or raw text that stands for right ones."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from stylebert.errors import InputError
from stylebert.files import read_lines, source_name
from stylebert.readers.columns import TEXT_NAMES, NoColumn, Schema, han_count
from stylebert.readers.documents import read_documents
from stylebert.readers.rows import Row, Table
from stylebert.readers.tables import Source, is_table, is_text_file, open_table
from stylebert.text.pieces import pieces_of

JUDGED_ROWS = 50
RAW_PIECE = 80  # characters


def pair_table(source: Source, schema: Schema) -> Table:
    """With no header, the last two columns between tabs are the wrong and the right text."""
    try:
        return open_table(source, schema)
    except NoColumn:
        if schema.chosen or not is_text_file(source):
            raise
        rows = [line.split("\t") for line in _first_lines(source)]
        if not _mostly(pairs := [row for row in rows if len(row) > 1 and _are_near(*row[-2:])], rows):
            raise
        return open_table(source, replace(schema, chosen=[*["_"] * (len(pairs[0]) - 2), *schema.names]))


def pairs_or_raw_text(source: Source, schema: Schema, text_field: str | None, unit: str) -> Table:
    """Raw text gives a row for each piece, with a `raw` field. What looks like pairs is never taken for it."""
    is_folder = isinstance(source, str) and Path(source).is_dir()
    one_column = schema.renames.get("text") if len(schema.chosen) == 1 and not schema.positions else None
    if not (is_folder or text_field or unit != "auto"):
        try:
            return pair_table(source, schema)
        except InputError:
            if (len(schema.chosen) > 1 and not schema.remembered) or not _is_raw(source, schema, one_column):
                raise
    documents = read_documents([source], text_field or one_column, unit)
    rows = list(_pieces(documents, source_name(source)))
    return Table(f"no right texts beside wrong ones, so typos are drawn on its {len(rows):,} pieces", iter(rows))


def _pieces(documents: Iterable[str], name: str) -> Iterator[Row]:
    for number, document in enumerate(documents, 1):
        for piece in (document[part] for part in pieces_of(document, RAW_PIECE)):
            if han_count([piece]) > 1:
                yield Row(f"{name}:text {number}", {"text": piece, "corrected": piece, "raw": True})


def _first_lines(source: str) -> list[str]:
    lines = (line.rstrip("\n") for _, line in read_lines(Path(source)) if line.strip())
    return list(islice(lines, JUDGED_ROWS))


def _mostly(some: list, rows: list) -> bool:
    return 2 * len(some) > len(rows)


def _are_near(one: str, other: str) -> bool:
    return 3 * sum(map(str.__eq__, one, other)) > len(other)


def _holds_a_pair(line: str) -> bool:
    """Whether a text is followed by nearly the same, whatever separates them."""
    han = "".join(character for character in line[:2000] if han_count([character]))
    half = len(han) // 2
    return half > 1 and (_are_near(han[:half], han[-half:]) or _are_near(han[:half], han[half:]))


def _is_raw(source: Source, schema: Schema, column: str | None) -> bool:
    if not is_table(source):
        lines = _first_lines(source)
        return bool(lines) and not _mostly(list(filter(_holds_a_pair, lines)), lines)
    try:
        texts = Schema({"text": TEXT_NAMES}, ["text"], [f"text={column}"] * bool(column), schema.separator)
        rows = [row for row in islice(open_table(source, texts).rows, JUDGED_ROWS) if not row.problem]
    except InputError:
        return False

    def has_twin(row: Row) -> bool:
        text = str(row.fields.get("text"))
        return sum(_are_near(text, cell) for cell in row.cells.values() if isinstance(cell, str)) > 1

    return not _mostly(list(filter(has_twin, rows)), rows)
