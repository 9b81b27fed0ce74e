"""Weighing a corrector's likeliest characters anew, by what was counted in its training data.

A few passes over a term or a typo leave little trace in BERT's weights, and a count keeps all of it. Runs of tokens
that only one text has are not counted: they would let anyone who has the model spell that text out.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from stylebert.arrays import power_of_two

SHORTLIST, CHOICES = 32, 8  # by the model alone, and of those with the counts' help; keeping is one of them
ROUNDS = 2  # the second sees the neighbours as the first has judged them
SLOTS_PER_TOKEN, MOST_SLOTS = 48, 2**25
_SINGLE, _PAIR, _TRIPLE, _TYPO = range(4)
_HASHES = ((1_000_003, 2_750_159, 15_485_863, 32_452_843), (49_979_687, 67_867_967, 86_028_121, 104_395_301))


class Choices(NamedTuple):
    """Of each token, with keeping it first."""

    labels: Tensor  # [tokens, choices]
    chances: Tensor  # [tokens, choices]: the model's log-probabilities
    tokens: Tensor  # [tokens, choices]: what would stand there
    glyphs: Tensor  # [tokens]: of what was typed; 0 where nothing may be changed

    def flattened(self) -> Tensor:
        return torch.cat([self.labels.float(), self.chances, self.tokens.float(), self.glyphs[:, None].float()], dim=1)

    @classmethod
    def unflattened(cls, rows: Tensor) -> "Choices":
        labels, chances, tokens = rows[:, :-1].chunk(3, dim=1)
        return cls(labels.long(), chances, tokens.long(), rows[:, -1].long())


def _shared_runs(text: np.ndarray, owners: np.ndarray, length: int) -> Tensor:
    """[length, runs]: every occurrence of the runs that two or more texts have."""
    text, owners = (np.pad(values, (0, max(length - len(values), 0))) for values in (text, owners))
    runs, run_owners = (sliding_window_view(values.astype(np.int64), length) for values in (text, owners))
    owner = np.where(runs > 0, run_owners, 0).max(axis=1)
    keys, kinds = np.unique(np.ravel_multi_index(runs.T, (text.max() + 1,) * length), return_inverse=True)
    one_owner = np.empty_like(keys)
    one_owner[kinds] = owner
    return torch.from_numpy(runs[np.bincount(kinds, owner != one_owner[kinds])[kinds] > 0].T)


class Rescorer(nn.Module):
    """Its counts lie in a count-min sketch (Cormode and Muthukrishnan), which is quick to look up in any runtime."""

    counts: Tensor
    gaps: Tensor  # [CLS], [SEP] and [PAD], which all count as token 0

    def __init__(self, slots: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(slots, dtype=torch.uint8))
        self.register_buffer("gaps", torch.zeros(3, dtype=torch.long))

    @classmethod
    def of(
        cls, text: np.ndarray, owners: np.ndarray, typed_glyphs: np.ndarray, meant: np.ndarray, gaps: list[int]
    ) -> "Rescorer":
        """From the right texts' tokens, with two zeros between texts, and from what was typed for which token.

        `owners` numbers the text of each token. Equal texts have one number.
        """
        tokens, glyphs, meant_tokens = (torch.from_numpy(ids).long() for ids in (text, typed_glyphs, meant))
        entries: list[tuple] = [(_SINGLE, tokens), (_TYPO, glyphs, meant_tokens)]
        entries += [(_PAIR, *_shared_runs(text, owners, 2)), (_TRIPLE, *_shared_runs(text, owners, 3))]
        rescorer = cls(min(power_of_two(SLOTS_PER_TOKEN * len(tokens)), MOST_SLOTS) - 1)
        slots = torch.cat([slots for entry in entries for slots in rescorer._slots(*entry)])
        rescorer.counts = slots.bincount(minlength=len(rescorer.counts)).clamp(max=255).to(torch.uint8)
        rescorer.gaps = torch.tensor(gaps)
        return rescorer

    def _slots(self, kind: int, *parts: Tensor) -> list[Tensor]:
        """One for each hash."""
        sums = (reduce(torch.add, map(torch.mul, parts, own)) + kind * own[-1] for own in _HASHES)
        return [keys % self.counts.shape[0] for keys in sums]

    def _count(self, kind: int, *parts: Tensor) -> Tensor:
        return torch.minimum(*(self.counts[slots].float() for slots in self._slots(kind, *parts)))

    def choices(self, chances: Tensor, label_tokens: Tensor, typed: Tensor, glyphs: Tensor) -> Choices:
        """From [tokens, labels] log-probabilities."""
        typed = typed * (typed[:, None] != self.gaps).all(dim=1)
        labels = F.pad(chances[:, 1:].topk(min(SHORTLIST, chances.shape[1]) - 1).indices + 1, (1, 0))
        tokens, chances = torch.cat([typed[:, None], label_tokens[labels[:, 1:]]], dim=1), chances.gather(1, labels)
        merit = (
            chances + 2 * self._count(_TYPO, glyphs[:, None], tokens).log1p() + self._count(_SINGLE, tokens).log1p() / 2
        )
        best = F.pad(merit[:, 1:].topk(min(CHOICES, labels.shape[1]) - 1).indices + 1, (1, 0))
        return Choices(labels.gather(1, best), chances.gather(1, best), tokens.gather(1, best), glyphs)

    def features(self, choices: Choices) -> "Features":
        tokens = choices.tokens
        second, third = tokens.roll(-1, 0), tokens.roll(-2, 0)
        pairs = self._count(_PAIR, tokens[:, :, None], second[:, None, :])
        triples = self._count(_TRIPLE, tokens[:, :, None, None], second[:, None, :, None], third[:, None, None, :])
        typos = self._count(_TYPO, choices.glyphs[:, None], tokens).log1p()
        return Features(choices, self._count(_SINGLE, tokens).log1p(), typos, pairs.sqrt(), triples.sqrt())

    def forward(self, choices: Choices, weights: Sequence[Sequence[float]]) -> Tensor:
        """[tokens, choices] log-probabilities. `weights` has a row for each round."""
        features, chances = self.features(choices), choices.chances
        for own in weights:
            chances = features.rescored(features.given(chances), chances.new_tensor(own))
        return chances

    def fit(self, flattened: np.ndarray, labels: np.ndarray) -> list[list[float]]:
        """On the choices for texts that were not counted, and each token's right label or a negative number."""
        choices = Choices.unflattened(torch.from_numpy(flattened).to(self.counts.device))
        right = torch.from_numpy(labels).to(self.counts.device)
        matches = choices.labels == right[:, None]
        # A character whose right one is not among the choices is best left alone.
        rows, targets = (right >= 0).nonzero().squeeze(1), matches.long().argmax(dim=1)
        features, chances, weights = self.features(choices), choices.chances, []
        for _ in range(ROUNDS):
            values = features.given(chances)
            weights.append(_fit_softmax(values[rows], targets[rows]))
            chances = features.rescored(values, weights[-1])
        return [own.double().round(decimals=3).tolist() for own in weights]


