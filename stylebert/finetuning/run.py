"""Fine-tuning: a labelled file in, a model folder and a report out."""

import shutil
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import nn

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import to_json
from stylebert.finetuning.dataset import TaskData
from stylebert.finetuning.dev_split import count_shared, split
from stylebert.inference.report import FLAGGED_FILE, write_lines, write_report
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.task_heads import TaskModel
from stylebert.settings import FINETUNE_SETTINGS, FinetuneSettings
from stylebert.tasks.base import Record, Task
from stylebert.tasks.reading import Labelled
from stylebert.tasks.registry import TASKS
from stylebert.text.encoder import TextEncoder
from stylebert.training.loop import Trainer
from stylebert.training.models import apply_settings, load_config, load_model, save_run, weights_digest
from stylebert.training.run_folder import RunFolder
from stylebert.training.runtime import Runtime


def finetune(task: str, config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Fine-tunes a model, or resumes. The options are those of `stylebert finetune TASK`."""
    if task not in TASKS:
        raise InputError(f"Unknown task {task!r}. Choose from {', '.join(TASKS)}.")
    settings = FINETUNE_SETTINGS[task].resolve(config, **options)
    model_config, reader = describe_task(task, settings)
    files = read_files(reader, settings)
    train, dev = files[0].usable, files[1].usable if settings.dev else []
    if not settings.dev and settings.dev_share:
        train, dev = split(train, settings.dev_share, settings.seed)
        if not dev:
            raise InputError(f"{settings.train}: too few different rows to split off dev data. Give --dev-share 0.")

    runtime = Runtime(settings)
    with RunFolder.open(settings, task, runtime) as run:
        runtime.on_main(lambda: run.record_data(_digests(settings, reader.encoder, train, dev)))
        if finished := run.result():
            log.info(f"{run.path} has already finished.")
            return finished
        report = run.path / "report"
        runtime.on_main(lambda: write_lines(report / FLAGGED_FILE, (row for data in files for row in data.flagged())))
        for data in files:
            data.warn(str(report / FLAGGED_FILE))

        model = build_model(reader, model_config, settings).to(runtime.device)
        examples = TaskData(reader, model, settings, runtime, train, dev)
        summary = {
            "train_rows": len(train),
            "dev_rows": len(dev),
            "skipped_rows": sum(len(data.unusable) for data in files),
            "truncated_rows": sum(
                len({w.record for w in side if w.truncated}) for side in (examples.windows, examples.dev_windows)
            ),
            "dev_rows_in_train": count_shared(train, dev),
        }
        log.info("; ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in summary.items()))
        trainer = Trainer(examples.job(), settings, runtime)
        progress = trainer.train()
        result = summary | trainer.effort() | {"evaluations": progress.evaluations}
        scores = {}
        if dev:
            best = trainer.best_evaluation()
            scores = {name: value for name, value in best.items() if name not in ("step", "tokens", "seconds")}
            choice = {"metric": reader.metric, "best_epoch": -(-best["step"] // trainer.steps.per_epoch)}
            result = {"examples": len(dev)} | scores | choice | result
            predictions = examples.predictions.get(best[reader.metric]) or examples.predict_dev()

        def finish() -> None:
            if dev:
                write_report(report, reader, dev, predictions)
            save_run(run, model, reader.encoder, summary, scores, result)
            shutil.rmtree(trainer.checkpoints.folder, ignore_errors=True)

        runtime.on_main(finish)
        return result


def describe_task(name: str, settings: FinetuneSettings) -> tuple[StyleBertConfig, Task]:
    config = load_config(settings.model)
    if "max_length" not in settings.model_fields_set:
        settings.max_length = min(settings.max_length, config.max_position_embeddings)
    apply_settings(config, settings)
    own = type(settings).model_fields.keys() - FinetuneSettings.model_fields.keys()
    options = {"name": name} | settings.model_dump(include=own | {"max_length", "columns", "seed"})
    return config, TASKS[name](options, TextEncoder.load(settings.model).customized(settings.words, settings.readings))


def read_files(task: Task, settings: FinetuneSettings) -> list[Labelled]:
    files = [Labelled.read(task, settings.train, settings.columns)]
    task.fit(files[0].usable)
    if settings.dev:
        files.append(Labelled.read(task, settings.dev, settings.columns))
    for data in files:
        task.conform(data.usable)
    return files


def build_model(task: Task, config: StyleBertConfig, settings: FinetuneSettings) -> TaskModel:
    torch.manual_seed(settings.seed)
    earlier = config.task or {}
    same_labels = earlier.get("labels") == task.options.get("labels")
    task.configure(config)
    config.task = task.options
    model = load_model(task.model_class, settings.model, config, task.encoder, ignore_mismatched_sizes=True)
    if hasattr(model, "classifier") and not same_labels:  # a checkpoint's head is for its own labels
        for layer in model.classifier.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=config.initializer_range)
                nn.init.zeros_(layer.bias)
    task.adapt(model, earlier)
    model.bert.encoder.gradient_checkpointing = settings.activation_checkpointing
    return model


def _digests(
    settings: FinetuneSettings, encoder: TextEncoder, train: list[Record], dev: list[Record]
) -> dict[str, Any]:
    def digest(text: str) -> str:
        return xxhash.xxh3_64_hexdigest(text.encode())

    def rows(records: list[Record]) -> str:
        return digest("".join(digest(to_json([record.texts, record.label, record.spans])) for record in records))

    customized = settings.words or settings.readings
    return {
        "the training data": rows(train),
        "the dev data": rows(dev),
        "the words and readings": customized and digest(encoder.lexicon.to_json()),
        "the starting model": weights_digest(settings.model),
    }
