"""The argument parser, generated from the settings."""

import argparse
import inspect
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NoReturn, get_args, get_origin

from stylebert import __version__
from stylebert.errors import InputError
from stylebert.settings import commands
from stylebert.settings.base import Settings
from stylebert.settings.correction import CorrectSettings
from stylebert.settings.training import PretrainSettings


class Command(NamedTuple):
    settings: type[Settings] | None  # None if they depend on the task
    summary: str
    example: str
    positional: str = ""


COMMANDS = {
    "demo": Command(commands.DemoSettings, "pretrain, fine-tune and predict on the shipped samples", "--size tiny"),
    "inspect": Command(commands.InspectSettings, "show a text's tokens, words and features", "银行行长", "[TEXT ...]"),
    "preview": Command(None, "show a file's rows as a task reads them", "{task} --data train.csv", "KIND"),
    "prepare": Command(commands.PrepareSettings, "turn raw text into a prepared corpus", "--corpus news/ --out corpus"),
    "pretrain": Command(
        PretrainSettings,
        "pretrain a new model, or continue from a checkpoint",
        "--corpus news.jsonl.gz --size mini --out runs/mini",
    ),
    "finetune": Command(
        None, "train a model on a labelled file", "{task} --model runs/mini --train train.csv --out runs/{task}", "TASK"
    ),
    "evaluate": Command(commands.EvaluateSettings, "score a model on a file", "--model runs/classify --data test.csv"),
    "predict": Command(
        commands.PredictSettings,
        "predict labels, fill masks or write vectors",
        "--model runs/classify --data new.csv --out labelled.xlsx",
        "[TEXT ...]",
    ),
    "correct": Command(
        CorrectSettings, "correct wrong characters, with no training", "少先队员因该为老人让坐", "[TEXT ...]"
    ),
    "ablate": Command(
        commands.AblateSettings, "run variants over seeds and compare them", "study.yaml --out runs/study", "STUDY.yaml"
    ),
    "export": Command(
        commands.ExportSettings, "write a model as ONNX, or as a folder to publish", "--model runs/classify --out onnx"
    ),
}
CORPUS = "corpus"  # what `preview` takes in place of a task
_TAKES_SEVERAL = ("corpus", "fonts")
_METAVARS = {"out": "PATH", "model": "MODEL", "init": "MODEL", "vocabulary": "MODEL", "report": "FOLDER"}
_METAVARS |= dict.fromkeys(("train", "dev", "data", "words", "readings", "similar_words", "corrections"), "FILE")
_FIRST_HEADINGS = ("pretraining", "fine-tuning", "the task", "options", "reading the data", "length of the run")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _choices(annotation: Any) -> tuple[str, ...]:
    kinds = (annotation, *get_args(annotation))
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def _heading(kind: type[Settings], name: str) -> str:
    """That of the class which declares the setting."""
    owners = [base for base in kind.__mro__ if issubclass(base, Settings) and name in inspect.get_annotations(base)]
    return owners[0].HEADING


def _add_settings(parser: argparse.ArgumentParser, kind: type[Settings]) -> None:
    """A flag that is not given is left out, so that it does not override the YAML file."""
    optional = [name for name in kind.flags() if not kind.model_fields[name].is_required()]
    headings = {name: _heading(kind, name) for name in optional}
    order = ["required, here or in --config", *_FIRST_HEADINGS, *headings.values(), "other"]
    groups = {heading: parser.add_argument_group(heading) for heading in dict.fromkeys(order)}
    for field_name in kind.flags():
        field = kind.model_fields[field_name]
        name = field.alias or field_name
        details: dict[str, Any] = {"dest": name, "help": kind.help_for(field_name).replace("%", "%%")}
        if bool in (field.annotation, *get_args(field.annotation)):
            details["action"] = argparse.BooleanOptionalAction
        elif choices := _choices(field.annotation):
            details["metavar"] = "|".join(choices)
        elif name in _TAKES_SEVERAL or (name == "dev" and kind is PretrainSettings):
            details |= {"nargs": "+", "action": "extend", "metavar": "PATH"}
        else:
            is_number = any(number in repr(field.annotation) for number in ("int", "float")) and name != "replace"
            details["metavar"] = _METAVARS.get(name, "N" if is_number else "VALUE")
        groups[headings.get(field_name, order[0])].add_argument(f"--{name.replace('_', '-')}", **details)
    groups["other"].add_argument("--config", metavar="YAML", help="a file of these settings; flags override it")
    _add_plugin(groups["other"])
    groups["other"].add_argument("-h", "--help", action="help", help="show this help")


def _add_plugin(parser: Any) -> None:
    description = "first run your own module, which registers a channel, task, objective or optimiser"
    parser.add_argument("--plugin", action="append", metavar="FILE.py", help=description)


def plugins_in(arguments: Sequence[str]) -> list[str]:
    """They are loaded before the rest is parsed, as a task of theirs brings its own flags."""
    parser = Parser(prog="stylebert COMMAND", add_help=False, allow_abbrev=False)
    _add_plugin(parser)
    return parser.parse_known_args(arguments)[0].plugin or []


def _add_command(group: Any, name: str, summary: str, usage: str, example: str, has_flags: bool) -> Parser:
    return group.add_parser(
        name,
        help=summary.replace("%", "%%"),
        description=f"{summary[0].upper()}{summary[1:]}. For example:\n\n  stylebert {example}",
        usage=" ".join(filter(None, ["%(prog)s", usage, "[options]"])),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
        add_help=not has_flags,
    )


def _add_tasks(parser: Parser, name: str, command: Command) -> None:
    from stylebert.tasks import TASKS
    from stylebert.tasks.base import finetune_settings, preview_settings

    group = parser.add_subparsers(dest="task", required=True, metavar=command.positional, prog=parser.prog)
    settings_of = finetune_settings if name == "finetune" else preview_settings
    kinds: dict[str, tuple[type[Settings], str]] = {
        task: (settings_of(kind), (kind.__doc__ or task).splitlines()[0]) for task, kind in TASKS.items()
    }
    if name == "preview":
        kinds[CORPUS] = commands.CorpusPreviewSettings, "Raw text for pretraining."
    for task, (settings, summary) in kinds.items():
        summary, example = summary[0].lower() + summary[1:].rstrip("."), command.example.format(task=task)
        _add_settings(_add_command(group, task, summary, "", f"{name} {example}", has_flags=True), settings)


def build_parser(arguments: Sequence[str]) -> Parser:
    """Only a command that is named gets its flags, so that the others' modules are not imported."""
    parser = Parser(
        prog="stylebert",
        description="Chinese BERT over characters, pinyin, Wubi and chaizi.",
        epilog="`stylebert COMMAND --help` has a command's flags and an example.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    group = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        example = f"{name} {command.example.format(task='classify')}"
        own = _add_command(group, name, command.summary, command.positional, example, bool(command.settings))
        if name not in arguments:
            continue
        if command.settings is None:
            _add_tasks(own, name, command)
            continue
        if "TEXT" in command.positional:
            own.add_argument("texts", nargs="*", default=[], help=argparse.SUPPRESS)
        elif command.positional:
            own.add_argument("study", metavar=command.positional, help=argparse.SUPPRESS)
        _add_settings(own, command.settings)
    return parser
