"""A file's rows as a task reads them, with no model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.readers.columns import NoColumn
from stylebert.readers.documents import read_documents
from stylebert.readers.tables import Source
from stylebert.settings.commands import CorpusPreviewSettings
from stylebert.tasks.base import TASKS, Task, Untrainable, preview_settings
from stylebert.tasks.reading import Labelled, read_records


def preview(task: str | None, config: str | Path | None, /, **options: Any) -> tuple[Iterator[dict[str, Any]], bool]:
    """The rows for a task or, with none, the documents of a corpus; and whether JSON was asked for."""
    if task is None:
        corpus = CorpusPreviewSettings.resolve(config, **options)
        documents = read_documents([corpus.data], corpus.text_field, corpus.documents)
        return ({"text": text} for text in documents), corpus.as_json
    kind = TASKS[task]
    settings = preview_settings(kind).resolve(config, **options)
    return _rows(kind(settings), settings.data), settings.as_json


def _rows(task: Task, source: Source) -> Iterator[dict[str, Any]]:
    """As fine-tuning would read them or, if the file has no labels, as prediction would."""
    try:
        data = Labelled(list(read_records(task, source, True, task.settings)))
    except NoColumn as fault:
        try:
            data = Labelled(list(read_records(task, source, False, task.settings)))
        except InputError:
            raise fault from None
        log.warning(f"The rows are shown as `predict` reads them. Fine-tuning would stop: {fault}")
    else:
        try:
            data.settle(task, source, fit=True)
        except Untrainable as fault:
            log.warning(f"Fine-tuning would stop: {fault}")
    data.warn()
    for record in data.records:
        if record.problem:
            yield {"error": f"{record.where}: {record.problem}"}
        else:
            yield task.show(record) | ({"note": f"{record.where}: {record.note}"} if record.note else {})
