"""The one reader of users' tables: CSV, TSV, JSON, JSON lines, spreadsheets, Parquet and hub data sets."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import MAX_LINE_CHARACTERS, format_suffix, looks_like_hub_name, read_lines
from stylebert.readers.columns import Schema, plain
from stylebert.readers.delimited import SEPARATORS, Line, RowSplitter, guess_separator, split_line

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", *SPREADSHEETS)
MAX_JSON_CHARACTERS = 1_000_000_000
SAMPLE_LINES = 500
HEADER_WITHIN = 20
# Numbers stay as they were typed.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False).decode


class Row(NamedTuple):
    where: str  # file:line
    fields: dict[str, Any]  # text, or lists and objects of text
    problem: str | None = None  # why the row cannot be used


def is_hub_data_set(source: str) -> bool:
    name = source.split(":")[0]
    suffix = format_suffix(Path(name))
    return not Path(source).exists() and looks_like_hub_name(name) and suffix not in (*TABLE_SUFFIXES, ".txt")


def is_json(path: Path) -> bool:
    """By its name or, as WikiExtractor's files have none, by its first line."""
    if format_suffix(path) in (".json", ".jsonl", ".ndjson"):
        return True
    first = next((line for _, line in read_lines(path, MAX_JSON_CHARACTERS) if line.strip()), "").strip()
    return first.startswith(('{"', '[{"', '{ "')) and first.endswith(("}", "]"))


def is_table(source: str) -> bool:
    return is_hub_data_set(source) or format_suffix(Path(source)) in TABLE_SUFFIXES or is_json(Path(source))


def read_table(source: str, schema: Schema) -> Iterator[Row]:
    """Every row, in order, with its fields under the schema's names."""
    try:
        rows = _rows(source, schema)
        return chain(list(islice(rows, 1)), rows)
    except InputError:
        if schema.chosen or not schema.remembered:
            raise
        return _rows(source, dataclasses.replace(schema, chosen=schema.remembered))


def _rows(source: str, schema: Schema) -> Iterator[Row]:
    path = Path(source)
    if is_hub_data_set(source):
        return named_rows(_hub_objects(source), schema)
    if not path.is_file():
        raise InputError(f"{source}: no such file. Check the path.")
    if format_suffix(path) == ".parquet":
        return named_rows(_parquet_objects(path), schema)
    if format_suffix(path) in SPREADSHEETS:
        return _spreadsheet_rows(path, schema)
    return named_rows(json_objects(path), schema) if is_json(path) else _delimited_rows(path, schema)


def as_text(value: Any) -> Any:
    if isinstance(value, str) or value is None:
        return value
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_text(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def named_rows(objects: Iterable[Row], schema: Schema) -> Iterator[Row]:
    positions_of = lru_cache(maxsize=256)(schema.match)
    objects = iter(objects)
    head = list(islice(objects, HEADER_WITHIN))
    readable = [row for row in head if not row.problem]
    if readable and all(schema.lacking(positions_of(tuple(row.fields))) for row in readable):
        raise _no_column(readable[0].where, schema, list(readable[0].fields))
    for row in chain(head, objects):
        values = list(row.fields.values())
        fields = {column: as_text(values[at]) for column, at in positions_of(tuple(row.fields)).items()}
        yield Row(row.where, fields, row.problem)


def _no_column(where: str, schema: Schema, header: Sequence[str]) -> InputError:
    column = schema.lacking(schema.match(header))[0]
    shown = ", ".join(str(name)[:20] for name in header[:12])
    if list(schema.names) == ["text"]:
        return InputError(f"{where}: no text field among: {shown}. Name it with --text-field.")
    return InputError(
        f"{where}: no {column!r} column among: {shown}. Name it with --columns {column}=NAME or, "
        f"if the file has no header, list its columns in order, like --columns {','.join(schema.required)}."
    )


def _object_row(where: str, value: Any) -> Row:
    if isinstance(value, str):
        return Row(where, {"text": value})
    return Row(where, value) if isinstance(value, dict) else Row(where, {}, "not a JSON object")


def json_objects(path: Path) -> Iterator[Row]:
    """JSON lines, or one JSON document that holds a list of objects."""
    by_line = format_suffix(path) in (".jsonl", ".ndjson")
    limit = MAX_LINE_CHARACTERS if by_line else MAX_JSON_CHARACTERS
    lines = (entry for entry in read_lines(path, limit) if entry[1].strip())
    head = list(islice(lines, 2))
    first = head[0][1].strip() if head else "{}"
    is_object = first.startswith("{") and first.endswith("}")
    if first.startswith("[") or (head and not by_line and (len(head) == 1 or not is_object)):
        yield from _json_document(path)
        return
    for number, line in chain(head, lines):
        try:
            yield _object_row(f"{path}:{number}", _decode(line.strip().removesuffix(",")))
        except (ValueError, RecursionError) as error:
            yield Row(f"{path}:{number}", {}, f"not valid JSON ({getattr(error, 'msg', 'nested too deeply')})")


def _json_document(path: Path) -> Iterator[Row]:
    if path.stat().st_size > MAX_JSON_CHARACTERS:
        raise InputError(f"{path}: one JSON document is limited to 1 GB. Save it as JSON lines.")
    try:
        content = _decode("".join(line for _, line in read_lines(path, MAX_JSON_CHARACTERS)))
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        where, why = getattr(error, "lineno", 1), getattr(error, "msg", "nested too deeply")
        raise InputError(f"{path}:{where}: not valid JSON ({why}). Correct it there.") from None
    if isinstance(content, dict):
        lists = [
            value for key, value in content.items() if plain(key) in ("data", "rows", "records", "examples", "items")
        ]
        content = lists[0] if lists and isinstance(lists[0], list) else [content]
    for number, value in enumerate(content if isinstance(content, list) else [content], 1):
        yield _object_row(f"{path}:item {number}", value)


def _parquet_objects(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path, pre_buffer=False).iter_batches(batch_size=512)
        for number, fields in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
            yield Row(f"{path}:row {number}", fields)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path}: not a readable Parquet file ({error}). Copy or save it again.") from None


