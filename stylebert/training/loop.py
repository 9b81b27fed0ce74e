"""The one training loop."""

import math
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from safetensors.torch import load_file
from torch import Tensor, nn

from stylebert.console import log
from stylebert.errors import Diverged, InputError, Interrupted
from stylebert.modeling.channel_shares import embedding_shares
from stylebert.modeling.embeddings import FusionEmbeddings
from stylebert.randomness import derive
from stylebert.settings.training import TrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training.averaging import Average
from stylebert.training.batches import DROPOUT_STREAM, Batch, ExamplesAt, Steps
from stylebert.training.checkpoints import WEIGHTS_FILE, Checkpoints, state_of
from stylebert.training.compiling import compiled_so_far, pays_to_compile, speed_up
from stylebert.training.hardware import peak_memory, peak_tflops
from stylebert.training.models import config_file, tokenizer_files
from stylebert.training.monitor import Monitor
from stylebert.training.optimizers import Optimizers
from stylebert.training.runtime import Runtime
from stylebert.training.schedule import UNBOUNDED_STEPS, Budget, is_decaying, rate_factor

_MODEL = "model."  # how the objective's names for the model's weights begin
GPU_WORKERS = 2
GPU_SECONDS_WORTH_SAVING = 60  # an epoch there can be over sooner than its checkpoint is written


@dataclass
class Job:
    """What a task gives the loop."""

    objective: nn.Module  # a batch's inputs -> the summed loss of each term; its `model` is what is saved
    examples: int
    make_batch: Callable[[np.ndarray, np.ndarray], Batch]
    evaluate: Callable[[], dict[str, Any]] | None = None  # called on every process
    eval_every: int | None = (
        None  # steps; None to evaluate and save after each epoch, and keep no checkpoint at the end
    )
    merit: Callable[[dict[str, Any]], float] | None = None  # end with the weights whose scores have the most of it
    patience: int | None = None  # stop after this many evaluations with no new best
    describe: Callable[[Counter[str]], dict[str, float]] = lambda tallies: {}
    is_even: bool = False  # whether every example has `max_length` tokens
    examples_at: ExamplesAt | None = None
    passes: int = 1  # how often in a row the objective gets each batch, with a backward pass after each


