"""Scoring a saved model on a file."""

import dataclasses
from pathlib import Path
from typing import Any

from stylebert.corpus.stored import Corpus, is_prepared
from stylebert.errors import InputError
from stylebert.folders import claim
from stylebert.inference.held_out import HeldOut
from stylebert.inference.predictor import Predictor
from stylebert.inference.report import FLAGGED_FILE, headline, write_lines, write_report
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM
from stylebert.noise.typos import Typos
from stylebert.readers.documents import read_documents
from stylebert.settings import EvaluateSettings
from stylebert.tasks.reading import Labelled
from stylebert.text.encoder import TextEncoder
from stylebert.training.hardware import choose_device, choose_dtype
from stylebert.training.models import check_length, load_config, load_trained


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
