"""What the loop sees of a downstream task."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from stylebert.errors import InputError
from stylebert.files import source_name
from stylebert.finetuning.defaults import is_frozen
from stylebert.finetuning.objective import TaskObjective
from stylebert.inference.batching import pack_windows, predictions_of, record_chunks, run_windows
from stylebert.inference.report import headline
from stylebert.modeling.packing import Packed
from stylebert.modeling.task_heads import TaskModel
from stylebert.noise.typos import Typos
from stylebert.randomness import uniform
from stylebert.readers.columns import listed
from stylebert.settings.finetuning import FinetuneSettings
from stylebert.tasks.base import Prediction, Record, Task, TaskSettings
from stylebert.tasks.weights import class_weights
from stylebert.tasks.windows import Window
from stylebert.text.encoder import IGNORED, TOKEN
from stylebert.text.vocabulary import ENTITY_MARKERS
from stylebert.training.batches import Batch
from stylebert.training.loop import Job
from stylebert.training.models import training_flops
from stylebert.training.runtime import Runtime


class _Part(NamedTuple):
    """Records that are predicted together."""

    records: list[Record]
    windows: list[Window]
    features: Tensor | None  # of a frozen encoder


def _count(labels: np.ndarray) -> int:
    return len(labels) if labels.ndim > 1 else int((labels != IGNORED).sum())


class TaskData:
    """A task's training and dev data, tokenized once and served to the loop."""

    def __init__(
        self,
        task: Task,
        model: TaskModel,
        settings: FinetuneSettings,
        runtime: Runtime,
        train: list[Record],
        dev: list[Record],
    ) -> None:
        self.task, self.model, self.settings, self.runtime, self.dev = task, model, settings, runtime, dev
        task.top_k = 1  # no score needs the other labels' probabilities
        self.train = [record for record in train if record.learnable]
        if not self.train:
            raise InputError(f"{source_name(settings.train)}: no row can be learnt from. See the rows named above.")
        self.windows = task.windows(self.train)
        self.fused = runtime.fuses_attention()
        self.typos = Typos(task.encoder, "sound", settings.typos) if settings.typos else None
        # The dev predictions of the best epoch so far and the settings that they chose, under its score.
        self._best: dict[float, tuple[list[Prediction], TaskSettings]] = {}
        self.is_frozen = is_frozen(settings)
        self.metric = settings.metric or task.metric
        if self.is_frozen:
            settings.refuse_given(
                ["typos", "hide", "accurate", "adversarial"],
                "with --freeze-encoder, as the encoder then runs only once",
            )
            model.bert.requires_grad_(False)
            self.features = self._pooled(self.windows)
        self.dev_parts = list(self._parts(dev))
        if settings.metric and dev:
            self._check_metric()

    def _parts(self, records: list[Record]) -> Iterator[_Part]:
        for chunk in record_chunks(self.task, records):
            windows = self.task.windows(chunk)
            yield _Part(chunk, windows, self._pooled(windows) if self.is_frozen else None)

    def truncated_rows(self) -> int:
        sides = [self.windows, *(part.windows for part in self.dev_parts)]
        return sum(len({window.record for window in windows if window.truncated}) for windows in sides)

    def _run(self, compute: Callable[[Packed], Tensor], windows: list[Window]) -> dict[int, np.ndarray]:
        runtime = self.runtime
        self.model.eval()
        share = slice(runtime.rank, None, runtime.world_size)
        own = run_windows(compute, windows, self.task.per_token, runtime.device, runtime.dtype, share)
        return {index: output for outputs in runtime.gather(own) for index, output in outputs.items()}

    def _pooled(self, windows: list[Window]) -> Tensor:
        outputs = self._run(self.model.pooled, windows)
        return torch.from_numpy(np.array([outputs[index] for index in range(len(windows))]))

    def _mistyped(self, example: int, key: int) -> Window:
        assert self.typos is not None
        window = self.windows[example]
        record = self.train[window.record]
        noisy = dataclasses.replace(record, texts=tuple(self.typos(text, key) for text in record.texts))
        same_part = (other for other in self.task.windows([noisy]) if other.part == window.part)
        return dataclasses.replace(next(same_part, window), record=window.record)

    def _partly_hidden(self, window: Window, key: np.ndarray) -> Window:
        encoder = self.task.encoder
        kept = [encoder.cls_id, encoder.sep_id, *(encoder.vocabulary.get(marker, -1) for marker in ENTITY_MARKERS)]
        hidden = (uniform(key, np.arange(len(window))) < self.settings.hide) & ~np.isin(window.ids[TOKEN], kept)
        return dataclasses.replace(window, ids=np.where(hidden, [[encoder.mask_id], [0], [0]], window.ids))

    def batch(self, examples: np.ndarray, keys: np.ndarray) -> Batch:
        windows = [self._mistyped(e, int(key)) if self.typos else self.windows[e] for e, key in zip(examples, keys)]
        windows = self.task.vary([self.train[window.record] for window in windows], windows, keys)
        if self.settings.hide:
            windows = [self._partly_hidden(window, np.asarray(key)) for window, key in zip(windows, keys)]
        labels = np.concatenate([self.task.target(self.train[window.record], window) for window in windows])
        count = _count(labels)
        lengths = np.array([len(window) for window in windows])
        tallies = Counter(tokens=int(lengths.sum()))
        if self.is_frozen:
            return Batch((self.features[examples], torch.from_numpy(labels)), [count], tallies)
        tallies["flops"] = training_flops(
            self.model.config, lengths, tallies["tokens"] if self.task.per_token else len(windows)
        )
        return Batch((pack_windows(windows, self.fused), torch.from_numpy(labels)), [count], tallies)

    def _logits(self, part: _Part) -> dict[int, np.ndarray]:
        if part.features is None:
            run = partial(self._run, partial(self.task.compute, self.model))
            self.task.revise(part.records, part.windows, outputs := run(part.windows), run)
            return outputs
        with torch.no_grad(), self.runtime.autocast():
            rows = self.model.eval().classify(part.features.to(self.runtime.device))
        return dict(enumerate(rows.float().cpu().numpy()))

    def _predict(self, parts: Iterable[_Part], losses: Counter[str] | None = None) -> list[Prediction]:
        predictions: list[Prediction] = []
        for part in parts:
            logits = self._logits(part)
            predictions += predictions_of(self.task, part.records, part.windows, logits)
            if losses is not None and type(self.task).compute is Task.compute:  # or else they are no logits
                losses.update(self._loss(part, logits))
        return predictions

    def predict(self, records: list[Record]) -> list[Prediction]:
        return self._predict(self._parts(records))

    @torch.no_grad()
    def _loss(self, part: _Part, logits: dict[int, np.ndarray]) -> dict[str, Any]:
        targets = {}
        for index, window in enumerate(part.windows):
            if (record := part.records[window.record]).learnable:
                with suppress(KeyError):  # a label that the training data lacks
                    targets[index] = self.task.target(record, window)
        if not targets:
            return {}
        own = [logits[index] for index in targets]
        rows = np.concatenate(own) if self.task.per_token else np.stack(own)
        labels, packed = np.concatenate(list(targets.values())), pack_windows([part.windows[i] for i in targets])
        inputs = send_to_device((torch.from_numpy(rows), torch.from_numpy(labels), packed), self.runtime.device)
        return {"sum": float(self.model.summed_loss(*inputs)), "count": _count(labels)}

    def _judge(self, parts: list[_Part]) -> tuple[list[Prediction], dict[str, float]]:
        records, losses = [record for part in parts for record in part.records], Counter[str]()
        predictions = self.task.calibrate(records, lambda: self._predict(parts, losses))
        scores = headline(self.task.score(records, predictions))
        return predictions, scores | ({"loss": losses["sum"] / losses["count"]} if losses["count"] else {})

    def _check_metric(self) -> None:
        """Before any training. A few rows show most of the scores."""
        for parts in (list(self._parts(self.dev[:8])), self.dev_parts):
            if self.metric in (names := [name for name in self._judge(parts)[1] if name != "threshold"]):
                return
        raise InputError(f"--metric {self.metric}: there is no such score for this data. Choose from {listed(names)}.")

    def merit(self, scores: dict[str, Any]) -> float:
        return -scores[self.metric] if self.metric in self.task.errors else scores[self.metric]

    def _evaluate(self) -> dict[str, float]:
        predictions, scores = self._judge(self.dev_parts)
        self._store_settings()  # for the checkpoint
        if self.merit(scores) >= max(self._best, default=-np.inf):
            self._best = {self.merit(scores): (predictions, self.task.settings.model_copy(deep=True))}
        return (
            {self.metric: scores[self.metric]} | scores if self.settings.metric else scores
        )  # the log shows the first

    def conclude(self, best: dict[str, Any]) -> list[Prediction]:
        """The dev predictions of the epoch that the run ended with. The model gets the thresholds that go with them."""
        if self.merit(best) in self._best:
            predictions, self.task.settings = self._best[self.merit(best)]
        else:  # it came before the run was resumed
            predictions, _ = self._judge(self.dev_parts)
        self._store_settings()
        return predictions

    def _store_settings(self) -> None:
        self.model.config.task = (self.model.config.task or {}) | dict(self.task.settings)

    def job(self) -> Job:
        weights = class_weights(self.task.settings, [record.label for record in self.train])
        objective = TaskObjective(self.model, self.settings.adversarial, weights)
        job = Job(objective, len(self.windows), self.batch, passes=objective.passes)
        if self.dev:
            job.evaluate, job.merit, job.patience = self._evaluate, self.merit, self.settings.patience
        return job
