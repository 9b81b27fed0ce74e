"""`correction.py`, with a corrector whose likenesses are the cosines of its sub-encoders' vectors, which it learns.

python benchmarks/learnt_likeness.py --train valid.txt.gz@:3000 --pairs valid.txt.gz@9000:
"""

from unittest.mock import patch

import correction
import torch

from stylebert.modeling.correction_head import StyleBertForSpellingCorrection
from stylebert.modeling.likeness import respects_of

FIXED_LOGITS = StyleBertForSpellingCorrection._own_logits


def learnt_logits(model, packed, trace):
    embeddings, term = model.bert.embeddings, model.likeness
    candidates = embeddings.vocabulary_ids()[:, term.label_tokens]

    def likeness(gates, glyphs):
        """A channel's gates add up, so that it starts with the weight that its fixed likenesses have."""
        total = torch.zeros(len(gates), candidates.shape[1], device=gates.device)
        for name, channel in embeddings.channels.items():
            typed, meant = (channel(ids[channel.indexed_by]).float() for ids in (packed.ids, candidates))
            total = total + (gates[:, respects_of([name])].sum(dim=1, keepdim=True) * typed) @ meant.T
        return total

    with patch.object(term, "forward", likeness):
        return FIXED_LOGITS(model, packed, trace)


def learnt_likeness():
    return patch.object(StyleBertForSpellingCorrection, "_own_logits", learnt_logits)


if __name__ == "__main__":
    with learnt_likeness():
        correction.main()
