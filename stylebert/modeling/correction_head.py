"""The spelling corrector that is fine-tuned: a masked-LM head that also knows which characters are alike."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn
from transformers import modeling_outputs
from transformers.models.bert.modeling_bert import BertOnlyMLMHead

from stylebert.arrays import ranges
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.encoder import Trace
from stylebert.modeling.kernels import compute_dtype
from stylebert.modeling.likeness import NAMES, WEIGHTS, Bags, respects_of
from stylebert.modeling.model import UNTRACED, StyleBertModel
from stylebert.modeling.packing import Packed
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM
from stylebert.modeling.rescoring import Choices, Rescorer
from stylebert.modeling.task_heads import TaskModel
from stylebert.text.encoder import GLYPH, TOKEN

NO_TABLES = (1, 1, 1, 1, 1)  # as `config.likeness_shape`, whose last is the size of the rescorer's table
EXPORTED_SLOTS = 8  # at a time, which bounds an ONNX graph's memory
KEEP = 0  # the label of a character that is right
# Shares of the respects' rough weights with which likeness, and keeping a character, start.
LIKENESS_START, KEEP_START = 0.6, 0.4


def output_layer(model: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of a masked-LM head for some of its tokens."""
    decoder, embeddings = model.cls.predictions.decoder, model.bert.embeddings
    weight = F.embedding(tokens, decoder.weight)
    if model.config.feature_logits and len(embeddings.channels):
        weight = weight + embeddings.fuse_features(embeddings.vocabulary_ids()[:, tokens])
    return weight, decoder.bias[tokens]


def _padded(matrix: sparse.csr_array) -> tuple[Tensor, Tensor]:
    """Each row's columns, and its values from 0 to 255."""
    lengths = np.diff(matrix.indptr)
    table = np.zeros((2, len(lengths), max(lengths.max(), 1)), dtype=np.int32)
    table[:, np.repeat(np.arange(len(lengths)), lengths), ranges(0, lengths)] = matrix.indices, 255 * matrix.data + 0.5
    return torch.from_numpy(table[0]), torch.from_numpy(table[1].astype(np.uint8))


class LikenessTerm(nn.Module):
    """How alike each label is to a typed character. The context says how much each respect counts.

    A character is a bag of weighted items, such as its syllable and its components, and each item is of one respect.
    """

    typed_items: Tensor  # [glyph rows, slots]
    typed_weights: Tensor
    label_items: Tensor  # [labels, slots]
    label_weights: Tensor
    respect_of_item: Tensor
    label_tokens: Tensor  # [labels]: each one's token. That of `KEEP` is [UNK]
    token_labels: Tensor  # [vocabulary]: the reverse, or `KEEP`

    def __init__(self, config: StyleBertConfig) -> None:
        super().__init__()
        rows, typed_slots, label_slots, items = (config.likeness_shape or NO_TABLES)[:4]
        for side, shape in {"typed": (rows, typed_slots), "label": (config.num_labels, label_slots)}.items():
            self.register_buffer(f"{side}_items", torch.zeros(shape, dtype=torch.int32))
            self.register_buffer(f"{side}_weights", torch.zeros(shape, dtype=torch.uint8))
        sizes = {"respect_of_item": items, "label_tokens": config.num_labels, "token_labels": config.vocab_size}
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.long))
        self.gates = nn.Linear(config.hidden_size, len(NAMES) + 1)  # the last is for keeping the character

    def forward(self, gates: Tensor, glyphs: Tensor) -> Tensor:
        """[tokens, labels], from [tokens, respects] gates."""
        glyphs = glyphs * (glyphs < self.typed_items.shape[0])  # a model built from a bare config has no tables
        items = self.typed_items[glyphs].long()
        values = gates.gather(1, self.respect_of_item[items]) * self.typed_weights[glyphs] / 255**2
        bags = values.new_zeros(self.respect_of_item.shape[0], glyphs.shape[0]).scatter(0, items.T, values.T)
        weights = self.label_weights.to(bags.dtype)
        if torch.compiler.is_exporting():  # ONNX would loop over the labels
            parts = zip(self.label_items.split(EXPORTED_SLOTS, 1), weights.unsqueeze(2).split(EXPORTED_SLOTS, 1))
            return sum(((F.embedding(own, bags) * weight).sum(1) for own, weight in parts), bags.new_zeros(())).T
        return F.embedding_bag(self.label_items, bags, per_sample_weights=weights, mode="sum").T


