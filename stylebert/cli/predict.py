"""`stylebert predict`."""

from collections.abc import Sequence
from pathlib import Path

from stylebert.cli.inputs import input_file
from stylebert.cli.terminal import print_result, print_rows
from stylebert.errors import InputError
from stylebert.inference.outputs import write_predictions
from stylebert.settings.commands import PredictorSettings, PredictSettings
from stylebert.tasks.base import Record, Task
from stylebert.tasks.fill_mask import MASK, FillMask
from stylebert.tasks.mentions import typed_parts
from stylebert.tasks.reading import records_of_values
from stylebert.tasks.relation import Relation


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
    records = list(records_of_values(task, _grouped(task, arguments)))
    if faulty := next((record for record in records if record.problem), None):
        raise InputError(f"{faulty.where}: {faulty.problem}.")
    return records


def _grouped(task: Task, arguments: Sequence[str]) -> list[Sequence[str]]:
    """Each argument holds the parts of an input between tabs, or the parts follow each other."""
    width = len(task.inputs)
    if isinstance(task, Relation) and all(typed := [typed_parts(argument) for argument in arguments]):
        return [parts for parts in typed if parts]
    if isinstance(task, FillMask) and not any(MASK in argument for argument in arguments):
        width = 2 if len(arguments) == 2 or all("\t" in argument for argument in arguments) else 1
    if width > 1 and all(argument.count("\t") == width - 1 for argument in arguments):
        return [argument.split("\t") for argument in arguments]
    if len(arguments) % width:
        raise InputError(f"This model takes {width} texts for each input: {' '.join(task.inputs).upper()}.")
    return [arguments[start : start + width] for start in range(0, len(arguments), width)]
