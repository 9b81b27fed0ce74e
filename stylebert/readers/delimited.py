"""CSV and TSV: finding the separator, and splitting rows so that a stray quote swallows none."""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from stylebert.files import MAX_LINE_CHARACTERS

# Text seldom has tabs, and Chinese text nearly always has full-width commas.
SEPARATOR_RANKS = ("\t", ",;|", "，；")
SEPARATORS = "".join(SEPARATOR_RANKS)
MAX_LINES_IN_FIELD = 1000
MAX_CLOSED_VALUES = 10_000
csv.field_size_limit(MAX_LINE_CHARACTERS)

Line = tuple[int, str]


def _parse(lines: Iterable[str], separator: str, spaced: bool = False) -> tuple[list[str], int] | None:
    """One correctly quoted record from the start of `lines`, and how many lines it takes."""
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=spaced)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None


def split_line(line: str, separator: str) -> list[str]:
    parsed = _parse([line], separator, f'{separator} "' in line) if '"' in line else None
    return parsed[0] if parsed else line.removesuffix("\n").split(separator)


def guess_separator(sample: Sequence[Line], width: int | None) -> str:
    """Among the likeliest separators that most lines have, the one that most often gives `width` fields."""
    lines = [line for _, line in sample if line.strip()]

    def agreement(separator: str) -> int:
        widths = Counter(len(split_line(line.rstrip(f"{separator}\n"), separator)) for line in lines)
        return widths[width] if width else max((count for fields, count in widths.items() if fields > 1), default=0)

    for rank in SEPARATOR_RANKS:
        if present := [separator for separator in rank if 2 * sum(separator in line for line in lines) > len(lines)]:
            return max(present, key=agreement)
    return "\t"


class RowSplitter:
    """A quoted field may span lines, unless those lines look like rows themselves."""

    def __init__(self, separator: str, width: int, sample: Sequence[Line]) -> None:
        self.separator, self.width = separator, width
        rows = [line.removesuffix("\n").split(separator) for _, line in sample]
        self.spaced = sum(len(row) > 1 and all(cell[:1] == " " for cell in row[1:]) for row in rows) > len(rows) / 2
        whole = [row for row in rows if len(row) == width and not any('"' in cell for cell in row)]
        # A column of few values, such as the label, tells a row from a line of text that has a comma.
        self.closed_columns = {
            index: {value for value, count in values.items() if value and count > 1}
            for index, values in enumerate(Counter(map(str.strip, column)) for column in zip(*whole))
            if len(values) <= len(whole) / 2
        }

    def _looks_like_row(self, line: str) -> bool:
        cells = split_line(line, self.separator)
        return len(cells) == self.width and all(cells[i].strip() in seen for i, seen in self.closed_columns.items())

    def rows(self, lines: Iterator[Line]) -> Iterator[tuple[int, list[str]]]:
        ahead: deque[Line] = deque()

        def from_here(first: str) -> Iterator[str]:
            yield first
            yield from [line for _, line in ahead]
            for entry in islice(lines, MAX_LINES_IN_FIELD - len(ahead)):
                ahead.append(entry)
                yield entry[1]

        while entry := (ahead.popleft() if ahead else next(lines, None)):
            number, line = entry
            cells = line.removesuffix("\n").split(self.separator)
            if '"' in line and (parsed := _parse(from_here(line), self.separator, self.spaced)):
                quoted, length = parsed
                rest = [text for _, text in islice(ahead, length - 1)]
                swallows = len(cells) == self.width and sum(map(self._looks_like_row, [line, *rest])) > 1
                if not swallows and (len(quoted) == self.width or (not rest and len(cells) != self.width)):
                    cells = quoted
                    for _ in rest:
                        ahead.popleft()
            if '"' not in line and len(cells) == self.width:  # a file sorted by label shows its labels late
                for index, seen in self.closed_columns.items():
                    if len(seen) < MAX_CLOSED_VALUES:
                        seen.add(cells[index].strip())
            yield number, [cell.lstrip(" ") for cell in cells] if self.spaced else cells
