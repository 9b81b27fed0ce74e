"""`StyleBertConfig`: BERT's settings, the channels and the heads' options."""

from typing import Any

from transformers import BertConfig

from stylebert.errors import InputError
from stylebert.files import check_format

FORMAT_VERSION = 1
BASE_WIDTH = 768


class StyleBertConfig(BertConfig):
    """
    channels: `char` and any registered feature channels.
    sub_encoders: channel -> sub-encoder. A channel that is not listed uses its default.
    feature_size: the width of the symbol embeddings inside the sub-encoders.
    feature_logits: the masked-LM output embedding of a token includes its features.
    sparse_prediction: with labels, masked-LM logits are computed at the labelled positions only.
    fonts: font files for the `font` channel. They are read once, when the channel is created.
    positions: `absolute` or `rotary`.
    speller_shape: the sizes of the speller's tables, if the model has one.
    likeness_shape: the sizes of a spelling corrector's tables of how alike characters are.
    pretrained_length: the longest example that the model has seen, if StyleBERT pretrained it from the start.
    pretrained_with: the optimiser that did that. Fine-tuning's defaults follow it.
    pooling, pooled_layer, head: how a sequence classifier reads the encoder.
    table_shapes, rows_digest: the feature tables that the weights were made for. The model fills these in.
    task: how `evaluate` and `predict` prepare inputs for a fine-tuned model.
    """

    model_type = "stylebert"

    format_version: int = FORMAT_VERSION
    channels: list[str] | tuple[str, ...] = ("char", "pinyin", "wubi", "chaizi")
    sub_encoders: dict[str, str] | None = None
    feature_size: int = 64
    feature_logits: bool = False
    sparse_prediction: bool = False
    fonts: list[str] | None = None
    positions: str = "absolute"
    speller_shape: list[int] | None = None
    likeness_shape: list[int] | None = None
    pretrained_length: int | None = None
    pretrained_with: str | None = None
    pooling: str = "pooler"
    pooled_layer: int = -1
    head: str = "linear"
    table_shapes: dict[str, list[int]] | None = None
    rows_digest: str | None = None
    task: dict[str, Any] | None = None

    def is_small_and_own(self) -> bool:
        """Whether StyleBERT pretrained it from the start below base size, so that it knows far less than a BERT."""
        return self.pretrained_length is not None and self.hidden_size < BASE_WIDTH

    @classmethod
    def get_config_dict(cls, name: Any, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        stored, unused = super().get_config_dict(name, **kwargs)
        if stored.get("model_type", "bert") not in ("bert", cls.model_type) or "hidden_size" not in stored:
            raise InputError(f"{name}: not a BERT or StyleBERT model (its type is {stored.get('model_type')}).")
        if stored.get("position_embedding_type", "absolute") != "absolute" or stored.get("is_decoder"):
            raise InputError(f"{name}: only BERT encoders with absolute positions can be loaded.")
        check_format(name, stored, FORMAT_VERSION)
        return stored | {"model_type": cls.model_type}, unused
