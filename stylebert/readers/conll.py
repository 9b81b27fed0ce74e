"""CoNLL files: a token and its tag on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any

from stylebert.errors import InputError
from stylebert.files import read_lines
from stylebert.readers.columns import Schema, describe_columns
from stylebert.readers.delimited import Dialect
from stylebert.readers.entities import parse_tag
from stylebert.readers.grids import HEADER_WITHIN
from stylebert.readers.rows import Row, Table

LINES_TO_JUDGE = 5000
LONGEST_WORD = 6  # in a sentence of one token, a longer token is a whole text


@dataclass
class _Layout:
    dialect: Dialect | None  # None for spaces
    width: int = 2
    token_at: int = 0
    tag_at: int = -1
    first_line: int = 1  # the lines above it are a header or titles
    has_word_places: bool = False  # as in Weibo NER, where 科0 is the first character of a word

    def cells(self, line: str) -> list[str]:
        """The token may be a space, or the separator itself."""
        if not self.dialect or self.dialect.separator not in line:
            cells = line.split()
            return [" ", *cells] if len(cells) == self.width - 1 and line[0].isspace() else cells
        cells = self.dialect.split(line.rstrip().rstrip(self.dialect.separator))
        cells = [self.dialect.separator, *cells[2:]] if cells[:2] == ["", ""] else cells
        return [cell.strip() or " " for cell in cells]

    def is_blank(self, line: str) -> bool:
        return not "".join(self.cells(line)).strip()

    def pair(self, line: str) -> tuple[str, str] | None:
        cells = self.cells(line)
        if len(cells) < 2 or max(self.token_at, self.tag_at) >= len(cells) or not parse_tag(cells[self.tag_at]):
            return None
        token = cells[self.token_at]
        return token[0] + token[1:].rstrip("0123456789") if self.has_word_places else token, cells[self.tag_at]


def _is_remark(line: str) -> bool:
    return bool(re.match(r"-DOCSTART-|# \S+ = ", line))


def _most(flags: Iterable[Any]) -> bool:
    counts = Counter(map(bool, flags))
    return counts[True] > 0.7 * counts.total()


def conll_table(path: Path, schema: Schema) -> Table | None:
    """None if the file is not of this kind."""
    sample = [
        (n, line) for n, line in islice(read_lines(path), LINES_TO_JUDGE) if line.strip() and not _is_remark(line)
    ]
    separators = filter(None, (schema.separator, "\t", ",", ";"))
    separator = next((mark for mark in separators if _most(mark in line for _, line in sample)), " ")
    layout = _Layout(None if separator == " " else Dialect(separator))
    sample = [entry for entry in sample if not layout.is_blank(entry[1])]
    if not sample or not (names := _find_columns(path, layout, sample, schema)):
        return None
    found = [layout.pair(line) for number, line in sample if number >= layout.first_line]
    pairs = list(filter(None, found))
    # Texts that end in a size, such as M or L, are no tagged file.
    is_sure = any(len(tag) > 1 for _, tag in pairs) or _most(len(token) == 1 for token, _ in pairs)
    if not _most(found) or not (is_sure or (schema.label in schema.required and any(tag == "O" for _, tag in pairs))):
        return None
    layout.has_word_places = all(re.fullmatch(r".+\d", token) for token, _ in pairs)
    sentences = [row.fields["text"] for row in islice(_rows(path, layout), 100) if not row.problem]
    if all(len(tokens) == 1 for tokens in sentences) and any(len(tokens[0]) > LONGEST_WORD for tokens in sentences):
        raise InputError(
            f"{path}:{layout.first_line}: every sentence is one token, so the entities' places are lost. Label "
            "Studio's CoNLL export does this to Chinese. Export as JSON, or put one character on each line."
        )
    columns = describe_columns(names, {"text": layout.token_at, "label": layout.tag_at % len(names)})
    digits = ", without the digit after each character" * layout.has_word_places
    start = f", from line {layout.first_line} on" * (layout.first_line > sample[0][0])
    return Table(f"a token on each line{digits}{start}; {columns}", _rows(path, layout))


def _find_columns(path: Path, layout: _Layout, sample: list[tuple[int, str]], schema: Schema) -> list[str] | None:
    """Fills in the layout, and returns the names of the columns."""
    layout.width = width = Counter(len(layout.cells(line)) for _, line in sample).most_common(1)[0][0]
    grid = [(number, layout.cells(line)) for number, line in sample]
    start = next((at for at, (_, cells) in enumerate(grid[:HEADER_WITHIN]) if any(map(parse_tag, cells))), None)
    if start is None or width < 2 or not _most(len(cells) == width for _, cells in grid[start:]):
        return None
    layout.first_line, columns = grid[start][0], list(zip(*(c for _, c in grid[start:] if len(c) == width)))
    if not (tagged := [at for at, column in enumerate(columns) if _most(map(parse_tag, column))]):
        return None
    header = grid[start - 1][1] if start and len(grid[start - 1][1]) == width else []
    if len(schema.positions) == width:
        found = {column: at for at, column in enumerate(schema.positions) if column}
    else:
        found = schema.match(header)
        if not schema.remembered and schema.renames.keys() - found.keys():
            if len(schema.positions) > 1:
                raise InputError(f"{path}: --columns lists {len(schema.positions)} columns, but there are {width}.")
            return None
    tag_at = found.get("label", tagged[-1])
    others = [at for at in range(width) if at != tag_at]
    numbers = columns[others[0]]
    counts_up = all(map(str.isdecimal, numbers)) and any(int(b) == int(a) + 1 for a, b in pairwise(numbers))
    layout.token_at = found.get("text", others[len(others) > 1 and counts_up])
    layout.tag_at = -1 if tag_at == width - 1 else tag_at
    return header or [f"column {at + 1}" for at in range(width)]


def _rows(path: Path, layout: _Layout) -> Iterator[Row]:
    body = (entry for entry in islice(read_lines(path), layout.first_line - 1, None) if not _is_remark(entry[1]))
    for is_blank, group in groupby(body, key=lambda entry: layout.is_blank(entry[1])):
        if is_blank:
            continue
        numbers, pairs = zip(*((number, layout.pair(line)) for number, line in group))
        if None in pairs:
            problem = "expected a token and a tag like O or B-PER, so this sentence is left out"
            yield Row(f"{path}:{numbers[pairs.index(None)]}", {}, problem)
        else:
            tokens, tags = zip(*pairs)
            yield Row(f"{path}:{numbers[0]}", {"text": list(tokens), "label": list(tags)})
