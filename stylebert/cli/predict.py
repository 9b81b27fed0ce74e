"""`stylebert predict`."""

from collections.abc import Sequence
from pathlib import Path

from stylebert.cli.inputs import input_file
from stylebert.cli.terminal import print_result, print_rows
from stylebert.errors import InputError
from stylebert.inference.outputs import write_predictions
from stylebert.settings.commands import PredictorSettings, PredictSettings
from stylebert.tasks.base import Record, Task
from stylebert.tasks.reading import records_of_values


def run_predict(texts: list[str], settings: PredictSettings) -> None:
    with input_file(texts, settings) as data:
        from stylebert.inference.predictor import Predictor

        predictor = Predictor(**settings.model_dump(include=set(PredictorSettings.flags())))
        results = predictor.stream(predictor.read(data, settings) if data else _records_of(predictor.task, texts))
        if settings.out:
            print_result(write_predictions(Path(settings.out), results, predictor.config.hidden_size))
        else:
            print_rows(prediction for _, prediction in results)


def _records_of(task: Task, arguments: Sequence[str]) -> list[Record]:
    records = list(records_of_values(task, task.grouped(arguments)))
    if faulty := next((record for record in records if record.problem), None):
        raise InputError(f"{faulty.where}: {faulty.problem}.")
    return records
