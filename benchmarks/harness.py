"""Side-by-side timing. Contenders take turns in one process, so drift in the machine's speed hits all alike."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping

import psutil
import torch

BERT = "google-bert/bert-base-chinese"


def rates(
    contenders: Mapping[str, Callable[[], float]], rounds: int, warmup: int = 1, cpu: bool = False
) -> dict[str, float]:
    """Each contender does some work and returns its amount. The result is the median amount per second."""
    clock = cpu_seconds if cpu else time.perf_counter
    measured: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(warmup + rounds):
        for name, work in contenders.items():
            gc.collect(0)
            started = clock()
            amount = work()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            if turn >= warmup:
                measured[name].append(amount / (clock() - started))
    return {name: statistics.median(values) for name, values in measured.items()}


def cpu_seconds() -> float:
    """Of this process and the children that have ended."""
    times = psutil.Process().cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def report(title: str, unit: str, measured: Mapping[str, float], peer: str) -> None:
    print(f"\n{title} ({unit})")
    for name, rate in measured.items():
        print(f"  {name:<52}{rate:>14,.{0 if rate > 100 else 2}f}{rate / measured[peer]:>8.2f}x", flush=True)
