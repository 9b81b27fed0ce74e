"""`stylebert correct`."""

from pathlib import Path

from stylebert.cli.inputs import input_file
from stylebert.cli.terminal import print_corrections, print_result
from stylebert.errors import InputError
from stylebert.inference.outputs import write_predictions
from stylebert.settings.correction import CorrectorSettings, CorrectSettings
from stylebert.tasks.base import Record


def run_correct(texts: list[str], settings: CorrectSettings) -> None:
    if settings.score:
        settings.refuse_given(["out"], "with --score")
        if texts:
            raise InputError("--score needs wrong and right texts. Give them as --data FILE.")
    with input_file(texts, settings) as data:
        from stylebert.correction.corrector import Corrector

        corrector = Corrector(**settings.model_dump(include=set(CorrectorSettings.flags())))
        if settings.score:
            print_result(corrector.score(data, settings.columns, settings.separator))
            return
        results = corrector.stream(corrector.read(data, settings) if data else (Record("", (t,)) for t in texts))
        if settings.out:
            print_result(write_predictions(Path(settings.out), results))
        else:
            print_corrections(result for _, result in results)
