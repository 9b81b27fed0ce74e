"""How settings are declared, read, checked and saved."""

import difflib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import xxhash
import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, PrivateAttr, ValidationError

from stylebert.errors import InputError
from stylebert.files import read_lines, source_name

# These change how a run executes or reports, not what it learns, so they may differ on resume.
OPERATIONAL = frozenset(
    {"out", "micro_batch_size", "device", "compile", "activation_checkpointing", "workers", "peak_tflops"}
    | {"save_every", "keep_checkpoints", "keep_every", "log_every", "eval_every", "change_rates"}
)
_MARKS = ("defaults", "defaults_for")
_DEFAULTS_NOTE = """
# These are the values above that nobody gave. While the rest stays as it is, they are kept. Once another setting
# changes, here or by a flag, they are chosen anew, except those that you have changed yourself.
"""


def split_commas(value: Any) -> Any:
    return [part.strip() for part in value.replace("，", ",").split(",")] if isinstance(value, str) else value


def split_pairs(value: Any) -> Any:
    if isinstance(value, str) and "=" in value:
        return {key.strip(): item.strip() for key, _, item in (pair.partition("=") for pair in split_commas(value))}
    return value


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _source(value: Any) -> Any:
    if isinstance(value, int | float):  # YAML reads a file called 2024 as a number
        return str(value)
    if value is None:
        raise ValueError("give a file")
    return list(value) if isinstance(value, Iterator) else _path_as_text(value)  # it may be read more than once


def _sources(value: Any) -> Any:
    """A list holds paths, unless it is a list of rows."""
    is_several = isinstance(value, list | tuple) and all(isinstance(item, str | os.PathLike) for item in value)
    return value if is_several else [value]


def _terms(value: Any) -> Any:
    return [value] if isinstance(value, os.PathLike) else split_commas(value)


