"""Running a study's jobs, in this process or in several."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from typing import Any

import torch
from tqdm import tqdm

from stylebert.console import log
from stylebert.corpus.prepare import exit_with_parent
from stylebert.errors import InputError, Interrupted
from stylebert.registry import LOADED_PLUGINS, load_plugin
from stylebert.studies.jobs import Job, Result
from stylebert.studies.plan import Plan
from stylebert.studies.schedule import Finished, Schedule


def work_through(plan: Plan, processes: int) -> Iterator[Schedule]:
    """Yields how the study stands after each job."""
    finished: Finished = {}
    schedule = Schedule(plan, finished)
    if processes > 1:
        yield from _in_processes(schedule, processes)
        return
    while job := next(iter(schedule.ready.values()), None):
        log.info(f"\n{job.title}")
        finished[job.key] = job()
        yield (schedule := Schedule(plan, finished))


def _in_processes(schedule: Schedule, processes: int) -> Iterator[Schedule]:
    context = multiprocessing.get_context("spawn")
    devices = context.Queue()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count()))))
    for device in islice(cycle(visible.split(",")), processes):
        devices.put(device)
    threads = max(1, torch.get_num_threads() // processes)
    running: dict[Future[Result], Job] = {}
    pool = ProcessPoolExecutor(processes, context, _start_worker, (devices, threads, LOADED_PLUGINS))
    with pool, _passing_signals_on():
        try:
            while schedule.ready:
                busy = {job.folder for job in running.values()}
                waiting = (job for job in schedule.ready.values() if job.folder not in busy)
                running |= {pool.submit(_quietly, job): job for job in islice(waiting, processes - len(running))}
                yield schedule  # only now, so that no process idles while a report is drawn
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    job = running.pop(future)
                    schedule.finished[job.key] = future.result()
                    log.info(f"Finished: {job.title}{' (a trial)' * job.is_trial}")
                schedule = Schedule(schedule.plan, schedule.finished)
        except BrokenProcessPool:
            raise InputError(
                "A run's process was ended. Resume the study, with fewer --jobs if memory ran out."
            ) from None
        except InputError as error:
            if running:
                log.warning(f"{error}\nThe study stops when the {len(running)} run(s) under way have finished.")
            raise
    yield schedule


@contextmanager
def _passing_signals_on() -> Iterator[None]:
    """On SIGTERM or Ctrl-C, the workers that start meanwhile save their runs and end."""
    others = set(multiprocessing.active_children())

    def stop(number: int, _: Any) -> None:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        raise Interrupted("The same command resumes the study.", number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    with ExitStack() as undo:
        for number in numbers:
            undo.callback(signal.signal, number, signal.signal(number, stop))
        yield


def _start_worker(devices: Any, threads: int, plugins: list[str]) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = devices.get()
    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback from a worker that is between runs
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a worker that is ended would leak
    exit_with_parent()
    for plugin in plugins:
        load_plugin(plugin)


def _quietly(job: Job) -> Result:
    """Several progress bars would write over each other."""
    try:
        with log.muted():
            return job()
    except Interrupted:  # the run has saved itself, and the signal was meant to end the process
        os._exit(1)
