"""Rows that name their own fields: JSON, Parquet, hub data sets and Python's objects."""

import ast
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from stylebert.errors import InputError
from stylebert.files import MAX_LINE_CHARACTERS, format_suffix, read_lines
from stylebert.readers.columns import Schema, describe_columns, plain
from stylebert.readers.label_studio import flattened
from stylebert.readers.rows import SAMPLE_ROWS, Number, Row, Table, as_text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_JSON_CHARACTERS = 1_000_000_000
# Numbers stay as they were typed. pandas writes NaN for a missing value.
decode_json = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None, strict=False).decode


def object_table(kind: str, objects: Iterable[Row], schema: Schema) -> Table:
    """The commonest set of keys counts as the header."""
    objects = map(flattened, objects)
    sample = list(islice(objects, SAMPLE_ROWS))
    readable = [row for row in sample if not row.problem]
    shapes = [keys for keys, _ in Counter(tuple(row.fields) for row in readable).most_common()]
    complete = [keys for keys in shapes if not schema.lacking(schema.match(keys))]
    if shapes and not complete:
        raise schema.no_column(readable[0].where, list(readable[0].fields))
    unused: set[str] = set()
    if complete:
        header, found = complete[0], schema.match(complete[0])
        alike = [row for row in readable if tuple(row.fields) == header]
        schema.refuse_doubt(alike[0].where, header, [as_text(list(row.fields.values())) for row in alike])
        unused = {key for at, key in enumerate(header) if at not in found.values()}
        used = {column: at for column, at in found.items() if column != schema.label or column in schema.required}
        kind += f"; {describe_columns(header, used)}"
    return Table(kind, named_rows(chain(sample, objects), schema, unused))


def named_rows(objects: Iterable[Row], schema: Schema, unused: set[str] | None = None) -> Iterator[Row]:
    """A key that is `unused` does not stand in for one that a row lacks."""

    @lru_cache(maxsize=256)
    def keys_of(keys: tuple[str, ...]) -> dict[str, str]:
        free = [key for key in keys if key not in (unused or ())]
        return {column: free[at] for column, at in schema.match(free).items()}

    for row in objects:
        fields = {column: as_text(row.fields[key]) for column, key in keys_of(tuple(row.fields)).items()}
        yield Row(row.where, fields, row.problem, row.cells or row.fields)


def nested(value: Any) -> Any:
    """The list that a cell of a CSV file holds as JSON, or as Python prints it. Any other value stays as it is."""
    if isinstance(value, str) and value.startswith(("[", "{")) and value.endswith(("]", "}")):
        for decode in (decode_json, lambda text: as_text(ast.literal_eval(text))):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return decode(value)
    return value


def is_json(path: Path) -> bool:
    """By its name or, as WikiExtractor's files have none, by its first line."""
    if format_suffix(path) in JSON_SUFFIXES:
        return True
    first = next((line for _, line in read_lines(path, MAX_JSON_CHARACTERS) if line.strip()), "").strip()
    return first == "[" or (first.startswith(('{"', '[{"', '{ "')) and first.endswith(("}", "]")))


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
            yield _object_row(f"{path}:{number}", decode_json(line.strip().removesuffix(",")))
        except (ValueError, RecursionError) as error:
            yield Row(f"{path}:{number}", {}, f"not valid JSON ({getattr(error, 'msg', 'nested too deeply')})")


def _json_document(path: Path) -> Iterator[Row]:
    if path.stat().st_size > MAX_JSON_CHARACTERS:
        raise InputError(f"{path}: one JSON document is limited to 1 GB. Save it as JSON lines.")
    try:
        content = decode_json("".join(line for _, line in read_lines(path, MAX_JSON_CHARACTERS)))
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


def _class_namer(features: Mapping[str, Any] | None) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Turns class indices into the names that a `datasets` table gives them. -1, for no label, becomes None."""
    inner = {key: getattr(feature, "feature", feature) for key, feature in (features or {}).items()}
    classes = {key: dict(enumerate(feature.names)).get for key, feature in inner.items() if hasattr(feature, "names")}

    def named(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {
            key: list(map(name, fields[key])) if isinstance(fields[key], list) else name(fields[key])
            for key, name in classes.items()
        }

    return named


def _numbered(name: str, rows: Iterable[dict[str, Any]]) -> Iterator[Row]:
    return (Row(f"{name}:row {number}", fields) for number, fields in enumerate(rows, 1))


def parquet_objects(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        file, features = pyarrow.parquet.ParquetFile(path, pre_buffer=False), None
        if b"ClassLabel" in (file.schema_arrow.metadata or {}).get(b"huggingface", b""):
            from datasets import Features

            features = Features.from_arrow_schema(file.schema_arrow)
        rows = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(batch_size=512))
        yield from _numbered(str(path), map(_class_namer(features), rows))
    except pyarrow.ArrowException as error:
        raise InputError(f"{path}: not a readable Parquet file ({error}). Copy or save it again.") from None


def hub_objects(source: str) -> Iterator[Row]:
    """`name`, `name:split` or `name:config:split`."""
    import datasets

    name, *options = source.split(":")
    split = options.pop() if options else "train"
    try:
        data = datasets.load_dataset(name, *options, split=split, streaming=True)
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{source}: no such file, and not a hub data set that can be read ({reason})") from None
    return _numbered(source, map(_class_namer(data.features), data))


def has_columns(data: Any) -> bool:
    """Whether a Python object is a table with named columns: a DataFrame, a `datasets` table or a dict of lists."""
    return isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "features")


def python_objects(data: Any, order: Iterable[str]) -> Iterator[Row]:
    """The rows of a table, or of an iterable of strings, dicts, or tuples that hold the columns `order`."""
    order = list(order)
    if hasattr(data, "features"):
        data = map(_class_namer(data.features), data.with_format(None))
    elif hasattr(data, "notna"):  # pandas has several kinds of missing value
        data = data.astype(object).where(data.notna(), None)
        data = data.to_dict("records") if hasattr(data, "columns") else data
    elif hasattr(data, "to_pylist") or hasattr(data, "to_dicts"):  # Arrow and Polars
        data = data.to_pylist() if hasattr(data, "to_pylist") else data.to_dicts()
    elif isinstance(data, Mapping):
        lengths = {len(column) if isinstance(column, list | tuple) else -1 for column in data.values()}
        if len(lengths) != 1 or -1 in lengths:
            raise InputError("A dict must hold a list for each column, all of one length. Of splits, give one.")
        data = [dict(zip(data, values)) for values in zip(*data.values())]
    if isinstance(data, bytes) or not isinstance(data, Iterable):
        raise InputError(f"Give texts, a list of rows or a table, not {type(data).__name__}.")
    for number, value in enumerate(data, 1):
        where = f"input {number}"
        if isinstance(value, Mapping):
            yield Row(where, dict(value))
            continue
        value = value.tolist() if hasattr(value, "tolist") else value
        parts = value if isinstance(value, list | tuple) else [value]
        if len(parts) > len(order):
            yield Row(where, {}, f"{len(parts)} values where {len(order)} are expected ({', '.join(order)})")
        else:
            yield Row(where, dict(zip(order, parts)))
