"""Making the model that a run's settings describe."""

from pathlib import Path, PurePath
from pickle import UnpicklingError
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import file_digest, model_file
from stylebert.modeling.channels import CHANNELS
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.model import quiet_transformers
from stylebert.modeling.tokenizer import StyleBertTokenizer
from stylebert.settings.training import TrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training.checkpoints import MODEL_FILES
from stylebert.training.model_card import model_card
from stylebert.training.optimizers import OPTIMIZERS
from stylebert.training.run_folder import RunFolder


def load_config(name: str) -> StyleBertConfig:
    if not model_file(name, "config.json"):
        raise InputError(f"{name}: no config.json, so this is not a model. If it is an unfinished run, resume it.")
    try:
        return StyleBertConfig.from_pretrained(name)
    except InputError:
        raise
    except Exception as error:  # transformers checks each field, with errors of several kinds
        raise InputError(f"{name}: config.json cannot be read ({_first_line(error)}). Copy it again.") from None


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def weights_digest(name: str | None) -> list[str]:
    """Tells a run that a local starting model was retrained under the same name."""
    files = sorted(Path(name).glob("*model*")) if name else []
    return [file_digest(path) for path in files if path.suffix in (".safetensors", ".bin")]


def load_model(model_class: Any, name: str, config: StyleBertConfig, encoder: TextEncoder, **options: Any) -> Any:
    try:
        return model_class.from_pretrained(name, config=config, tokenizer=encoder, dtype=torch.float32, **options)
    except InputError:
        raise
    except UnpicklingError:  # its own message advises loading the file as code
        raise InputError(f"{name}: the weights file is damaged, or holds more than weights. Copy it again.") from None
    except (
        OSError,
        SafetensorError,
        RuntimeError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise InputError(f"{name}: the weights cannot be read ({_first_line(error)}). Copy the model again.") from None


def load_trained(model_class: Any, name: str, config: StyleBertConfig, encoder: TextEncoder) -> Any:
    """For inference, where a head with random weights would give nonsense."""
    if not config.table_shapes:
        config.channels = ["char"]  # a plain BERT's new channels would only add zeros
    with log.muted():  # the only weights that may be missing are not used
        model, report = load_model(model_class, name, config, encoder, output_loading_info=True)
    if lacking := sorted(key for key in report["missing_keys"] if "embeddings." not in key and "pooler" not in key):
        raise InputError(f"{name}: the model has no trained {lacking[0]}. Give a folder that StyleBERT trained.")
    return model


def has_trained_pair_head(model: Any) -> bool:
    """A run with no pair task saves the head as it was made, with a bias of zero."""
    return bool(model.cls.seq_relationship.bias.any())


def tokenizer_for(model: Any, encoder: TextEncoder) -> StyleBertTokenizer:
    return StyleBertTokenizer.from_encoder(encoder, model_max_length=model.config.max_position_embeddings)


def _saved_files(part: Any) -> dict[str, bytes]:
    with TemporaryDirectory() as folder:
        part.save_pretrained(folder)
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name in MODEL_FILES}


def tokenizer_files(model: Any, encoder: TextEncoder) -> dict[str, bytes]:
    return _saved_files(tokenizer_for(model, encoder))


def config_file(model: Any) -> dict[str, bytes]:
    _hide_font_paths(model.config)
    model.config.architectures = [type(model).__name__]
    return _saved_files(model.config)


def _hide_font_paths(config: StyleBertConfig) -> None:
    """The images are in the weights, and a path can name a person."""
    config.fonts = config.fonts and [PurePath(font).name for font in config.fonts]


def save_run(run: RunFolder, model: Any, encoder: TextEncoder, data: dict, scores: dict, result: dict) -> None:
    tokenizer = tokenizer_for(model, encoder)
    _hide_font_paths(model.config)
    with quiet_transformers():
        run.finish(model, tokenizer, model_card(run.recipe["task"], model, run.settings, data, scores), result)


def apply_settings(config: StyleBertConfig, settings: TrainSettings) -> None:
    """Sets the channels and the dropout, and checks the length and the optimiser."""
    trained = set(config.table_shapes or ())
    if settings.channels is not None:
        config.channels = list(dict.fromkeys(name.lower() for name in settings.channels))
    OPTIMIZERS[settings.optimizer]  # an unknown name fails here, before anything is written
    current = {name: CHANNELS[name].sub_encoder for name in config.channels if name != "char"}
    current |= {name: kind for name, kind in (config.sub_encoders or {}).items() if name in current}
    chosen = settings.sub_encoder or {}
    if isinstance(chosen, str):
        chosen = {name: chosen for name, kind in current.items() if kind not in ("pixels", "pairs")}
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
