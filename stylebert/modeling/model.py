"""`StyleBertModel`, and the creation and loading that all heads share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel, initialization
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.models.bert.modeling_bert import BertLMPredictionHead, BertPooler
from transformers.utils import ModelOutput
from transformers.utils import logging as transformers_logging

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.embeddings import NO_DEFAULT, FeatureChannel, FusionEmbeddings, build_tables
from stylebert.modeling.encoder import UNTRACED, PackedEncoder, Trace
from stylebert.modeling.packing import Packed
from stylebert.modeling.padded import PaddedBatch
from stylebert.modeling.speller import Speller
from stylebert.modeling.tokenizer import StyleBertTokenizer
from stylebert.text.encoder import TextEncoder
from stylebert.text.lexicon import package_lexicon

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "token", "revision", "subfolder")


class StyleBertPreTrainedModel(PreTrainedModel):
    """Every model takes `(config, tokenizer=None)`. The tokenizer supplies the tables of a new model."""

    config_class = StyleBertConfig
    base_model_prefix = "bert"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    _no_split_modules = ["FusionEmbeddings", "PackedLayer"]
    _keys_to_ignore_on_load_unexpected = [r"position_ids$"]

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, BertLMPredictionHead):
            initialization.zeros_(module.bias)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Loads a StyleBERT model or warm-starts from a BERT. Channels that the checkpoint lacks start silent."""
        name = pretrained_model_name_or_path
        hub = {option: kwargs[option] for option in _HUB_OPTIONS if option in kwargs}
        config = kwargs.pop("config", None)
        if not isinstance(config, StyleBertConfig):
            config, kwargs = StyleBertConfig.from_pretrained(config or name, return_unused_kwargs=True, **kwargs)
        stored, _ = StyleBertConfig.get_config_dict(name, **hub)
        if config.positions != stored.get("positions", "absolute"):
            raise InputError(f"{name}: its weights do not fit {config.positions} positions. Those are for new models.")
        new = [c for c in config.channels if c != "char" and c not in stored.get("channels", ())]
        encoder = None
        if new or "channels" not in stored:
            encoder = _text_encoder(kwargs.pop("tokenizer", None) or StyleBertTokenizer.from_pretrained(name, **hub))
            tables = build_tables(config, encoder.lexicon, new)
        kwargs.pop("tokenizer", None)
        wants_report = kwargs.pop("output_loading_info", False)
        with quiet_transformers():
            model, report = super().from_pretrained(
                name, *args, config=config, output_loading_info=True, **kwargs | hub
            )

        fresh = tuple(f"channels.{channel}." for channel in new) + (("default_features",) if encoder else ())
        essential = (key for key in report["missing_keys"] if "embeddings." in key or "encoder.layer." in key)
        if lacking := sorted(key for key in essential if not any(part in key for part in fresh)):
            raise InputError(f"{name}: the checkpoint lacks {lacking[0]}. It is damaged or has another architecture.")
        if encoder:
            model.base_model.start_channels(tables, encoder)
            for channel in new:
                model.base_model.embeddings.channels[channel].projection.weight.data.zero_()
        if notice := _describe_start(name, new, report):
            log.info(notice)
        return (model, report) if wants_report else model

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        resized = super().resize_token_embeddings(*args, **kwargs)
        embeddings = self.base_model.embeddings
        growth = resized.num_embeddings - embeddings.default_features.shape[1]
        embeddings.default_features = F.pad(embeddings.default_features, (0, growth), value=NO_DEFAULT)
        return resized

    def _set_gradient_checkpointing(self, enable: bool = True, *args: Any, **kwargs: Any) -> None:
        self.base_model.encoder.gradient_checkpointing = enable

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pinyin_ids: Tensor | None = None,
        glyph_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
    ) -> Any:
        """transformers' calling convention. Outputs at padded positions are zero."""
        inputs = input_ids, attention_mask, token_type_ids, pinyin_ids, glyph_ids, position_ids, inputs_embeds
        batch = self.padded_batch(*inputs, None, output_hidden_states, output_attentions)
        return self.returned(self.outputs(batch, labels), return_dict)

    def outputs(self, batch: PaddedBatch, labels: Any) -> ModelOutput:
        raise NotImplementedError

    def padded_batch(self, *inputs: Any, **options: Any) -> PaddedBatch:
        return PaddedBatch(self.base_model.embeddings, self.config, *inputs, **options)

    def returned(self, output: ModelOutput, return_dict: bool | None) -> Any:
        return output if (self.config.return_dict if return_dict is None else return_dict) else output.to_tuple()


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without its progress bars and its table of new weights, in whose place `from_pretrained` gives a line."""
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()


def _describe_start(name: Any, new_channels: list[str], report: dict[str, Any]) -> str | None:
    """What a loaded model has that its checkpoint had not."""
    keys = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    heads = {".".join(key.removeprefix("bert.").split(".")[: 1 + key.startswith("cls.")]) for key in keys}
    parts = [f"new channels, silent until trained: {', '.join(new_channels)}"] * bool(new_channels)
    parts += [f"starting at random: {', '.join(random)}"] if (random := sorted(heads - {"embeddings"})) else []
    return f"{name}: {'; '.join(parts)}." if parts else None


def _text_encoder(tokenizer: Any) -> TextEncoder:
    return tokenizer if isinstance(tokenizer, TextEncoder) else tokenizer.encoder


class StyleBertModel(StyleBertPreTrainedModel):
    def __init__(self, config: StyleBertConfig, tokenizer: Any = None, add_pooling_layer: bool = True) -> None:
        super().__init__(config)
        if not config.channels:
            raise InputError("A model needs at least one channel.")
        loading = torch.empty(0).is_meta  # `from_pretrained` fills the tables itself
        encoder = None if tokenizer is None else _text_encoder(tokenizer)
        if not loading:
            features = [channel for channel in config.channels if channel != "char"]
            tables = build_tables(config, encoder.lexicon if encoder else package_lexicon(), features)
        self.embeddings = FusionEmbeddings(config)
        self.encoder = PackedEncoder(config)
        self.pooler = BertPooler(config) if add_pooling_layer else None
        self.post_init()
        if not loading:
            self.start_channels(tables, encoder)

    def start_channels(self, tables: dict[str, np.ndarray], encoder: TextEncoder | None) -> None:
        for name, table in tables.items():
            channel = self.embeddings.channels[name]
            assert isinstance(channel, FeatureChannel)
            channel.start(table)
        if encoder is not None:
            if encoder.size > self.config.vocab_size:
                raise InputError(
                    f"The tokenizer has {encoder.size} tokens, but vocab_size is {self.config.vocab_size}."
                )
            self.embeddings.default_features.zero_()[:, : encoder.size] = torch.from_numpy(encoder.defaults[1:])
            self.embeddings.default_features[:, encoder.unk_id] = NO_DEFAULT

    def set_speller(self, speller: Speller) -> None:
        self.embeddings.speller = speller
        self.config.speller_shape = [*speller.offsets.shape, len(speller.affinities)]

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def set_input_embeddings(self, embeddings: nn.Embedding) -> None:
        self.embeddings.word_embeddings = embeddings

    def encode(
        self,
        packed: Packed,
        rows: Tensor | None = None,
        trace: Trace = UNTRACED,
        depth: int | None = None,
        features: Tensor | None = None,
    ) -> Tensor:
        """[rows, width] hidden states. The last layer's dense parts run for `rows` only."""
        return self.encoder.run(self.embeddings(packed, features), packed, rows, depth, trace)

    def pool(self, first_tokens: Tensor) -> Tensor:
        assert self.pooler is not None
        return self.pooler(first_tokens.unsqueeze(1))

    def outputs(self, batch: PaddedBatch, labels: Any) -> ModelOutput:
        hidden = self.encode(batch.packed, trace=batch.trace)
        pooled = None if self.pooler is None else self.pool(hidden[batch.packed.starts])
        return BaseModelOutputWithPooling(batch.repad(hidden), pooled, **batch.traced())
