"""What a study file may say."""

import re
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stylebert.settings.base import Name, Seed, Settings

Options = dict[str, Any]
FINETUNE = "finetune"  # holds the fine-tuning settings, where the others are for pretraining


def folder_name(name: str) -> str:
    return re.sub(r"[^\w+]+", "-", name.lower()).strip("-") or "unnamed"


def expand(grid: Options) -> list[Options]:
    """Every combination of the listed values. An empty grid has one, which sets nothing."""
    axes = {}
    for name, values in grid.items():
        if name == FINETUNE and not isinstance(values, dict):
            raise ValueError("`finetune` must hold settings and their values, like {epochs: [2, 4]}")
        axes[name] = expand(values) if name == FINETUNE else values
        if not isinstance(axes[name], list) or not axes[name]:
            raise ValueError(f"list the values of {name} to try, like [a, b]")
    return [dict(zip(axes, values)) for values in product(*axes.values())]


def describe(point: Options) -> str:
    """As in `channels=char+pinyin, epochs=3`."""

    def spelt(value: Any) -> str:
        return "+".join(map(str, value)) if isinstance(value, list) else str(value)

    return ", ".join(describe(v) if name == FINETUNE else f"{name}={spelt(v)}" for name, v in point.items())


def merged(options: Options, changes: Options) -> Options:
    both = {FINETUNE: options[FINETUNE] | changes[FINETUNE]} if FINETUNE in options.keys() & changes.keys() else {}
    return options | changes | both


def _keys(options: Options) -> set[str]:
    return options.keys() - {FINETUNE} | {f"{FINETUNE}: {name}" for name in options.get(FINETUNE, ())}


def _checked_grid(grid: Any) -> Any:
    if isinstance(grid, dict):
        expand(grid)
    return grid


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _named_files(files: Any) -> Any:
    """One file needs no name. Several are named by their stems or, if two share one, by their paths."""
    if not isinstance(files, list):
        return files if isinstance(files, dict) else {} if files is None else {"": files}
    stems = [Path(str(file)).stem for file in files]
    return dict(zip(stems if len(set(stems)) == len(stems) else map(str, files), files))


Grid = Annotated[Options, BeforeValidator(_checked_grid)]
Rates = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], BeforeValidator(_listed)]


class Protocol(Settings):
    """The keys of a task that say how it is tuned and scored. Its other keys are fine-tuning settings."""

    test: Annotated[dict[str, Name], BeforeValidator(_named_files)] = {}
    noise: dict[Literal["sound", "shape"], Rates] = {}  # the shares of characters to mistype, each scored by itself
    folds: Annotated[int, Field(ge=2)] | None = None
    tune: Grid = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.folds and self.test:
            raise ValueError("with `folds`, each fold is the test data in turn. Leave `test` out.")
        return self


class Study(Settings):
    title: str = "Ablation study"
    base: Options | None = None  # pretraining settings; `recipe` names a YAML file of them
    finetune: Options = {}  # what all tasks have in common
    variants: dict[str, Options | None] = {}
    grid: Grid = {}  # each combination is a variant, or one of each listed variant
    tune: Grid = {}  # each variant takes the combination that is best on dev data
    control: str | None = None  # the first variant by default
    seeds: Annotated[list[Seed], Field(min_length=1)] = [0, 1, 2]
    equal: Literal["tokens", "steps", "time"] | None = None  # what pretraining gives every variant alike
    tasks: dict[str, Options] = {}  # fine-tuning settings, with `task` and optionally `recipe` and a `Protocol`

    def all_variants(self) -> list[tuple[str, Options]]:
        return [
            (", ".join(filter(None, [name, describe(point)])), merged(options or {}, point))
            for name, options in (self.variants or {"": {}}).items()
            for point in expand(self.grid)
        ]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.variants or self.grid):
            raise ValueError("a study needs `variants`, or a `grid` of settings to make them from.")
        if self.base is None and not self.tasks:
            raise ValueError("a study needs `base` to pretrain, `tasks` to fine-tune, or both.")
        if self.base is None and self.equal:
            raise ValueError("`equal` is about pretraining, and there is no `base`. Give the tasks a budget instead.")
        for name, options in self.variants.items():
            if not isinstance((options or {}).get(FINETUNE, {}), dict):
                raise ValueError(f"in the variant {name!r}, `finetune` must hold settings, like {{epochs: 3}}.")
            if twice := sorted(_keys(options or {}) & _keys(expand(self.grid)[0])):
                raise ValueError(f"{twice[0]} is set both by the variant {name!r} and by the grid. Remove one.")
        variants = [name for name, _ in self.all_variants()]
        self.fill_none(control=variants[0])
        if self.control not in variants:
            raise ValueError(f"control is {self.control!r}, which is not one of the variants: {'; '.join(variants)}.")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is listed twice.")
        for names in (variants, list(self.tasks)):
            if len({folder_name(name) for name in names}) < len(names):
                raise ValueError("two names differ only in case or punctuation. Rename one.")
        return self
