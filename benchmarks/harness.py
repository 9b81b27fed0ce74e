"""Side-by-side timing. Each contender has a process of its own, for its peak memory, and they take turns."""

import multiprocessing
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stylebert.allocator import reusing_freed_memory

BERT = "google-bert/bert-base-chinese"
Work = Callable[[], float]  # does some work and returns its amount
Contender = Callable[[], Work]  # sets up and warms up, untimed
_work: Work | None = None
_process_long = ExitStack()


def _process(light: bool = False) -> ProcessPoolExecutor:
    """Unless it is `light`, it starts with torch and transformers imported."""
    context = multiprocessing.get_context("spawn" if light else "forkserver")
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


def _turn(contender: Contender, cpu: bool) -> tuple[float, float]:
    """The rate, and the peak memory so far in bytes: the GPU's if one is in use."""
    global _work
    _work = _work or contender()
    cuda = sys.modules.get("torch.cuda")
    wait = cuda.synchronize if cuda and cuda.is_initialized() else None
    clock = time.process_time if cpu else time.perf_counter
    if wait:
        wait()
    started = clock()
    amount = _work()
    if wait:
        wait()
        return amount / (clock() - started), cuda.max_memory_allocated()
    rate = amount / (clock() - started)
    own = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return rate, 1024 * max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def compare(
    title: str, unit: str, contenders: Mapping[str, Contender], rounds: int, cpu: bool = False, light: bool = False
) -> None:
    """Prints each contender's median rate, and its ratio to the first one's."""
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(_process(light)) for name in contenders}
        for turn in range(rounds):
            for name, contender in contenders.items():
                turns[name].append(processes[name].submit(_turn, contender, cpu).result())
                if turn == rounds - 1:
                    processes[name].shutdown()
    rates = [statistics.median(rate for rate, _ in own) for own in turns.values()]
    for (name, own), rate in zip(turns.items(), rates):
        print_row(f"{title}, {unit}", name, f"{rate:,.{0 if rate > 100 else 2}f}", rate / rates[0], own[-1][1])
        title, unit = "", ""


def print_row(title: str, name: str, figure: str, ratio: float | None = None, memory: float | None = None) -> None:
    cells = [
        title.strip(", "),
        name,
        figure,
        f"{ratio:.3f}x" if ratio else "",
        f"{memory / 1e6:,.0f}" if memory else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
