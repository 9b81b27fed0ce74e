"""Side-by-side timing. Each contender has a process of its own, for its peak memory, and they take turns."""

import argparse
import gc
import multiprocessing
import re
import resource
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import yaml

from stylebert.allocator import reusing_freed_memory

BERT = "google-bert/bert-base-chinese"
Work = Callable[[], float]  # does some work and returns its amount
Contender = Callable[[], Work]  # sets up and warms up, untimed
_work: Work | None = None
_process_long = ExitStack()


def _process(light: bool = False) -> ProcessPoolExecutor:
    """Unless it is `light` or for a GPU, it starts with torch and transformers imported."""
    context = multiprocessing.get_context("spawn" if light or _gpu_in_use() else "forkserver")
    context.set_forkserver_preload(
        ["stylebert.inference.predictor", "stylebert.pretraining.run", "transformers.trainer"]
    )
    return ProcessPoolExecutor(1, context, _quieten)


def _quieten() -> None:
    _process_long.enter_context(reusing_freed_memory())  # as the command line does, and for the peers too
    sys.stdout = sys.stderr  # standard output is for the table
    if transformers := sys.modules.get("transformers"):
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()


def apart(job: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Runs in another process, so that this one holds no model."""
    with _process() as process:
        return process.submit(job, *arguments, **options).result()


def _set_up(contender: Contender) -> None:
    global _work
    _work = contender()


def _gpu_in_use() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def _finish() -> None:
    """Lets go of the work, which ends its loader's processes."""
    global _work
    _work = None
    gc.collect()


def _turn(cpu: bool) -> tuple[float, float]:
    """The rate, and the peak memory so far in bytes: the GPU's if one is in use."""
    assert _work is not None
    clock = time.process_time if cpu else time.perf_counter
    if cuda := _gpu_in_use():
        cuda.synchronize()
    started = clock()
    amount = _work()
    if cuda:
        cuda.synchronize()
        return amount / (clock() - started), cuda.max_memory_allocated()
    rate = amount / (clock() - started)
    own = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return rate, 1024 * max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


class Race:
    """Contenders at one kind of work. `start` sets them all up at once, which saves minutes where they compile."""

    def __init__(
        self, title: str, unit: str, contenders: Mapping[str, Contender], rounds: int, light: bool = False
    ) -> None:
        self.heading, self.contenders, self.rounds = f"{title}, {unit}", contenders, rounds
        self.processes = {name: _process(light) for name in contenders}
        self.set_ups: dict[str, Future] = {}

    def start(self, *names: str) -> None:
        for name in names or self.contenders:
            if name not in self.set_ups:
                self.set_ups[name] = self.processes[name].submit(_set_up, self.contenders[name])

    def wait(self) -> None:
        wait(self.set_ups.values())

    def run(self, cpu: bool = False) -> None:
        """Prints each contender's median rate, and its ratio to the first one's. One that fails is named."""
        turns: dict[str, list[tuple[float, float]]] = {name: [] for name in self.contenders}
        failures: dict[str, Exception] = {}
        for turn in range(self.rounds):
            for name, process in self.processes.items():
                if name in failures:
                    continue
                try:
                    self.start(name)
                    self.set_ups[name].result()
                    turns[name].append(process.submit(_turn, cpu).result())
                except Exception as error:
                    traceback.print_exception(failures.setdefault(name, error))
                if turn == self.rounds - 1 or name in failures:
                    with suppress(BrokenExecutor):
                        process.submit(_finish)
                    process.shutdown()
        rates = {
            name: statistics.median(rate for rate, _ in own) for name, own in turns.items() if name not in failures
        }
        heading, first = self.heading, rates.get(next(iter(turns)))
        for name, own in turns.items():
            if rate := rates.get(name):
                decimals = 0 if rate > 100 else 2 if rate > 0.1 else 4
                print_row(heading, name, f"{rate:,.{decimals}f}", first and rate / first, own[-1][1])
            else:
                print_row(heading, name, f"failed: {type(failures[name]).__name__}")
            heading = ""


def compare(
    title: str, unit: str, contenders: Mapping[str, Contender], rounds: int, cpu: bool = False, light: bool = False
) -> None:
    Race(title, unit, contenders, rounds, light).run(cpu)


def add_set_flag(parser: argparse.ArgumentParser) -> None:
    """`dict(options.set)` then holds settings that replace the defaults."""

    def setting(pair: str) -> tuple[str, Any]:
        name, value = pair.split("=", 1)
        return name, yaml.safe_load(value)

    parser.add_argument("--set", nargs="+", type=setting, default=[], metavar="NAME=VALUE", help="such as epochs=3")


def print_row(title: str, name: str, figure: str, ratio: float | None = None, memory: float | None = None) -> None:
    cells = [
        title.strip(", "),
        name,
        figure,
        f"{ratio:.3f}x" if ratio else "",
        f"{memory / 1e6:,.0f}" if memory else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
