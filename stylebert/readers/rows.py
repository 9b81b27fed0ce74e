"""What every reader gives: rows, and a line that says how they were read."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

SAMPLE_ROWS = 500  # a file's layout is judged on this many


class Row(NamedTuple):
    where: str  # file:line
    fields: dict[str, Any]  # under the task's column names: text, or lists and objects of text
    problem: str | None = None  # why the row cannot be used
    cells: Mapping[str, Any] = {}  # the whole row as the file has it

    @property
    def is_empty(self) -> bool:
        return self.problem == _EMPTY


class Table(NamedTuple):
    layout: str  # the format, the columns that are used and those that are left out
    rows: Iterator[Row]


class UnusableRow(Exception):
    """Says what is wrong with a row."""


_EMPTY = "the row is empty"


def empty_row(where: str) -> Row:
    return Row(where, {}, _EMPTY)


def without_empty_end(rows: Iterable[Row]) -> Iterator[Row]:
    """Empty rows between others keep their place, so that predictions line up with the file."""
    waiting: list[str] = []
    for row in rows:
        if row.is_empty:
            waiting.append(row.where)
        else:
            yield from map(empty_row, waiting)
            waiting.clear()
            yield row


def text_field(row: Row, column: str) -> str:
    value = row.fields.get(column)
    if not isinstance(value, str):
        raise UnusableRow(f"{column} is {'missing' if value is None else 'not text'}")
    if not value.strip():
        raise UnusableRow(f"{column} is empty")
    return value


def whole_number(value: Any, what: str) -> int:
    try:
        return int(str(value).strip().removesuffix(".0"))
    except ValueError:
        raise UnusableRow(f"{what} is {value!r}, not a whole number") from None


class Number(str):
    """A number as it was typed. It is text like any field, and a number again in an output file."""


def as_text(value: Any) -> Any:
    """Numbers and dates as they would be typed, inside lists and objects too. A missing value is None."""
    if isinstance(value, str) or value is None:
        return value
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_text(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return Number(int(value) if value % 1 == 0 else value) if math.isfinite(value) else None
    return str(value)
