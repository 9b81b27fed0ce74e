"""Scoring a saved model on a file."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from stylebert.corpus.stored import Corpus, is_one_prepared
from stylebert.errors import InputError
from stylebert.files import source_name
from stylebert.folders import claim
from stylebert.inference.channel_worth import worth_on_rows, worth_on_text
from stylebert.inference.held_out import HeldOut
from stylebert.inference.onnx_model import ONNX_FILE
from stylebert.inference.predictor import Predictor
from stylebert.inference.report import FLAGGED_FILE, headline, is_own_report, write_flagged, write_report
from stylebert.modeling.channel_shares import knocked_out
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM
from stylebert.noise.typos import Typos
from stylebert.readers.documents import read_documents
from stylebert.settings.commands import EvaluateSettings
from stylebert.settings.signatures import takes
from stylebert.tasks.base import Record
from stylebert.tasks.reading import Labelled
from stylebert.text.encoder import TextEncoder
from stylebert.training.hardware import choose_device, choose_dtype
from stylebert.training.models import check_length, load_config, load_trained


@takes(EvaluateSettings)
def evaluate(config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Scores a fine-tuned model on labelled data, or a pretrained one on raw text."""
    settings = EvaluateSettings.resolve(config, **options)
    if not settings.typos:
        settings.refuse_given(["typo_kinds", "seed"], "without --typos")
    if settings.by_channel:
        settings.refuse_given(["without"], "with --by-channel, which knocks each channel out in turn")
    if (settings.without or settings.by_channel) and Path(settings.model, ONNX_FILE).exists():
        raise InputError(f"{settings.model}: an exported model's channels are fixed. Give the trained model's folder.")
    if not load_config(settings.model).task:
        return _evaluate_pretrained(settings)
    settings.refuse_given(["max_length"], "for a fine-tuned model, which keeps the length that it was trained with")
    predictor = Predictor(settings.model, device=settings.device, precision=settings.precision)
    task = predictor.task
    task.top_k = 1  # no score needs the other labels' probabilities
    data = Labelled.read(task, settings.data, settings)
    records = data.usable
    if report := settings.report and Path(settings.report):
        is_ours = is_own_report(report)
        with claim(report, lambda _: is_ours):
            write_flagged(report, [data])
    data.warn(settings.report and f"{settings.report}/{FLAGGED_FILE}")
    with _without(predictor.model, settings):
        predictions = predictor.predict(records)
        if report:
            write_report(report, task, records, predictions)
        result: dict[str, Any] = {"examples": len(records), **headline(task.score(records, predictions))}
        result |= {"skipped_rows": len(data.unusable), "truncated_rows": sum("truncated" in p for p in predictions)}
        for kind in settings.typo_kinds if settings.typos else ():
            noisy = mistyped(records, Typos(task.encoder, kind, settings.typos), settings.seed)
            result[f"{kind}_typos"] = headline(task.score(noisy, predictor.predict(noisy)))
    return result | (worth_on_rows(predictor, records) if settings.by_channel else {})


def mistyped(records: list[Record], typos: Callable[[str, int], str], seed: int) -> list[Record]:
    return [dataclasses.replace(r, texts=tuple(typos(text, seed) for text in r.texts)) for r in records]


def _without(model: Any, settings: EvaluateSettings) -> AbstractContextManager[None]:
    names = [name.lower() for name in settings.without or ()]
    return knocked_out(model.base_model.embeddings, names) if names else nullcontext()


def _evaluate_pretrained(settings: EvaluateSettings) -> dict[str, Any]:
    if settings.typos or settings.report:
        raise InputError(f"{settings.model} is not fine-tuned, and --typos and --report need labels.")
    config, encoder = load_config(settings.model), TextEncoder.load(settings.model)
    check_length(config, settings.max_length)
    if is_one_prepared([settings.data]):
        settings.refuse_given(["columns", "separator"], "for a prepared corpus")
        if TextEncoder.load(settings.data).digest != encoder.digest:
            raise InputError(f"{settings.data}: prepared for another vocabulary. Give the raw text.")
        corpus = Corpus.open(Path(settings.data))
    else:
        corpus = Corpus.from_texts(
            read_documents([settings.data], settings.columns, separator=settings.separator), encoder
        )
    if not len(corpus):
        raise InputError(f"{source_name(settings.data)}: no text found.")
    device = choose_device(settings)
    model = load_trained(StyleBertForMaskedLM, settings.model, config, encoder).to(device)
    held_out, dtype = HeldOut(corpus, encoder, model, settings.max_length), choose_dtype(settings, device)
    with _without(model, settings):
        result = held_out.scores(held_out.sums(dtype))
    return result | (worth_on_text(held_out, dtype) if settings.by_channel else {})
