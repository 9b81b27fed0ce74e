"""Reading texts to correct, pairs of wrong and right texts, and the user's terms."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from stylebert.errors import InputError
from stylebert.files import read_lines
from stylebert.readers.columns import TEXT_NAMES, NoColumn, Schema
from stylebert.readers.rows import Table
from stylebert.readers.tables import Source, is_text_file, open_table
from stylebert.settings.shared import ColumnSettings
from stylebert.tasks.base import Task, TaskSettings
from stylebert.tasks.reading import Labelled

JUDGED_LINES = 50


class SpellingRows(Task):
    """Only the reading of a task: a text and, as its label, the right text."""

    name = "correct"
    columns = {
        "text": f"src source original_text original wrong typed input 错句 错误 原句 原文 {TEXT_NAMES}",
        "corrected": "tgt target correct_text correct right reference label output 正确 正句 修改后 改正",
    }
    label_column = "corrected"

    def read(self, source: Source, schema: Schema) -> Table:
        try:
            return open_table(source, schema)
        except NoColumn:
            if schema.chosen or not is_text_file(source) or not (before := _columns_before_a_pair(Path(source))):
                raise
            return open_table(source, replace(schema, chosen=[*["_"] * (before - 1), "text", "corrected"]))

    def parse(self, row: Any, labelled: bool) -> Any:
        """Spaces at the ends of the right text are kept, as the typed text's are."""
        record = super().parse(row, labelled)
        record.label = row.fields["corrected"] if labelled else None
        return record


def read_pairs(source: Source, given: ColumnSettings | None = None) -> Labelled:
    pairs = Labelled.read(SpellingRows(TaskSettings()), source, given)
    for record in pairs.usable:
        if len(record.texts[0]) != len(record.label):
            record.note = "the two texts differ in length; missing and extra characters are not corrected"
    return pairs


def _columns_before_a_pair(path: Path) -> int:
    """1 more than that number, if most lines end in two nearly equal texts between tabs; else 0."""
    rows = [line.rstrip("\n").split("\t") for _, line in islice(read_lines(path), JUDGED_LINES) if line.strip()]
    alike = [row for row in rows if len(row) > 1 and 3 * sum(map(str.__eq__, *row[-2:])) > len(row[-1])]
    return len(alike[0]) - 1 if 2 * len(alike) > len(rows) else 0


def _entries(path: str) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in read_lines(Path(path)) if line.strip())


def read_terms(given: Sequence[str]) -> list[str]:
    """Each entry is a term, or a file with a term on each line."""
    files = [
        entry for entry in given if re.search(r"\.(txt|csv|tsv|dic|dict)$", entry, re.I) or Path(entry[:250]).is_file()
    ]
    return [
        *filter(None, (entry for entry in given if entry not in files)),
        *(t for f in files for _, t in _entries(f)),
    ]


def read_corrections(given: str | Mapping[str, str] | None) -> dict[str, str]:
    """A mapping, or a file of lines like `因该 应该`."""
    if not isinstance(given, str):
        if "" in (given or {}):
            raise InputError("corrections: the wrong form cannot be empty.")
        return dict(given or {})
    corrections: dict[str, str] = {}
    for number, line in _entries(given):
        forms = line.split("\t") if "\t" in line else re.split(r"\s*(?:->|=>|→|[,，;；=])\s*|\s+", line)
        if len(forms := [form.strip() for form in forms]) != 2 or not all(forms):
            raise InputError(f"{given}:{number}: write the wrong form and then the right one, like: 因该 应该")
        if corrections.setdefault(*forms) != forms[1]:
            raise InputError(
                f"{given}:{number}: {forms[0]} already has the correction {corrections[forms[0]]}. Keep one."
            )
    return corrections
