"""A task's records from a file, with every row accounted for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import source_name
from stylebert.readers.columns import Schema
from stylebert.readers.objects import named_rows, python_objects
from stylebert.readers.rows import Row, UnusableRow
from stylebert.readers.tables import Source
from stylebert.settings.shared import ColumnSettings
from stylebert.tasks.base import Record, Task, Untrainable

SHOWN_ROWS = 10


def _schema(task: Task, labelled: bool, given: ColumnSettings | None) -> Schema:
    """What is given for this file wins. Where nothing is, what was given for the training file holds."""
    columns, separator = (given.columns, given.separator) if given else (None, None)
    return Schema(
        task.columns,
        task.inputs + [task.label_column] * labelled,
        columns or task.settings.columns or (),
        separator or task.settings.separator,
        remembered=not columns and bool(task.settings.columns or (task.settings.separator and not separator)),
        label=task.label_column,
        known_labels=frozenset(task.settings.labels),
    )


def read_records(task: Task, source: Source, labelled: bool, given: ColumnSettings | None = None) -> Iterator[Record]:
    source = str(source) if isinstance(source, Path) else source
    table = task.read(source, _schema(task, labelled, given))
    log.info(f"{source_name(source)}: {table.layout}.")
    return _records(task, table.rows, labelled)


def records_of_values(task: Task, values: Iterable[Any]) -> Iterator[Record]:
    """Inputs from Python: strings, tuples in the order of the task's inputs, or dicts."""
    rows = python_objects(values, [*task.inputs, *task.optional_inputs])
    return _records(task, named_rows(rows, _schema(task, False, None)), labelled=False)


def _records(task: Task, rows: Iterable[Row], labelled: bool) -> Iterator[Record]:
    for row in rows:
        if labelled and row.is_empty:
            continue
        try:
            if row.problem:
                raise UnusableRow(row.problem)
            record = task.parse(row, labelled)
        except UnusableRow as problem:
            record = Record(row.where, problem=str(problem))
        record.cells = None if labelled else row.cells
        yield record


def _refuse_if_mostly_unusable(source: Source, records: list[Record]) -> None:
    if not records:
        raise InputError(f"{source_name(source)}: the file has no rows of data.")
    if 2 * len(unusable := [record for record in records if record.problem]) > len(records):
        raise Untrainable(
            f"{unusable[0].where}: {unusable[0].problem}. {len(unusable):,} of {len(records):,} rows cannot be used, "
            "so check the file's layout and --columns."
        )


@dataclass(frozen=True)
class Selection:
    """Some of a file's records, such as one fold, to be given wherever a labelled file is."""

    source: Source
    select: Callable[[list[Record]], list[Record]]


@dataclass
class Labelled:
    """The records of a labelled file."""

    records: list[Record]

    @classmethod
    def read(cls, task: Task, source: Source, given: ColumnSettings | None = None, fit: bool = False) -> "Labelled":
        """With `fit`, it is the training file, and the task learns its labels from it."""
        source, select = (source.source, source.select) if isinstance(source, Selection) else (source, list)
        data = cls(select(list(read_records(task, source, True, given))))
        data.settle(task, source, fit)
        return data

    def settle(self, task: Task, source: Source, fit: bool) -> None:
        _refuse_if_mostly_unusable(source, self.records)
        if fit:
            task.fit(self.usable)
        task.conform(self.usable)
        _refuse_if_mostly_unusable(source, self.records)

    @property
    def usable(self) -> list[Record]:
        return [record for record in self.records if not record.problem]

    @property
    def unusable(self) -> list[Record]:
        return [record for record in self.records if record.problem]

    def flagged(self) -> list[dict[str, Any]]:
        skipped = [{"where": r.where, "used": False, "reason": r.problem} for r in self.unusable]
        return [*skipped, *({"where": r.where, "used": True, "reason": r.note} for r in self.usable if r.note)]

    def warn(self, full_list: str | None = None) -> None:
        """Names every skipped or repaired row, or the first few if there is a full list elsewhere."""
        rows = self.flagged()
        for row in rows[: SHOWN_ROWS if full_list else None]:
            log.warning(f"{row['where']}: {'' if row['used'] else 'skipped: '}{row['reason']}")
        if full_list and len(rows) > SHOWN_ROWS:
            log.warning(f"... and {len(rows) - SHOWN_ROWS:,} more, all listed in {full_list}")
