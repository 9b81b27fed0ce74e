"""What each variant of a study resolves to. Every setting is checked here, before anything is trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.pretraining.data import corpora_of
from stylebert.settings.base import given_values, read_yaml
from stylebert.settings.training import BUDGETS, PretrainSettings
from stylebert.studies.study import FINETUNE, Options, Protocol, Study, expand, folder_name
from stylebert.tasks import TASKS
from stylebert.tasks.base import finetune_settings

_TEXT = ("corpus", "mix", "dev", "text_field", "documents", "words", "readings", *BUDGETS)
# What pretraining variants must agree in, for each meaning of `equal`.
SAME = {"time": _TEXT, "steps": (*_TEXT, "batch_size", "max_length")}
SAME["tokens"] = (*SAME["steps"], "pair_task")
_SET_BY_STUDY = ("out", "seed", "seeds")
_OF_A_NEW_MODEL = ("size", "vocabulary", "positions", "attention_start")
_TASK_DATA = frozenset({"task", "train", "dev", "dev_share", "columns", "separator", "metric", *Protocol.model_fields})


@dataclass
class Downstream:
    """A task as one variant runs it."""

    task: str
    options: Options  # with `model`, unless the variant pretrains its own
    protocol: Protocol
    points: list[Options]  # the settings to choose among on dev data


@dataclass
class Variant:
    name: str
    pretraining: Options | None
    points: list[Options] = field(default_factory=list)  # of pretraining
    tasks: dict[str, Downstream] = field(default_factory=dict)
    pretrained_as: str = ""  # variants that differ only in fine-tuning share the models of one of them


@dataclass
class Plan:
    study: Study
    out: Path
    variants: list[Variant]
    equal: str | None
    task_folder: str = "tasks"

    def folder(self, variant: str) -> Path:
        return self.out / "runs" / folder_name(variant)

    def has_pretrained(self, variant: str) -> bool:
        return any(self.folder(variant).glob("seed-*/pretrain*"))


@contextmanager
def blaming(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def plan_study(study: Study, study_file: Path, out: Path) -> Plan:
    plan, folder = Plan(study, out, [], study.equal), study_file.parent
    with blaming(str(study_file)):
        base = None
        if study.base is not None:
            with blaming("base"):
                base = _recipe(study.base, folder) | _own(study.base)
                plan.equal = _equal(study, base)
        tune, task_tune = _by_stage(study.tune, pretrains=base is not None)
        for name, options in study.all_variants():
            with blaming(f"variant {name!r}"):
                pretrains = base is not None and "model" not in options
                changes, finetuning = _by_stage(options, pretrains)
                variant = Variant(name, None)
                if base is not None and pretrains:
                    _refuse_tuned(changes, tune)
                    variant = Variant(name, _pretraining(plan, name, base, changes, folder), expand(tune))
                finetuning = _recipe(finetuning, folder) | _own(finetuning)
                variant.tasks = _tasks(study, finetuning, task_tune, folder, pretrains)
                plan.variants.append(variant)
        _check_pretraining(plan)
    return plan


def _by_stage(options: Options, pretrains: bool) -> tuple[Options, Options]:
    """Those for pretraining, and those for fine-tuning."""
    plain, nested = {name: v for name, v in options.items() if name != FINETUNE}, options.get(FINETUNE, {})
    if not isinstance(nested, dict):
        raise InputError("`finetune` must hold settings, like {epochs: 3}.")
    return (plain, nested) if pretrains else ({}, plain | nested)


def _recipe(options: Options, folder: Path) -> Options:
    recipe = given_values(read_yaml(folder / str(options["recipe"]))) if "recipe" in options else {}
    return {name: value for name, value in recipe.items() if name not in _SET_BY_STUDY}


def _own(options: Options) -> Options:
    if fixed := [name for name in _SET_BY_STUDY if options.get(name) is not None]:
        raise InputError(f"a study sets {fixed[0]} itself. Leave it out.")
    return {name: value for name, value in options.items() if name not in ("recipe", *_SET_BY_STUDY)}


def _refuse_tuned(options: Options, tune: Options) -> None:
    _own(tune)
    if twice := sorted(options.keys() & tune.keys()):
        raise InputError(f"it sets {twice[0]}, which `tune` would replace. Remove one.")


def _equal(study: Study, base: Options) -> str:
    if "model" in base:
        raise InputError("these are pretraining settings. Name a finished model in a variant, or under `finetune`.")
    equal = study.equal or ("time" if base.get("minutes") else "tokens")
    if (equal == "time") != bool(base.get("minutes")):
        raise InputError("`minutes` and `equal: time` go together. For equal tokens or steps, give `steps`.")
    if equal == "time":
        if study.base and (study.base.get("steps") or study.base.get("epochs")):
            raise InputError("`steps` or `epochs` could end a variant before its `minutes` are up. Give one budget.")
        base |= {"steps": None, "epochs": None}
    return equal


def _pretraining(plan: Plan, name: str, base: Options, changes: Options, folder: Path) -> Options:
    """A recipe's data and budget yield to those of the base. Everything else in it holds, `init` too."""
    recipe, own = _recipe(changes, folder), _own(changes)
    with blaming("base"):
        resolved = PretrainSettings.resolve(**base, out="")
        if len(corpora_of(resolved)) > 1 and not resolved.dev:
            raise InputError("a study of mixed corpora needs one held-out text to compare on. Give `dev`.")
    shared = resolved.model_dump(include=set(SAME[str(plan.equal)]) - {"pair_task"})
    if replaced := [key for key, value in shared.items() if recipe.get(key, value) != value and key not in own]:
        log.warning(f"The variant {name!r} takes its {', '.join(replaced)} from base, not from its recipe.")
    if (recipe | own).get("init"):
        base = {key: value for key, value in base.items() if key not in _OF_A_NEW_MODEL}
    return base | recipe | shared | own


