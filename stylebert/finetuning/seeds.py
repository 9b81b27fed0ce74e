"""One fine-tuning command over several seeds."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import write_json
from stylebert.folders import claim, is_run, json_keys, visible_entries
from stylebert.settings.finetuning import FinetuneSettings
from stylebert.training.runtime import Runtime

SUMMARY_FILE = "seeds.json"
Result = dict[str, Any]


def _holds_seeds(folder: Path) -> bool:
    return {"seeds", "runs"} <= json_keys(folder / SUMMARY_FILE) or any(
        entry.name.startswith("seed-") and is_run(entry) for entry in visible_entries(folder)
    )


def over_seeds(settings: FinetuneSettings, finetune: Callable[[dict[str, Any]], Result]) -> Result:
    """Each seed is an ordinary run in a folder of its own, so the same command resumes, and may add seeds."""
    seeds, out = settings.seeds or [], Path(settings.out)
    if len(set(seeds)) < max(len(seeds), 2):
        raise InputError("--seeds lists two or more different seeds, like 0,1,2. For one run, give --seed.")
    settings.refuse_given(["seed"], "with --seeds")
    with log.muted():
        runtime = Runtime(settings)
    with ExitStack() as held:
        runtime.on_main(lambda: held.enter_context(claim(out, _holds_seeds)))
        results = {}
        for number, seed in enumerate(seeds, 1):
            log.info(f"Seed {seed}: run {number} of {len(seeds)}.")
            results[str(out / f"seed-{seed}")] = finetune({"seeds": None, "seed": seed, "out": out / f"seed-{seed}"})
        summary = _summary(seeds, results)
        runtime.on_main(lambda: write_json(out / SUMMARY_FILE, summary))
    return summary


def _summary(seeds: list[int], results: dict[str, Result]) -> Result:
    """The spread is the sample's standard deviation."""
    first, summary = next(iter(results.values())), dict[str, Any]()
    for folder, result in results.items():
        if "failure" in result:
            summary = {"failure": f"{folder}: {result['failure']}", "steps": result["steps"]}
    for name in (name for name, value in first.items() if isinstance(value, float)):
        values = [result[name] for result in results.values()]
        summary[name] = {"mean": statistics.fmean(values), "spread": statistics.stdev(values), "values": values}
    return (
        summary
        | {name: first[name] for name in ("metric", "examples") if name in first}
        | {
            "seeds": seeds,
            "runs": list(results),
        }
    )
