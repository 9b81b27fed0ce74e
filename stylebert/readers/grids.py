"""Rows of cells, from a text file or a sheet: finding the header, and naming each row's fields."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from stylebert.errors import InputError
from stylebert.readers.columns import Schema, describe_columns, listed, plain
from stylebert.readers.delimited import Cells
from stylebert.readers.rows import SAMPLE_ROWS, Row, Table, empty_row, without_empty_end

HEADER_WITHIN = 20  # rows that are not empty
# No one's text or label is one of these, as it may be 内容 or Y.
_SURE_NAMES = {"text", "texta", "textb", "sentence", "sentence1", "label", "labels", "relation", "文本", "句子", "标签"}


def filled(grid: Sequence[Cells]) -> list[Cells]:
    return [entry for entry in grid if any(map(str.strip, entry[1]))]


def width_of(cells: Sequence[str]) -> int:
    """Without the empty cells at the end."""
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def usual_width(grid: Sequence[Cells]) -> int:
    return max(Counter(len(cells) for _, cells in filled(grid)).most_common(1), default=(0,))[0]


def has_sure_name(cells: Sequence[str]) -> bool:
    return any(plain(cell) in _SURE_NAMES for cell in cells)


def find_header(sample: Sequence[Cells], schema: Schema) -> Cells | None:
    """The first row that names the columns, unless the rows above it could be data."""
    rows = filled(sample)
    is_named = bool(schema.renames) and not schema.positions
    for at, (number, cells) in enumerate(rows[:HEADER_WITHIN]):
        if _is_header(cells, [below for _, below in rows[at + 1 :]], schema):
            size = sum(bool(cell.strip()) for cell in cells)
            as_full = [n for n, above in rows[:at] if sum(bool(cell.strip()) for cell in above) >= size]
            set_apart = at and rows[at - 1][0] < number - 1
            may_be_titles = not schema.positions and (size > 1 or set_apart) and len(as_full) <= 5
            return (number, cells) if not as_full or is_named or (may_be_titles and has_sure_name(cells)) else None
    return None


def _is_header(cells: list[str], below: list[list[str]], schema: Schema) -> bool:
    names_all = not schema.lacking(schema.match(cells))
    if not schema.positions or width_of(cells) != len(schema.positions):
        return names_all
    if schema.label in schema.positions:
        label = cells[at := schema.positions.index(schema.label)].strip()
        recurs = any(row != cells and at < len(row) and row[at].strip() == label for row in below)
        if recurs or label.isdecimal() or label in schema.known_labels:
            return False
    named = [schema.column_called(cell) for cell, column in zip(cells, schema.positions) if column]
    return (len(named) > 1 and all(named)) or has_sure_name(cells) or (schema.remembered and names_all)


def _columns_under(where: str, header: list[str], below: list[list[str]], schema: Schema) -> dict[str, int]:
    """A list in --columns is the file's order if it is as long as the header, and else picks columns by name."""
    by_position = {column: at for at, column in enumerate(schema.positions) if column}
    if by_position and width_of(header) == len(schema.positions):
        called = {column: schema.column_called(header[at]) for column, at in by_position.items()}
        if all(other in (None, column) for column, other in called.items()):
            if not schema.remembered or all(called.values()) or schema.lacking(schema.match(header)):
                return by_position
        elif not schema.remembered:
            raise InputError(
                f"{where}: --columns says {','.join(schema.chosen)}, but the header says {listed(header)}. "
                "Leave out --columns to follow the header, or name each column, like --columns text=NAME."
            )
    elif None in schema.positions and not schema.remembered:
        raise InputError(f"{where}: --columns lists {len(schema.positions)} columns, but there are {width_of(header)}.")
    if schema.lacking(found := schema.match(header)):
        raise schema.no_column(where, header)
    schema.refuse_doubt(where, header, below)
    return found


def grid_table(name: str, kind: str, grid: Iterator[Cells], schema: Schema) -> Table:
    sample = list(islice(grid, SAMPLE_ROWS))
    if not (rows := filled(sample)):
        raise InputError(f"{name}: the file is empty.")
    header_line, header = find_header(sample, schema) or (0, [])
    if header:
        found = _columns_under(f"{name}:{header_line}", header, [row for n, row in rows if n > header_line], schema)
        names = [cell.strip() for cell in header]
        above = sum(number < header_line for number, _ in rows)
        kind += f", header on line {header_line}" + f" under {above} line(s) that are not data" * bool(above)
    elif schema.positions:
        if schema.remembered and schema.label not in schema.required and usual_width(rows) < len(schema.positions):
            schema = schema.without_label()
        found = {column: at for at, column in enumerate(schema.positions) if column}
        names, kind = [f"column {at + 1}" for at in range(len(schema.positions))], f"{kind}, no header"
    else:
        number, cells = next(entry for entry in rows if len(entry[1]) == usual_width(rows))
        raise schema.no_column(f"{name}:{number}", cells)
    if lacking := schema.lacking(found):
        raise InputError(f"{name}: --columns {','.join(schema.chosen)} has no {lacking[0]!r}. Add it.")
    if schema.label not in schema.required:
        found.pop(schema.label, None)
    keys = names if header else [column or name for column, name in zip(schema.positions, names)]
    body = (entry for entry in chain(sample, grid) if entry[0] > header_line)
    return Table(f"{kind}; {describe_columns(names, found)}", without_empty_end(_rows(name, body, header, keys, found)))


def _rows(name: str, body: Iterator[Cells], header: list[str], keys: list[str], found: dict[str, int]) -> Iterator[Row]:
    keys = [key if key and key not in keys[:at] else f"column {at + 1}" for at, key in enumerate(keys)]
    needed, width = 1 + max(found.values()), len(keys)
    for number, cells in body:
        where, own = f"{name}:{number}", dict(zip(keys, cells))
        if not any(map(str.strip, cells)):
            # A blank line is a row only where a row can be one, which is in a single column.
            if width == 1 or len(cells) > 1:
                yield empty_row(where)
        elif width > 1 and [cells[0].removeprefix("\ufeff"), *cells[1:]] == header:
            yield Row(where, {}, "the header stands here again", own)
        elif len(cells) < needed or any(map(str.strip, cells[width:])):
            remedy = "; put quotes around text that holds the separator" if len(cells) > width else ""
            yield Row(where, {}, f"{len(cells)} field(s) where {width} are expected{remedy}", own)
        else:
            yield Row(where, {column: cells[at] for column, at in found.items()}, None, own)
