"""Making the model that a run's settings describe."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from transformers.utils import logging as transformers_logging

from stylebert.errors import InputError
from stylebert.files import file_digest, model_file
from stylebert.modeling.channels import CHANNELS
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.tokenizer import StyleBertTokenizer
from stylebert.settings import TrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training.model_card import model_card
from stylebert.training.run_folder import RunFolder


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its report on new weights is expected here, and `from_pretrained` refuses a checkpoint that lacks others."""
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()


def load_config(name: str) -> StyleBertConfig:
    if not model_file(name, "config.json"):
        raise InputError(f"{name}: no config.json, so this is not a model. If it is an unfinished run, resume it.")
    return StyleBertConfig.from_pretrained(name)


def weights_digest(name: str | None) -> list[str]:
    """Tells a run that a local starting model was retrained under the same name."""
    files = sorted(Path(name).glob("*model*")) if name else []
    return [file_digest(path) for path in files if path.suffix in (".safetensors", ".bin")]


def load_model(model_class: Any, name: str, config: StyleBertConfig, encoder: TextEncoder, **options: Any) -> Any:
    try:
        with quiet_transformers():
            return model_class.from_pretrained(name, config=config, tokenizer=encoder, dtype=torch.float32, **options)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{name}: the weights cannot be read ({str(error).splitlines()[0]})") from None


def load_trained(model_class: Any, name: str, config: StyleBertConfig, encoder: TextEncoder) -> Any:
    """For inference, where a head with random weights would give nonsense."""
    if not config.table_shapes:
        config.channels = ["char"]  # a plain BERT's new channels would only add zeros
    model, report = load_model(model_class, name, config, encoder, output_loading_info=True)
    if lacking := sorted(key for key in report["missing_keys"] if "embeddings." not in key and "pooler" not in key):
        raise InputError(f"{name}: the model has no trained {lacking[0]}. Give a folder that StyleBERT trained.")
    return model


def save_run(run: RunFolder, model: Any, encoder: TextEncoder, data: dict, scores: dict, result: dict) -> None:
    tokenizer = StyleBertTokenizer.from_encoder(encoder, model_max_length=model.config.max_position_embeddings)
    if model.config.fonts:  # the images are in the weights, and a path can name a person
        model.config.fonts = [PurePath(font).name for font in model.config.fonts]
    with quiet_transformers():
        run.finish(model, tokenizer, model_card(run.recipe["task"], model, run.settings, data, scores), result)


def apply_settings(config: StyleBertConfig, settings: TrainSettings) -> None:
    """Sets the channels and the dropout, and checks the length."""
    trained = set(config.table_shapes or ())
    if settings.channels is not None:
        config.channels = list(dict.fromkeys(name.lower() for name in settings.channels))
    if unknown := [name for name in config.channels if name != "char" and name not in CHANNELS]:
        raise InputError(f"Unknown channel {unknown[0]!r}. Choose from char, {', '.join(CHANNELS)}.")
    current = {name: CHANNELS[name].sub_encoder for name in config.channels if name != "char"}
    current |= {name: kind for name, kind in (config.sub_encoders or {}).items() if name in current}
    chosen = settings.sub_encoder or {}
    if isinstance(chosen, str):
        chosen = {name: chosen for name, kind in current.items() if kind != "pixels"}
    for name, kind in chosen.items():
        if name not in current:
            raise InputError(
                f"sub_encoder names {name!r}, which is not among the feature channels: {', '.join(current)}."
            )
        if name in trained and kind != current[name]:
            raise InputError(f"The model's {name} channel was trained with {current[name]}. Leave --sub-encoder out.")
    config.sub_encoders = current | chosen
    config.table_shapes = {name: shape for name, shape in (config.table_shapes or {}).items() if name in current}
    config.fonts = config.fonts if "font" in trained else settings.fonts

    if settings.dropout is not None:
        config.hidden_dropout_prob = config.attention_probs_dropout_prob = settings.dropout
    if settings.attention_dropout is not None:
        config.attention_probs_dropout_prob = settings.attention_dropout
    check_length(config, settings.max_length)


def check_length(config: StyleBertConfig, max_length: int) -> None:
    if config.positions == "absolute" and max_length > config.max_position_embeddings:
        raise InputError(f"The model reads at most {config.max_position_embeddings} tokens. Lower --max-length.")


def training_flops(config: StyleBertConfig, lengths: np.ndarray, rows: int, logits: int = 0) -> int:
    """The encoder's matrix arithmetic, forward and backward, when the head reads `rows` rows of `logits` each."""
    width, tokens, layers = config.hidden_size, int(lengths.sum()), config.num_hidden_layers
    after_attention = width * (width + 2 * config.intermediate_size)
    attention = layers * (3 * width * width * tokens + 2 * width * int((lengths**2).sum()))
    return 6 * (attention + after_attention * ((layers - 1) * tokens + rows) + rows * width * logits)
