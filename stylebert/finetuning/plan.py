"""All that is settled before fine-tuning starts: the settings, the task, and the rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stylebert.errors import InputError
from stylebert.files import source_name
from stylebert.finetuning.defaults import fit_to_data, fit_to_model
from stylebert.finetuning.dev_split import split
from stylebert.modeling.config import StyleBertConfig
from stylebert.settings.finetuning import FinetuneSettings
from stylebert.tasks import TASKS, Record, Task
from stylebert.tasks.base import finetune_settings
from stylebert.tasks.reading import Labelled
from stylebert.text.encoder import TextEncoder
from stylebert.training.models import apply_settings, load_config
from stylebert.training.run_folder import keep_earlier_defaults


@dataclass
class Plan:
    settings: FinetuneSettings
    config: StyleBertConfig
    task: Task
    files: list[Labelled]
    train: list[Record]
    dev: list[Record]


def plan_finetuning(name: str, recipe: str | Path | None = None, **options: Any) -> Plan:
    """Writes nothing, so a fault in the settings or the files costs nothing."""
    kind = TASKS[name]
    settings = finetune_settings(kind).resolve(recipe, **options)
    data_seed = settings.seed if keep_earlier_defaults(settings) == 1 else None
    config = load_config(settings.model)
    fit_to_model(settings, kind, config)
    apply_settings(config, settings)
    if settings.speller and not config.speller_shape:
        settings.refuse_given(["speller"], "as the model has none")
    if not settings.speller:
        config.speller_shape = None
    own = {field: getattr(settings, field) for field in (*kind.Settings.flags(), "max_length")}
    encoder = TextEncoder.load(settings.model).customized(settings.words, settings.readings)
    task = kind(kind.Settings(**own, seed=data_seed or 0), encoder)

    files = [Labelled.read(task, settings.train, settings, fit=True)]
    if settings.dev is not None:  # it may be laid out in its own way, so the training file's flags are only remembered
        files.append(Labelled.read(task, settings.dev))
    train, dev = files[0].usable, files[1].usable if files[1:] else []
    if not dev and settings.dev_share:
        train, dev = split(train, settings.dev_share, data_seed, has_classes=bool(task.settings.labels))
        if not dev:
            name = source_name(settings.train)
            raise InputError(f"{name}: too few different rows to split off dev data. Give --dev-share 0.")
    if not dev:
        settings.refuse_given(["metric"], "with no dev data")
    fit_to_data(settings, task, config, len(train))
    return Plan(settings, config, task, files, train, dev)
