"""Which jobs a study still needs, given those that have finished."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import xxhash

from stylebert.errors import InputError
from stylebert.studies.folds import Fold
from stylebert.studies.jobs import Finetuning, Job, Pretraining, Result
from stylebert.studies.plan import Plan, Variant
from stylebert.studies.study import Options, describe, folder_name

Finished = dict[tuple[Path, bool], Result]


def _suffix(point: Options) -> str:
    """Tells the folders of a grid apart. It follows the values, so a grid that grows keeps its runs."""
    text = describe(dict(sorted(point.items())))
    return f"@{folder_name(text)[:60]}-{xxhash.xxh32_hexdigest(text.encode())[:6]}" if point else ""


def _title(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def pretraining_job(plan: Plan, variant: Variant, seed: int, point: Options, is_trial: bool = False) -> Pretraining:
    out = plan.folder(variant.pretrained_as) / f"seed-{seed}" / f"pretrain{_suffix(point)}"
    title = _title(variant.pretrained_as, f"seed {seed}", "pretraining", describe(point))
    return Pretraining(title, (variant.pretraining or {}) | point | {"seed": seed, "out": str(out)}, is_trial)


def finetuning_job(
    plan: Plan,
    variant: Variant,
    name: str,
    start: Options,
    fold: Fold | None,
    seed: int,
    point: Options,
    is_trial: bool,
) -> Finetuning:
    """`start` is the point that the variant's pretraining was tuned to."""
    task, part = variant.tasks[name], f"fold {fold.number + 1} of {fold.of}" if fold else ""
    folder = folder_name(name) + _suffix(start) + (part and f"@{folder_name(part)}") + _suffix(point)
    out = plan.folder(variant.name) / f"seed-{seed}" / plan.task_folder / folder
    options = task.options | point | {"seed": seed, "out": str(out)}
    if variant.pretraining is not None:
        options["model"] = pretraining_job(plan, variant, seed, start).options["out"]
    title = _title(variant.name, f"seed {seed}", name, part, describe(point))
    return Finetuning(title, options, is_trial, task.task, task.protocol, fold)


def folds_of(variant: Variant, task: str) -> list[Fold | None]:
    count = variant.tasks[task].protocol.folds
    return [Fold(number, count) for number in range(count)] if count else [None]


class Schedule:
    """`ready` has the jobs that can start, earlier seeds first. `runs` has each variant and seed that is complete.

    Settings are tuned with the first seed. Each fold is tuned by itself, so no test row has a say in its own score.
    """

    def __init__(self, plan: Plan, finished: Finished) -> None:
        self.plan, self.finished = plan, finished
        self.ready: dict[tuple[Path, bool], Job] = {}
        runs = [self._run(variant, seed) for seed in plan.study.seeds for variant in plan.variants]
        self.runs = [run for run in runs if run]

    def complete_seeds(self) -> list[int]:
        seeds = [run["seed"] for run in self.runs]
        return [seed for seed in self.plan.study.seeds if seeds.count(seed) == len(self.plan.variants)]

    def _result(self, job: Job) -> Result | None:
        if job.key not in self.finished:
            self.ready[job.key] = job
        return self.finished.get(job.key)

    def _tune(self, points: list[Options], trial: Callable[[Options], Job], best: Any) -> Result | None:
        """The `chosen` point, and the `trials`. On a tie, the one that is listed first."""
        if len(points) == 1:
            return {"chosen": points[0], "trials": []}
        results = [self._result(trial(point)) for point in points]
        trials = [{"settings": point} | result for point, result in zip(points, results) if result]
        if len(trials) < len(points):
            return None
        if not (scored := [entry for entry in trials if entry["dev"] is not None]):
            raise InputError(f"{trial(points[0]).title}: no setting of `tune` gave a dev score. Try lower rates.")
        return {"chosen": best(scored, key=lambda entry: entry["dev"])["settings"], "trials": trials}

    def _run(self, variant: Variant, seed: int) -> Result | None:
        plan, first_seed = self.plan, self.plan.study.seeds[0]
        run: Result = {"variant": variant.name, "seed": seed, "scores": {}}
        start, tuning, failures = {}, [], []
        if variant.pretraining is not None:
            tuned = self._tune(variant.points, lambda p: pretraining_job(plan, variant, first_seed, p, True), min)
            if not tuned or not (result := self._result(pretraining_job(plan, variant, seed, tuned["chosen"]))):
                return None
            run |= result | {"scores": dict(result["scores"])}
            start, tuning = tuned["chosen"], [{"task": None, "fold": None} | tuned]
            has_trials = any(len(task.points) > 1 for task in variant.tasks.values())
            if has_trials and not self._result(pretraining_job(plan, variant, first_seed, start)):  # their model
                return None

        outcomes = {
            name: [self._fold(variant, name, start, fold, seed) for fold in folds_of(variant, name)]
            for name in variant.tasks
        }
        if not all(map(all, outcomes.values())):
            return None
        run["tasks"] = {}
        for name, folds in outcomes.items():
            results, protocol = list(filter(None, folds)), variant.tasks[name].protocol
            for condition in results[0]["scores"]:
                score = _over_folds([result["scores"][condition] for result in results])
                title = _title(f"{name} {score['metric']}", condition)
                on_dev = not (protocol.test or protocol.folds)
                run["scores"][title] = score | {"task": name, "condition": condition, "on_dev": on_dev}
                run["tasks"][title] = score["value"]
            tuning += [result["tuning"] for result in results]
            failures += [{"task": name, "failure": result["failure"]} for result in results if "failure" in result]
            run.setdefault("parameters", results[0]["parameters"])
            if plan.study.base is None:
                run.setdefault("tokens_per_second", results[0]["tokens_per_second"])
        return run | {"tuning": [entry for entry in tuning if entry["trials"]], "failures": failures}

    def _fold(self, variant: Variant, name: str, start: Options, fold: Fold | None, seed: int) -> Result | None:
        def job(point: Options, seed: int = self.plan.study.seeds[0], is_trial: bool = True) -> Job:
            return finetuning_job(self.plan, variant, name, start, fold, seed, point, is_trial)

        tuned = self._tune(variant.tasks[name].points, job, max)
        if not tuned or not (result := self._result(job(tuned["chosen"], seed, is_trial=False))):
            return None
        return result | {"tuning": {"task": name, "fold": fold and fold.number + 1} | tuned}


def _over_folds(scores: list[Result]) -> Result:
    """The mean of the folds' scores. Each replicate leaves one group out of every fold."""
    return scores[0] | {
        "data": "".join(score["data"] for score in scores),
        "value": fmean(score["value"] for score in scores),
        "replicates": np.mean([score["replicates"] for score in scores], axis=0).tolist(),
        "groups": max(score["groups"] for score in scores),
    }
