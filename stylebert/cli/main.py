"""Runs a command. Results go to standard output, and everything else to standard error."""

import os
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import stylebert
from stylebert import settings
from stylebert.cli.arguments import build_parser
from stylebert.errors import InputError, Interrupted
from stylebert.files import to_json


def main(arguments: Sequence[str] | None = None) -> int:
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(encoding="utf-8")
    try:
        options = vars(build_parser().parse_args(arguments))
        _run(options.pop("command"), options.pop("config", None), options)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `stylebert predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"stylebert: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(f"stylebert: stopped. {stop}", file=sys.stderr)
        return 128 + (stop.signal_number if isinstance(stop, Interrupted) else signal.SIGINT)
    return 0


def _print(results: Iterable[dict[str, Any]]) -> None:
    from stylebert.console import is_main_process

    for result in results:
        if is_main_process():
            # The learning curve stays in the run's result.json.
            print(to_json({name: value for name, value in result.items() if name != "evaluations"}))


def _run(command: str, config: str | None, options: dict[str, Any]) -> None:
    texts = options.pop("texts", [])
    if command == "demo":
        from stylebert.cli.demo import run_demo

        run_demo(settings.DemoSettings.resolve(config, **options))
    elif command == "inspect":
        from stylebert.cli.terminal import print_tokens
        from stylebert.inference.inspection import inspect_texts

        chosen = settings.InspectSettings.resolve(config, **options)
        (_print if chosen.as_json else print_tokens)(inspect_texts(texts, chosen))
    elif command == "predict":
        _predict(texts, settings.PredictSettings.resolve(config, **options))
    else:
        _print([getattr(stylebert, command)(config=config, **options)])


def _predict(texts: list[str], chosen: settings.PredictSettings) -> None:
    if bool(texts) == bool(chosen.data):
        raise InputError("Give either texts or --data FILE.")
    predictor = stylebert.Predictor(**chosen.model_dump(exclude={"data", "columns"}))
    if chosen.data:
        _print(predictor.predict_file(chosen.data, chosen.columns))
    else:
        _print([predictor(tuple(parts)) for parts in predictor.task.group_arguments(texts)])
