"""The pretraining objective: its batches, its loss and its held-out score."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from accelerate.utils import send_to_device
from torch import Tensor, nn

from stylebert.arrays import round_up
from stylebert.data.corpus import Corpus
from stylebert.data.examples import Examples
from stylebert.data.masking import Masker
from stylebert.data.randomness import derive
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.kernels import linear_cross_entropy
from stylebert.modeling.packing import IGNORED, Packed, as_index, pack
from stylebert.modeling.pretraining_heads import StyleBertForPreTraining
from stylebert.settings import MaskingSettings
from stylebert.tasks.models import training_flops
from stylebert.text.encoder import GLYPH, TextEncoder
from stylebert.training.batches import Batch
from stylebert.training.hardware import autocast

EVALUATION_TOKENS = 4096
# By how often a character occurs in a million tokens of the training text.
FREQUENCY_BANDS = {"rare": (0, 10), "uncommon": (10, 100), "common": (100, 1000), "frequent": (1000, np.inf)}


class MaskedInputs(NamedTuple):
    packed: Packed
    targets: Tensor
    labels: Tensor
    pair_labels: Tensor | None


@dataclass
class MaskedBatches:
    examples: Examples
    masker: Masker
    config: StyleBertConfig
    fused_attention: bool = False

    def __call__(self, examples: np.ndarray, keys: np.ndarray) -> Batch:
        rows = self.examples.rows(examples, keys)
        masked = self.masker(rows.tokens, rows.maskable, keys)
        packed = pack(masked.ids, rows.token_types.ravel(), rows.lengths, self.examples.length, self.fused_attention)
        # Ignored targets round the count up to one of a few sizes, so that compiled kernels are reused.
        count = len(masked.targets)
        spare = (0, round_up(count, max(32, rows.maskable.size // 64)) - count)
        counts, pair_labels = [count], None
        if self.examples.pair_task != "none":
            counts.append(int((rows.pair_labels != IGNORED).sum()))
            unused = len(packed.starts) - len(rows.pair_labels)
            pair_labels = as_index(np.pad(rows.pair_labels, (0, unused), constant_values=IGNORED))
        targets, labels = np.pad(masked.targets, spare), np.pad(masked.labels, spare, constant_values=IGNORED)
        flops = training_flops(self.config, rows.lengths, count, self.config.vocab_size + self.config.hidden_size)
        tallies = masked.tallies + Counter(tokens=rows.maskable.size - rows.padding, flops=flops)
        return Batch(MaskedInputs(packed, as_index(targets), as_index(labels), pair_labels), counts, tallies)


class MaskedObjective(nn.Module):
    def __init__(self, model: StyleBertForPreTraining) -> None:
        super().__init__()
        self.model = model

    def logits(self, inputs: MaskedInputs) -> tuple[Tensor, Tensor]:
        """Logits and labels of the pairs if there are any, or else of the tokens."""
        if inputs.pair_labels is None:
            return self.model.predict_tokens(inputs.packed, inputs.targets)[0], inputs.labels
        return self.model.predict_pairs(self.model.bert.encode(inputs.packed, inputs.packed.starts)), inputs.pair_labels

    def forward(self, inputs: MaskedInputs) -> list[Tensor]:
        first_tokens = None if inputs.pair_labels is None else inputs.packed.starts
        projection, first_states = self.model.vocabulary_projection(inputs.packed, inputs.targets, first_tokens)
        losses = [linear_cross_entropy(*projection, inputs.labels)]
        if inputs.pair_labels is not None:
            losses.append(F.cross_entropy(self.model.predict_pairs(first_states), inputs.pair_labels, reduction="sum"))
        return losses


class HeldOut:
    """Always BERT's own test, 15% of characters at 80/10/10 with fixed masks, so that any two runs compare."""

    def __init__(self, corpus: Corpus, encoder: TextEncoder, model: Any, length: int, pair_task: str = "none") -> None:
        self.encoder, self.objective = encoder, MaskedObjective(model)
        masker = Masker(MaskingSettings(masking="char"), encoder)
        self.batches = MaskedBatches(Examples(corpus, encoder, length), masker, model.config)
        self.pair_batches = None
        if pair_task != "none" and len(corpus.bounds) > 2:
            self.pair_batches = MaskedBatches(Examples(corpus, encoder, length, pair_task), masker, model.config)

    @torch.no_grad()
    def _sums(self, batches: MaskedBatches, dtype: torch.dtype, rank: int, world_size: int) -> np.ndarray:
        """[3, classes]: for each label, its count, summed loss and correct predictions."""
        device, size = self.objective.model.device, max(1, EVALUATION_TOKENS // batches.examples.length)
        sums = torch.zeros(3, self.objective.model.config.vocab_size, dtype=torch.float64, device=device)
        for start in range(rank * size, len(batches.examples), world_size * size):
            examples = np.arange(start, min(start + size, len(batches.examples)))
            with autocast(device, dtype):
                logits, labels = self.objective.logits(
                    send_to_device(batches(examples, derive(examples)).inputs, device)
                )
                losses = F.cross_entropy(logits, labels, reduction="none")
            values = torch.stack([labels != IGNORED, losses, logits.argmax(dim=1) == labels])
            sums.index_add_(1, labels.clamp(min=0), values.double())
        return sums.cpu().numpy()

    def sums(self, dtype: torch.dtype, rank: int = 0, world_size: int = 1) -> np.ndarray:
        """This process's share, to be added to the others' and given to `scores`."""
        kinds = filter(None, (self.batches, self.pair_batches))
        return np.stack([self._sums(batches, dtype, rank, world_size) for batches in kinds])

    def scores(self, sums: np.ndarray, training_counts: np.ndarray | None = None) -> dict[str, Any]:
        count, loss, correct = sums[0].sum(axis=1).tolist()
        scores = {
            "examples": len(self.batches.examples),
            "targets": int(count),
            "loss": loss / count,
            "accuracy": correct / count,
        }
        if len(sums) > 1 and sums[1, 0].any():
            scores["pair_accuracy"] = float(sums[1, 2].sum() / sums[1, 0].sum())
        if training_counts is not None:
            per_million = 1e6 * training_counts / training_counts.sum()
            for band, (low, high) in FREQUENCY_BANDS.items():
                members = np.flatnonzero(
                    (self.encoder.defaults[GLYPH] > 0) & (low <= per_million) & (per_million < high)
                )
                if targets := sums[0, 0, members].sum():
                    scores[f"loss_{band}"] = float(sums[0, 1, members].sum() / targets)
        return scores
