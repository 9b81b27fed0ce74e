"""Text files that are not JSON: a table with some separator, fastText's layout, or a text on each line."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from stylebert.errors import InputError
from stylebert.files import format_suffix, read_lines
from stylebert.readers.columns import Schema
from stylebert.readers.delimited import NO_SEPARATOR, SEPARATOR_RANKS, Cells, Dialect
from stylebert.readers.grids import filled, find_header, grid_table, has_sure_name, usual_width, width_of
from stylebert.readers.rows import SAMPLE_ROWS, Row, Table, empty_row, without_empty_end

DELIMITED = (".csv", ".tsv")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__([^\s,，]+)\s*,?")


def text_table(path: Path, schema: Schema) -> Table:
    lines = [line for _, line in islice(read_lines(path), SAMPLE_ROWS)]
    first = next((line for line in lines if line.strip()), "")
    if _FASTTEXT_LABEL.search(first) and not schema.separator and set(schema.required) <= {"text", "label"}:
        return Table("fastText lines; using text, label", _fasttext_rows(path))
    # Prediction also takes a file that is only texts, in which a comma or a quote is part of the text.
    may_be_texts = schema.needed == [schema.text] and format_suffix(path) not in DELIMITED
    dialect, header = _with_header(lines, schema) or (_without_header(path, lines, schema), None)
    if may_be_texts and (header or not schema.positions):
        dialect = dialect if _is_table(path, dialect, header, lines, schema) else Dialect(NO_SEPARATOR)
    if dialect.separator == NO_SEPARATOR:
        if may_be_texts and (schema.remembered or schema.positions or not schema.chosen):
            has_header = has_sure_name([first])
            layout = "a text on each line" + ", under a header" * has_header
            rows = text_lines(path, after=lines.index(first) + 1 if has_header else 0)
            return Table(layout, without_empty_end(rows))
        schema = schema.without_label() if schema.remembered and schema.positions else schema
    width = len(header[1]) if header else usual_width(dialect.sample(lines))
    grid, quotes = dialect.rows(path, width)
    kind = {NO_SEPARATOR: "one column", "\t": "tab-separated"}.get(dialect.separator)
    kind = (kind or f"separated by {dialect.separator!r}") + quotes
    return grid_table(str(path), kind, grid, schema)


def text_lines(path: Path, after: int = 0) -> Iterator[Row]:
    for number, line in islice(read_lines(path), after, None):
        where, fields = f"{path}:{number}", {"text": line.removesuffix("\n")}
        yield Row(where, fields, None, fields) if line.strip() else empty_row(where)


def _fasttext_rows(path: Path) -> Iterator[Row]:
    for number, line in read_lines(path):
        if line.strip():
            fields = {"text": _FASTTEXT_LABEL.sub("", line).strip(), "label": _FASTTEXT_LABEL.findall(line) or None}
            yield Row(f"{path}:{number}", fields, None, fields)


def _ranks(schema: Schema) -> Sequence[Sequence[str]]:
    if schema.separator:
        return [[schema.separator], *(SEPARATOR_RANKS if schema.remembered else ())]
    return SEPARATOR_RANKS


def _with_header(lines: list[str], schema: Schema) -> tuple[Dialect, Cells] | None:
    """The separator under which a header names the most columns."""
    found = []
    for separator in (separator for rank in _ranks(schema) for separator in rank):
        dialect = Dialect.of(separator, lines)
        if header := find_header(dialect.sample(lines), schema):
            found.append((len(schema.match(header[1])), len(header[1]), dialect, header))
    if not found:
        return None
    *_, dialect, header = max(found, key=lambda entry: entry[:2])
    return dialect if len(header[1]) > 1 else Dialect(NO_SEPARATOR), header


def _without_header(path: Path, lines: list[str], schema: Schema) -> Dialect:
    """Among the likeliest separators that most lines have, the one that most often gives the listed columns."""
    width = len(schema.positions)
    if width == 1:
        return Dialect(NO_SEPARATOR)

    def agreement(dialect: Dialect) -> float:
        rows = filled(dialect.sample(lines))
        return sum(width_of(cells) <= width <= len(cells) for _, cells in rows) / max(len(rows), 1)

    def splits_most(dialect: Dialect) -> bool:
        rows = filled(dialect.sample(lines))
        return 2 * sum(len(cells) > 1 for _, cells in rows) > len(rows)

    for rank in _ranks(schema):
        dialects = (Dialect.of(separator, lines) for separator in rank)
        if present := [dialect for dialect in dialects if splits_most(dialect)]:
            dialect = max(present, key=agreement)
            if dialect.separator in SEPARATOR_RANKS[-1] and not schema.separator and agreement(dialect) < 0.9:
                break
            if schema.remembered and schema.needed == [schema.text] and width:
                return _as_in_training(path, dialect, lines, schema)
            return dialect
    if len(schema.needed) > 1 and width and any(map(str.strip, lines)):
        raise InputError(f"{path}: found no separator that gives {width} columns. Name it with --separator.")
    return Dialect(NO_SEPARATOR)


def _as_in_training(path: Path, dialect: Dialect, lines: list[str], schema: Schema) -> Dialect:
    """A file to predict on may have the training file's columns, or hold only texts that happen to have a comma."""
    rows, positions = [cells for _, cells in filled(dialect.sample(lines))], schema.positions
    whole = [cells for cells in rows if width_of(cells) <= len(positions) <= len(cells)]
    is_sure = dialect.separator in (*SEPARATOR_RANKS[0], schema.separator)
    if schema.label in positions and 2 * len(whole) > len(rows):
        texts, labels = ([row[positions.index(name)].strip() for row in whole] for name in (schema.text, schema.label))
        if 2 * sum(label in schema.known_labels for label in labels) > len(rows):
            return dialect
        if is_sure and len("".join(labels)) >= len("".join(texts)):
            raise InputError(
                f"{path}: the columns do not look like those of training ({','.join(schema.chosen)}). "
                "List them with --columns, like --columns _,text."
            )
    return dialect if is_sure or format_suffix(path) in DELIMITED else Dialect(NO_SEPARATOR)


def _is_table(path: Path, dialect: Dialect, header: Cells | None, lines: list[str], schema: Schema) -> bool:
    """Whether a file that could be a text on each line is a table."""
    if schema.separator == dialect.separator or (schema.renames and not schema.positions and header):
        return True
    if not header:
        return dialect.separator in SEPARATOR_RANKS[0]
    if dialect.separator in SEPARATOR_RANKS[0] or has_sure_name(header[1]):
        return True
    rows = filled(dialect.sample(lines))
    is_even = len(header[1]) > 1 and all(len(cells) == len(header[1]) for _, cells in rows)
    if not is_even or (schema.positions and not schema.remembered):
        return False
    if all(cell.isascii() or schema.column_called(cell) for cell in header[1]):
        return True
    name = header[1][schema.match(header[1])[schema.text]]
    raise InputError(
        f"{path}:{header[0]}: this line could be a header or a text. "
        f"For a table, give --columns text={name}; for a text on each line, --columns text."
    )
