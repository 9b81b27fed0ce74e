"""Filling each [MASK] of a text, which needs no fine-tuning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from stylebert.modeling.packing import Packed
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM
from stylebert.readers.columns import TEXT_NAMES
from stylebert.readers.tables import Row
from stylebert.tasks.base import Prediction, Record, Task, Window, text_field
from stylebert.text.encoder import TOKEN


class FillMask(Task):
    """A long text is read in windows, each centred on a mask."""

    name = "fill-mask"
    per_token = True
    model_class = StyleBertForMaskedLM
    columns = {"text": TEXT_NAMES}

    def parse(self, row: Row, labelled: bool) -> Record:
        return Record(row.where, (text_field(row, "text"),))

    def _masks(self, tokens: np.ndarray, length: int, start: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Of tokens that lie from `start` on in a text of `length`: each mask's place, and where its window starts."""
        room, places = self.options["max_length"] - 2, start + np.flatnonzero(tokens == self.encoder.mask_id)
        return places, np.clip(places - room // 2, 0, max(length - room, 0))

    def windows(self, records: Sequence[Record]) -> list[Window]:
        encoded = self.encoder.encode([record.texts[0] for record in records], masks=True)
        room, windows = self.options["max_length"] - 2, []
        for index, text in enumerate(encoded.texts()):
            ids, offsets = encoded.ids[:, text], encoded.offsets[:, text]
            _, starts = self._masks(ids[TOKEN], ids.shape[1])
            for part in [slice(start, start + room) for start in np.unique(starts).tolist()] or [slice(0, 0)]:
                windows.append(self.sequence(index, ids[:, part], offsets=offsets, part=part))
        return windows

    def compute(self, model: Any, packed: Packed) -> Tensor:
        """For each token, the best candidates' probabilities and then their ids; zeros except at masks."""
        rows = (packed.ids[TOKEN] == self.encoder.mask_id).nonzero().squeeze(1)
        logits, _ = model.predict_tokens(packed, rows)
        chances, tokens = logits.float().softmax(dim=1).topk(min(self.options["top_k"], self.encoder.size))
        output = chances.new_zeros(len(packed.positions), 2, chances.shape[1])
        output[rows, 0], output[rows, 1] = chances, tokens.float()
        return output

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        (text,), masks = record.texts, []
        for window, output in zip(windows, logits):
            places, starts = self._masks(window.ids[TOKEN, 1:], window.offsets.shape[1], window.part.start)
            for place in places[starts == window.part.start].tolist():
                start, end = window.offsets[:, place].tolist()
                candidates = [
                    {"token": self.encoder.tokens[int(token)], "probability": round(chance, 6)}
                    for chance, token in output[place - window.part.start + 1].T.tolist()
                ]
                masks.append({"start": start, "end": end, "candidates": candidates})
        kept = [
            text[start:end] for start, end in zip([0, *(m["end"] for m in masks)], [*(m["start"] for m in masks), None])
        ]
        best = [mask["candidates"][0]["token"].removeprefix("##") for mask in masks]
        return {
            "text": text,
            "filled": "".join(piece + token for piece, token in zip(kept, [*best, ""])),
            "masks": masks,
        }