def _check_pretraining(plan: Plan) -> None:
    """By what each variant resolves to, as a setting can also come from a recipe or a default."""
    resolved: dict[str, list[dict[str, Any]]] = {}
    for variant in plan.variants:
        if variant.pretraining is not None:
            with blaming(f"variant {variant.name!r}"):
                choices = [variant.pretraining | point for point in variant.points]
                resolved[variant.name] = [PretrainSettings.resolve(**own, out="").model_dump() for own in choices]
    for variant in (variant for variant in plan.variants if variant.name in resolved):
        first, (reference, *_) = next(iter(resolved.items()))
        for own in resolved[variant.name]:
            for key in (key for key in SAME[str(plan.equal)] if own[key] != reference[key]):
                fault = f"the variant {variant.name!r} has {key} {own[key]} and {first!r} has {reference[key]}"
                if key == "pair_task" and plan.has_pretrained(variant.name):  # an earlier release let it begin
                    log.warning(f"As {fault}, they take equal steps but do not see the same tokens.")
                    plan.equal = "steps"
                    continue
                looser = next((equal for equal in ("steps", "time") if key not in SAME[equal]), None)
                remedy = f", or compare them with `equal: {looser}`" if looser else ""
                raise InputError(f"{fault}, so they would not see the same data. Set it in base{remedy}.")
        alike = [variant.name, *(name for name, settings in resolved.items() if settings == resolved[variant.name])]
        variant.pretrained_as = next(filter(plan.has_pretrained, alike), alike[1])


def _tasks(study: Study, changes: Options, tune: Options, folder: Path, pretrains: bool) -> dict[str, Downstream]:
    """A setting that only some of the tasks have, such as `pooling`, goes to those."""
    if fixed := sorted(_TASK_DATA & (changes | tune).keys()):
        raise InputError(f"{fixed[0]} cannot vary, as all variants must learn and be scored alike. Set it in the task.")
    common = _recipe(study.finetune, folder) | _own(study.finetune)
    given = {}
    for name, options in study.tasks.items():
        with blaming(f"task {name!r}"):
            given[name] = _recipe(options, folder) | _own(options)
            if str((common | given[name]).get("task")) not in TASKS:
                raise InputError(f"give `task`, one of {', '.join(TASKS)}.")
    if not given and (changes or tune or common):
        raise InputError("there are fine-tuning settings, and no `tasks` to use them.")
    kinds = {name: finetune_settings(TASKS[(common | options)["task"]]) for name, options in given.items()}
    known = {flag for kind in kinds.values() for flag in kind.flags()}

    tasks = {}
    for name, kind in kinds.items():
        foreign = known - set(kind.flags())
        shared, own, grid = ({k: v for k, v in part.items() if k not in foreign} for part in (common, changes, tune))
        options = shared | given[name] | own
        with blaming(f"task {name!r}"):
            protocol = Protocol.resolve(**{key: options.pop(key) for key in Protocol.model_fields if key in options})
            task, grid = options.pop("task"), grid | protocol.tune
            _refuse_tuned(own, grid)
            if fixed := sorted(_TASK_DATA & grid.keys()):
                raise InputError(f"{fixed[0]} cannot be tuned, as the dev scores would not compare.")
            if pretrains and "model" in _own(study.finetune | study.tasks[name]) | own | grid:
                raise InputError("the variant pretrains its own model. Leave out `model`, or `base`.")
            if not pretrains and not (options | grid).get("model"):
                raise InputError("with no `base` to pretrain, name a `model` in the variant or under `finetune`.")
            tasks[name] = Downstream(task, options, protocol, expand(grid))
            for point in tasks[name].points:
                chosen = kind.resolve(**{"model": ""} | options | point, out="")
                if not (chosen.dev or chosen.dev_share) and (grid or not (protocol.test or protocol.folds)):
                    lack = "tune on. Give `dev`" if grid else "score. Give `test`"
                    raise InputError(f"with dev_share 0 there is nothing to {lack}.")
    return tasks
