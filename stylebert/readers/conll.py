"""CoNLL files: a token and its tag on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from pathlib import Path

from stylebert.errors import InputError
from stylebert.files import read_lines
from stylebert.readers.columns import Schema, describe_columns
from stylebert.readers.entities import parse_tag
from stylebert.readers.rows import Row, Table

LINES_TO_JUDGE = 5000
LONGEST_WORD = 6  # in a sentence of one token, a longer token is a whole text


@dataclass
class _Layout:
    separator: str | None  # None for spaces
    width: int
    token_at: int = 0
    tag_at: int = -1
    header_line: int = 0
    has_word_places: bool = False  # as in Weibo NER, where 科0 is the first character of a word

    def cells(self, line: str) -> list[str]:
        line = line.removesuffix("\n")
        if self.separator == ",":  # the token may be a comma itself
            return [cell.strip() or " " for cell in re.sub(r'^"(,|"")"', lambda m: m[1][0], line).rsplit(",", 1)]
        if self.separator and self.separator in line:
            return [cell.strip() or " " for cell in line.rstrip().split(self.separator)]
        cells = line.split()
        return [" ", *cells] if len(cells) == self.width - 1 and line[0].isspace() else cells

    def pair(self, line: str) -> tuple[str, str] | None:
        cells = self.cells(line)
        if len(cells) < 2 or max(self.token_at, self.tag_at) >= len(cells) or not parse_tag(cells[self.tag_at]):
            return None
        token = cells[self.token_at]
        return token[0] + token[1:].rstrip("0123456789") if self.has_word_places else token, cells[self.tag_at]


def _is_content(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("-DOCSTART-") and not re.match(r"# \S+ = ", line)


def conll_table(path: Path, schema: Schema) -> Table | None:
    """None if the file is not of this kind."""
    sample = [entry for entry in islice(read_lines(path), LINES_TO_JUDGE) if _is_content(entry[1])]
    if not sample or not (found := _find_layout(path, sample, schema)):
        return None
    layout, names = found
    pairs = [pair for number, line in sample if number != layout.header_line and (pair := layout.pair(line))]
    if len(pairs) <= 0.7 * (len(sample) - bool(layout.header_line)):
        return None
    # Texts that end in a size, such as M or L, are no tagged file.
    is_sure = any(len(tag) > 1 for _, tag in pairs) or 2 * sum(len(token) == 1 for token, _ in pairs) > len(pairs)
    if not is_sure and (schema.label not in schema.required or all(tag != "O" for _, tag in pairs)):
        return None
    layout.has_word_places = all(re.fullmatch(r".+\d", token) for token, _ in pairs)
    sentences = [row.fields["text"] for row in islice(_rows(path, layout), 100) if not row.problem]
    if sentences and all(len(tokens) == 1 for tokens in sentences) and any(len(t[0]) > LONGEST_WORD for t in sentences):
        raise InputError(
            f"{path}:{sample[0][0]}: every sentence is one token, so the entities' places are lost. Label Studio's "
            "CoNLL export does this to Chinese. Export as JSON, or put one character on each line."
        )
    columns = describe_columns(names, {"text": layout.token_at, "label": layout.tag_at % len(names)})
    digits = ", without the digit after each character" * layout.has_word_places
    header = f", header on line {layout.header_line}" * bool(layout.header_line)
    return Table(f"a token on each line{digits}{header}; {columns}", _rows(path, layout))


def _find_layout(path: Path, sample: list[tuple[int, str]], schema: Schema) -> tuple[_Layout, list[str]] | None:
    lines = [line for _, line in sample]

    def most(pattern: str) -> bool:
        return 2 * sum(bool(re.match(pattern, line)) for line in lines) > len(lines)

    separator = schema.separator if schema.separator and most(f".*{re.escape(schema.separator)}") else None
    separator = separator or ("\t" if most(r".*\t") else "," if most(r"\S+,\s?[\w.-]+\s|\S+,\s?[\w.-]+$") else None)
    layout = _Layout(separator.strip(" ") or None if separator else None, 2)
    ((layout.width, agreeing),) = Counter(len(layout.cells(line)) for line in lines).most_common(1)
    if layout.width < 2 or agreeing <= 0.7 * len(lines):
        return None
    rows = [cells for cells in map(layout.cells, lines) if len(cells) == layout.width]
    names, first = [f"column {at + 1}" for at in range(layout.width)], layout.cells(lines[0])
    if len(first) == layout.width and not any(map(parse_tag, first[1:])):
        layout.header_line, names, rows = sample[0][0], first, rows[1:]
    if len(schema.positions) == layout.width:
        found = {column: at for at, column in enumerate(schema.positions) if column}
    elif schema.positions and not schema.remembered:
        if len(schema.positions) > 1 and all(parse_tag(cells[-1]) for cells in rows):
            raise InputError(f"{path}: --columns lists {len(schema.positions)} columns, but there are {layout.width}.")
        return None
    else:
        found = schema.match(names) if layout.header_line else {}
        if not schema.positions and not schema.remembered and schema.renames.keys() - found.keys():
            return None
    numbers = [cells[0] for cells in rows]
    counts_up = all(map(str.isdecimal, numbers)) and any(int(b) == int(a) + 1 for a, b in pairwise(numbers))
    layout.token_at, layout.tag_at = found.get("text", int(layout.width > 2 and counts_up)), found.get("label", -1)
    return layout, names


def _rows(path: Path, layout: _Layout) -> Iterator[Row]:
    for _, group in groupby(read_lines(path), key=lambda entry: bool(entry[1].strip(" \t\n,"))):
        lines = [entry for entry in group if _is_content(entry[1].strip(",\n")) and entry[0] != layout.header_line]
        pairs = [layout.pair(line) for _, line in lines]
        if None in pairs:
            problem = "expected a token and a tag like O or B-PER, so this sentence is left out"
            yield Row(f"{path}:{lines[pairs.index(None)][0]}", {}, problem)
        elif pairs:
            tokens, tags = zip(*filter(None, pairs))
            yield Row(f"{path}:{lines[0][0]}", {"text": list(tokens), "label": list(tags)})
