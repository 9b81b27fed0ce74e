"""Pretraining: raw or prepared text in, a model folder out."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from stylebert.console import log
from stylebert.corpus.examples import Examples
from stylebert.corpus.stored import Corpus, is_one_prepared, token_counts
from stylebert.errors import InputError
from stylebert.inference.held_out import HeldOut
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.pretraining_heads import StyleBertForPreTraining
from stylebert.noise.masking import Masker
from stylebert.noise.similar_words import SIMILAR_WORDS_FILE, SimilarWords
from stylebert.noise.speller_tables import count_speller
from stylebert.pretraining.data import open_corpora, prepare_data
from stylebert.pretraining.denoising import DenoisingBatches, DenoisingObjective
from stylebert.pretraining.masked_lm import MaskedObjective
from stylebert.readers.documents import expand
from stylebert.settings import SIZES, PretrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training.loop import Job, Trainer
from stylebert.training.masked_batches import MaskedBatches
from stylebert.training.models import apply_settings, load_config, load_model, save_run
from stylebert.training.run_folder import RunFolder
from stylebert.training.runtime import Runtime

HEAD_SIZE = 64


def pretrain(config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Pretrains a model, or resumes. The options are those of `stylebert pretrain`."""
    settings = PretrainSettings.resolve(config, **options)
    model_config = describe_model(settings)
    for sources in filter(None, (settings.corpus, settings.dev)):
        if not is_one_prepared(sources):
            expand(sources)  # a mistyped path fails before anything is written
    runtime = Runtime(settings)
    with RunFolder.open(settings, "pretrain", runtime) as run:
        folder, dev_folder = runtime.on_main(lambda: prepare_data(run, settings))
        if finished := run.result():
            log.info(f"{run.path} has already finished.")
            return finished
        encoder = TextEncoder.load(folder)
        corpus, dev = open_corpora(folder, dev_folder)
        counts = token_counts(folder)
        model = build_model(settings, model_config, encoder, counts)
        if settings.speller:
            model.bert.set_speller(count_speller(corpus, encoder))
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
        if (settings.denoise_layers or 0) > config.num_hidden_layers:
            raise InputError(f"{settings.init} has {config.num_hidden_layers} layers. Lower --denoise-layers.")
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
    if settings.speller is not None:
        config.speller_shape = None  # the checkpoint's is dropped, or counted anew
    apply_settings(config, settings)
    if settings.speller and "char" not in config.channels:
        raise InputError("--speller mixes char embeddings. Add char to --channels.")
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
        # Drawn again, so that one seed gives every choice of channels the same encoder and ablations pair up.
        torch.manual_seed(settings.seed)
        for name, module in model.named_modules():
            if ".channels." not in name:
                model._init_weights(module)
        if config.positions == "rotary":
            model.bert.encoder.start_local()
        if "char" in config.channels:  # random features would only blur it
            for channel in model.bert.embeddings.feature_channels():
                channel.projection.weight.data.zero_()
        # Starting from the unigram distribution spares the encoder the long plateau of learning it.
        model.cls.predictions.bias.data.copy_(torch.from_numpy(np.log((counts + 1) / (counts + 1).sum())))
    head = model.cls.predictions
    head.bias.requires_grad_(head.bias is head.decoder.bias)  # in an untied model, nothing reads it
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
    fused = runtime.fuses_attention(model.config.attention_probs_dropout_prob)
    objective: nn.Module = MaskedObjective(model)
    batches = MaskedBatches(examples, masker, model.config, fused)
    if layers := settings.denoise_layers:
        objective = DenoisingObjective(model, layers)
        batches = DenoisingBatches(examples, masker, model.config, fused, layers)
    return Job(objective, len(examples), batches, eval_every=settings.eval_every, describe=masker.realised_rates)
