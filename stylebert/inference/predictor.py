"""Predicting with a saved model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.inference.batching import predictions_of, record_chunks, run_windows
from stylebert.inference.onnx_model import ONNX_FILE, OnnxModel
from stylebert.modeling.config import StyleBertConfig
from stylebert.readers.objects import has_columns
from stylebert.readers.tables import Source
from stylebert.settings.commands import PredictorSettings
from stylebert.settings.shared import ColumnSettings, DeviceSettings
from stylebert.settings.signatures import takes
from stylebert.tasks import TASKS, LabelTask, Record, Task, TaskSettings
from stylebert.tasks.base import Outputs, Prediction
from stylebert.tasks.fill_mask import FillMask
from stylebert.tasks.nsp import NextSentence
from stylebert.tasks.reading import read_records, records_of_values
from stylebert.tasks.vectors import Vectors
from stylebert.tasks.windows import Window
from stylebert.text.encoder import TextEncoder
from stylebert.training.hardware import choose_device, choose_dtype
from stylebert.training.models import has_trained_pair_head, load_config, load_trained


def load_task(model: str, vectors: bool = False) -> tuple[StyleBertConfig, Task]:
    """What a model was fine-tuned for, or else what any model can do."""
    config, encoder = load_config(model), TextEncoder.load(model)
    if config.task and not vectors:
        kind = TASKS[config.task["name"]]
        stored = {name: value for name, value in config.task.items() if name in kind.Settings.model_fields}
        return config, kind(kind.Settings.resolve(**stored), encoder)
    limit = TaskSettings(max_length=config.pretrained_length or config.max_position_embeddings)
    return config, (Vectors if vectors else FillMask)(limit, encoder)


def _is_dict_of_columns(inputs: Mapping) -> bool:
    """One input's text may be a list too, of tokens."""
    are_lists = bool(inputs) and all(isinstance(value, list) for value in inputs.values())
    return are_lists and inputs.keys().isdisjoint({"tokens", "words", "chars"})


def in_place(records: Iterable[Record], predictions: Iterable[Prediction]) -> Iterator[tuple[Record, Prediction]]:
    """`predictions` are of the usable records. Any other keeps its place, as `{"error": ...}`."""
    predictions = iter(predictions)
    for record in records:
        if record.problem or record.note:
            log.warning(f"{record.where}: {record.problem or record.note}")
        yield record, {"error": f"{record.where}: {record.problem}"} if record.problem else next(predictions)


class Predictor:
    """A loaded model. Call it with one input or many."""

    @takes(PredictorSettings)
    def __init__(self, model: str | Path, **options: Any) -> None:
        """Loads a model folder, an exported model or a BERT checkpoint."""
        self.settings = settings = PredictorSettings.resolve(model=model, **options)
        self.config, self.task = load_task(settings.model, settings.vectors)
        if settings.top_k and not isinstance(self.task, LabelTask | FillMask):
            raise InputError(f"--top-k lists labels or candidates for a [MASK], and {self.task.name} has neither.")
        self.task.top_k = settings.top_k
        self.is_exported = Path(settings.model, ONNX_FILE).exists()
        if self.is_exported and settings.vectors:
            raise InputError(f"{settings.model}: an exported model gives no vectors. Give the trained model's folder.")
        self.device = torch.device("cpu") if self.is_exported else choose_device(settings)
        self.dtype = choose_dtype(settings, self.device)
        self.model = OnnxModel(Path(settings.model)) if self.is_exported else self._load(self.task)

    def _load(self, task: Task) -> Any:
        model = load_trained(task.model_class, self.settings.model, self.config, task.encoder).to(self.device)
        model.base_model.encoder.freeze(self.dtype)
        return model

    def __call__(self, inputs: Any) -> Any:
        """A prediction for one input (a string, tuple or dict), or a list of them for a list or a table.

        One input that cannot be used raises `InputError`. Among many, it keeps its place as `{"error": ...}`.
        """
        if isinstance(inputs, str | tuple) or (isinstance(inputs, Mapping) and not _is_dict_of_columns(inputs)):
            (record,) = records_of_values(self.task, [inputs])
            if record.problem:
                hint = " For several inputs, pass a list." * isinstance(inputs, tuple)
                raise InputError(f"{record.where}: {record.problem}.{hint}")
            return next(self.stream([record]))[1]
        records = self.read(inputs) if has_columns(inputs) else records_of_values(self.task, inputs)
        return [prediction for _, prediction in self.stream(records)]

    def predict_file(
        self, data: Source, columns: str | Sequence[str] | None = None, separator: str | None = None
    ) -> Iterator[Prediction]:
        """One prediction for each row of a file or table, in order, holding only a part of a file at a time."""
        records = self.read(data, ColumnSettings.resolve(columns=columns, separator=separator))
        return (prediction for _, prediction in self.stream(records))

    def read(self, data: Source, given: ColumnSettings | None = None) -> Iterator[Record]:
        return read_records(self.task, data, False, given)

    def stream(self, records: Iterable[Record]) -> Iterator[tuple[Record, Prediction]]:
        for chunk in record_chunks(self.task, records):
            usable = [record for record in chunk if not record.problem]
            own = self._predict(self.task, self.model, [r for r in usable if not self._is_pair(r)])
            pairs = [record for record in usable if self._is_pair(record)]
            scored = self._predict(*self._pair_head, pairs) if pairs else iter(())
            yield from in_place(chunk, [next(scored if self._is_pair(record) else own) for record in usable])

    def predict(self, records: Sequence[Record]) -> list[Prediction]:
        """For records that are all usable."""
        chunks = record_chunks(self.task, records)
        return [prediction for chunk in chunks for prediction in self._predict(self.task, self.model, chunk)]

    def _predict(self, task: Task, model: Any, records: list[Record]) -> Iterator[Prediction]:
        windows = task.windows(records) if records else []

        def run(windows: list[Window]) -> Outputs:
            return run_windows(partial(task.compute, model), windows, task.per_token, self.device, self.dtype)

        task.revise(records, windows, outputs := run(windows), run)
        return predictions_of(task, records, windows, outputs)

    def _is_pair(self, record: Record) -> bool:
        return isinstance(self.task, FillMask) and len(record.texts) == 2

    @cached_property
    def _pair_head(self) -> tuple[Task, Any]:
        task = NextSentence(NextSentence.Settings(max_length=self.task.settings.max_length), self.task.encoder)
        if self.is_exported or not has_trained_pair_head(model := self._load(task)):
            raise InputError(
                f"{self.settings.model} has no trained head for pairs, and the texts have no [MASK] to fill. "
                "Pretrain with --pair-task, or run `finetune nsp`."
            )
        return task, model


@takes(DeviceSettings)
def embed(model: str | Path | Predictor, texts: Any, **options: Any) -> np.ndarray:
    """The mean hidden state of each text, as a float32 matrix with a row for each; for one string, as a vector.

    `texts` is a string, a list of them, or a table with a text column. To load the model only once, pass
    `Predictor(model, vectors=True)` as `model`.
    """
    predictor = model if isinstance(model, Predictor) else Predictor(model, vectors=True, **options)
    if not predictor.settings.vectors:
        raise InputError("This Predictor gives no vectors. Make it with vectors=True.")
    if isinstance(texts, str):
        return predictor(texts)["vector"]
    predictions = predictor(list(texts) if isinstance(texts, tuple) else texts)
    if failed := next((prediction for prediction in predictions if "error" in prediction), None):
        raise InputError(f"{failed['error']}.")
    return np.array([p["vector"] for p in predictions], dtype=np.float32).reshape(-1, predictor.config.hidden_size)
