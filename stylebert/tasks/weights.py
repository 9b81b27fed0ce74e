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


def logit_offsets(settings: TaskSettings, labels: Sequence[str | list[str]]) -> np.ndarray | None:
    """What training adds to each label's logit, so that the model gives a label of weight w at w times the odds.

    A weighted loss has the same optimum, but stops telling once the few rare rows are memorised. This is Menon et
    al.'s logit adjustment (arXiv 2007.07314).
    """
    if not isinstance(settings, WeightSettings) or not settings.class_weights:
        return None
    if isinstance(chosen := settings.class_weights, dict):
        respelt = respelling(settings.labels)
        named = {respelt(label): weight for label, weight in chosen.items()}
        if unknown := named.keys() - set(settings.labels):
            raise InputError(f"--class-weights: there is no label {min(unknown)!r} among {listed(settings.labels)}.")
        return -np.log([named.get(label, 1.0) for label in settings.labels], dtype=np.float32)
    found = Counter(label for own in labels for label in (own if isinstance(own, list) else [own]))
    counts = np.array([found[label] for label in settings.labels]).clip(min=1)
    # One of several labels is weighed against its absence.
    others = (len(labels) - counts).clip(min=1) if isinstance(labels[0], list) else counts.max()
    return _POWERS[chosen] * np.log(counts / others, dtype=np.float32)
