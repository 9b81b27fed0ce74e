"""The speller: which characters a writer may have meant, and how likely each is among its neighbours."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylebert.modeling.packing import Packed
from stylebert.text.encoder import TOKEN

LOG_STEP = 1 / 8  # logarithms are stored as int8 multiples of this
REACH = 2  # the neighbours on each side that are heard


class Speller(nn.Module):
    """A hidden Markov model whose tables are counted, not trained.

    Each token has a row of candidates, itself first. The last row serves tokens that were added later.
    """

    offsets: Tensor  # [rows, candidates]: a candidate's id less the token's own
    priors: Tensor  # [rows, candidates]: log odds against the token itself, before its neighbours are heard
    ranks: Tensor  # [rows, candidates]: a candidate's place in `affinities`; 0 is indifferent to its neighbours
    affinities: Tensor  # [ranks, ranks]: log of how much more often than by chance one token follows another

    def __init__(self, rows: int, candidates: int, ranks: int) -> None:
        super().__init__()
        for name, dtype in {"offsets": torch.int32, "priors": torch.int8, "ranks": torch.int32}.items():
            self.register_buffer(name, torch.zeros(rows, candidates, dtype=dtype))
        self.register_buffer("affinities", torch.zeros(ranks, ranks, dtype=torch.int8))

    def forward(self, packed: Packed) -> tuple[Tensor, Tensor]:
        """[tokens, candidates] token ids, and their chances."""
        tokens, last_row = packed.ids[TOKEN], len(self.offsets) - 1
        rows = tokens.clamp(max=last_row)
        if packed.real is not None:
            rows = rows.masked_fill(~packed.real, last_row)
        ranks = self.ranks[rows].long()
        before = ranks.roll(1, 0) * packed.follows()[:, None]
        pairs = (self.affinities[before[:, :, None], ranks[:, None, :]].float() * LOG_STEP).exp()

        # The forward-backward algorithm, for all tokens at once: each round carries the evidence one token on.
        priors = (self.priors[rows].float() * LOG_STEP).softmax(dim=1)
        from_left = from_right = torch.ones_like(priors)
        for _ in range(REACH):
            from_left = _shares(((priors * from_left).roll(1, 0)[:, :, None] * pairs).sum(dim=1))
            from_right = _shares((pairs * (priors * from_right)[:, None, :]).sum(dim=2).roll(-1, 0))
        return tokens[:, None] + self.offsets[rows], _shares(priors * from_left * from_right)

    def correction(self, packed: Packed, table: Tensor) -> Tensor:
        """What turns each token's row of `table` into the expected row of the character that was meant."""
        candidates, chances = self(packed)
        weights = torch.cat([chances[:, :1] - 1, chances[:, 1:]], dim=1).to(table.dtype)
        if torch.compiler.is_exporting():  # ONNX would loop over the bags
            return (weights[:, None] @ F.embedding(candidates, table)).squeeze(1)
        return F.embedding_bag(candidates, table, per_sample_weights=weights, mode="sum")


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(dim=1, keepdim=True)