def _hub_objects(source: str) -> Iterator[Row]:
    """`name`, `name:split` or `name:config:split`."""
    import datasets

    name, *options = source.split(":")
    split = options.pop() if options else "train"
    try:
        data = datasets.load_dataset(name, *options, split=split, streaming=True)
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{source}: no such file, and not a hub data set that can be read ({reason})") from None
    # Class indices become the names that the data set gives them.
    features = {key: getattr(feature, "feature", feature) for key, feature in (data.features or {}).items()}
    classes = {key: feature.names for key, feature in features.items() if isinstance(feature, datasets.ClassLabel)}
    for number, fields in enumerate(data, 1):
        for key, names in classes.items():
            named = dict(enumerate(names)).get
            fields[key] = [named(i) for i in fields[key]] if isinstance(fields[key], list) else named(fields[key])
        yield Row(f"{source}:row {number}", fields)


def _spreadsheet_rows(path: Path, schema: Schema) -> Iterator[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        loaded = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        sheets = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in loaded}
    except CalamineError as error:
        raise InputError(f"{path}: not a readable spreadsheet ({error}). Save it again.") from None
    grids = {name: list(enumerate(as_text(rows), 1)) for name, rows in sheets.items() if rows}
    with_header = [name for name, grid in grids.items() if _find_header(grid, schema)]
    if len(with_header or grids) > 1:
        raise InputError(f"{path}: several sheets hold data ({', '.join(with_header or grids)}). Keep one in the file.")
    grid = grids[(with_header or list(grids))[0]] if grids else []
    return _grid_rows(path, grid[:SAMPLE_LINES], grid, schema)


def _find_header(grid: Sequence[tuple[int, list[str]]], schema: Schema) -> tuple[int, list[str]] | None:
    filled = (entry for entry in grid if any(cell.strip() for cell in entry[1]))
    return next((entry for entry in islice(filled, HEADER_WITHIN) if not schema.lacking(schema.match(entry[1]))), None)


def _delimited_rows(path: Path, schema: Schema) -> Iterator[Row]:
    lines = read_lines(path)
    sample: list[Line] = list(islice(lines, SAMPLE_LINES))
    grids = {separator: [(n, split_line(line, separator)) for n, line in sample] for separator in SEPARATORS}
    headers = {separator: header for separator, grid in grids.items() if (header := _find_header(grid, schema))}
    if headers:
        separator = max(headers, key=lambda s: len(schema.match(headers[s][1])))
        width = len(headers[separator][1])
        if width == 1:  # Separators in a lone column are part of the text.
            separator = "\0"
    else:
        width = len(schema.by_position() or ())
        separator = "\0" if width == 1 else guess_separator(sample, width)
    rows = RowSplitter(separator, width, sample).rows(chain(sample, lines))
    head = list(islice(rows, SAMPLE_LINES))
    return _grid_rows(path, head, chain(head, rows), schema)


def _grid_rows(
    path: Path, head: Sequence[tuple[int, list[str]]], grid: Iterable[tuple[int, list[str]]], schema: Schema
) -> Iterator[Row]:
    filled = [entry for entry in head if any(cell.strip() for cell in entry[1])]
    if not filled:
        raise InputError(f"{path}: the file is empty.")
    if found := _find_header(head, schema):
        (header_line, header), positions = found, schema.match(found[1])
    elif columns := schema.by_position():
        positions = {column: at for at, column in enumerate(columns) if column}
        if lacking := schema.lacking(positions):
            raise InputError(f"--columns must include {lacking[0]!r} for {path}.")
        header_line, header = filled[0] if schema.match(filled[0][1]) and len(filled[0][1]) == len(columns) else (0, [])
        header = header or [column or "" for column in columns]
    else:
        usual = Counter(len(cells) for _, cells in filled).most_common(1)[0][0]
        number, cells = next(entry for entry in filled if len(entry[1]) == usual)
        raise _no_column(f"{path}:{number}", schema, cells)

    if above := [number for number, _ in filled if number < header_line]:
        log.info(f"{path}: the header is on line {header_line}; {len(above)} line(s) above it are not data.")
    needed = 1 + max(positions.values())
    for number, cells in grid:
        if number <= header_line or not any(cell.strip() for cell in cells) or (header_line and cells == header):
            continue
        if len(cells) < needed or any(cell.strip() for cell in cells[len(header) :]):
            remedy = "; put quotes around text that holds the separator" if len(cells) > len(header) else ""
            yield Row(f"{path}:{number}", {}, f"{len(cells)} field(s) where {len(header)} are expected{remedy}")
        else:
            yield Row(f"{path}:{number}", {column: cells[at] for column, at in positions.items()})
