"""Which examples each process takes at each step, and their delivery to the device."""

import signal
import sys
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from accelerate.utils import recursively_apply
from torch.utils.data import DataLoader, Dataset

from stylebert.randomness import derive, shuffled

ORDER_STREAM, DROPOUT_STREAM, EXAMPLE_STREAM, MIXTURE_STREAM = range(4)
# Where an epoch is not every example once: places in the epoch, the epoch and the run's key -> examples.
ExamplesAt = Callable[[np.ndarray, int, np.ndarray], np.ndarray]


@dataclass
class Batch:
    inputs: Any  # for the objective: tensors, in tuples
    counts: list[int]  # of the targets of each term of the loss
    tallies: Counter[str]  # "tokens", "flops", and whatever else the task reports
    weight: float = 1.0  # 0 for a stand-in, which lets a process with no examples join the gradient exchange

    def pin_memory(self) -> "Batch":
        """Called by the loader. Its own way of copying a mapping would double the tallies."""
        return replace(self, inputs=recursively_apply(torch.Tensor.pin_memory, self.inputs))


@dataclass
class Steps(Dataset):
    """Step number -> this process's micro-batches. The step's examples do not depend on how it is divided."""

    make_batch: Callable[[np.ndarray, np.ndarray], Batch]  # examples and a random key for each
    examples: int
    batch_size: int
    micro_batch_size: int | None
    seed: int
    rank: int = 0
    world_size: int = 1
    examples_at: ExamplesAt | None = None

    @property
    def per_epoch(self) -> int:
        return -(-self.examples // self.batch_size)

    def examples_of(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, self.per_epoch)
        positions = np.arange(place * self.batch_size, min((place + 1) * self.batch_size, self.examples))
        return shuffled(positions, self.examples, derive(self.seed, ORDER_STREAM, epoch))

    def __getitem__(self, step: int) -> list[Batch]:
        def make(places: np.ndarray) -> Batch:
            epoch, examples = step // self.per_epoch, places
            if self.examples_at:
                examples = self.examples_at(places, epoch, derive(self.seed, MIXTURE_STREAM))
            return self.make_batch(examples, derive(self.seed, EXAMPLE_STREAM, epoch, places))

        everyone = self.examples_of(step)
        own = everyone[self.rank :: self.world_size]
        if not len(own):
            stand_in = make(everyone[:1])
            return [Batch(stand_in.inputs, [0] * len(stand_in.counts), Counter(), weight=0.0)]
        size = self.micro_batch_size or len(own)
        return [make(own[start : start + size]) for start in range(0, len(own), size)]

    def load(self, steps: range, device: torch.device, workers: int | None) -> Generator[list[Batch], None, None]:
        """With `workers`, other processes work ahead. Close it when done: they ignore the signal sent at exit."""
        workers = (workers or 0) if sys.platform == "linux" else 0
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            collate_fn=_unchanged,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            worker_init_fn=_leave_signals_to_the_trainer,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the global one
        )
        batches: Any = iter(loader)
        try:
            yield from batches
        finally:
            if workers:
                batches._shutdown_workers()


def _unchanged(batches: Any) -> Any:
    return batches


def _leave_signals_to_the_trainer(worker: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
