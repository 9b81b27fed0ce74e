"""The model that a pretraining run starts from: a new one, or a checkpoint."""

import numpy as np
import torch

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.pretraining_heads import StyleBertForPreTraining
from stylebert.pretraining.attention_start import start_attention
from stylebert.settings.rates import SIZES
from stylebert.settings.training import PretrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training.models import apply_settings, has_trained_pair_head, load_config, load_model

HEAD_SIZE = 64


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
            pretrained_with=settings.optimizer,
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


def new_model(
    config: StyleBertConfig, encoder: TextEncoder, seed: int, only_local: bool = False
) -> StyleBertForPreTraining:
    config.vocab_size, config.pad_token_id = encoder.size, encoder.pad_id
    torch.manual_seed(seed)
    model = StyleBertForPreTraining(config, encoder)
    # Drawn again, so that one seed gives every choice of channels the same encoder and ablations pair up.
    torch.manual_seed(seed)
    for name, module in model.named_modules():
        if ".channels." not in name:
            model._init_weights(module)
    if config.positions == "rotary":
        start_attention(model.bert.encoder, only_local)
    if "char" in config.channels:  # random features would only blur it
        for channel in model.bert.embeddings.feature_channels():
            channel.projection.weight.data.zero_()
    return model


def build_model(
    settings: PretrainSettings, config: StyleBertConfig, encoder: TextEncoder, counts: np.ndarray
) -> StyleBertForPreTraining:
    torch.manual_seed(settings.seed)
    if settings.init:
        if TextEncoder.load(settings.init).digest != encoder.digest:
            raise InputError(
                f"The corpus was prepared for another vocabulary. Prepare it with --model {settings.init}."
            )
        model, report = load_model(StyleBertForPreTraining, settings.init, config, encoder, output_loading_info=True)
        was_saved = "cls.seq_relationship.bias" not in report["missing_keys"]  # loading names those that were not
        if settings.pair_task != "none" and was_saved and not has_trained_pair_head(model):
            log.info(f"{settings.init} was pretrained with no pair task, so the pair head starts at random.")
    else:
        model = new_model(config, encoder, settings.seed, settings.attention_start == "local")
        # Starting from the unigram distribution spares the encoder the long plateau of learning it.
        model.cls.predictions.bias.data.copy_(torch.from_numpy(np.log((counts + 1) / (counts + 1).sum())))
    head = model.cls.predictions
    head.bias.requires_grad_(head.bias is head.decoder.bias)  # in an untied model, nothing reads it
    if settings.pair_task == "none":  # a warm start's pair head is kept for later, untouched
        model.bert.pooler.requires_grad_(False)
        model.cls.seq_relationship.requires_grad_(False)
    model.bert.encoder.gradient_checkpointing = settings.activation_checkpointing
    return model
