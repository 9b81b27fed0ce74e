"""Running a study."""

import dataclasses
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

from stylebert.console import log
from stylebert.corpus.prepare import exit_with_parent, prepare_corpus
from stylebert.corpus.stored import is_one_prepared
from stylebert.files import write_json
from stylebert.finetuning.run import finetune
from stylebert.folders import claim
from stylebert.inference.evaluate import evaluate
from stylebert.pretraining.run import describe_model, pretrain
from stylebert.settings import FINETUNE_SETTINGS, AblateSettings, PretrainSettings, TrainSettings
from stylebert.studies.report import write_reports
from stylebert.studies.statistics import summarize
from stylebert.studies.study import Run, Study, finetuning_options, folder_name, plan

STUDY_FILE = "study.json"
TRIAL_STEPS = 20


def ablate(study: str | Path, config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Runs a study file, or resumes it. The options are those of `stylebert ablate`."""
    settings, described = AblateSettings.resolve(config, **options), Study.resolve(study)
    out = Path(settings.out)
    runs = plan(described, Path(study), out)
    for run in runs:
        describe_model(PretrainSettings.resolve(**run.pretraining))
    with claim(out, STUDY_FILE):
        write_json(out / STUDY_FILE, {"title": described.title})
        data = _prepare_once(PretrainSettings.resolve(**runs[0].pretraining), out / "data")
        runs = [dataclasses.replace(run, pretraining=run.pretraining | data) for run in runs]
        devices = max(torch.cuda.device_count(), 1)
        if settings.dry_run:
            one_seed = sum(_estimate_seconds(run, out) for run in runs if run.seed == described.seeds[0])
            return {
                "runs": len(runs),
                "devices": devices,
                "estimated_minutes": round(one_seed * len(described.seeds) / devices / 60, 1),
            }
        summary = summarize(described, _execute_all(runs, devices))
        write_reports(out, summary)
    return {"report": str(out / "report.html"), "rows": summary["rows"]}


def _prepare_once(settings: PretrainSettings, folder: Path) -> dict[str, Any]:
    """The settings that make a run read the study's prepared data."""
    # Beside a corpus that is already prepared, these stay, and the run refuses them.
    changes: dict[str, Any] = {} if is_one_prepared(settings.corpus) else {"words": None, "readings": None}
    model = settings.init or settings.vocabulary
    for role in ("corpus", "dev"):
        if sources := getattr(settings, role):
            if not is_one_prepared(sources):
                prepare_corpus(settings.preparing(sources, folder / role, model))
                sources = [str(folder / role)]
            changes[role], model = sources, sources[0]
    return changes


def _execute(run: Run) -> dict[str, Any]:
    """Each part resumes, and returns at once if it has finished."""
    log.info(f"\n{run.variant}, seed {run.seed}")
    pretrained = pretrain(**run.pretraining)
    scores = {}
    for name, options in run.tasks.items():
        out = run.folder / "tasks" / folder_name(name)
        result = finetune(
            options["task"], **finetuning_options(options), model=run.pretraining["out"], out=out, seed=run.seed
        )
        metric = result.get("metric", "f1")
        scores[f"{name} {metric}"] = (evaluate(model=out, data=options["test"]) if "test" in options else result)[
            metric
        ]
    return {"variant": run.variant, "seed": run.seed, **pretrained, "tasks": scores}


def _take_device(free: Any) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = free.get()
    exit_with_parent()


def _execute_all(runs: list[Run], devices: int) -> list[dict[str, Any]]:
    """A process for each GPU. One run already keeps all the cores of a CPU busy."""
    if devices == 1:
        return [_execute(run) for run in runs]
    context = multiprocessing.get_context("spawn")
    free = context.Queue()
    for device in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(devices)))).split(","):
        free.put(device)
    with ProcessPoolExecutor(devices, context, _take_device, (free,)) as pool:
        return list(pool.map(_execute, runs))


def _estimate_seconds(run: Run, out: Path) -> float:
    """From a few real steps of each part. Evaluation and saving are counted once for each."""

    def extrapolate(kind: type[TrainSettings], train: Callable[..., dict[str, Any]], options: dict[str, Any]) -> float:
        planned, started = kind.resolve(**options), time.perf_counter()
        trial = train(**options | {"steps": TRIAL_STEPS})
        steps = min(filter(None, [planned.steps, planned.epochs and planned.epochs * trial["steps_per_epoch"]]))
        per_step = trial["tokens"] / trial["tokens_per_second"] / trial["steps"]
        return time.perf_counter() - started + (steps - trial["steps"]) * per_step

    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        model = Path(scratch, "pretrain")
        seconds = extrapolate(PretrainSettings, pretrain, run.pretraining | {"out": model})
        for name, options in run.tasks.items():
            own = finetuning_options(options) | {"model": model, "out": Path(scratch, "tasks", folder_name(name))}
            seconds += extrapolate(FINETUNE_SETTINGS[options["task"]], partial(finetune, options["task"]), own)
        return seconds
