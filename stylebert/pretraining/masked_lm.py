"""The masked-language-model objective."""

import torch.nn.functional as F
from torch import Tensor

from stylebert.modeling.kernels import linear_cross_entropy
from stylebert.pretraining.objective import Objective, register_objective
from stylebert.training.masked_batches import MaskedInputs


@register_objective("mlm")
class MaskedObjective(Objective):
    """Predicts the tokens that masking replaced and, with `--pair-task`, whether each pair is in order."""

    def forward(self, inputs: MaskedInputs) -> list[Tensor]:
        first_tokens = None if inputs.pair_labels is None else inputs.packed.starts
        projection, first_states = self.model.vocabulary_projection(inputs.packed, inputs.targets, first_tokens)
        losses = [linear_cross_entropy(*projection, inputs.labels)]
        if inputs.pair_labels is not None:
            losses.append(F.cross_entropy(self.model.predict_pairs(first_states), inputs.pair_labels, reduction="sum"))
        return losses