# What each of these turns into the stored type, for the signatures of the Python functions.
ACCEPTED_TYPES: dict[Any, str] = {
    _path_as_text: "str | Path",
    _source: "Data",
    _sources: "str | Path | Sequence[str | Path]",
    _terms: "str | Path | Sequence[str]",
    split_commas: "str | Sequence[str]",
    split_pairs: "str | Mapping[str, Any]",
}
Name = Annotated[str, BeforeValidator(_path_as_text)]
Paths = Annotated[list[Name], BeforeValidator(_sources)]
# A path or a hub data set's name or, from Python, a DataFrame, a `datasets` table or a list of rows.
Data = Annotated[Any, BeforeValidator(_source), PlainSerializer(source_name)]
SeveralData = Annotated[list[Data], BeforeValidator(_sources)]
Names = Annotated[list[str], BeforeValidator(split_commas)]
Terms = Annotated[list[Name], BeforeValidator(_terms)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Length = Annotated[int, Field(ge=8, le=8192)]


def setting(default: Any, description: str) -> Any:
    """Declares a flag, a YAML key and a Python option. `...` as the default makes it required."""
    return Field(default, description=description)


def learnt(default: Any) -> Any:
    """Declares what a task learns from the training file. It is stored with the model, and is no flag."""
    return Field(default, exclude=True)


def read_yaml(path: str | Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file of settings. `extends: other.yaml` starts from another file, named relative to this one."""
    try:
        content = yaml.safe_load("".join(line for _, line in read_lines(Path(path)))) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise InputError(f"{where}: not valid YAML ({getattr(error, 'problem', error)}).") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: write one setting on each line, like `steps: 1000`.")
    content = {str(key).lower().replace("-", "_"): value for key, value in content.items()}
    if "extends" not in content:
        return content
    if (own := Path(path).resolve()) in extended_by:
        raise InputError(f"{path}: it extends itself. Remove one `extends`.")
    return read_yaml(Path(path).parent / str(content.pop("extends")), (*extended_by, own)) | content


def given_values(recipe: dict[str, Any]) -> dict[str, Any]:
    """A saved recipe without the defaults that it lists."""
    defaults = recipe.get("defaults") or {}
    return {name: value for name, value in recipe.items() if name not in _MARKS and defaults.get(name, ...) != value}


def _fingerprint(values: Mapping[str, Any]) -> str:
    """Of the settings that a default may depend on."""
    kept = sorted((name, str(_path_as_text(value))) for name, value in values.items() if name not in OPERATIONAL)
    return xxhash.xxh32_hexdigest(repr([entry for entry in kept if entry[0] != "seed"]).encode())


class Settings(BaseModel):
    """A value is *given* if the user set it. Any other is a default, which may follow the given ones."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)
    HEADING: ClassVar[str] = "options"  # of the settings that a class adds, in --help
    _defaults: set[str] = PrivateAttr(default_factory=set)  # those with a value that nobody gave

    @classmethod
    def resolve(cls, config: str | Path | None = None, /, **overrides: Any) -> Self:
        """The defaults, then a YAML file, then `overrides`."""
        from_file = read_yaml(config) if config else {}
        values = from_file | overrides
        fingerprint, saved = values.pop("defaults_for", None), values.pop("defaults", None)
        saved = saved if isinstance(saved, dict) else cls._defaults_in_format_1(from_file)
        untouched = {n for n, value in saved.items() if n not in overrides and n in values and values[n] == value}
        if fingerprint is None:
            fingerprint = _fingerprint(from_file)
        if fingerprint != _fingerprint(values):
            values, untouched = {name: value for name, value in values.items() if name not in untouched}, set()
        try:
            settings = cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0]) if fault["loc"] else ""
            where = f"{config}: " if name in from_file and name not in overrides else ""
            raise InputError(where + cls._explain(name, fault)) from None
        settings._defaults |= untouched
        return settings

    @classmethod
    def _defaults_in_format_1(cls, recipe: dict[str, Any]) -> dict[str, Any]:
        """The defaults among the values of a saved recipe that does not list them."""
        return {}

    @classmethod
    def _explain(cls, name: str, fault: Mapping[str, Any]) -> str:
        if fault["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, cls.flags(), n=1)
            return f"unknown setting {name!r}. " + (f"Did you mean {close[0]!r}?" if close else "See --help.")
        if fault["type"] == "missing":
            return f"--{name.replace('_', '-')} is required."
        message = fault["msg"].removeprefix("Value error, ")
        return f"{name} is {fault['input']!r}: {message}." if name else message

    @classmethod
    def flags(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if not field.exclude]

    @classmethod
    def shown_default(cls, name: str) -> str | None:
        default = cls.model_fields[name].default
        if cls.model_fields[name].is_required() or default is None or default is False:
            return None
        return ",".join(default) if isinstance(default, list) else str(default)

    @classmethod
    def help_for(cls, name: str) -> str:
        default = cls.shown_default(name)
        return f"{cls.model_fields[name].description}{f' (default: {default})' if default else ''}"

    def given(self) -> set[str]:
        return {name for name in self.model_fields_set - self._defaults if name in self.flags()}

    def default_to(self, **values: Any) -> None:
        """Sets those that have no value yet, not even a None that was written out."""
        for name, value in values.items():
            if name in type(self).model_fields and name not in self.model_fields_set:
                setattr(self, name, value)
                self._defaults.add(name)

    def keep(self, **values: Any) -> None:
        """Sets those that were not given, in place of any default."""
        for name, value in values.items():
            if name in self.flags() and name not in self.given():
                setattr(self, name, value)
                self._defaults.add(name)

    def refuse_given(self, names: Iterable[str], when: str) -> None:
        """A flag that would do nothing is a mistake, which the user should hear of."""
        for name in names:
            if name in self.given() and getattr(self, name) != type(self).model_fields[name].default:
                raise InputError(f"--{name.replace('_', '-')} has no effect {when}. Leave it out.")

    def fill_none(self, **values: Any) -> None:
        for name, value in values.items():
            if getattr(self, name) is None:
                setattr(self, name, value)
                self._defaults.add(name)

    def to_yaml(self) -> str:
        """Every value, in a form that `resolve` reads back."""
        values = self.model_dump(mode="json")
        defaults = {name: value for name, value in self.model_dump(mode="json").items() if name not in self.given()}
        marks = {"defaults_for": _fingerprint(values), "defaults": defaults}
        return _DEFAULTS_NOTE.join(
            yaml.safe_dump(part, allow_unicode=True, sort_keys=False) for part in (values, marks)
        )
