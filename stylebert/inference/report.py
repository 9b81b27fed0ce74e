"""The files that explain a score: per-label figures, a confusion plot and the worst errors."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from stylebert.errors import InputError
from stylebert.files import to_json, write_atomically, write_json
from stylebert.folders import is_run, keep_unpublished
from stylebert.tasks.base import Prediction, Record, Task
from stylebert.tasks.reading import Labelled

WORST_ERRORS = 200
MAX_PLOTTED_LABELS = 50
REPORT_FOLDER, FLAGGED_FILE, ERRORS_FILE = "report", "flagged-rows.jsonl", "errors.jsonl"


def headline(scores: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if name not in ("labels", "confusion")}


def write_lines(path: Path, rows: Iterable[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, "".join(to_json(row) + "\n" for row in rows))


def is_own_report(folder: Path) -> bool:
    """Whether `evaluate` may write over it. The report of a run belongs to the run's dev data."""
    if folder.resolve().name == REPORT_FOLDER and is_run(folder.resolve().parent):
        raise InputError(f"{folder}: this is the run's own report, on its dev data. Give --report another folder.")
    return (folder / FLAGGED_FILE).exists()


def write_flagged(folder: Path, files: Sequence[Labelled]) -> None:
    write_lines(folder / FLAGGED_FILE, (row for file in files for row in file.flagged()))
    keep_unpublished(folder, [FLAGGED_FILE, ERRORS_FILE])


def write_report(folder: Path, task: Task, records: Sequence[Record], predictions: Sequence[Prediction]) -> None:
    errors = [(task.error(record, prediction), record, prediction) for record, prediction in zip(records, predictions)]
    worst = sorted((error for error in errors if error[0]), key=lambda error: -error[0])[:WORST_ERRORS]
    rows = ({"where": record.where, "gold": record.label, **prediction} for _, record, prediction in worst)
    write_lines(folder / ERRORS_FILE, ({k: v for k, v in row.items() if k != "probabilities"} for row in rows))
    scores = task.score(records, predictions)
    for stale in ("labels.json", "confusion.svg"):
        (folder / stale).unlink(missing_ok=True)
    if "labels" in scores:
        write_json(folder / "labels.json", scores["labels"])
    if "confusion" in scores and len(scores["labels"]) <= MAX_PLOTTED_LABELS:
        _plot_confusion(folder / "confusion.svg", list(scores["labels"]), scores["confusion"])


@contextmanager
def svg_figure(target: Path | BinaryIO, inches: tuple[float, float]) -> Iterator[Any]:
    """Axes to draw on. Text stays text, so `$` is no formula and the viewer's fonts draw the Chinese."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=inches)
        yield figure.subplots()
        figure.savefig(target, format="svg", bbox_inches="tight")


def _plot_confusion(path: Path, labels: list[str], pairs: Counter[tuple[str, str]]) -> None:
    counts = np.array([[pairs[gold, predicted] for predicted in labels] for gold in labels])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    names = ["".join(filter(str.isprintable, label))[:24] for label in labels]
    side, centres = 2 + 0.4 * len(labels), np.arange(len(labels)) + 0.5
    with svg_figure(path, (side, side)) as axes:
        axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
        axes.invert_yaxis()
        axes.set_xticks(centres, names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(centres, names)
        axes.set(xlabel="predicted", ylabel="gold")
        for row, column in zip(*counts.nonzero()):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(centres[column], centres[row], counts[row, column], ha="center", va="center", c=colour, size=8)
