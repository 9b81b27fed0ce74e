"""How much a score owes to the luck of which rows were scored.

The rows are dealt into groups, and the score is taken again without each group in turn (the delete-a-group
jackknife). That needs nothing of a task but `score`, and two models' replicates pair up group by group.
"""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import xxhash

from stylebert.files import to_json
from stylebert.tasks.base import Prediction, Record, Task

GROUPS = 40


class Score(TypedDict):
    value: float
    replicates: list[float]  # the value without each group
    groups: int  # how many of the groups have rows


def deal(records: Sequence[Record], hands: int, stratified: bool = False) -> np.ndarray:
    """A number below `hands` for each record, fixed by the data alone. Rows of one text get the same."""
    keys = [xxhash.xxh3_64_intdigest(to_json((record.group or record.texts[0]).strip()).encode()) for record in records]
    labels = {key: r.label if stratified and isinstance(r.label, str) else "" for key, r in zip(keys, records)}
    places = {key: place for place, key in enumerate(sorted(labels, key=lambda key: (labels[key], key)))}
    return np.array([places[key] % hands for key in keys], dtype=np.int64)


def task_score(task: Task, metric: str, records: Sequence[Record], predictions: Sequence[Prediction]) -> Score:
    def measure(rows: np.ndarray) -> float:
        return float(task.score([records[row] for row in rows], [predictions[row] for row in rows])[metric])

    groups, value = deal(records, GROUPS), measure(np.arange(len(records)))
    rests = (np.flatnonzero(groups != group) for group in range(GROUPS))
    replicates = [measure(rest) if 0 < len(rest) < len(records) else value for rest in rests]
    return Score(value=value, replicates=replicates, groups=len(np.unique(groups)))


def mean_score(values: np.ndarray, groups: np.ndarray) -> Score:
    sums, counts = np.bincount(groups, values, GROUPS), np.bincount(groups, minlength=GROUPS)
    value, rest = float(sums.sum() / len(values)), len(values) - counts
    replicates = np.where(rest > 0, (sums.sum() - sums) / rest.clip(min=1), value)
    return Score(value=value, replicates=replicates.tolist(), groups=int((counts > 0).sum()))


def covariances(replicates: np.ndarray) -> np.ndarray:
    """Over other samples of rows, between the scores that have these [scores, GROUPS] replicates."""
    centred = replicates - replicates.mean(axis=1, keepdims=True)
    return centred @ centred.T * (GROUPS - 1) / GROUPS
