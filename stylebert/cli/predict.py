"""`stylebert predict`: inputs from arguments, a file or standard input, and results to a file or standard output."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stylebert.cli.terminal import print_result, print_rows
from stylebert.errors import InputError
from stylebert.settings.commands import PredictorSettings, PredictSettings
from stylebert.tasks.base import Record, Task
from stylebert.tasks.fill_mask import MASK, FillMask
from stylebert.tasks.reading import records_of_values
from stylebert.tasks.relation import Relation, typed_parts


def run_predict(texts: list[str], settings: PredictSettings) -> None:
    from stylebert.inference.outputs import check_target, write_predictions

    if texts and settings.data:
        raise InputError("Give either texts or --data FILE, not both.")
    if not texts and not settings.data and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("Give texts, --data FILE, or lines on standard input.")
    if texts:
        settings.refuse_given(["columns", "separator"], "without --data")
    if settings.out:
        check_target(Path(settings.out), settings.vectors)

    from stylebert.inference.predictor import Predictor

    with _rereadable(None if texts else settings.data or "-") as data:
        predictor = Predictor(**settings.model_dump(include=set(PredictorSettings.flags())))
        results = predictor.stream(predictor.read(data, settings) if data else _records_of(predictor.task, texts))
        if settings.out:
            print_result(write_predictions(Path(settings.out), results, predictor.config.hidden_size))
        else:
            print_rows(prediction for _, prediction in results)


@contextmanager
def _rereadable(data: str | None) -> Iterator[str | None]:
    """A reader looks at a file's beginning before it reads it, which a pipe does not allow."""
    if data != "-" and not (data and Path(data).exists() and not Path(data).is_file() and not Path(data).is_dir()):
        yield data
        return
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, "stdin")).open("wb") as file:
            if data == "-":
                shutil.copyfileobj(sys.stdin.buffer, file)
            else:
                with open(str(data), "rb") as pipe:
                    shutil.copyfileobj(pipe, file)
        if not copy.stat().st_size:
            raise InputError("Standard input is empty. Give texts, --data FILE, or lines on standard input.")
        yield str(copy)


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
