"""A study file, and the runs that it stands for."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from stylebert.errors import InputError
from stylebert.settings.base import Settings, given_values, read_yaml
from stylebert.settings.training import PretrainSettings
from stylebert.tasks import TASKS
from stylebert.tasks.base import finetune_settings

# Variants share these, so that they see the same tokens in the same order and are scored on the same ones.
SHARED = frozenset(
    {"corpus", "dev", "text_field", "documents", "words", "readings", "init", "vocabulary"}
    | {"steps", "epochs", "batch_size", "max_length"}
)
_SET_BY_STUDY = frozenset({"out", "seed", "minutes", "model"})


class Study(Settings):
    title: str = "Ablation study"
    base: dict[str, Any]  # pretraining settings; `recipe` names a YAML file of them
    variants: Annotated[dict[str, dict[str, Any] | None], Field(min_length=1)]
    control: str | None = None  # the first variant by default
    seeds: Annotated[list[int], Field(min_length=1)] = [0, 1, 2]
    tasks: dict[str, dict[str, Any]] = {}  # fine-tuning settings, with `task` and optionally `recipe` and `test`

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.fill_none(control=next(iter(self.variants)))
        if self.control not in self.variants:
            raise ValueError(f"control is {self.control!r}, which is not one of the variants.")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is listed twice.")
        for names in (self.variants, self.tasks):
            if len({folder_name(name) for name in names}) < len(names):
                raise ValueError("two names differ only in case or punctuation. Rename one.")
        for name, options in {**self.variants, **self.tasks, "base": self.base}.items():
            if fixed := sorted(_SET_BY_STUDY & {key for key, value in (options or {}).items() if value is not None}):
                raise ValueError(f"{name} sets {fixed[0]}. A study sets that itself, and counts its budget in steps.")
        for name, options in self.variants.items():
            if shared := sorted(SHARED & (options or {}).keys()):
                raise ValueError(
                    f"the variant {name!r} sets {shared[0]}, so it would not see the same data. Set it in base."
                )
        return self


@dataclass(frozen=True)
class Run:
    """One variant and seed: its pretraining, then each task."""

    variant: str
    seed: int
    folder: Path
    pretraining: dict[str, Any]
    tasks: dict[str, dict[str, Any]]
    task_folder: str = "tasks"


def folder_name(name: str) -> str:
    return re.sub(r"[^\w+]+", "-", name.lower()).strip("-") or "unnamed"


def _with_recipe(options: dict[str, Any], study_file: Path) -> dict[str, Any]:
    recipe = given_values(read_yaml(study_file.parent / str(options["recipe"]))) if "recipe" in options else {}
    return recipe | {name: value for name, value in options.items() if name != "recipe"}


def plan(study: Study, study_file: Path, out: Path) -> list[Run]:
    """Every run, seed by seed. All their settings are checked before any starts."""
    base = _with_recipe(study.base, study_file)
    tasks = {name: _with_recipe(options, study_file) for name, options in study.tasks.items()}
    runs = []
    try:
        for name, options in tasks.items():
            where = f"task {name!r}"
            if options.get("task") not in TASKS:
                raise InputError(f"give `task`, one of {', '.join(TASKS)}.")
            chosen = finetune_settings(TASKS[options["task"]]).resolve(**finetuning_options(options), model="", out="")
            if not (chosen.dev or chosen.dev_share or "test" in options):
                raise InputError("with dev_share 0 there is nothing to score. Give `test`.")
        where = "base"
        shared = PretrainSettings.resolve(**base | {"out": ""}).model_dump(include=set(SHARED))
        for seed in study.seeds:
            for name, changes in study.variants.items():
                where, folder = f"variant {name!r}", out / "runs" / folder_name(name) / f"seed-{seed}"
                options = base | _with_recipe(changes or {}, study_file) | shared
                options |= {"seed": seed, "out": str(folder / "pretrain"), "minutes": None}
                PretrainSettings.resolve(**options)
                runs.append(Run(name, seed, folder, options, tasks))
    except InputError as error:
        raise InputError(f"{study_file}: {where}: {error}") from None
    return runs


def finetuning_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in ("task", "test")}
