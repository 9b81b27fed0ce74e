"""The denoising objective: on mistyped text, the first layers learn the starting model's states for the clean text."""

import copy
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylebert.modeling.packing import Packed, as_index, pack
from stylebert.modeling.pretraining_heads import StyleBertForPreTraining
from stylebert.randomness import uniform
from stylebert.text.encoder import TOKEN
from stylebert.training.batches import Batch
from stylebert.training.masked_batches import MaskedBatches
from stylebert.training.models import training_flops

_RATE_SALT = 1 << 41


@dataclass
class DenoisingBatches(MaskedBatches):
    layers: int = 1

    def __call__(self, examples: np.ndarray, keys: np.ndarray) -> Batch:
        rows = self.examples.rows(examples, keys)
        # Rows range from clean to twice the rate, or the model would learn to doubt clean text too.
        rates = 2 * self.masker.settings.mask_rate * uniform(keys, _RATE_SALT)
        noisy = self.masker(rows.tokens, rows.maskable, keys, rates)
        # Both sides see a [MASK], so that the layers above can still fill one.
        masks = noisy.ids[TOKEN] == self.masker.encoder.mask_id
        clean = np.where(masks, noisy.ids, rows.tokens.reshape(-1, 4).T[: len(noisy.ids)])
        packed = pack(noisy.ids, rows.token_types.ravel(), rows.lengths, self.examples.length, self.fused_attention)
        text = rows.tokens.reshape(-1, 4)[:, TOKEN] != self.masker.encoder.pad_id
        tokens = rows.maskable.size - rows.padding
        passes = training_flops(self.config, rows.lengths, rows.maskable.size) * 4 // 3  # the teacher's is forward only
        tallies = noisy.tallies + Counter(tokens=tokens, flops=passes * self.layers // self.config.num_hidden_layers)
        return Batch((packed, as_index(clean), torch.from_numpy(text)), [tokens], tallies)


class DenoisingObjective(nn.Module):
    """The layers above are neither run nor changed: they go on reading what they were trained to read."""

    def __init__(self, model: StyleBertForPreTraining, layers: int) -> None:
        super().__init__()
        self.model, self.layers = model, layers
        self.teacher = copy.deepcopy(model.bert).requires_grad_(False)
        del self.teacher.encoder.layer[layers:]
        self.teacher.embeddings.speller = None
        for channel in self.teacher.embeddings.feature_channels():
            channel.eval().fix()
        model.requires_grad_(False)
        for part in (model.bert.embeddings, *model.bert.encoder.layer[:layers]):
            part.requires_grad_(True)

    def train(self, mode: bool = True) -> "DenoisingObjective":
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, inputs: tuple[Packed, Tensor, Tensor]) -> list[Tensor]:
        noisy, clean_ids, text = inputs
        with torch.no_grad():
            wanted = self.teacher.encode(noisy._replace(ids=clean_ids))
        errors = F.mse_loss(self.model.bert.encode(noisy, depth=self.layers), wanted, reduction="none")
        return [(errors.mean(dim=1) * text).sum()]
