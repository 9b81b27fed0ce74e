"""How long a study will take."""

import tempfile
import time
from pathlib import Path
from typing import Any

from stylebert.finetuning.plan import plan_finetuning
from stylebert.settings.training import PretrainSettings, TrainSettings
from stylebert.studies.jobs import Job
from stylebert.studies.plan import Plan
from stylebert.studies.schedule import finetuning_job, folds_of, pretraining_job

TRIAL_STEPS = 20


def estimate(plan: Plan, devices: int) -> dict[str, Any]:
    """From a few real steps of each variant and task, with the first setting of any grid."""
    seeds, costs = plan.study.seeds, []  # (how many trainings, the seconds of each)
    for variant in plan.variants:
        with tempfile.TemporaryDirectory(dir=plan.out, prefix=".") as scratch:
            start, changes = {}, {}
            if variant.pretraining is not None:
                start, changes = variant.points[0], {"model": Path(scratch, "pretrain")}
                job = pretraining_job(plan, variant, seeds[0], start)
                count = (len(seeds) + len(variant.points) - 1) * (variant.pretrained_as == variant.name)
                costs.append((count, _seconds(job, PretrainSettings.resolve(**job.options), out=changes["model"])))
            for number, (name, task) in enumerate(variant.tasks.items()):
                folds, own = folds_of(variant, name), changes | {"out": Path(scratch, str(number))}
                tuning = finetuning_job(plan, variant, name, start, folds[0], seeds[0], task.points[0], True)
                planned = plan_finetuning(task.task, **tuning.arguments() | own).settings
                costs.append((len(folds) * (len(seeds) + len(task.points) - 1), _seconds(tuning, planned, **own)))
    return {
        "runs": len(plan.variants) * len(seeds),
        "trainings": sum(count for count, _ in costs),
        "devices": devices,
        "estimated_minutes": round(sum(count * seconds for count, seconds in costs) / devices / 60, 1),
    }


def _seconds(job: Job, planned: TrainSettings, **changes: Any) -> float:
    """Evaluation and saving are counted once."""
    started = time.perf_counter()
    trial = job.train(**changes, steps=TRIAL_STEPS, minutes=None)
    spent = time.perf_counter() - started
    if not trial["steps"]:
        return spent
    per_step = trial["tokens"] / trial["tokens_per_second"] / trial["steps"]
    steps = [planned.steps, planned.epochs and planned.epochs * trial["steps_per_epoch"]]
    limits = [*(count * per_step for count in steps if count), planned.minutes and 60 * planned.minutes]
    return spent - trial["steps"] * per_step + min(filter(None, limits))
