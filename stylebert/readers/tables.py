"""The one way in for users' tables: picks the reader by the kind of source."""

from pathlib import Path
from typing import Any

from stylebert.errors import InputError
from stylebert.files import format_suffix, looks_like_hub_name
from stylebert.readers import objects
from stylebert.readers.columns import Schema
from stylebert.readers.folders import class_folder_table
from stylebert.readers.rows import Table
from stylebert.readers.spreadsheets import SPREADSHEETS, split_sheets, spreadsheet_table
from stylebert.readers.text_files import DELIMITED, text_table

TABLE_SUFFIXES = (*DELIMITED, *objects.JSON_SUFFIXES, ".parquet", *SPREADSHEETS)
Source = Any  # a path or the name of a hub data set, as a string, or else data in memory


def file_of(source: str) -> Path:
    return split_sheets(source)[0]


def is_hub_data_set(source: str) -> bool:
    name = source.split(":")[0]
    suffix = format_suffix(Path(name))
    return not Path(source).exists() and looks_like_hub_name(name) and suffix not in (*TABLE_SUFFIXES, ".txt")


def is_text_file(source: Source) -> bool:
    """Whether it is lines of text, as opposed to JSON, a binary table, a folder or no file at all."""
    if not isinstance(source, str) or not (path := Path(source)).is_file():
        return False
    return format_suffix(path) not in (".parquet", *SPREADSHEETS) and not objects.is_json(path)


def is_table(source: Source) -> bool:
    """Whether its name or its first line says that it has columns."""
    return not is_text_file(source) or format_suffix(Path(source)) in DELIMITED


def open_table(source: Source, schema: Schema) -> Table:
    """Every row, in order, with its fields under the schema's names."""
    if not isinstance(source, str):
        order = [column or f"column {at + 1}" for at, column in enumerate(schema.positions)]
        rows = objects.python_objects(source, order if order and not schema.remembered else schema.required)
        return objects.object_table("data in memory", rows, schema)
    if is_hub_data_set(source):
        return objects.object_table("hub data set", objects.hub_objects(source), schema)
    path = file_of(source)
    if path.is_dir() and set(schema.required) <= {"text", "label"}:
        return class_folder_table(path, "label" in schema.required, TABLE_SUFFIXES)
    if not path.is_file():
        raise InputError(f"{path}: {'this is a folder' if path.is_dir() else 'no such file'}. Check the path.")
    if format_suffix(path) in SPREADSHEETS:
        return spreadsheet_table(source, schema)
    if format_suffix(path) == ".parquet":
        return objects.object_table("Parquet", objects.parquet_objects(path), schema)
    if objects.is_json(path):
        return objects.object_table("JSON", objects.json_objects(path), schema)
    return text_table(path, schema)
