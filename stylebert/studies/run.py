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
from stylebert.files import read_stored_json, write_json
from stylebert.finetuning.plan import plan_finetuning
from stylebert.finetuning.run import finetune
from stylebert.folders import claim, json_keys, keep_unpublished
from stylebert.inference.evaluate import evaluate
from stylebert.pretraining.run import pretrain
from stylebert.pretraining.start import describe_model
from stylebert.registry import LOADED_PLUGINS, load_plugin
from stylebert.settings.commands import AblateSettings
from stylebert.settings.signatures import takes
from stylebert.settings.training import PretrainSettings, TrainSettings
from stylebert.studies.report import write_reports
from stylebert.studies.statistics import summarize
from stylebert.studies.study import Run, Study, finetuning_options, folder_name, plan
from stylebert.training.run_folder import RESULT_FILE

FORMAT_VERSION = 2
STUDY_FILE = "study.json"
TRIAL_STEPS = 20


@takes(AblateSettings)
def ablate(study: str | Path, config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Runs a study file, or resumes it. Returns the path of the report, and the rows of its table."""
    settings, described = AblateSettings.resolve(config, **options), Study.resolve(study)
    out = Path(settings.out)
    runs = plan(described, Path(study), out)
    for run in runs:
        describe_model(PretrainSettings.resolve(**run.pretraining))
    with claim(out, _is_study):
        keep_unpublished(out, ["data/", "runs/", ".*/"])
        runs = _record_study(out, described, runs)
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


def _is_study(folder: Path) -> bool:
    keys = json_keys(folder / STUDY_FILE)
    return {"format_version", "task_folder"} <= keys or (keys == {"title"} and (folder / "data").is_dir())


def _record_study(out: Path, study: Study, runs: list[Run]) -> list[Run]:
    """Format 1 fine-tuned with other defaults and dev rows. Its scores stand, but cannot be compared with new ones."""
    path = out / STUDY_FILE
    stored = read_stored_json(path, FORMAT_VERSION) if path.exists() else {"task_folder": "tasks"}
    if "task_folder" not in stored:
        folders = [run.folder / "tasks" / folder_name(name) for run in runs for name in run.tasks]
        if folders and all((folder / RESULT_FILE).exists() for folder in folders):
            return runs
        if is_mixed := any(out.glob("runs/*/*/tasks")):
            log.warning(
                f"{out} was begun with other fine-tuning defaults. Every variant is fine-tuned anew, in tasks-2."
            )
        stored = {"task_folder": "tasks-2" if is_mixed else "tasks"}
    write_json(path, stored | {"format_version": FORMAT_VERSION, "title": study.title})
    return [dataclasses.replace(run, task_folder=stored["task_folder"]) for run in runs]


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
        out = run.folder / run.task_folder / folder_name(name)
        result = finetune(
            options["task"], **finetuning_options(options), model=run.pretraining["out"], out=out, seed=run.seed
        )
        metric = result.get("metric", "f1")
        scores[f"{name} {metric}"] = (evaluate(model=out, data=options["test"]) if "test" in options else result)[
            metric
        ]
    return {"variant": run.variant, "seed": run.seed, **pretrained, "tasks": scores}


def _take_device(free: Any, plugins: list[str]) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = free.get()
    exit_with_parent()
    for plugin in plugins:
        load_plugin(plugin)


def _execute_all(runs: list[Run], devices: int) -> list[dict[str, Any]]:
    """A process for each GPU. One run already keeps all the cores of a CPU busy."""
    if devices == 1:
        return [_execute(run) for run in runs]
    context = multiprocessing.get_context("spawn")
    free = context.Queue()
    for device in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(devices)))).split(","):
        free.put(device)
    with ProcessPoolExecutor(devices, context, _take_device, (free, LOADED_PLUGINS)) as pool:
        return list(pool.map(_execute, runs))


def _estimate_seconds(run: Run, out: Path) -> float:
    """From a few real steps of each part. Evaluation and saving are counted once for each."""

    def extrapolate(planned: TrainSettings, train: Callable[..., dict[str, Any]], options: dict[str, Any]) -> float:
        started = time.perf_counter()
        trial = train(**options | {"steps": TRIAL_STEPS})
        if not trial["steps"]:
            return time.perf_counter() - started
        steps = min(filter(None, [planned.steps, planned.epochs and planned.epochs * trial["steps_per_epoch"]]))
        per_step = trial["tokens"] / trial["tokens_per_second"] / trial["steps"]
        return time.perf_counter() - started + (steps - trial["steps"]) * per_step

    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        model = Path(scratch, "pretrain")
        seconds = extrapolate(PretrainSettings.resolve(**run.pretraining), pretrain, run.pretraining | {"out": model})
        for name, options in run.tasks.items():
            own = finetuning_options(options) | {"model": model, "out": Path(scratch, "tasks", folder_name(name))}
            planned = plan_finetuning(options["task"], **own).settings
            seconds += extrapolate(planned, partial(finetune, options["task"]), own)
        return seconds
