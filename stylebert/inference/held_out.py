"""Scoring a pretrained model on held-out text."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from accelerate.utils import send_to_device
from torch import Tensor

from stylebert.corpus.examples import Examples
from stylebert.corpus.stored import Corpus
from stylebert.inference.jackknife import GROUPS
from stylebert.noise.masking import Masker
from stylebert.randomness import derive
from stylebert.settings.shared import MaskingSettings
from stylebert.text.encoder import GLYPH, IGNORED, TextEncoder
from stylebert.training.hardware import autocast
from stylebert.training.masked_batches import MaskedBatches, MaskedInputs

EVALUATION_TOKENS = 4096
# By how often a character occurs in a million tokens of the training text.
FREQUENCY_BANDS = {"rare": (0, 10), "uncommon": (10, 100), "common": (100, 1000), "frequent": (1000, np.inf)}


class Targets(NamedTuple):
    """Every masked token of the held-out text."""

    losses: np.ndarray
    correct: np.ndarray
    ids: np.ndarray  # [3, targets, 3]: before masking, of the token on the left, the target and the one on the right
    groups: np.ndarray  # which stretch of the text it is in, for the jackknife


class HeldOut:
    """Always BERT's own test, 15% of characters at 80/10/10 with fixed masks, so that any two runs compare."""

    def __init__(
        self,
        corpus: Corpus,
        encoder: TextEncoder,
        model: Any,
        length: int,
        pair_task: str = "none",
        training: Corpus | None = None,
    ) -> None:
        """Each pair is scored once in order and once not. If `corpus` is one document, `training` lends the others."""
        self.encoder, self.model = encoder, model
        masker = Masker(MaskingSettings(masking="char"), encoder)
        self.batches = MaskedBatches(Examples(corpus, encoder, length), masker, model.config)
        self.pair_batches = [
            MaskedBatches(Examples(corpus, encoder, length, pair_task, label, training), masker, model.config)
            for label in ((0, 1) if pair_task != "none" else ())
        ]

    def _logits(self, inputs: MaskedInputs) -> tuple[Tensor, Tensor]:
        """Logits and labels of the pairs if there are any, or else of the tokens."""
        if inputs.pair_labels is None:
            return self.model.predict_tokens(inputs.packed, inputs.targets)[0], inputs.labels
        return self.model.predict_pairs(self.model.bert.encode(inputs.packed, inputs.packed.starts)), inputs.pair_labels

    @torch.no_grad()
    def _scored(
        self, batches: MaskedBatches, dtype: torch.dtype, rank: int = 0, world_size: int = 1
    ) -> Iterator[tuple[np.ndarray, MaskedInputs, Tensor, Tensor]]:
        """For each batch: its examples, its inputs, its labels, and [3, labels] count, loss and correctness."""
        device, size = self.model.device, max(1, EVALUATION_TOKENS // batches.examples.length)
        for start in range(rank * size, len(batches.examples), world_size * size):
            examples = np.arange(start, min(start + size, len(batches.examples)))
            inputs = batches(examples, derive(examples)).inputs
            with autocast(device, dtype):
                logits, labels = self._logits(send_to_device(inputs, device))
                losses = F.cross_entropy(logits, labels, reduction="none")
            yield examples, inputs, labels, torch.stack([labels != IGNORED, losses, logits.argmax(dim=1) == labels])

    def _sums(self, batches: MaskedBatches, dtype: torch.dtype, rank: int, world_size: int) -> np.ndarray:
        """[3, classes]: for each label, its count, summed loss and correct predictions."""
        sums = torch.zeros(3, self.model.config.vocab_size, dtype=torch.float64, device=self.model.device)
        for _, _, labels, values in self._scored(batches, dtype, rank, world_size):
            sums.index_add_(1, labels.clamp(min=0), values.double())
        return sums.cpu().numpy()

    def targets(self, dtype: torch.dtype) -> Targets:
        parts, source = [], self.batches.examples
        for examples, inputs, _, values in self._scored(self.batches, dtype):
            counted, losses, correct = values.double().cpu().numpy()
            real = counted > 0
            places = inputs.targets.numpy()[real]
            tokens = source.rows(examples, derive(examples)).tokens.reshape(-1, 4)
            around = tokens[places[:, None] + [-1, 0, 1], : GLYPH + 1]  # [CLS] and [SEP] keep these in range
            groups = examples[places // source.length] * GROUPS // len(source)
            parts.append((losses[real], correct[real], around, groups))
        losses, correct, around, groups = map(np.concatenate, zip(*parts))
        return Targets(losses, correct, around.transpose(2, 0, 1), groups)

    def sums(self, dtype: torch.dtype, rank: int = 0, world_size: int = 1) -> np.ndarray:
        """This process's share, to be added to the others' and given to `scores`."""
        kinds = [self.batches, *self.pair_batches]
        return np.stack([self._sums(batches, dtype, rank, world_size) for batches in kinds])

    def scores(self, sums: np.ndarray, training_counts: np.ndarray | None = None) -> dict[str, Any]:
        count, loss, correct = sums[0].sum(axis=1).tolist()
        scores = {
            "examples": len(self.batches.examples),
            "targets": int(count),
            "loss": loss / count,
            "accuracy": correct / count,
        }
        if len(sums) > 1 and (pairs := sums[1:, 0].sum(axis=1)).all():
            scores["pair_accuracy"] = float((sums[1:, 2].sum(axis=1) / pairs).mean())
        for name, members in self.bands(training_counts).items() if training_counts is not None else ():
            if targets := sums[0, 0, members].sum():
                scores[name] = float(sums[0, 1, members].sum() / targets)
        return scores

    def bands(self, training_counts: np.ndarray) -> dict[str, np.ndarray]:
        """The Han tokens of each frequency band, under the name of its loss."""
        per_million, is_han = 1e6 * training_counts / training_counts.sum(), self.encoder.defaults[GLYPH] > 0
        return {
            f"loss_{band}": np.flatnonzero(is_han & (low <= per_million) & (per_million < high))
            for band, (low, high) in FREQUENCY_BANDS.items()
        }
