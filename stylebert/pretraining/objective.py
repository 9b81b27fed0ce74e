"""What a pretraining objective supplies."""

from collections import Counter
from typing import Any

import numpy as np
from torch import Tensor, nn

from stylebert.modeling.pretraining_heads import StyleBertForPreTraining
from stylebert.registry import Registry
from stylebert.settings.training import PretrainSettings
from stylebert.training.batches import Batch
from stylebert.training.masked_batches import MaskedBatches

OBJECTIVES: Registry["type[Objective]"] = Registry("objective")
register_objective = OBJECTIVES.register


class Objective(nn.Module):
    """An objective supplies `forward` and, unless masked text serves it, `batch`.

    Weights that it adds are trained and kept in checkpoints, but only `model` is saved at the end. Under several
    processes every trainable weight must take part in the loss, so freeze the model's heads that it does not use.
    """

    def __init__(self, model: StyleBertForPreTraining, masked: MaskedBatches, settings: PretrainSettings) -> None:
        super().__init__()
        self.model, self.masked, self.settings = model, masked, settings

    def batch(self, examples: np.ndarray, keys: np.ndarray) -> Batch:
        """Draw all randomness from `keys`, one for each example, so that a resumed run sees the same batch."""
        return self.masked(examples, keys)

    def forward(self, inputs: Any) -> list[Tensor]:
        """The summed loss of each term. The loop divides each by its entry in the batch's `counts`."""
        raise NotImplementedError

    def rates(self, tallies: Counter[str]) -> dict[str, float]:
        """Shares to report, from the sums of the batches' tallies."""
        return self.masked.masker.realised_rates(tallies)
