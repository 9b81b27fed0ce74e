"""Predicting and evaluating with a saved model."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from stylebert.console import log
from stylebert.data.corpus import Corpus, is_prepared
from stylebert.data.documents import in_chunks, read_documents
from stylebert.data.typos import Typos
from stylebert.errors import InputError
from stylebert.folders import claim
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.kernels import freeze_linear_layers
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM
from stylebert.settings import EvaluateSettings, PredictorSettings
from stylebert.tasks.labelled import Labelled
from stylebert.tasks.masked_lm import HeldOut
from stylebert.tasks.models import check_length, load_config, load_trained
from stylebert.tasks.onnx_model import ONNX_FILE, OnnxModel
from stylebert.tasks.pretrained import FillMask, Vectors
from stylebert.tasks.registry import TASKS
from stylebert.tasks.report import FLAGGED_FILE, headline, write_lines, write_report
from stylebert.tasks.running import predictions_of, run_windows
from stylebert.tasks.task import Prediction, Record, Task
from stylebert.text.encoder import TextEncoder
from stylebert.training.hardware import choose_device, choose_dtype, reuse_freed_memory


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


def evaluate(config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Scores a model on a file. The options are those of `stylebert evaluate`."""
    settings = EvaluateSettings.resolve(config, **options)
    if not load_config(settings.model).task:
        return _evaluate_pretrained(settings)
    predictor = Predictor(settings.model, device=settings.device, precision=settings.precision)
    task = predictor.task
    data = Labelled.read(task, settings.data, settings.columns)
    records = data.usable
    task.conform(records)
    data.warn(settings.report and f"{settings.report}/{FLAGGED_FILE}")
    if settings.report:
        with claim(Path(settings.report), FLAGGED_FILE):
            write_lines(Path(settings.report, FLAGGED_FILE), data.flagged())
    predictions = predictor.predict(records)
    if settings.report:
        write_report(Path(settings.report), task, records, predictions)
    result: dict[str, Any] = {"examples": len(records), **headline(task.score(records, predictions))}
    result |= {"skipped_rows": len(data.unusable), "truncated_rows": sum("truncated" in p for p in predictions)}
    for kind in settings.typo_kinds if settings.typos else ():
        typos = Typos(task.encoder, kind, settings.typos)
        noisy = [dataclasses.replace(r, texts=tuple(typos(text, settings.seed) for text in r.texts)) for r in records]
        predictions = [task.in_terms_of(r, prediction) for r, prediction in zip(records, predictor.predict(noisy))]
        result[f"{kind}_typos"] = headline(task.score(records, predictions))
    return result


def _evaluate_pretrained(settings: EvaluateSettings) -> dict[str, Any]:
    if settings.typos or settings.report:
        raise InputError(f"{settings.model} is not fine-tuned, and --typos and --report need labels.")
    config, encoder = load_config(settings.model), TextEncoder.load(settings.model)
    check_length(config, settings.max_length)
    if is_prepared(settings.data):
        if TextEncoder.load(settings.data).digest != encoder.digest:
            raise InputError(f"{settings.data}: prepared for another vocabulary. Give the raw text.")
        corpus = Corpus.open(Path(settings.data))
    else:
        field = settings.columns[0].removeprefix("text=") if settings.columns else None
        corpus = Corpus.from_texts(read_documents([settings.data], field), encoder)
    if not len(corpus):
        raise InputError(f"{settings.data}: no text found.")
    device = choose_device(settings)
    model = load_trained(StyleBertForMaskedLM, settings.model, config, encoder).to(device)
    held_out = HeldOut(corpus, encoder, model, settings.max_length)
    return held_out.scores(held_out.sums(choose_dtype(settings, device)))
