"""Pretraining: raw or prepared text in, a model folder out."""

import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stylebert.console import log
from stylebert.data.corpus import MANIFEST, Corpus, is_prepared, token_counts
from stylebert.data.documents import expand
from stylebert.data.examples import Examples
from stylebert.data.masking import Masker
from stylebert.data.prepare import prepare_corpus, what_changed
from stylebert.data.similar_words import SIMILAR_WORDS_FILE, SimilarWords, learn_similar_words, read_similar_words
from stylebert.errors import InputError
from stylebert.files import file_digest, read_stored_json
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.pretraining_heads import StyleBertForPreTraining
from stylebert.settings import SIZES, PrepareSettings, PretrainSettings
from stylebert.tasks.masked_lm import HeldOut, MaskedBatches, MaskedObjective
from stylebert.tasks.models import apply_settings, load_config, load_model, save_run, weights_digest
from stylebert.text.encoder import TextEncoder
from stylebert.training.hardware import has_fused_attention
from stylebert.training.loop import Job, Trainer
from stylebert.training.run_folder import RunFolder
from stylebert.training.runtime import Runtime

HEAD_SIZE = 64


def pretrain(config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Pretrains a model, or resumes. The options are those of `stylebert pretrain`."""
    settings = PretrainSettings.resolve(config, **options)
    model_config = describe_model(settings)
    for sources in filter(None, (settings.corpus, settings.dev)):
        if not is_prepared(sources[0]):
            expand(sources)  # a mistyped path fails before anything is written
    runtime = Runtime(settings)
    with RunFolder.open(settings, "pretrain", runtime) as run:
        folder, dev_folder = runtime.on_main(lambda: _prepare_data(run, settings))
        if finished := run.result():
            log.info(f"{run.path} has already finished.")
            return finished
        encoder = TextEncoder.load(folder)
        corpus, dev = _open_corpora(folder, dev_folder)
        counts = token_counts(folder)
        model = build_model(settings, model_config, encoder, counts)
        similar_path = run.path / SIMILAR_WORDS_FILE
        similar = SimilarWords.load(similar_path) if settings.uses_similar_words else None
        job = pretraining_job(model, corpus, encoder, settings, runtime, similar)
        if dev:
            held_out = HeldOut(dev, encoder, model, settings.max_length, settings.pair_task)

            def evaluate() -> dict[str, Any]:
                shares = runtime.gather(held_out.sums(runtime.dtype, runtime.rank, runtime.world_size))
                return held_out.scores(np.sum(shares, axis=0), counts)

            job.evaluate = evaluate
        log.info(f"{model.num_parameters():,} parameters; {len(corpus):,} tokens in {job.examples:,} examples.")
        if settings.compile is None:
            settings.compile = runtime.device.type == "cuda"
        trainer = Trainer(job, settings, runtime)
        progress = trainer.train()

        scores = progress.evaluations[-1] if progress.evaluations else {}
        result = {
            **trainer.effort(),
            "parameters": model.num_parameters(),
            **{name: value for name, value in scores.items() if name.startswith(("loss", "accuracy", "pair"))},
            "rates": job.describe(Counter(progress.tallies)),
            "evaluations": progress.evaluations,
        }
        log.info("Realised masking rates: " + ", ".join(f"{name} {rate:.1%}" for name, rate in result["rates"].items()))
        data = {"corpus tokens": len(corpus), "tokens trained on": result["tokens"], "dev tokens": dev and len(dev)}
        runtime.on_main(lambda: save_run(run, model, encoder, data, scores, result))
        return result


def describe_model(settings: PretrainSettings) -> StyleBertConfig:
    if settings.init:
        config = load_config(settings.init)
        config.task = None
        config.pretrained_length = config.pretrained_length and max(config.pretrained_length, settings.max_length)
    else:
        layers, width = SIZES[str(settings.size)]
        config = StyleBertConfig(
            num_hidden_layers=layers,
            hidden_size=width,
            intermediate_size=4 * width,
            num_attention_heads=width // HEAD_SIZE,
            pretrained_length=settings.max_length,
            max_position_embeddings=max(512, settings.max_length),
        )
    config.positions = settings.positions or config.positions
    if settings.feature_logits is not None:
        config.feature_logits = settings.feature_logits
    apply_settings(config, settings)
    return config


def build_model(
    settings: PretrainSettings, config: StyleBertConfig, encoder: TextEncoder, counts: np.ndarray
) -> StyleBertForPreTraining:
    torch.manual_seed(settings.seed)
    if settings.init:
        if TextEncoder.load(settings.init).digest != encoder.digest:
            raise InputError(
                f"The corpus was prepared for another vocabulary. Prepare it with --model {settings.init}."
            )
        model = load_model(StyleBertForPreTraining, settings.init, config, encoder)
    else:
        config.vocab_size, config.pad_token_id = encoder.size, encoder.pad_id
        model = StyleBertForPreTraining(config, encoder)
        if config.positions == "rotary":
            model.bert.encoder.start_local()
        if "char" in config.channels:  # random features would only blur it
            for channel in model.bert.embeddings.feature_channels():
                channel.projection.weight.data.zero_()
        # Starting from the unigram distribution spares the encoder the long plateau of learning it.
        model.cls.predictions.bias.data.copy_(torch.from_numpy(np.log((counts + 1) / (counts + 1).sum())))
    if settings.pair_task == "none":  # a warm start's pair head is kept for later, untouched
        model.bert.pooler.requires_grad_(False)
        model.cls.seq_relationship.requires_grad_(False)
    model.bert.encoder.gradient_checkpointing = settings.activation_checkpointing
    return model


def pretraining_job(
    model: StyleBertForPreTraining,
    corpus: Corpus,
    encoder: TextEncoder,
    settings: PretrainSettings,
    runtime: Runtime,
    similar: SimilarWords | None = None,
) -> Job:
    examples = Examples(corpus, encoder, settings.max_length, settings.pair_task)
    masker = Masker(settings, encoder, similar)
    fused = has_fused_attention(runtime.device, runtime.dtype) and not model.config.attention_probs_dropout_prob
    batches = MaskedBatches(examples, masker, model.config, fused)
    return Job(
        MaskedObjective(model), len(examples), batches, eval_every=settings.eval_every, describe=masker.realised_rates
    )


def _open_corpora(folder: Path, dev_folder: Path | None) -> tuple[Corpus, Corpus | None]:
    return (Corpus.open(folder), Corpus.open(dev_folder)) if dev_folder else Corpus.open(folder).hold_out()


def _prepare_data(run: RunFolder, settings: PretrainSettings) -> tuple[Path, Path | None]:
    """The prepared training and dev corpora. Also checks that they are the ones that the run began with."""
    folder = _prepared(run, settings, "corpus", settings.init or settings.vocabulary)
    dev_folder = _prepared(run, settings, "dev", str(folder)) if settings.dev else None
    if dev_folder and TextEncoder.load(dev_folder).digest != TextEncoder.load(folder).digest:
        raise InputError(f"{dev_folder}: prepared for another vocabulary. Prepare it with --model {folder}.")
    if settings.similar_words and not settings.uses_similar_words:
        raise InputError("--similar-words has no effect without --masking macbert or a `similar` share in --replace.")
    folders = {"the corpus": folder, "the dev text": dev_folder}
    digests: dict[str, Any] = {
        name: path and read_stored_json(path / MANIFEST)["digest"] for name, path in folders.items()
    }
    digests["the starting model"] = weights_digest(settings.init)
    run.record_data(
        digests | {"the similar words": settings.similar_words and file_digest(Path(settings.similar_words))}
    )
    if settings.uses_similar_words and not run.has_progress():
        if settings.similar_words:
            similar = read_similar_words(Path(settings.similar_words), TextEncoder.load(folder))
        else:
            similar = learn_similar_words(_open_corpora(folder, dev_folder)[0])
        similar.save(run.path / SIMILAR_WORDS_FILE)
    return folder, dev_folder


def _prepared(run: RunFolder, settings: PretrainSettings, role: str, model: str | None) -> Path:
    sources = getattr(settings, role)
    if len(sources) == 1 and is_prepared(sources[0]):
        if role == "corpus" and (settings.words or settings.readings):
            raise InputError(f"{sources[0]} is already prepared. Give --words and --readings to `prepare` instead.")
        if (
            role == "corpus"
            and settings.vocabulary
            and TextEncoder.load(settings.vocabulary).digest != TextEncoder.load(sources[0]).digest
        ):
            raise InputError(f"{sources[0]}: prepared for another vocabulary. Prepare it with --model {model}.")
        return Path(sources[0])
    folder = run.path / role
    shared = settings.model_dump(include={"words", "readings", "text_field", "documents", "workers"})
    wanted = PrepareSettings(corpus=sources, out=str(folder), model=model, **shared)
    if is_prepared(folder):
        manifest = read_stored_json(folder / MANIFEST)
        if role == "dev" and run.has_progress():  # the run's folder, and so the corpus in it, may have moved
            wanted.model = manifest["options"]["model"]
        if not (change := what_changed(manifest, wanted)):
            return folder
        if run.has_progress():
            run.refuse(f"{role}: {change}")
        for stale in {folder, run.path / "dev"}:
            shutil.rmtree(stale, ignore_errors=True)
    prepare_corpus(wanted)
    return folder
