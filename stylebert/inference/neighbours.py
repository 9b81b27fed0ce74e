"""Which characters a trained model takes to be alike, channel by channel."""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F

from stylebert.modeling.channel_shares import channel_vectors, han_ids, shares_of
from stylebert.modeling.model import StyleBertModel
from stylebert.text.encoder import GLYPH, TOKEN, TextEncoder
from stylebert.training.models import load_config, load_trained


class Neighbours:
    """Vectors are taken from the mean over the vocabulary's Han characters, and compared by their cosine."""

    def __init__(self, model: str, encoder: TextEncoder, count: int) -> None:
        self.embeddings = load_trained(StyleBertModel, model, load_config(model), encoder).embeddings
        ids = han_ids(self.embeddings)
        ids = ids[:, [len(encoder.tokens[token]) == 1 for token in ids[TOKEN].tolist()]]  # not BERT's ## copies
        vectors = channel_vectors(self.embeddings, ids)
        self.means = {name: rows.mean(dim=0) for name, rows in vectors.items()}
        self.directions = {name: F.normalize(rows - self.means[name]) for name, rows in vectors.items()}
        self.tokens, self.glyphs = [encoder.tokens[token] for token in ids[TOKEN].tolist()], ids[GLYPH]
        self.count = min(count, len(self.tokens) - 1)
        self.of = lru_cache(maxsize=10_000)(self._of)

    def _of(self, token: int, pinyin: int, glyph: int) -> dict[str, Any]:
        """For each channel, its share of this character's embedding and its nearest others. Only Han ones have any."""
        if not glyph:
            return {}
        vectors = channel_vectors(self.embeddings, torch.tensor([[token], [pinyin], [glyph]]))
        deviations = {name: rows[0] - self.means[name] for name, rows in vectors.items()}
        found = {}
        for name, share in shares_of(deviations).items():
            cosines = self.directions[name] @ F.normalize(deviations[name], dim=0)
            nearest, places = cosines.masked_fill(self.glyphs == glyph, -2).topk(self.count if share else 0)
            pairs = zip(places.tolist(), nearest.tolist())
            neighbours = [{"token": self.tokens[place], "cosine": round(cosine, 4)} for place, cosine in pairs]
            found[name] = {"share": round(share, 4), "neighbours": neighbours}
        return found
