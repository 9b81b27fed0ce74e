"""Batches of masked examples, for pretraining and for the held-out score."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from stylebert.arrays import round_up
from stylebert.corpus.examples import Examples
from stylebert.corpus.mixture import Mixture
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.packing import Packed, as_index, pack
from stylebert.noise.masking import Masker
from stylebert.text.encoder import IGNORED
from stylebert.training.batches import Batch
from stylebert.training.models import training_flops


class MaskedInputs(NamedTuple):
    packed: Packed
    targets: Tensor
    labels: Tensor
    pair_labels: Tensor | None


@dataclass
class MaskedBatches:
    examples: Examples | Mixture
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