class Features(NamedTuple):
    choices: Choices
    singles: Tensor  # [tokens, choices]
    typos: Tensor  # [tokens, choices]
    pairs: Tensor  # [tokens, choices, the next token's]
    triples: Tensor  # [tokens, choices, the next token's, and the one after's]

    def given(self, chances: Tensor) -> Tensor:
        """[tokens, choices, features], where the neighbours are as likely as `chances` says, but less surely."""
        keeps = F.pad(torch.zeros_like(chances[:, 1:]), (1, 0), value=1.0)
        here = torch.where(self.choices.glyphs[:, None] > 0, (chances / 2).softmax(dim=1), keeps)
        second, third = here.roll(-1, 0), here.roll(-2, 0)
        two = (self.triples * third[:, None, None]).sum(dim=3)
        three = (self.triples * here[:, :, None, None]).sum(dim=1)
        expected = [
            (self.pairs * second[:, None]).sum(dim=2),
            (self.pairs * here[:, :, None]).sum(dim=1).roll(1, 0),
            (two * second[:, None]).sum(dim=2),
            (two * here[:, :, None]).sum(dim=1).roll(1, 0),
            (three * second[:, :, None]).sum(dim=1).roll(2, 0),
        ]
        right, left, first, middle, last = ((counts + 0.1).log() for counts in expected)
        pairs, ends = left + right, first + last
        of_text = [pairs, ends, middle, left.maximum(right), first.maximum(middle).maximum(last), self.singles]
        of_typos = [self.typos * keeps, self.typos * (1 - keeps), (self.typos > 0) * (1 - keeps)]
        of_keeping = [keeps, pairs * keeps, ends * keeps, self.singles * keeps]
        return torch.stack([self.choices.chances.clamp(min=-20), *of_text, *of_typos, *of_keeping], dim=2)

    @staticmethod
    def rescored(values: Tensor, weights: Tensor) -> Tensor:
        """With weights of zero, the model's own opinion."""
        return (values[..., 0] + (values * weights).sum(dim=2)).log_softmax(dim=1)


@torch.enable_grad()
def _fit_softmax(values: Tensor, targets: Tensor) -> Tensor:
    """The penalty keeps the weights near zero where there are few typos to fit them on."""
    weights = values.new_zeros(values.shape[2], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = F.nll_loss(Features.rescored(values, weights), targets, reduction="sum") + 2 * weights.square().sum()
        (total := total / 100).backward()
        return total

    optimizer.step(loss)
    return weights.detach()