@dataclass
class Progress:
    """With the weights and the optimisers' state, all that a resumed run needs."""

    step: int = 0
    seconds: float = 0.0  # in training steps: not in evaluation or saving
    tallies: dict[str, int] = field(default_factory=dict)
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    first_candidate: int = 0  # the weights of earlier evaluations were not kept
    scaler: dict[str, Any] = field(default_factory=dict)
    is_warm: bool = False  # so that a run that is made longer does not warm up again
    has_decayed: bool = False


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C, so that the loop can stop between two steps."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Trainer:
    def __init__(self, job: Job, settings: TrainSettings, runtime: Runtime, encoder: TextEncoder | None = None) -> None:
        """With `encoder`, each checkpoint is a model too."""
        self.job, self.settings, self.runtime, self.encoder = job, settings, runtime, encoder
        self.steps = Steps(
            job.make_batch,
            job.examples,
            settings.batch_size,
            settings.micro_batch_size,
            settings.seed,
            runtime.rank,
            runtime.world_size,
            job.examples_at,
        )
        self.budget = Budget.of(settings, self.steps.per_epoch)
        self.total_steps = self.budget.steps
        self.checkpoints = Checkpoints(Path(settings.out), settings.keep_checkpoints, settings.keep_every)
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}

        job.objective.to(runtime.device).train()
        self.optimizers = Optimizers(job.objective, settings, runtime.device, runtime.dtype)
        self.average = Average(self.optimizers.parameters, settings.average)
        settings.fill_none(compile=job.is_even and pays_to_compile(settings, runtime, self.total_steps))
        speed_up(job.objective, settings, runtime)
        self.replica = runtime.replicate(job.objective)
        self._tokenizer_files: dict[str, bytes] = {}
        self._unreported_tallies: Counter[str] = Counter()
        self._unreported_losses: list[Tensor] = []
        self._reported_at = self._saved_at = self._waited = 0.0

    def done(self) -> float:
        """The share of the budget that is spent."""
        return self.budget.done(self.progress.step, self.progress.seconds)

    def step(self, batches: list[Batch], stop_signal: int = 0, seconds: float = 0.0) -> int:
        """One optimiser step. Nothing in it waits for the device. Returns the signal that any process got."""
        runtime, progress = self.runtime, self.progress
        batches = [batch for batch in batches for _ in range(self.job.passes)]
        local = [float(sum(counts)) for counts in zip(*(batch.counts for batch in batches))]
        *counts, signals, senders, progress.seconds = runtime.add_up(
            [*local, stop_signal, bool(stop_signal), seconds * (runtime.rank == 0)]
        )
        for index, batch in enumerate(batches):
            runtime.seed(int(derive(self.settings.seed, DROPOUT_STREAM, progress.step, runtime.rank, index)))
            inputs = send_to_device(batch.inputs, runtime.device, non_blocking=True)
            with self.replica.no_sync() if runtime.world_size > 1 and index < len(batches) - 1 else nullcontext():
                with runtime.autocast():
                    sums = self.replica(inputs)
                loss = sum(term * (batch.weight / max(count, 1)) for term, count in zip(sums, counts, strict=True))
                assert isinstance(loss, Tensor)
                # DDP averages the processes' gradients, and each is already a share of the global mean.
                self.optimizers.scaler.scale(loss * runtime.world_size).backward()
            self._unreported_losses.append(loss.detach())
            self._unreported_tallies.update(batch.tallies)
        self._unreported_tallies["steps"] += runtime.rank == 0
        done = max(self.done(), self.settings.warmup * progress.is_warm)
        self.optimizers.step(rate_factor(self.settings, done, 1 / self.total_steps))
        progress.is_warm |= self.optimizers.factor == 1 or done >= self.settings.warmup
        progress.has_decayed |= is_decaying(self.settings, done)
        progress.step += 1
        self.average.update(progress.step, self.done())
        return round(signals / senders) if senders else 0

    def load(self, steps: range) -> Generator[list[Batch], None, None]:
        """Workers pay only where a GPU takes large batches: handing a small one over costs more than making it."""
        automatic = GPU_WORKERS * (self.runtime.device.type == "cuda" and bool(self.settings.compile))
        workers = automatic if self.settings.workers is None else self.settings.workers
        return self.steps.load(steps, self.runtime.device, workers)

    def train(self) -> Progress:
        """Resumes if there is a checkpoint, and leaves the final or the best weights in the model."""
        self._resume()
        settings, progress = self.settings, self.progress
        folder = Path(settings.out) if self.runtime.rank == 0 else None
        with (
            _deferred_signals() as received,
            closing(Monitor(folder, progress.step, None if settings.minutes else self.total_steps)) as monitor,
            closing(self.load(range(progress.step, self.total_steps))) as loader,
        ):
            try:
                stop_signal = self._take_steps(loader, monitor, received)
            except BaseException:
                with suppress(InputError):  # the folder is not let go while a thread writes in it
                    self.checkpoints.check(wait=True)
                raise
            self.runtime.on_main(lambda: self.checkpoints.check(wait=True))
        if stop_signal:
            raise Interrupted(f"Saved step {progress.step}. The same command resumes from it.", stop_signal)
        self.average.swap()
        if self.best_weights:
            self._load_weights(self.best_weights)
        self._check_weights()
        return progress

    def _take_steps(self, loader: Iterator[list[Batch]], monitor: Monitor, received: list[int]) -> int:
        """To the end of the run, or to a signal, which it returns."""
        settings, progress = self.settings, self.progress
        by_epoch, eval_every = not self.job.eval_every, self.job.eval_every or self.steps.per_epoch
        seconds = self._reported_at = self._saved_at = progress.seconds
        while not self._finished():
            started, compiled = time.perf_counter() - seconds, compiled_so_far()
            batches = next(loader)
            self._waited += time.perf_counter() - started - seconds
            stop_signal = self.step(batches, received[0] if received else 0, seconds)
            if compiled_so_far() > compiled:  # that is no training time
                started = time.perf_counter() - seconds
            monitor.bar.update()
            evaluating = self.job.evaluate and (self.done() >= 1 or progress.step % eval_every == 0)
            saving = stop_signal or self._is_time_to_save(ends_epoch=bool(evaluating and by_epoch))
            if evaluating or saving or self.done() >= 1 or progress.step % settings.log_every == 0:
                self._report(monitor, started)
            seconds = time.perf_counter() - started
            if evaluating:
                with self.average.in_model():
                    self._evaluate(monitor)
            if self._finished():
                saving = not by_epoch
            if saving:
                self._save()
            if stop_signal and not self._finished():
                return stop_signal
        progress.seconds = seconds
        return 0

    def _is_time_to_save(self, ends_epoch: bool) -> bool:
        progress, keep_every = self.progress, self.settings.keep_every
        next_done = self.budget.done(progress.step, progress.seconds * (1 + 2 / progress.step))
        leaves_peak = not progress.has_decayed and is_decaying(self.settings, next_done)
        if (leaves_peak and self.job.eval_every) or (keep_every and progress.step % keep_every == 0):
            return True
        is_due = ends_epoch or self.progress.step % self.settings.save_every == 0
        if self.runtime.device.type == "cuda" and "save_every" not in self.settings.given():
            return is_due and self.progress.seconds - self._saved_at >= GPU_SECONDS_WORTH_SAVING
        return is_due

    def describe(self) -> str:
        settings = self.settings
        length = (
            f"{settings.minutes:g} minutes" if self.total_steps == UNBOUNDED_STEPS else f"{self.total_steps:,} steps"
        )
        return (
            f"Training with {settings.optimizer} for {length} of {settings.batch_size} examples; "
            f"an epoch is {self.steps.per_epoch:,}. recipe.yaml has every setting."
        )

    def effort(self) -> dict[str, int]:
        tokens = self.progress.tallies["tokens"]
        steps = {"steps": self.progress.step, "steps_per_epoch": self.steps.per_epoch}
        return steps | {"tokens": tokens, "tokens_per_second": round(tokens / max(self.progress.seconds, 1e-3))}

    def best_evaluation(self) -> dict[str, Any]:
        """On a tie the later one, which on a small dev set is the surer of its answers."""
        assert self.job.merit is not None
        evaluations = self.progress.evaluations
        return max(reversed(evaluations[self.progress.first_candidate :] or evaluations[-1:]), key=self.job.merit)

    def _finished(self) -> bool:
        if self.job.patience and self.job.merit and (scores := list(map(self.job.merit, self.progress.evaluations))):
            return len(scores) - scores.index(max(scores)) > self.job.patience or self.done() >= 1
        return self.done() >= 1

    def _report(self, monitor: Monitor, started: float) -> None:
        """The only place that reads the loss back from the device. It runs before every save."""
        shares = self.runtime.gather((torch.stack(self._unreported_losses).sum().item(), self._unreported_tallies))
        tallies = sum((share for _, share in shares), Counter())
        self._unreported_losses, self._unreported_tallies = [], Counter()
        loss = sum(share for share, _ in shares) / tallies["steps"]
        if not math.isfinite(loss):
            raise self._diverged()
        self.runtime.on_main(self.checkpoints.check)
        self.progress.tallies = dict(Counter(self.progress.tallies) + tallies)
        seconds = time.perf_counter() - started
        elapsed, self._reported_at = max(seconds - self._reported_at, 1e-6), seconds
        waited, self._waited = self._waited, 0.0
        assert self.optimizers.gradient_norm is not None
        values = {
            "loss": loss,
            "gradient_norm": self.optimizers.gradient_norm.item(),
            "data_wait_share": waited / elapsed,
            "peak_memory_gb": peak_memory(self.runtime.device) / 1e9,
            "learning_rate": self.settings.learning_rate * self.optimizers.factor,
            "tokens_per_second": tallies["tokens"] / elapsed,
            "tflops_per_device": tallies["flops"] / elapsed / self.runtime.world_size / 1e12,
        }
        if peak := self.settings.peak_tflops or peak_tflops(self.runtime.device):
            values["flop_utilisation"] = values["tflops_per_device"] / peak
        monitor.training(values, self.progress.step, self.settings.minutes and 60 * self.settings.minutes - seconds)
        monitor.scalars("rates", self.job.describe(tallies), self.progress.step)

    def _diverged(self) -> Diverged:
        return Diverged(
            f"The loss or the weights stopped being finite by step {self.progress.step}. Nothing from after that "
            "was saved. Start a new run with a lower learning rate."
        )

    def _evaluate(self, monitor: Monitor) -> None:
        assert self.job.evaluate is not None
        self.job.objective.eval()
        with torch.compiler.set_stance("force_eager") if self.settings.compile else nullcontext():
            scores = self.job.evaluate()
        for module in self.job.objective.modules():
            if isinstance(module, FusionEmbeddings) and monitor.writer:
                monitor.scalars("embedding_share", embedding_shares(module), self.progress.step)
        self.job.objective.train()
        if not all(math.isfinite(value) for value in scores.values() if isinstance(value, float)):
            raise self._diverged()
        monitor.evaluation(scores, self.progress.step)
        place = {
            "step": self.progress.step,
            "tokens": self.progress.tallies["tokens"],
            "seconds": self.progress.seconds,
        }
        self.progress.evaluations.append(place | scores)
        if self.job.merit and self.best_evaluation() is self.progress.evaluations[-1]:
            self.best_weights = {name: weight.detach().clone() for name, weight in self.optimizers.parameters.items()}

    def _check_weights(self) -> None:
        if not nn.utils.get_total_norm([weight.detach() for weight in self.optimizers.parameters.values()]).isfinite():
            raise self._diverged()

    def _save(self) -> None:
        self._check_weights()
        self.progress.scaler, self._saved_at = self.optimizers.scaler.state_dict(), self.progress.seconds
        self.runtime.on_main(self._write_checkpoint)

    def _write_checkpoint(self) -> None:
        """`model` has the weights to use, and `weights` whatever else is trained: all, if those are an average."""
        model: Any = self.job.objective.model
        trained = {name: parameter.detach() for name, parameter in self.optimizers.parameters.items()}
        tied = model.state_dict().keys() - dict(model.named_parameters()).keys() - dict(model.named_buffers()).keys()
        usable = {name: tensor for name, tensor in model.state_dict().items() if name not in tied}
        usable |= {n.removeprefix(_MODEL): mean for n, mean in self.average.weights.items() if n.startswith(_MODEL)}
        others = {n: weight for n, weight in trained.items() if self.average.weights or not n.startswith(_MODEL)}
        description = {}
        if self.encoder:
            self._tokenizer_files = self._tokenizer_files or tokenizer_files(model, self.encoder)
            description = self._tokenizer_files | config_file(model)  # evaluation may have changed its thresholds
        files = {"weights": others, "model": usable, "optimizer": self.optimizers.tensors(), "best": self.best_weights}
        self.checkpoints.save(self.progress.step, asdict(self.progress), files, description)

    def _resume(self) -> None:
        if (path := self.runtime.on_main(self.checkpoints.latest)) is None:
            return
        self.progress = Progress(**state_of(path))
        usable = load_file(path / WEIGHTS_FILE) if (path / WEIGHTS_FILE).exists() else {}
        usable = {_MODEL + name: tensor for name, tensor in usable.items()}
        self._load_weights(usable | load_file(path / "weights.safetensors"))
        self.average.restart(usable)
        self.optimizers.load(load_file(path / "optimizer.safetensors"))
        self.best_weights = {name: tensor.clone() for name, tensor in load_file(path / "best.safetensors").items()}
        if not self.best_weights:  # as in a pretraining checkpoint of format 1
            self.progress.first_candidate = len(self.progress.evaluations)
        if self.progress.scaler:
            self.optimizers.scaler.load_state_dict(self.progress.scaler)
        log.info(f"Resuming from step {self.progress.step}.")

    @torch.no_grad()
    def _load_weights(self, weights: dict[str, Tensor]) -> None:
        for name, parameter in self.optimizers.parameters.items():
            parameter.copy_(weights[name])
