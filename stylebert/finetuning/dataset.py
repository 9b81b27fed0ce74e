"""What the loop sees of a downstream task."""

import dataclasses
from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from stylebert.errors import InputError
from stylebert.inference.batching import pack_windows, predictions_of, run_windows
from stylebert.inference.report import headline
from stylebert.modeling.packing import IGNORED, Packed
from stylebert.modeling.task_heads import TaskModel
from stylebert.noise.typos import Typos
from stylebert.settings import FinetuneSettings
from stylebert.tasks.base import Prediction, Record, Task, Window
from stylebert.training.batches import Batch
from stylebert.training.loop import Job
from stylebert.training.models import training_flops
from stylebert.training.runtime import Runtime


class TaskObjective(nn.Module):
    def __init__(self, model: TaskModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: tuple[Packed | Tensor, Tensor]) -> list[Tensor]:
        """The first input is a packed batch or, for a frozen encoder, its pooled features."""
        source, labels = inputs
        if isinstance(source, Tensor):
            return [self.model.summed_loss(self.model.classify(source), labels, None)]
        return [self.model.summed_loss(self.model.logits(source), labels, source)]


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
        self.train = list(filter(task.learnable, train))
        if not self.train:
            raise InputError(f"{settings.train}: no row can be learnt from. See the rows named above.")
        self.windows, self.dev_windows = task.windows(self.train), task.windows(dev)
        self.fused = runtime.fuses_attention(model.config.attention_probs_dropout_prob)
        self.typos = Typos(task.encoder, "sound", settings.typos) if settings.typos else None
        self.predictions: dict[float, list[Prediction]] = {}  # of the best epoch so far, under its score
        self.features: Tensor | None = None
        if task.options.get("freeze_encoder"):
            if self.typos:
                raise InputError("--typos needs the encoder to run in every epoch. Leave out --freeze-encoder.")
            model.bert.requires_grad_(False)
            self.features, self.dev_features = (self._pooled(side) for side in (self.windows, self.dev_windows))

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

    def batch(self, examples: np.ndarray, keys: np.ndarray) -> Batch:
        windows = [self._mistyped(e, int(key)) if self.typos else self.windows[e] for e, key in zip(examples, keys)]
        labels = np.concatenate([self.task.target(self.train[window.record], window) for window in windows])
        count = len(labels) if labels.ndim > 1 else int((labels != IGNORED).sum())
        lengths = np.array([len(window) for window in windows])
        tallies = Counter(tokens=int(lengths.sum()))
        if self.features is not None:
            return Batch((self.features[examples], torch.from_numpy(labels)), [count], tallies)
        tallies["flops"] = training_flops(
            self.model.config, lengths, tallies["tokens"] if self.task.per_token else len(windows)
        )
        return Batch((pack_windows(windows, self.fused), torch.from_numpy(labels)), [count], tallies)

    def predict_dev(self) -> list[Prediction]:
        if self.features is None:
            logits = self._run(self.model.logits, self.dev_windows)
        else:
            with torch.no_grad(), self.runtime.autocast():
                rows = self.model.eval().classify(self.dev_features.to(self.runtime.device))
            logits = dict(enumerate(rows.float().cpu().numpy()))
        return predictions_of(self.task, self.dev, self.dev_windows, logits)

    def _evaluate(self) -> dict[str, float]:
        predictions = self.predict_dev()
        scores = headline(self.task.score(self.dev, predictions))
        if scores[self.task.metric] >= max(self.predictions, default=-1):
            self.predictions = {scores[self.task.metric]: predictions}
        return scores

    def job(self) -> Job:
        objective, metric = TaskObjective(self.model), self.task.metric
        if not self.dev:
            return Job(objective, len(self.windows), self.batch)
        return Job(
            objective, len(self.windows), self.batch, self._evaluate, keep_best=metric, patience=self.settings.patience
        )
