"""Means, spreads, and differences from the control with intervals over both the seeds and the test rows."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from stylebert.inference.jackknife import Score, covariances
from stylebert.studies.study import Study

Summary = dict[str, Any]
POWER = 0.8  # the chance of seeing an effect of the `detectable` size


def compare(scores: Sequence[Score], control: Sequence[Score] | None) -> dict[str, float | None]:
    """A score for each seed. Seeds are paired, as one seed gives every variant the same data, and so are rows."""
    values, several = [score["value"] for score in scores], len(scores) > 1
    result = {"mean": statistics.fmean(values), "spread": statistics.stdev(values) if several else None}
    result |= dict.fromkeys(("difference", "low", "high"))
    if control is None:
        return result
    differences = [value - other["value"] for value, other in zip(values, control, strict=True)]
    result["difference"] = mean = statistics.fmean(differences)
    if several:
        replicates = np.subtract([score["replicates"] for score in scores], [other["replicates"] for other in control])
        error, freedom = _standard_error(differences, replicates, scores[0]["groups"])
        margin, beyond = (error * stats.t.ppf([0.975, POWER], freedom)).tolist()
        result |= {"low": mean - margin, "high": mean + margin, "detectable": margin + beyond if error else None}
    return result


def _standard_error(differences: list[float], replicates: np.ndarray, groups: int) -> tuple[float, float]:
    """Of the mean difference, with Satterthwaite's degrees of freedom.

    All seeds are scored on the same rows, so their spread misses the luck that they share. That is the covariance
    between two seeds' differences over other samples of rows, which no number of seeds averages away.
    """
    seeds = len(differences)
    between = covariances(replicates)
    shared = max(float(between.sum() - between.trace()) / (seeds * (seeds - 1)), 0.0)
    # A few seeds can agree by chance, but must vary by at least the luck of the rows that they do not share.
    own = max(statistics.variance(differences), float(between.trace()) / seeds - shared) / seeds
    if not own + shared:
        return 0.0, seeds - 1
    return (own + shared) ** 0.5, (own + shared) ** 2 / (own**2 / (seeds - 1) + shared**2 / max(groups - 1, 1))


def summarize(study: Study, equal: str | None, runs: list[dict[str, Any]]) -> Summary:
    """`runs` has every variant for each of some seeds."""
    by_variant: dict[str, list[dict[str, Any]]] = {}
    for run in runs:
        by_variant.setdefault(run["variant"], []).append(run)
    control, rows = by_variant[str(study.control)], []
    for name, own in by_variant.items():
        metrics = {}
        for metric, first in own[0]["scores"].items():
            # Scores on other rows, or in another vocabulary's tokens, have no meaningful difference.
            compares = own is not control and control[0]["scores"].get(metric, {}).get("data") == first["data"]
            others = [run["scores"][metric] for run in control] if compares else None
            metrics[metric] = compare([run["scores"][metric] for run in own], others)
        speeds = [run["tokens_per_second"] for run in own if "tokens_per_second" in run]
        speed = round(statistics.median(speeds)) if speeds else None
        rows.append(
            {"variant": name, "parameters": own[0]["parameters"], "tokens_per_second": speed, "metrics": metrics}
        )
    return {
        "title": study.title,
        "control": study.control,
        "seeds": [run["seed"] for run in control],
        "planned_seeds": study.seeds,
        "equal": equal,
        "tokens": next((run["tokens"] for run in runs if "tokens" in run), None),
        "rows": rows,
        "runs": runs,
    }
