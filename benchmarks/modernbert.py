"""ModernBERT's layers behind StyleBERT's heads, so that one fine-tuning procedure scores both models."""

from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from stylebert import StyleBertConfig, StyleBertModel
from stylebert.training.models import load_config, tokenizer_for

SHAPE = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
NO_SPECIAL_TOKENS = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
# Its gated feed-forward has three matrices, so two thirds of mini's width gives it about as many weights.
CONFIG = {"sparse_prediction": True, "intermediate_size": 672} | NO_SPECIAL_TOKENS


class ModernLayers(nn.Module):
    """Stands in for `PackedEncoder`. Muon finds its matrices by the name `layer`."""

    def __init__(self, config: StyleBertConfig) -> None:
        super().__init__()
        shape = {name: getattr(config, name) for name in SHAPE}
        model = transformers.ModernBertModel(transformers.ModernBertConfig(**shape | NO_SPECIAL_TOKENS))
        model.embeddings.tok_embeddings, model.embeddings.norm = None, nn.Identity()
        self.layer = nn.ModuleList([model])

    def freeze(self, dtype: torch.dtype) -> None:
        """Its layers have no quicker form."""

    def run(self, hidden, packed, rows, *_):
        lengths = packed.sequences.bincount()
        padded = pad_sequence(hidden.split(lengths.tolist()), batch_first=True)
        real = torch.arange(padded.shape[1], device=lengths.device) < lengths[:, None]
        states = self.layer[0](inputs_embeds=padded, attention_mask=real).last_hidden_state[real]
        return states if rows is None else states[rows]


def _with_modern_layers():
    return patch("stylebert.modeling.model.PackedEncoder", ModernLayers)


def layers_of(model: str):
    """A context in which this model loads, whichever kind it is."""
    return _with_modern_layers() if getattr(load_config(model), "has_modern_layers", False) else nullcontext()


def save_for_fine_tuning(peer, optimizer: str, out: Path) -> None:
    source = peer.model.model.eval()
    config = StyleBertConfig(
        **{name: getattr(source.config, name) for name in SHAPE},
        **{"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "layer_norm_eps": source.config.norm_eps},
        **{"pretrained_length": peer.settings.max_length, "pretrained_with": optimizer, "has_modern_layers": True},
        channels=["char"],
        positions="rotary",
    )
    with _with_modern_layers():
        model = StyleBertModel(config, peer.encoder, add_pooling_layer=False).eval()
    own, embeddings = source.state_dict(), model.embeddings
    embeddings.word_embeddings.weight.data.copy_(own.pop("embeddings.tok_embeddings.weight"))
    embeddings.LayerNorm.weight.data.copy_(own.pop("embeddings.norm.weight"))
    embeddings.token_type_embeddings.weight.data.zero_()
    model.encoder.layer[0].load_state_dict(own)
    tokenizer = tokenizer_for(model, peer.encoder)
    inputs = tokenizer(["北京是中国的首都。", "你好"], padding=True, return_tensors="pt")
    real, expected = inputs["attention_mask"].bool(), source.cpu()(inputs["input_ids"], inputs["attention_mask"])[0]
    torch.testing.assert_close(model(**inputs)[0][real], expected[real], atol=1e-3, rtol=0)
    for part in (model, tokenizer):
        part.save_pretrained(out)
