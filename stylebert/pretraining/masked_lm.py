"""The masked-language-model objective."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from stylebert.modeling.kernels import linear_cross_entropy
from stylebert.pretraining.objective import Objective, register_objective
from stylebert.training.masked_batches import MaskedInputs


class _VocabularyLoss(nn.Module):
    is_compiled_alone = True  # so that the logits are not written out again in 32 bits

    def forward(self, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
        return linear_cross_entropy(hidden, weight, bias, labels)


@register_objective("mlm")
class MaskedObjective(Objective):
    """Predicts the tokens that masking replaced and, with `--pair-task`, whether each pair is in order."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.vocabulary_loss = _VocabularyLoss()

    def forward(self, inputs: MaskedInputs) -> list[Tensor]:
        first_tokens = None if inputs.pair_labels is None else inputs.packed.starts
        projection, first_states = self.model.vocabulary_projection(inputs.packed, inputs.targets, first_tokens)
        losses = [self.vocabulary_loss(*projection, inputs.labels)]
        if inputs.pair_labels is not None:
            losses.append(F.cross_entropy(self.model.predict_pairs(first_states), inputs.pair_labels, reduction="sum"))
        return losses
