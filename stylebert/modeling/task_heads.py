"""The fine-tuning models. Each maps a packed batch to logits, and logits and labels to a summed loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import modeling_outputs
from transformers.models.bert.modeling_bert import BertOnlyNSPHead

from stylebert.errors import InputError
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.encoder import Trace
from stylebert.modeling.kernels import dropout, is_eager_cpu
from stylebert.modeling.model import UNTRACED, StyleBertModel, StyleBertPreTrainedModel
from stylebert.modeling.packing import Packed
from stylebert.modeling.padded import PaddedBatch
from stylebert.text.encoder import HEAD, IGNORED, TAIL


def mean_by_sequence(hidden: Tensor, sequences: Tensor, count: int, included: Tensor | None = None) -> Tensor:
    """[count, width]: the mean of each sequence's included rows."""
    members = sequences == torch.arange(count, device=hidden.device)[:, None]
    members = (members if included is None else members & included).to(hidden.dtype)
    with torch.autocast(hidden.device.type, enabled=False):
        return members @ hidden / members.sum(dim=1, keepdim=True).clamp(min=1)


class TaskModel(StyleBertPreTrainedModel):
    _keys_to_ignore_on_load_unexpected = [r"position_ids$", r"pooler", r"^cls\."]
    per_token = False  # whether there is a row of logits for each token, not each sequence
    output_class: Any = modeling_outputs.SequenceClassifierOutput

    def logits(self, packed: Packed, trace: Trace = UNTRACED) -> Tensor:
        raise NotImplementedError

    def summed_loss(self, logits: Tensor, labels: Tensor, packed: Packed | None) -> Tensor:
        return F.cross_entropy(logits, labels.flatten(), reduction="sum")

    def head_dropout(self, hidden: Tensor) -> Tensor:
        rate = (
            self.config.hidden_dropout_prob
            if self.config.classifier_dropout is None
            else self.config.classifier_dropout
        )
        return dropout(hidden, rate * self.training)

    def outputs(self, batch: PaddedBatch, labels: Tensor | None) -> Any:
        logits, loss = self.logits(batch.packed, batch.trace), None
        if labels is not None:
            labels = batch.unpad(labels) if self.per_token else labels
            targets = (labels != IGNORED).reshape(len(labels), -1).any(dim=1).sum()
            loss = self.summed_loss(logits, labels, batch.packed) / targets
        return self.output_class(loss, batch.repad(logits) if self.per_token else logits, **batch.traced())


class StyleBertForSequenceClassification(TaskModel):
    """`config.pooling` is `pooler` (BERT's), `cls`, `mean` or `max`; `config.head` is `linear` or `mlp`."""

    def __init__(self, config: StyleBertConfig, tokenizer: Any = None) -> None:
        super().__init__(config)
        layers, width = config.num_hidden_layers, config.hidden_size
        if config.pooling not in ("pooler", "cls", "mean", "max") or not -layers - 1 <= config.pooled_layer <= layers:
            raise InputError(
                f"Choose a pooling of pooler, cls, mean or max, and a layer from 0 to {layers} or from -1 down."
            )
        self.num_labels, self.depth = config.num_labels, config.pooled_layer % (layers + 1)
        self.bert = StyleBertModel(config, tokenizer, add_pooling_layer=config.pooling == "pooler")
        self.classifier: nn.Module = nn.Linear(width, config.num_labels)
        if config.head == "mlp":
            self.classifier = nn.Sequential(nn.Linear(width, width), nn.GELU(), self.classifier)
        self.post_init()

    def pooled(self, packed: Packed, trace: Trace = UNTRACED) -> Tensor:
        if self.config.pooling in ("pooler", "cls"):
            first_tokens = self.bert.encode(packed, packed.starts, trace, self.depth)
            return self.bert.pool(first_tokens) if self.config.pooling == "pooler" else first_tokens
        hidden = self.bert.encode(packed, None, trace, self.depth)
        if self.config.pooling == "mean":
            return mean_by_sequence(hidden, packed.sequences, packed.starts.shape[0], packed.real)
        hidden = hidden if packed.real is None else hidden.masked_fill(~packed.real[:, None], -torch.inf)
        lowest = hidden.new_full((packed.starts.shape[0], hidden.shape[1]), -torch.inf)
        return lowest.scatter_reduce(0, packed.sequences[:, None].expand_as(hidden), hidden, "amax")

    def classify(self, pooled: Tensor) -> Tensor:
        return self.classifier(self.head_dropout(pooled))

    def logits(self, packed: Packed, trace: Trace = UNTRACED) -> Tensor:
        return self.classify(self.pooled(packed, trace))

    def summed_loss(self, logits: Tensor, labels: Tensor, packed: Packed | None) -> Tensor:
        """As in transformers, one label means regression and a matrix of floats several labels."""
        kind = self.config.problem_type
        if kind == "regression" or (kind is None and self.num_labels == 1):
            return F.mse_loss(logits.float(), labels.float().view_as(logits), reduction="sum") / self.num_labels
        if kind == "multi_label_classification" or (kind is None and labels.is_floating_point()):
            return F.binary_cross_entropy_with_logits(logits.float(), labels.float(), reduction="sum") / self.num_labels
        return super().summed_loss(logits, labels, packed)


