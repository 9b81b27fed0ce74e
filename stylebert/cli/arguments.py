"""The argument parser, generated from the settings."""

import argparse
from typing import Any, Literal, NoReturn, get_args, get_origin

from stylebert import __version__, settings
from stylebert.errors import InputError

COMMANDS: dict[str, tuple[type[settings.Settings], str]] = {
    "demo": (settings.DemoSettings, "pretrain, fine-tune and predict on the shipped samples"),
    "inspect": (settings.InspectSettings, "show a text's tokens, words and features"),
    "prepare": (settings.PrepareSettings, "turn raw text into a prepared corpus"),
    "pretrain": (settings.PretrainSettings, "pretrain a new model, or continue from a checkpoint"),
    "finetune": (settings.FinetuneSettings, "train a model on a labelled file"),
    "evaluate": (settings.EvaluateSettings, "score a model on a file"),
    "predict": (settings.PredictSettings, "predict labels, fill masks or write vectors"),
    "ablate": (settings.AblateSettings, "run variants over seeds and compare them"),
    "export": (settings.ExportSettings, "write a model as ONNX"),
}
TASK_HELP = {
    "classify": "label a text or a pair of texts",
    "relation": "name the relation between two entities",
    "nsp": "tell whether one text follows another",
    "ner": "find named entities",
    "qa": "find a question's answer in a passage",
}
_TAKES_SEVERAL = ("corpus", "fonts")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _choices(annotation: Any) -> tuple[str, ...]:
    kinds = (annotation, *get_args(annotation))
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def _add_settings(parser: argparse.ArgumentParser, kind: type[settings.Settings]) -> None:
    """A flag that is not given is left out, so that it does not override the YAML file."""
    required = parser.add_argument_group("required, here or in --config")
    parser.add_argument("--config", metavar="YAML", help="a file of settings; flags override it")
    for field_name, field in kind.model_fields.items():
        name = field.alias or field_name
        shown = "" if field.is_required() or not field.default else f" (default: {kind.shown_default(name)})"
        details: dict[str, Any] = {"dest": name, "help": f"{field.description}{shown}".replace("%", "%%")}
        if bool in (field.annotation, *get_args(field.annotation)):
            details["action"] = argparse.BooleanOptionalAction
        elif choices := _choices(field.annotation):
            details["metavar"] = "|".join(choices)
        elif name in _TAKES_SEVERAL or (name == "dev" and kind is settings.PretrainSettings):
            details |= {"nargs": "+", "action": "extend", "metavar": "PATH"}
        (required if field.is_required() else parser).add_argument(f"--{name.replace('_', '-')}", **details)


def build_parser() -> Parser:
    parser = Parser(prog="stylebert", description="Chinese BERT over characters, pinyin, Wubi and chaizi.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(group: Any, name: str, summary: str) -> Parser:
        positional = {"finetune": " TASK", "inspect": " [TEXT ...]", "predict": " [TEXT ...]", "ablate": " STUDY.yaml"}
        usage = f"%(prog)s{positional.get(name, '')} [options]"
        return group.add_parser(
            name, help=summary, description=summary, usage=usage, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )

    for name, (kind, summary) in COMMANDS.items():
        command = add(commands, name, summary)
        if name == "finetune":
            tasks = command.add_subparsers(dest="task", required=True, metavar="TASK", prog=command.prog)
            for task, task_settings in settings.FINETUNE_SETTINGS.items():
                _add_settings(add(tasks, task, TASK_HELP[task]), task_settings)
            continue
        if name in ("inspect", "predict"):
            command.add_argument("texts", nargs="*", metavar="TEXT", default=[])
        elif name == "ablate":
            command.add_argument("study", metavar="STUDY.yaml")
        _add_settings(command, kind)
    return parser
