"""The masked-LM and pretraining models."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_outputs import MaskedLMOutput
from transformers.models.bert.modeling_bert import BertForPreTrainingOutput, BertOnlyMLMHead, BertPreTrainingHeads

from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.embeddings import NO_DEFAULT
from stylebert.modeling.encoder import ROW_MULTIPLE, Trace
from stylebert.modeling.model import UNTRACED, StyleBertModel, StyleBertPreTrainedModel
from stylebert.modeling.packing import Packed
from stylebert.modeling.padded import PaddedBatch
from stylebert.text.encoder import IGNORED, TOKEN


class _MaskedLanguageModel(StyleBertPreTrainedModel):
    _tied_weights_keys = {
        "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    }

    def get_output_embeddings(self) -> nn.Linear:
        return self.cls.predictions.decoder

    def set_output_embeddings(self, decoder: nn.Linear) -> None:
        self.cls.predictions.decoder = decoder
        self.cls.predictions.bias = decoder.bias

    def predict_padded(self, batch: PaddedBatch, labels: Tensor | None) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The logits, padded or sparse, the first tokens' states, and the loss if there are labels."""
        packed = batch.packed
        if labels is not None:
            labels = batch.unpad(labels)
            # Where no default can say whether the features are the shown token's, a replaced token has none.
            unknown = self.bert.embeddings.default_features[0, packed.ids[TOKEN]] == NO_DEFAULT
            packed.ids[TOKEN + 1 :].masked_fill_(unknown & (labels != IGNORED) & (labels != packed.ids[TOKEN]), 0)
        if labels is not None and self.config.sparse_prediction:
            rows = (labels != IGNORED).nonzero().squeeze(1)
            # Repeats of row 0 round the count up, so that the matrix kernels are reused between steps.
            filled = F.pad(rows, (0, -len(rows) % ROW_MULTIPLE))
            logits, first_tokens = self.predict_tokens(packed, filled, packed.starts, batch.trace)
            logits = logits[: len(rows)]
            return logits, first_tokens, [F.cross_entropy(logits, labels[rows])]
        logits, first_tokens = self.predict_tokens(packed, None, packed.starts, batch.trace)
        return batch.repad(logits), first_tokens, [] if labels is None else [F.cross_entropy(logits, labels)]

    def predict_tokens(
        self, packed: Packed, rows: Tensor | None, other_rows: Tensor | None = None, trace: Trace = UNTRACED
    ) -> tuple[Tensor, Tensor]:
        """Vocabulary logits for `rows` (all by default), and the hidden states of `other_rows`."""
        projection, others = self.vocabulary_projection(packed, rows, other_rows, trace)
        return F.linear(*projection), others

    def vocabulary_projection(
        self, packed: Packed, rows: Tensor | None, other_rows: Tensor | None = None, trace: Trace = UNTRACED
    ) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor]:
        """`predict_tokens` up to its last step: the input, weight and bias of the output layer."""
        embeddings, head = self.bert.embeddings, self.cls.predictions
        features = vocabulary_features = None
        if self.config.feature_logits and len(embeddings.channels):
            follows = F.pad(packed.follows(), (0, self.config.vocab_size))
            both = embeddings.fuse_features(torch.cat([packed.ids, embeddings.vocabulary_ids()], dim=1), follows)
            features, vocabulary_features = both.split([packed.ids.shape[1], self.config.vocab_size])
        if rows is None or other_rows is None:
            hidden = self.bert.encode(packed, rows, trace, features=features)
            others = hidden[:0] if other_rows is None else hidden[other_rows]
        else:
            both = self.bert.encode(packed, torch.cat([rows, other_rows]), trace, features=features)
            hidden, others = both.split([len(rows), len(other_rows)])
        weight = head.decoder.weight if vocabulary_features is None else head.decoder.weight + vocabulary_features
        return (head.transform(hidden), weight, head.decoder.bias), others


class StyleBertForMaskedLM(_MaskedLanguageModel):
    _keys_to_ignore_on_load_unexpected = [r"position_ids$", r"pooler", r"seq_relationship"]

    def __init__(self, config: StyleBertConfig, tokenizer: Any = None) -> None:
        super().__init__(config)
        self.bert = StyleBertModel(config, tokenizer, add_pooling_layer=False)
        self.cls = BertOnlyMLMHead(config)
        self.post_init()

    def outputs(self, batch: PaddedBatch, labels: Tensor | None) -> MaskedLMOutput:
        logits, _, losses = self.predict_padded(batch, labels)
        return MaskedLMOutput(losses[0] if losses else None, logits, **batch.traced())


class StyleBertForPreTraining(_MaskedLanguageModel):
    """Masked LM and a sentence-pair head. As in BERT, pair label 0 means "in order"."""

    def __init__(self, config: StyleBertConfig, tokenizer: Any = None) -> None:
        super().__init__(config)
        self.bert = StyleBertModel(config, tokenizer)
        self.cls = BertPreTrainingHeads(config)
        self.post_init()

    def predict_pairs(self, first_tokens: Tensor) -> Tensor:
        return self.cls.seq_relationship(self.bert.pool(first_tokens))

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pinyin_ids: Tensor | None = None,
        glyph_ids: Tensor | None = None,
        labels: Tensor | None = None,
        next_sentence_label: Tensor | None = None,
        return_dict: bool | None = None,
        **options: Any,
    ) -> Any:
        batch = self.padded_batch(input_ids, attention_mask, token_type_ids, pinyin_ids, glyph_ids, **options)
        logits, first_tokens, losses = self.predict_padded(batch, labels)
        pair_logits = self.predict_pairs(first_tokens)
        if next_sentence_label is not None:
            losses.append(F.cross_entropy(pair_logits, next_sentence_label.flatten()))
        loss = torch.stack(losses).sum() if losses else None
        output = BertForPreTrainingOutput(loss, logits, pair_logits, **batch.traced())
        return self.returned(output, return_dict)
