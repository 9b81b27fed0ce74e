"""What fine-tuning minimises: the head's loss, with class weights and adversarial training if they are asked for."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylebert.modeling.packing import Packed
from stylebert.modeling.task_heads import TaskModel
from stylebert.text.encoder import TOKEN


def weighted_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Its optimum is that of the usual weighted loss: a label of weight w gets w times the odds.

    The usual loss stops telling once the few rare rows are memorised. So only the square root of a weight multiplies
    the loss, and the rest is a handicap on the label's logit (Menon et al., arXiv 2007.07314).
    """
    roots = weights.sqrt()
    logits = logits.float() - roots.log()
    if labels.ndim > 1:
        return F.binary_cross_entropy_with_logits(logits, labels, pos_weight=roots, reduction="sum") / len(roots)
    return F.cross_entropy(logits, labels, roots, reduction="sum")


class TaskObjective(nn.Module):
    """With `adversarial`, the loop gives it each batch twice.

    The first pass is plain. The second moves each sequence's token vectors along the gradient that the first left on
    them, which is the way in which the loss rises fastest (Miyato et al., arXiv 1605.07725).
    """

    weights: Tensor | None

    def __init__(self, model: TaskModel, adversarial: float = 0.0, weights: np.ndarray | None = None) -> None:
        super().__init__()
        self.model, self.passes = model, 2 if adversarial else 1
        self.register_buffer("weights", None if weights is None else torch.from_numpy(weights), persistent=False)
        self.radius = adversarial * float(model.get_input_embeddings().weight.detach().norm(dim=1).mean())
        self._probe: Tensor | None = None

    def forward(self, inputs: tuple[Packed | Tensor, Tensor]) -> list[Tensor]:
        """The first input is a packed batch or, for a frozen encoder, its pooled features."""
        source, labels = inputs
        if isinstance(source, Tensor):
            logits, packed = self.model.classify(source), None
        else:
            logits, packed = self.model.logits(self._pushed(source) if self.radius else source), source
        if self.weights is None:
            return [self.model.summed_loss(logits, labels, packed)]
        return [weighted_loss(logits, labels, self.weights)]

    def _pushed(self, packed: Packed) -> Packed:
        vectors = self.model.get_input_embeddings()(packed.ids[TOKEN])
        if self._probe is None:
            self._probe = push = torch.zeros_like(vectors, requires_grad=True)
        else:
            assert self._probe.grad is not None
            slope, self._probe = self._probe.grad.nan_to_num(0, 0, 0), None  # fp16 overflows now and then
            squares = slope.new_zeros(len(packed.starts)).index_add(0, packed.sequences, slope.square().sum(dim=1))
            push = slope * (self.radius / squares.sqrt().clamp(min=1e-20))[packed.sequences, None]
        return packed._replace(token_vectors=vectors + push)
