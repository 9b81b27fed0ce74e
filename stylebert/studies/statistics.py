"""Means, spreads and paired differences over seeds."""

import statistics
from collections.abc import Sequence
from typing import Any

from scipy import stats

from stylebert.studies.study import Study


def compare(values: Sequence[float], control: Sequence[float] | None) -> dict[str, float | None]:
    """Seeds are paired, as one seed gives every variant the same data. The interval is Student's, at 95%."""
    several = len(values) > 1
    result = {"mean": statistics.fmean(values), "spread": statistics.stdev(values) if several else None}
    result |= dict.fromkeys(("difference", "low", "high"))
    if control is not None:
        differences = [value - other for value, other in zip(values, control, strict=True)]
        result["difference"] = mean = statistics.fmean(differences)
        if several:
            margin = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(differences))
            result |= {"low": mean - margin, "high": mean + margin}
    return result


def _metrics(run: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in run.items() if name.startswith(("loss", "accuracy"))} | run["tasks"]


def summarize(study: Study, runs: list[dict[str, Any]]) -> dict[str, Any]:
    by_variant = {name: [run for run in runs if run["variant"] == name] for name in study.variants}
    control = list(map(_metrics, by_variant[str(study.control)]))
    rows = []
    for name, own in by_variant.items():
        metrics = {
            metric: compare(
                [_metrics(run)[metric] for run in own], None if name == study.control else [c[metric] for c in control]
            )
            for metric in control[0]
        }
        speed = round(statistics.median(run["tokens_per_second"] for run in own))
        rows.append(
            {"variant": name, "parameters": own[0]["parameters"], "tokens_per_second": speed, "metrics": metrics}
        )
    return {
        "title": study.title,
        "control": study.control,
        "seeds": study.seeds,
        "tokens": runs[0]["tokens"],
        "rows": rows,
        "runs": runs,
    }
