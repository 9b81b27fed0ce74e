"""Class weights, for labels that are rare or that matter more."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from stylebert.errors import InputError
from stylebert.readers.columns import listed
from stylebert.settings.base import Positive, setting, split_pairs
from stylebert.tasks.base import TaskSettings
from stylebert.tasks.labels import respelling

_POWERS = {"balanced": 1.0, "sqrt": 0.5}


def _name_or_pairs(value: Any) -> Any:
    if isinstance(value := split_pairs(value), str) and value not in _POWERS:
        raise ValueError("give balanced, sqrt, or weights like LABEL=5,LABEL=2")
    return value


class WeightSettings(TaskSettings):
    class_weights: Annotated[dict[str, Positive] | str, BeforeValidator(_name_or_pairs)] | None = setting(
        None, "balanced makes all labels count alike, and sqrt goes half the way; or give your own, like LABEL=5"
    )


def class_weights(settings: TaskSettings, labels: Sequence[str | list[str]]) -> np.ndarray | None:
    """A weight for each of `settings.labels`, given the labels of the training rows."""
    if not isinstance(settings, WeightSettings) or not settings.class_weights:
        return None
    found = Counter(label for own in labels for label in (own if isinstance(own, list) else [own]))
    counts, are_several = np.array([found[label] for label in settings.labels]).clip(min=1), isinstance(labels[0], list)
    if isinstance(chosen := settings.class_weights, str):  # one of several labels is weighed against its absence
        weights = ((len(labels) - counts * are_several).clip(min=1) / counts) ** _POWERS[chosen]
    else:
        respelt = respelling(settings.labels)
        named = {respelt(label): weight for label, weight in chosen.items()}
        if unknown := named.keys() - set(settings.labels):
            raise InputError(f"--class-weights: there is no label {min(unknown)!r} among {listed(settings.labels)}.")
        weights = np.array([named.get(label, 1.0) for label in settings.labels])
    return (weights if are_several else weights / np.average(weights, weights=counts)).astype(np.float32)
