"""Predicting with a saved model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.inference.batching import predictions_of, run_windows
from stylebert.inference.onnx_model import ONNX_FILE, OnnxModel
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.kernels import freeze_linear_layers
from stylebert.readers.documents import in_chunks
from stylebert.settings import PredictorSettings
from stylebert.tasks.base import Prediction, Record, Task
from stylebert.tasks.fill_mask import FillMask
from stylebert.tasks.registry import TASKS
from stylebert.tasks.vectors import Vectors
from stylebert.text.encoder import TextEncoder
from stylebert.training.hardware import choose_device, choose_dtype, reuse_freed_memory
from stylebert.training.models import load_config, load_trained


def load_task(settings: PredictorSettings) -> tuple[StyleBertConfig, Task]:
    """What a model was fine-tuned for, or else what any model can do."""
    config, encoder = load_config(settings.model), TextEncoder.load(settings.model)
    if config.task and not settings.vectors:
        return config, TASKS[config.task["name"]](config.task, encoder)
    limits = {"max_length": config.pretrained_length or config.max_position_embeddings, "top_k": settings.top_k}
    return config, (Vectors if settings.vectors else FillMask)(limits, encoder)


class Predictor:
    """A loaded model. The options are those of `stylebert predict`."""

    def __init__(self, model: str | Path, **options: Any) -> None:
        settings = PredictorSettings.resolve(model=model, **options)
        config, self.task = load_task(settings)
        self.device = choose_device(settings)
        self.dtype = choose_dtype(settings, self.device)
        reuse_freed_memory()
        self.model: Any
        if Path(settings.model, ONNX_FILE).exists():
            if settings.vectors:
                raise InputError(
                    f"{settings.model}: an exported model gives no vectors. Give the trained model's folder."
                )
            self.model, self.device = OnnxModel(Path(settings.model)), torch.device("cpu")
            return
        self.model = load_trained(self.task.model_class, settings.model, config, self.task.encoder).to(self.device)
        freeze_linear_layers(self.model.base_model.encoder, self.dtype)

    def __call__(self, inputs: Any) -> Any:
        """A prediction for one input (a string, tuple or dict), or a list of them for a list."""
        single = isinstance(inputs, str | tuple | dict)
        predictions = list(self.stream(self.task.read_values([inputs] if single else inputs)))
        if single and "error" in predictions[0]:
            raise InputError(predictions[0]["error"])
        return predictions[0] if single else predictions

    def predict_file(self, data: str | Path, columns: Sequence[str] | None = None) -> Iterator[Prediction]:
        """One prediction for each row, in order, holding only a part of the file at a time."""
        return self.stream(self.task.read(str(data), columns, labelled=False))

    def stream(self, records: Iterable[Record]) -> Iterator[Prediction]:
        """A row that cannot be used keeps its place, as `{"error": ...}`."""
        for chunk in in_chunks(records, lambda record: sum(map(len, record.texts))):
            predictions = iter(self.predict([record for record in chunk if not record.problem]))
            for record in chunk:
                if record.problem or record.note:
                    log.warning(f"{record.where}: {record.problem or record.note}")
                yield {"error": f"{record.where}: {record.problem}"} if record.problem else next(predictions)

    def predict(self, records: Sequence[Record]) -> list[Prediction]:
        windows, compute = self.task.windows(records), partial(self.task.compute, self.model)
        outputs = run_windows(compute, windows, self.task.per_token, self.device, self.dtype)
        return predictions_of(self.task, records, windows, outputs)
