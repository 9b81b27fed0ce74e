"""Between transformers' padded [batch, length] tensors and the packed form."""

from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from stylebert.arrays import bounds_of
from stylebert.errors import InputError
from stylebert.modeling.embeddings import NO_DEFAULT, FusionEmbeddings
from stylebert.modeling.encoder import Trace
from stylebert.modeling.kernels import compute_dtype, fuses_attention
from stylebert.modeling.packing import Block, Layout, Packed, fused_layout, layout_by_length


def _features_of(
    embeddings: FusionEmbeddings, input_ids: Tensor, pinyin_ids: Tensor | None, glyph_ids: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Defaults stand in for features that are missing, or that belong to another character.

    transformers' masking collator replaces `input_ids` alone, so the original's features would give it away.
    """
    pinyin, glyph = embeddings.default_features[:, input_ids].long()
    is_missing = pinyin_ids is None or glyph_ids is None
    if is_missing and len(embeddings.channels) and (embeddings.default_features == NO_DEFAULT).all():
        raise InputError("Pass pinyin_ids and glyph_ids, or build the model with `tokenizer=`.")
    pinyin_ids = pinyin.clamp(min=0) if pinyin_ids is None else pinyin_ids
    glyph_ids = glyph.clamp(min=0) if glyph_ids is None else glyph_ids
    fits = (glyph == glyph_ids) | (glyph == NO_DEFAULT)
    return pinyin_ids.where(fits, pinyin), glyph_ids.where(fits, glyph)


class PaddedBatch:
    """Drops the padding of a batch, and puts it back, as zeros, into the results.

    Padding stays in when attention weights are wanted or a graph is being traced.
    """

    def __init__(
        self,
        embeddings: FusionEmbeddings,
        config: Any,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        token_type_ids: Tensor | None,
        pinyin_ids: Tensor | None,
        glyph_ids: Tensor | None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        entity_ids: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
    ) -> None:
        if input_ids is not None:
            pinyin_ids, glyph_ids = _features_of(embeddings, input_ids, pinyin_ids, glyph_ids)
        elif inputs_embeds is None or (len(embeddings.channels) and (pinyin_ids is None or glyph_ids is None)):
            raise InputError("Pass input_ids, or inputs_embeds together with pinyin_ids and glyph_ids.")
        else:
            input_ids = torch.zeros(inputs_embeds.shape[:2], dtype=torch.long, device=inputs_embeds.device)
        if pinyin_ids is None or glyph_ids is None:
            pinyin_ids = glyph_ids = torch.zeros_like(input_ids)
        self.shape = batch, length = input_ids.shape
        if config.positions == "absolute" and position_ids is None and length > config.max_position_embeddings:
            raise InputError(f"{length} tokens, but the model reads {config.max_position_embeddings}. Truncate them.")
        if attention_mask is not None and attention_mask.shape != input_ids.shape:
            raise InputError("attention_mask must have the shape of input_ids.")
        self.trace = Trace(
            [] if (config.output_hidden_states if output_hidden_states is None else output_hidden_states) else None,
            [] if (config.output_attentions if output_attentions is None else output_attentions) else None,
        )

        device = input_ids.device
        self.kept: Tensor | None = None
        starts = torch.arange(batch, device=device) * length
        if attention_mask is None:
            layout = Layout([Block(batch, length, None)])
        elif self.trace.attentions is not None or torch.compiler.is_compiling():
            layout = Layout([Block(batch, length, attention_mask)])
            starts = starts + attention_mask.long().argmax(dim=1)
        else:
            real = attention_mask.cpu().numpy() != 0
            real[~real.any(axis=1), 0] = True
            lengths = real.sum(axis=1)
            is_fused = fuses_attention(device, compute_dtype(embeddings.LayerNorm.weight))
            layout = fused_layout(bounds_of(lengths), int(lengths.max())) if is_fused else layout_by_length(lengths)
            layout = send_to_device(layout, device)
            if not real.all():
                self.kept = torch.from_numpy(np.flatnonzero(real)).to(device)
                starts = torch.from_numpy(np.cumsum(lengths) - lengths).to(device)

        positions = torch.arange(length, device=device) if position_ids is None else position_ids
        self.packed = Packed(
            ids=torch.stack([self.unpad(ids) for ids in (input_ids, pinyin_ids, glyph_ids)]),
            token_types=self.unpad(torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids),
            positions=self.unpad(positions.expand(batch, length)),
            sequences=self.unpad(torch.arange(batch, device=device)[:, None].expand(batch, length)),
            starts=starts,
            layout=layout,
            entities=None if entity_ids is None else self.unpad(entity_ids),
            token_vectors=None if inputs_embeds is None else self.unpad(inputs_embeds),
            real=None if attention_mask is None else self.unpad(attention_mask) != 0,
        )

    def unpad(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self.kept is None else flat.index_select(0, self.kept)

    def repad(self, flat: Tensor, fill: float = 0) -> Tensor:
        if self.kept is not None:
            flat = flat.new_full((self.shape[0] * self.shape[1], *flat.shape[1:]), fill).index_copy(0, self.kept, flat)
        return flat.unflatten(0, self.shape)

    def traced(self) -> dict[str, tuple[Tensor, ...] | None]:
        hidden_states, attentions = self.trace
        return {
            "hidden_states": None if hidden_states is None else tuple(map(self.repad, hidden_states)),
            "attentions": None if attentions is None else tuple(attentions),
        }
