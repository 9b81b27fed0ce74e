"""A running average of the weights, which is what a run with `average` scores and keeps."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor


class Average:
    """The plain mean at first, and an exponential one once `horizon`, a share of the run, has passed."""

    def __init__(self, parameters: Mapping[str, Tensor], horizon: float) -> None:
        self.horizon = horizon
        self.parameters = [parameter.detach() for parameter in parameters.values()] if horizon else []
        self.weights = {name: parameter.clone() for name, parameter in zip(parameters, self.parameters)}

    def restart(self, stored: Mapping[str, Tensor]) -> None:
        """From a checkpoint's average or, for any weight that it lacks, from the weight."""
        for (name, mean), parameter in zip(self.weights.items(), self.parameters):
            mean.copy_(stored.get(name, parameter))

    def update(self, steps: int, done: float) -> None:
        """After `steps` steps, which were the share `done` of the run."""
        if self.horizon:
            newest = min(1.0, max(1.0, done / self.horizon) / steps)
            torch._foreach_lerp_(list(self.weights.values()), self.parameters, newest)

    @contextmanager
    def in_model(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def swap(self) -> None:
        for parameter, mean in zip(self.parameters, self.weights.values()):
            trained = parameter.clone()
            parameter.copy_(mean)
            mean.copy_(trained)
