"""What a report shows of each metric: its name, its unit, and which way is better."""

from dataclasses import dataclass
from typing import Any

from stylebert.studies.statistics import Summary

HELD_OUT, BY_FREQUENCY = "held-out text", "loss by frequency"


@dataclass(frozen=True)
class Measure:
    key: str
    group: str  # such as `reviews accuracy (%)`
    label: str  # within the group, such as `15% sound typos`
    task: str | None  # None for pretraining's
    scale: int  # 100 for a share, which is shown in per cent
    sign: int  # 1 if higher is better
    results: dict[str, dict[str, Any]]  # by variant
    best: frozenset[str]  # the variants with the best mean, among those scored on the same data as the control

    @property
    def title(self) -> str:
        return f"{self.group}, {self.label}" if self.label else self.group

    def number(self, value: float, sign: str = "") -> str:
        return f"{self.scale * value:{sign}.{1 if self.scale > 1 else 3}f}"

    def verdict(self, variant: str) -> str:
        result = self.results[variant]
        if result["low"] is None:
            return ""
        if result["low"] <= 0 <= result["high"]:
            return "inconclusive"
        return "better" if self.sign * result["difference"] > 0 else "worse"


def measures(summary: Summary) -> list[Measure]:
    """The tasks' first, then pretraining's."""
    scores: dict[str, list[dict[str, Any]]] = {}
    for run in summary["runs"]:
        for key, score in run["scores"].items():
            scores.setdefault(key, []).append(score)
    found = []
    for key, own in sorted(scores.items(), key=lambda entry: "task" not in entry[1][0]):
        first, task = own[0], own[0].get("task")
        sign = -1 if task is None and key.startswith("loss") else 1
        scale = 100 if sign > 0 and all(0 <= score["value"] <= 1 for score in own) else 1
        unit = " (%)" * (scale > 1)
        if task is not None:
            has_others = any(other[0].get("task") == task and other[0]["condition"] for other in scores.values())
            group = f"{task}, {'dev ' * first['on_dev']}{first['metric']}{unit}"
            label = first["condition"] or "clean" * has_others
        else:
            group, label = BY_FREQUENCY if key.startswith("loss_") else HELD_OUT, key.removeprefix("loss_") + unit
        results = {row["variant"]: row["metrics"][key] for row in summary["rows"] if key in row["metrics"]}
        rivals = {
            name: sign * result["mean"]
            for name, result in results.items()
            if name == summary["control"] or result["difference"] is not None
        }
        best = frozenset(name for name, merit in rivals.items() if len(rivals) > 1 and merit == max(rivals.values()))
        found.append(Measure(key, group, label, task, scale, sign, results, best))
    return found
