"""Fine-tuning: a labelled file in, a model folder and a report out."""

from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import nn

from stylebert.console import log
from stylebert.files import to_json
from stylebert.finetuning.dataset import TaskData
from stylebert.finetuning.dev_split import count_shared
from stylebert.finetuning.plan import Plan, plan_finetuning
from stylebert.finetuning.seeds import over_seeds
from stylebert.finetuning.verdict import likely_cause, symptom
from stylebert.inference.report import FLAGGED_FILE, REPORT_FOLDER, write_flagged, write_report
from stylebert.modeling.task_heads import TaskModel
from stylebert.settings.signatures import takes
from stylebert.tasks.base import TASKS, Prediction, Record, finetune_settings
from stylebert.training.loop import Trainer
from stylebert.training.models import load_model, save_run, weights_digest
from stylebert.training.run_folder import RunFolder
from stylebert.training.runtime import Runtime

ENOUGH_TO_JUDGE = 20  # dev rows
JUDGED_TRAINING_ROWS = 200


@takes(*map(finetune_settings, TASKS.values()))
def finetune(task: str, config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Fine-tunes a model on labelled data, or resumes. Returns the dev scores, and `failure` if it learnt nothing.

    `task` is classify, regress, relation, triples, nsp, ner, qa, correct or one that you registered. The options
    from `pooling` on belong to one task each, as `stylebert finetune TASK --help` shows.
    """
    settings = finetune_settings(TASKS[task]).resolve(config, **options)
    # Rows that came from an iterator are now in the settings alone.
    options |= {name: getattr(settings, name) for name in ("train", "dev") if name in options}
    if settings.seeds is None:
        return _finetune_once(task, config, options)
    return over_seeds(settings, lambda own: _finetune_once(task, config, options | own))


def _finetune_once(task: str, config: str | Path | None, options: dict[str, Any]) -> dict[str, Any]:
    plan = plan_finetuning(task, config, **options)
    settings, dev = plan.settings, plan.dev
    runtime = Runtime(settings)
    with RunFolder.open(settings, task, runtime) as run:
        runtime.on_main(lambda: run.record_data(_digests(plan)))
        if finished := run.result():
            return finished
        report = run.path / REPORT_FOLDER
        runtime.on_main(lambda: write_flagged(report, plan.files))
        for file in plan.files:
            file.warn(str(report / FLAGGED_FILE))

        model = build_model(plan).to(runtime.device)
        data = TaskData(plan.task, model, settings, runtime, plan.train, dev)
        summary = {
            "train_rows": len(plan.train),
            "dev_rows": len(dev),
            "skipped_rows": sum(len(file.unusable) for file in plan.files),
            "truncated_rows": data.truncated_rows(),
            "dev_rows_in_train": count_shared(plan.train, dev),
        }
        log.info("; ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in summary.items()))
        trainer = Trainer(data.job(), settings, runtime, plan.task.encoder)
        log.info(trainer.describe())
        progress = trainer.train()
        result: dict[str, Any] = summary | trainer.effort() | {"evaluations": progress.evaluations}
        scores, predictions = {}, []
        if dev:
            best, metric = trainer.best_evaluation(), data.metric
            scores = {name: value for name, value in best.items() if name not in ("step", "tokens", "seconds")}
            choice = {"metric": metric, "best_epoch": -(-best["step"] // trainer.steps.per_epoch)}
            result = {"examples": len(dev)} | scores | choice | result
            predictions = data.conclude(best)
        if failure := _failure(plan, data, predictions, progress.step):
            log.warning(f"Fine-tuning failed: {failure}")
            result, scores = {"failure": failure} | result, {"failure": failure} | scores

        def finish() -> None:
            if dev:
                write_report(report, plan.task, dev, predictions)
            save_run(run, model, plan.task.encoder, summary, scores, result)
            trainer.checkpoints.remove_all()

        runtime.on_main(finish)
        return result


def _failure(plan: Plan, data: TaskData, dev_predictions: list[Prediction], steps: int) -> str | None:
    """Judged on the dev rows or, if they are too few to tell, on some of the training rows."""
    task, has_dev = plan.task, len(plan.dev) >= ENOUGH_TO_JUDGE
    on_dev = symptom(task.score(plan.dev, dev_predictions), task.metric) if has_dev else None
    if has_dev and not on_dev:
        return None
    sample = data.train[:: -(-len(data.train) // JUDGED_TRAINING_ROWS)]
    on_train = symptom(task.score(sample, data.predict(sample)), task.metric)
    if not (found := on_dev or on_train):
        return None
    cause = likely_cause(plan.settings, steps, len(plan.train), fits_training_rows=not on_train)
    return f"on the {'dev' if has_dev else 'training'} rows, {found}. {cause}"


def build_model(plan: Plan) -> TaskModel:
    task, config, settings = plan.task, plan.config, plan.settings
    torch.manual_seed(settings.seed)
    earlier = config.task or {}
    task.configure(config)
    config.task = {"name": task.name} | dict(task.settings)
    model = load_model(task.model_class, settings.model, config, task.encoder, ignore_mismatched_sizes=True)
    if hasattr(model, "classifier") and earlier.get("labels") != task.settings.labels:  # a head is for its own labels
        for layer in model.classifier.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=config.initializer_range)
                nn.init.zeros_(layer.bias)
    task.adapt(model, earlier)
    model.bert.encoder.gradient_checkpointing = settings.activation_checkpointing
    return model


def _digests(plan: Plan) -> dict[str, Any]:
    def digest(text: str) -> str:
        return xxhash.xxh3_64_hexdigest(text.encode())

    def rows(records: list[Record]) -> str:
        return digest("".join(digest(to_json([record.texts, record.label, record.spans])) for record in records))

    customized = plan.settings.words or plan.settings.readings
    return {
        "the training data": rows(plan.train),
        "the dev data": rows(plan.dev),
        "the words and readings": customized and digest(plan.task.encoder.lexicon.to_json()),
        "the starting model": weights_digest(plan.settings.model),
    }
