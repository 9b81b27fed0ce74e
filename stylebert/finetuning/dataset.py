"""What the loop sees of a downstream task."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stylebert.errors import InputError
from stylebert.files import source_name
from stylebert.inference.batching import pack_windows, predictions_of, record_chunks, run_windows
from stylebert.inference.report import headline
from stylebert.modeling.packing import Packed
from stylebert.modeling.task_heads import TaskModel
from stylebert.noise.typos import Typos
from stylebert.randomness import uniform
from stylebert.settings.finetuning import FinetuneSettings
from stylebert.tasks.base import Prediction, Record, Task, TaskSettings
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
        task.top_k = 1  # no score needs the other labels' probabilities
        self.train = [record for record in train if record.learnable]
        if not self.train:
            raise InputError(f"{source_name(settings.train)}: no row can be learnt from. See the rows named above.")
        self.windows = task.windows(self.train)
        self.fused = runtime.fuses_attention(model.config.attention_probs_dropout_prob)
        self.typos = Typos(task.encoder, "sound", settings.typos) if settings.typos else None
        # The dev predictions of the best epoch so far and the settings that they chose, under its score.
        self._best: dict[float, tuple[list[Prediction], TaskSettings]] = {}
        self.is_frozen = getattr(settings, "freeze_encoder", False)
        if self.is_frozen:
            settings.refuse_given(["typos", "hide"], "with --freeze-encoder, as the encoder then runs only once")
            model.bert.requires_grad_(False)
            self.features = self._pooled(self.windows)
        self.dev_parts = list(self._parts(dev))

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
        count = len(labels) if labels.ndim > 1 else int((labels != IGNORED).sum())
        lengths = np.array([len(window) for window in windows])
        tallies = Counter(tokens=int(lengths.sum()))
        if self.is_frozen:
            return Batch((self.features[examples], torch.from_numpy(labels)), [count], tallies)
        tallies["flops"] = training_flops(
            self.model.config, lengths, tallies["tokens"] if self.task.per_token else len(windows)
        )
        return Batch((pack_windows(windows, self.fused), torch.from_numpy(labels)), [count], tallies)

    def predict(self, records: list[Record]) -> list[Prediction]:
        return [prediction for part in self._parts(records) for prediction in self._predict(part)]

    def _predict_dev(self) -> list[Prediction]:
        return self.task.calibrate(self.dev, lambda: [one for part in self.dev_parts for one in self._predict(part)])

    def conclude(self, best_score: float) -> list[Prediction]:
        """The dev predictions of the epoch that the run ended with. The model gets the thresholds that go with them."""
        if best_score in self._best:
            predictions, self.task.settings = self._best[best_score]
        else:  # it came before the run was resumed
            predictions = self._predict_dev()
        self.model.config.task |= dict(self.task.settings)
        return predictions

    def _predict(self, part: _Part) -> Iterator[Prediction]:
        if part.features is None:
            logits = self._run(partial(self.task.compute, self.model), part.windows)
        else:
            with torch.no_grad(), self.runtime.autocast():
                rows = self.model.eval().classify(part.features.to(self.runtime.device))
            logits = dict(enumerate(rows.float().cpu().numpy()))
        return predictions_of(self.task, part.records, part.windows, logits)

    def _evaluate(self) -> dict[str, float]:
        predictions = self._predict_dev()
        scores = headline(self.task.score(self.dev, predictions))
        if scores[self.task.metric] >= max(self._best, default=-1):
            self._best = {scores[self.task.metric]: (predictions, self.task.settings.model_copy(deep=True))}
        return scores

    def job(self) -> Job:
        objective, metric = TaskObjective(self.model), self.task.metric
        if not self.dev:
            return Job(objective, len(self.windows), self.batch)
        merit, patience = itemgetter(metric), self.settings.patience
        return Job(objective, len(self.windows), self.batch, self._evaluate, merit=merit, patience=patience)
