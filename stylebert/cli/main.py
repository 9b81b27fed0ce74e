"""Runs a command. Results go to standard output, and everything else to standard error."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

import stylebert
from stylebert.allocator import reusing_freed_memory
from stylebert.cli.arguments import CORPUS, build_parser, plugins_in
from stylebert.cli.terminal import print_result, print_rows, print_tokens
from stylebert.errors import InputError, Interrupted
from stylebert.registry import load_plugin
from stylebert.settings import commands
from stylebert.settings.correction import CorrectSettings

FAILED, BAD_INPUT = 1, 2


def main(arguments: Sequence[str] | None = None) -> int:
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(encoding="utf-8")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        for plugin in plugins_in(arguments):
            load_plugin(plugin)
        options = vars(build_parser(arguments).parse_args(arguments))
        options.pop("plugin", None)
        status = _run(options.pop("command"), options.pop("config", None), options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `stylebert predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"stylebert: error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt as stop:
        print(f"stylebert: stopped. {stop}", file=sys.stderr)
        return 128 + (stop.signal_number if isinstance(stop, Interrupted) else signal.SIGINT)


def _run(command: str, config: str | None, options: dict[str, Any]) -> int:
    texts = options.pop("texts", [])
    if command == "demo":
        from stylebert.cli.demo import run_demo

        run_demo(commands.DemoSettings.resolve(config, **options))
    elif command == "inspect":
        from stylebert.inference.inspection import inspect_texts

        chosen = commands.InspectSettings.resolve(config, **options)
        inspected = inspect_texts(texts, chosen)
        print_rows(inspected, as_json=True) if chosen.as_json else print_tokens(inspected)
    elif command == "preview":
        _preview(options.pop("task"), config, options)
    elif command == "predict":
        from stylebert.cli.predict import run_predict

        with reusing_freed_memory():
            run_predict(texts, commands.PredictSettings.resolve(config, **options))
    elif command == "correct":
        from stylebert.cli.correct import run_correct

        with reusing_freed_memory():
            run_correct(texts, CorrectSettings.resolve(config, **options))
    elif command == "evaluate":
        with reusing_freed_memory():
            print_result(stylebert.evaluate(config=config, **options))
    else:
        print_result(result := getattr(stylebert, command)(config=config, **options))
        if "failure" in result:
            from stylebert.finetuning.verdict import FEW_STEPS

            return FAILED if result["steps"] >= FEW_STEPS else 0
    return 0


def _preview(kind: str, config: str | None, options: dict[str, Any]) -> None:
    from stylebert.tasks.preview import preview

    rows, as_json = preview(None if kind == CORPUS else kind, config, **options)
    print_rows(rows, as_json, most=20)