class StyleBertForRelationExtraction(TaskModel):
    """Classifies `[CLS]` beside the mean states of the two entities."""

    def __init__(self, config: StyleBertConfig, tokenizer: Any = None) -> None:
        super().__init__(config)
        self.bert = StyleBertModel(config, tokenizer, add_pooling_layer=False)
        self.classifier = nn.Linear(3 * config.hidden_size, config.num_labels)
        self.post_init()

    def logits(self, packed: Packed, trace: Trace = UNTRACED) -> Tensor:
        entities = packed.token_types if packed.entities is None else packed.entities
        is_first = torch.zeros_like(entities).index_fill(0, packed.starts, 1) > 0
        parts, sequences, rows = [is_first, entities & HEAD > 0, entities & TAIL > 0], packed.sequences, None
        if is_eager_cpu(entities):
            rows = (is_first | (entities > 0)).nonzero().squeeze(1)
            parts, sequences = [part[rows] for part in parts], sequences[rows]
        hidden = self.bert.encode(packed, rows, trace)
        means = [mean_by_sequence(hidden, sequences, packed.starts.shape[0], part) for part in parts]
        return self.classifier(self.head_dropout(torch.cat(means, dim=1)))

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pinyin_ids: Tensor | None = None,
        glyph_ids: Tensor | None = None,
        entity_ids: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **options: Any,
    ) -> Any:
        """`entity_ids` is 1 on the head, 2 on the tail and 3 on both. Without it, the segment ids say this."""
        batch = self.padded_batch(
            input_ids, attention_mask, token_type_ids, pinyin_ids, glyph_ids, entity_ids=entity_ids, **options
        )
        return self.returned(self.outputs(batch, labels), return_dict)


class StyleBertForNextSentencePrediction(TaskModel):
    """As in BERT, class 0 is "is next". The command line's files and output use 1 for that."""

    output_class = modeling_outputs.NextSentencePredictorOutput

    def __init__(self, config: StyleBertConfig, tokenizer: Any = None) -> None:
        super().__init__(config)
        self.bert = StyleBertModel(config, tokenizer)
        self.cls = BertOnlyNSPHead(config)
        self.post_init()

    def logits(self, packed: Packed, trace: Trace = UNTRACED) -> Tensor:
        return self.cls(self.bert.pool(self.bert.encode(packed, packed.starts, trace)))


class StyleBertForTokenClassification(TaskModel):
    per_token = True
    output_class = modeling_outputs.TokenClassifierOutput

    def __init__(self, config: StyleBertConfig, tokenizer: Any = None) -> None:
        super().__init__(config)
        self.bert = StyleBertModel(config, tokenizer, add_pooling_layer=False)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    def logits(self, packed: Packed, trace: Trace = UNTRACED) -> Tensor:
        return self.classifier(self.head_dropout(self.bert.encode(packed, None, trace)))


class StyleBertForQuestionAnswering(TaskModel):
    """Unlike BERT's, its loss leaves padding out of the softmax, so it does not depend on the batch."""

    per_token = True

    def __init__(self, config: StyleBertConfig, tokenizer: Any = None) -> None:
        super().__init__(config)
        self.bert = StyleBertModel(config, tokenizer, add_pooling_layer=False)
        self.qa_outputs = nn.Linear(config.hidden_size, 2)
        self.post_init()

    def logits(self, packed: Packed, trace: Trace = UNTRACED) -> Tensor:
        logits = self.qa_outputs(self.bert.encode(packed, None, trace))
        return logits if packed.real is None else logits.masked_fill(~packed.real[:, None], -1e4)

    def summed_loss(self, logits: Tensor, labels: Tensor, packed: Packed | None) -> Tensor:
        """`labels` is [sequences, 2]: the answer's first and last token within its sequence."""
        assert packed is not None
        longest = max([packed.layout.longest, *(block.length for block in packed.layout.blocks)])
        rows = logits.new_full((len(labels), longest, 2), -1e4).index_put((packed.sequences, packed.positions), logits)
        return F.cross_entropy(rows, labels, reduction="sum") / 2

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pinyin_ids: Tensor | None = None,
        glyph_ids: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        return_dict: bool | None = None,
        **options: Any,
    ) -> Any:
        batch = self.padded_batch(input_ids, attention_mask, token_type_ids, pinyin_ids, glyph_ids, **options)
        logits, loss = batch.repad(self.logits(batch.packed, batch.trace), fill=-1e4), None
        if start_positions is not None and end_positions is not None:
            labels = torch.stack([start_positions.flatten(), end_positions.flatten()], dim=1)
            loss = F.cross_entropy(logits, labels.masked_fill(labels >= logits.shape[1], IGNORED))
        output = modeling_outputs.QuestionAnsweringModelOutput(loss, *logits.unbind(2), **batch.traced())
        return self.returned(output, return_dict)
