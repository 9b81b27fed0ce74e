"""Writing predictions to a file, beside the input's own columns."""

import csv
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from stylebert.errors import InputError
from stylebert.files import as_spreadsheet_text, flush_to_disk, to_json
from stylebert.readers.rows import Number
from stylebert.tasks.base import Prediction, Record

Results = Iterable[tuple[Record, Prediction]]
Columns = dict[str, set[type]]  # the types of each column's values
SHEET_ROWS, CELL_CHARACTERS, EXACT_IN_SHEET = 1_048_575, 32_767, 10**15
_ECHOES = ("text", "text_b", "head", "tail", "question")


def check_target(path: Path, vectors: bool) -> None:
    suffix = path.suffix.lower()
    if suffix not in (*_TABLE_WRITERS, ".jsonl", ".npy"):
        raise InputError(f"--out {path}: end the name in one of {', '.join(_TABLE_WRITERS)}, .jsonl or .npy.")
    if suffix == ".npy" and not vectors:
        raise InputError(f"--out {path}: a .npy file holds vectors. Add --vectors, or choose another kind of file.")
    if path.exists():
        raise InputError(f"--out {path}: the file exists. Remove it, or give another name.")


def write_predictions(path: Path, results: Results, width: int = 0) -> dict[str, Any]:
    """The file appears whole or not at all. Rows wait on disk, as the columns are only known after the last."""
    summary: dict[str, Any] = {"file": str(path), "rows": 0, "errors": 0}

    def counted() -> Results:
        for record, prediction in results:
            summary["rows"] += 1
            summary["errors"] += "error" in prediction
            yield record, prediction

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        partial, suffix = Path(scratch, path.name), path.suffix.lower()
        if suffix == ".npy":
            _write_vectors(partial, counted(), width)
        else:
            with (spool := Path(scratch, "rows")).open("w+", encoding="utf-8", newline="\n") as file:
                columns = _spool(file, counted())
                if suffix != ".jsonl":
                    file.seek(0)
                    _TABLE_WRITERS[suffix](partial, columns, map(json.loads, file))
            partial = spool if suffix == ".jsonl" else partial
        flush_to_disk(partial)
        partial.rename(path)
    return summary


def _write_vectors(path: Path, results: Results, width: int) -> None:
    """A row that could not be used is NaN. NumPy leaves room in the header for the number of rows to grow."""
    header, rows = {"descr": "<f4", "fortran_order": False, "shape": (0, width)}, 0
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, prediction in results:
            file.write(prediction.get("vector", np.full(width, np.nan)).astype("<f4").tobytes())
            rows += 1
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, width)})


def _as_typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_typed, value))
    return json.loads(value) if isinstance(value, Number) else value


def _spool(file: IO[str], results: Results) -> Columns:
    """A prediction's field gets the prefix `predicted_` if the input has a column of its name."""
    own_columns: Columns = {}
    added_columns: Columns = {}
    for record, prediction in results:
        own = {str(name): _as_typed(value) for name, value in (record.cells or {}).items()}
        for name, value in own.items():
            own_columns.setdefault(name, set()).add(type(value))
        added = {}
        for name, value in prediction.items():
            if name not in _ECHOES or value not in own.values():
                while name in own_columns:
                    name = f"predicted_{name}"
                added[name] = value
                added_columns.setdefault(name, set()).add(type(value))
        print(to_json(own | added), file=file)
    return own_columns | added_columns


def _cell(value: Any) -> Any:
    """Lists and objects become JSON. A lone surrogate, which no such file can hold, stays an escape."""
    if isinstance(value, list | dict):
        return to_json(value)
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _write_delimited(path: Path, columns: Columns, rows: Iterator[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # the mark tells Excel the encoding
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(map(as_spreadsheet_text, columns))
        writer.writerows([as_spreadsheet_text(_cell(row.get(name))) for name in columns] for row in rows)


def _write_sheet(path: Path, columns: Columns, rows: Iterator[dict[str, Any]]) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent}) as book:
        sheet = book.add_worksheet("predictions")
        for place, name in enumerate(columns):
            sheet.write_string(0, place, name)
        for number, row in enumerate(rows, 1):
            for place, value in enumerate(_cell(row.get(name)) for name in columns):
                if number > SHEET_ROWS or len(str(value)) > CELL_CHARACTERS:
                    raise InputError(
                        f"Row {number:,} does not fit a sheet, which holds {SHEET_ROWS:,} rows and "
                        f"{CELL_CHARACTERS:,} characters in a cell. Write a .csv or .jsonl file."
                    )
                if isinstance(value, int | float) and abs(value) < EXACT_IN_SHEET:
                    sheet.write(number, place, value)
                elif value is not None:
                    sheet.write_string(number, place, str(value))


def _write_parquet(path: Path, columns: Columns, rows: Iterator[dict[str, Any]]) -> None:
    import pyarrow as arrow
    import pyarrow.parquet

    def kind(types: set[type]) -> Any:
        native: list[tuple[set[type], Any]] = [
            ({bool}, arrow.bool_()),
            ({int}, arrow.int64()),
            ({int, float}, arrow.float64()),
        ]
        native += [({np.ndarray}, arrow.list_(arrow.float32()))]
        return next((kind for held, kind in native if set() < types - {type(None)} <= held), arrow.string())

    def typed(value: Any, kind: Any) -> Any:
        return str(_cell(value)) if kind == arrow.string() and value is not None else value

    schema = arrow.schema({name: kind(types) for name, types in columns.items()})
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while part := list(islice(rows, 10_000)):
            try:
                arrays = [arrow.array([typed(row.get(f.name), f.type) for row in part], f.type) for f in schema]
            except (OverflowError, arrow.ArrowException) as error:
                raise InputError(f"A number does not fit Parquet ({error}). Write a .csv or .jsonl file.") from None
            writer.write_table(arrow.table(arrays, schema=schema))


_TABLE_WRITERS: dict[str, Callable[[Path, Columns, Iterator[dict[str, Any]]], None]] = {
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
    ".xlsx": _write_sheet,
    ".parquet": _write_parquet,
}