class StyleBertForSpellingCorrection(TaskModel):
    """Labels each token with 0 to keep it, or with the character to put in its place: see `config.id2label`.

    Adding likeness to a language model's logits is known from DISC (Qiao et al., arXiv 2412.12863).
    """

    _tied_weights_keys = StyleBertForMaskedLM._tied_weights_keys
    _keys_to_ignore_on_load_unexpected = StyleBertForMaskedLM._keys_to_ignore_on_load_unexpected
    per_token = True
    output_class = modeling_outputs.TokenClassifierOutput

    def __init__(self, config: StyleBertConfig, tokenizer: Any = None) -> None:
        super().__init__(config)
        self.bert = StyleBertModel(config, tokenizer, add_pooling_layer=False)
        self.cls = BertOnlyMLMHead(config)
        self.likeness = LikenessTerm(config)
        self.rescorer = Rescorer((config.likeness_shape or NO_TABLES)[-1])
        self._kept_layer: tuple[tuple, tuple[Tensor, Tensor]] | None = None
        self.post_init()

    def get_output_embeddings(self) -> nn.Linear:
        return self.cls.predictions.decoder

    @torch.no_grad()
    def set_likeness(self, bags: Bags, tokens: np.ndarray, keeps_gates: bool) -> None:
        """`bags` has the labels after `KEEP` as its candidates. `tokens` has [UNK] and then each one's token."""
        labels = sparse.vstack([sparse.csr_array((1, len(bags.respects))), bags.candidates], "csr")
        typed, label = _padded(bags.typed), _padded(labels)
        # Empty slots weigh nothing. If they all named one item, a GPU would add up its gradient one by one.
        label[0].copy_(label[0].where(label[1] > 0, torch.arange(len(tokens))[:, None] % len(bags.respects)))
        self.config.likeness_shape = [*typed[0].shape, label[0].shape[1], len(bags.respects), 1]
        term = LikenessTerm(self.config)
        (term.typed_items, term.typed_weights), (term.label_items, term.label_weights) = typed, label
        term.respect_of_item, term.label_tokens = torch.from_numpy(bags.respects).long(), torch.from_numpy(tokens)
        term.token_labels[term.label_tokens] = torch.arange(len(tokens))
        present = WEIGHTS[np.unique(bags.respects[1:])].sum()
        term.gates.weight.zero_()
        term.gates.bias.copy_(torch.from_numpy(np.append(LIKENESS_START * WEIGHTS, KEEP_START * present)))
        if keeps_gates:
            term.gates = self.likeness.gates
        self.likeness, self.rescorer = term, Rescorer(1)

    def set_rescorer(self, rescorer: Rescorer) -> None:
        self.rescorer, self.config.likeness_shape[-1] = rescorer.to(self.device), len(rescorer.counts)

    def train(self, mode: bool = True) -> "StyleBertForSpellingCorrection":
        self._kept_layer = None
        return super().train(mode)

    def _output_layer(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """In prediction it is kept, as gathering it takes longer than a short sentence's own product."""
        if self.training or torch.is_grad_enabled() or torch.compiler.is_compiling() or self.config.feature_logits:
            return output_layer(self, self.likeness.label_tokens)
        table, dtype = self.cls.predictions.decoder.weight, compute_dtype(hidden)
        state = table.data_ptr(), 0 if table.is_inference() else table._version, dtype
        if self._kept_layer is None or self._kept_layer[0] != state:
            weight, bias = output_layer(self, self.likeness.label_tokens)
            self._kept_layer = state, (weight.to(dtype), bias.to(dtype))
        return self._kept_layer[1]

    def logits(self, packed: Packed, trace: Trace = UNTRACED) -> Tensor:
        """Outside training, the likeliest labels share their probability anew, as the rescorer says."""
        logits, weights = self._own_logits(packed, trace), (self.config.task or {}).get("rescoring")
        if self.training or not weights:
            return logits
        chances = logits.log_softmax(dim=1)
        choices = self._choices(chances, packed)
        rescored = self.rescorer(choices, weights) + choices.chances.logsumexp(dim=1, keepdim=True)
        return chances.scatter(1, choices.labels, rescored)

    def choices(self, packed: Packed) -> Choices:
        """What the rescorer's weights are fitted on."""
        return self._choices(self._own_logits(packed, UNTRACED).log_softmax(dim=1), packed)

    def _choices(self, chances: Tensor, packed: Packed) -> Choices:
        return self.rescorer.choices(chances, self.likeness.label_tokens, packed.ids[TOKEN], packed.ids[GLYPH])

    def _own_logits(self, packed: Packed, trace: Trace) -> Tensor:
        hidden = self.bert.encode(packed, None, trace)
        expected = F.linear(self.cls.predictions.transform(hidden), *self._output_layer(hidden)).float()
        with torch.autocast(hidden.device.type, enabled=False):
            gates = self.likeness.gates(hidden.to(self.likeness.gates.weight.dtype)).float()
            for respect in respects_of(self.bert.embeddings.left_out):
                gates[:, respect] = 0
            own = self.likeness.token_labels[packed.ids[TOKEN]].unsqueeze(1)
            keep = expected.gather(1, own) + gates[:, -1:]
            logits = (expected + self.likeness(gates, packed.ids[GLYPH])).scatter_(1, own, -1e4)
            return logits.scatter_(1, torch.full_like(own, KEEP), keep)
