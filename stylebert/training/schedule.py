"""How long a run is, and how its rate changes on the way."""

import math
from typing import NamedTuple

from stylebert.settings.training import TrainSettings

UNBOUNDED_STEPS = 2**62
TRAPEZOID_DECAY = 0.6  # the share of the run, at its end, over which the rate falls


class Budget(NamedTuple):
    """A run ends at whichever limit comes first."""

    steps: int
    seconds: float

    @classmethod
    def of(cls, settings: TrainSettings, steps_per_epoch: int) -> "Budget":
        limits = [settings.steps, settings.epochs and settings.epochs * steps_per_epoch]
        return cls(min(filter(None, limits), default=UNBOUNDED_STEPS), 60 * (settings.minutes or math.inf))

    def done(self, steps: int, seconds: float) -> float:
        """The share that is spent."""
        return max(steps / self.steps, seconds / self.seconds)

    def lowers(self, other: "Budget") -> bool:
        """Whether a limit that both have is lower here."""
        return any(own < theirs < UNBOUNDED_STEPS for own, theirs in zip(self, other))


def is_decaying(settings: TrainSettings, done: float) -> bool:
    return done > settings.warmup and rate_factor(settings, done, 0) < 1


def rate_factor(settings: TrainSettings, done: float, step_share: float) -> float:
    """The share of the peak rate for the step that starts when `done` of the run is over."""
    if done < settings.warmup:
        return min(1.0, (done + step_share) / settings.warmup)
    left = max(0.0, 1 - done) / (1 - settings.warmup)
    return {
        "linear": left,
        "cosine": (1 - math.cos(math.pi * left)) / 2,
        "trapezoid": min(1.0, left / TRAPEZOID_DECAY),
        "constant": 1.0,
    }[settings.schedule]
