"""Splitting CSV and TSV: a valid file as `csv` splits it, and any other so that a stray quote swallows no rows."""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import Any

from stylebert.files import MAX_LINE_CHARACTERS, read_lines
from stylebert.readers.rows import SAMPLE_ROWS

# Text seldom has tabs, and Chinese text nearly always has full-width commas.
SEPARATOR_RANKS = (("\t", "_!_"), (",", ";", "|"), ("，", "；"))
NO_SEPARATOR = "\uffff"  # a noncharacter, for a file of one column
MAX_LINES_IN_FIELD = 1000  # in a file that is not valid CSV
MAX_CLOSED_VALUES = 10_000

Line = tuple[int, str]
Cells = tuple[int, list[str]]  # a row, and the line on which it starts


def _next_record(reader: Any) -> list[str] | None:
    """`csv`'s limit on a field is one for the whole process, so it is raised for this call alone."""
    before = csv.field_size_limit(MAX_LINE_CHARACTERS)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(before)


@dataclass(frozen=True)
class Dialect:
    separator: str
    spaced: bool = False  # typed as `a, b, c`

    @classmethod
    def of(cls, separator: str, lines: Sequence[str]) -> "Dialect":
        rows = [line.rstrip().split(separator) for line in lines if line.strip()]
        spaced = sum(len(row) > 1 and all(cell[:1] == " " for cell in row[1:]) for row in rows) > len(rows) / 2
        return cls(separator, spaced)

    def _reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.separator, strict=True, skipinitialspace=self.spaced)

    def _unquoted(self, line: str) -> list[str]:
        cells = text.split(self.separator) if (text := line.rstrip("\r\n")) else []
        return [cell.lstrip(" ") for cell in cells] if self.spaced else cells

    def _parse(self, lines: Iterable[str]) -> tuple[list[str], int] | None:
        """One correctly quoted record from the start of `lines`, and how many lines it takes."""
        reader = self._reader(lines)
        try:
            return _next_record(reader) or [], reader.line_num
        except csv.Error:
            return None

    def split(self, line: str) -> list[str]:
        parsed = self._parse([line]) if '"' in line and len(self.separator) == 1 else None
        return parsed[0] if parsed else self._unquoted(line)

    def _records(self, lines: Iterable[str]) -> Iterator[Cells]:
        reader, number = self._reader(lines), 1
        while (cells := _next_record(reader)) is not None:
            yield number, cells
            number = reader.line_num + 1

    def sample(self, lines: Sequence[str]) -> list[Cells]:
        """The rows of a file's first lines, well enough to judge its layout. The last may end inside a quoted field."""
        if len(self.separator) == 1:
            for ending in ([], ['"'] * (len(lines) == SAMPLE_ROWS)):
                with suppress(csv.Error):
                    return list(self._records([*lines, *ending]))
        return list(enumerate(map(self.split, lines), 1))

    def _long_rows(self, path: Path, width: int) -> int | None:
        """How many rows take several lines, or None if a quote is where RFC 4180 allows none."""
        parsed, lines = tee(line for _, line in read_lines(path, newline=""))
        reader, done, long_rows = self._reader(parsed), 0, 0
        try:
            while (cells := _next_record(reader)) is not None:
                length, done = reader.line_num - done, reader.line_num
                typed, long_rows = "".join(islice(lines, length)), long_rows + (length > 1)
                quoted = ('"{}"'.format(cell.replace('"', '""')) for cell in cells if '"' in cell)
                if (length > 1 and len(cells) != width) or ('"' in typed and any(q not in typed for q in quoted)):
                    return None
        except csv.Error:
            return None
        return long_rows

    def rows(self, path: Path, width: int) -> tuple[Iterator[Cells], str]:
        """The rows, and what there is to say of the file's quotes."""
        if len(self.separator) > 1:  # such files quote nothing
            return ((number, self._unquoted(line)) for number, line in read_lines(path)), ""
        if (long_rows := self._long_rows(path, width)) is None:
            return self._rows_despite_stray_quotes(path, width), " with stray quotes, which are kept"
        remark = f" with {long_rows:,} quoted row(s) of several lines" * bool(long_rows)
        return self._records(line for _, line in read_lines(path, newline="")), remark

    def _closed_columns(self, path: Path, width: int) -> dict[int, set[str]]:
        """A column of few values, such as the label, tells a row from a line of text that has a comma."""
        rows = (self._unquoted(line) for _, line in islice(read_lines(path), SAMPLE_ROWS) if '"' not in line)
        whole = [row for row in rows if len(row) == width]
        return {
            index: {value for value, count in values.items() if value and count > 1}
            for index, values in enumerate(Counter(map(str.strip, column)) for column in zip(*whole))
            if len(values) <= len(whole) / 2
        }

    def _rows_despite_stray_quotes(self, path: Path, width: int) -> Iterator[Cells]:
        """A quoted field may span lines, unless those lines look like rows themselves."""
        lines, closed = read_lines(path), self._closed_columns(path, width)
        ahead: deque[Line] = deque()

        def looks_like_row(line: str) -> bool:
            cells = self.split(line)
            return len(cells) == width and all(cells[index].strip() in seen for index, seen in closed.items())

        def from_here(first: str) -> Iterator[str]:
            yield first
            yield from [line for _, line in ahead]
            for entry in islice(lines, MAX_LINES_IN_FIELD - len(ahead)):
                ahead.append(entry)
                yield entry[1]

        while entry := (ahead.popleft() if ahead else next(lines, None)):
            number, line = entry
            cells = self._unquoted(line)
            if '"' in line and (parsed := self._parse(from_here(line))):
                quoted, length = parsed
                rest = [text for _, text in islice(ahead, length - 1)]
                swallows = len(cells) == width and sum(map(looks_like_row, [line, *rest])) > 1
                if not swallows and (len(quoted) == width or (not rest and len(cells) != width)):
                    cells = quoted
                    for _ in rest:
                        ahead.popleft()
            if '"' not in line and len(cells) == width:  # a file sorted by label shows its labels late
                for index, seen in closed.items():
                    if len(seen) < MAX_CLOSED_VALUES:
                        seen.add(cells[index].strip())
            yield number, cells
