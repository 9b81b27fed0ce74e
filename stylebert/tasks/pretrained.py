"""What a model without a fine-tuned head can do with a text: fill its masks, or give its vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from stylebert.data.columns import TEXT_NAMES
from stylebert.data.tables import Row
from stylebert.modeling.model import StyleBertModel
from stylebert.modeling.packing import Packed
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM
from stylebert.modeling.task_heads import mean_by_sequence
from stylebert.tasks.task import Prediction, Record, Task, Window, text_field
from stylebert.text.encoder import TOKEN


class _TextTask(Task):
    columns = {"text": TEXT_NAMES}

    def parse(self, row: Row, labelled: bool) -> Record:
        return Record(row.where, (text_field(row, "text"),))


class FillMask(_TextTask):
    """A long text is read in windows, each centred on a mask."""

    name = "fill-mask"
    per_token = True
    model_class = StyleBertForMaskedLM

    def windows(self, records: Sequence[Record]) -> list[Window]:
        encoded = self.encoder.encode([record.texts[0] for record in records], masks=True)
        room, windows = self.options["max_length"] - 2, []
        for index, text in enumerate(encoded.texts()):
            ids, offsets = encoded.ids[:, text], encoded.offsets[:, text]
            masks = np.flatnonzero(ids[TOKEN] == self.encoder.mask_id)
            starts = np.clip(masks - room // 2, 0, max(ids.shape[1] - room, 0))
            for start in np.unique(starts).tolist() or [0]:
                part = slice(start, start + room if len(masks) else 0)
                window = self.sequence(index, ids[:, part], offsets=offsets, part=part)
                window.entities = np.zeros(len(window), dtype=np.int8)  # here: the masks that this window fills
                window.entities[masks[starts == start] - start + 1] = 1
                windows.append(window)
        return windows

    def compute(self, model: Any, packed: Packed) -> Tensor:
        """For each token, the best candidates' probabilities and then their ids; zeros except at masks."""
        assert packed.entities is not None
        rows = packed.entities.nonzero().squeeze(1)
        logits, _ = model.predict_tokens(packed, rows)
        chances, tokens = logits.float().softmax(dim=1).topk(min(self.options["top_k"], self.encoder.size))
        output = chances.new_zeros(len(packed.entities), 2, chances.shape[1])
        output[rows, 0], output[rows, 1] = chances, tokens.float()
        return output

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        (text,), masks = record.texts, []
        for window, output in zip(windows, logits):
            for place in np.flatnonzero(np.asarray(window.entities)).tolist():
                start, end = window.offsets[:, window.part.start + place - 1].tolist()
                candidates = [
                    {"token": self.encoder.tokens[int(token)], "probability": round(chance, 6)}
                    for chance, token in output[place].T.tolist()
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


class Vectors(_TextTask):
    name = "vectors"
    model_class = StyleBertModel

    def windows(self, records: Sequence[Record]) -> list[Window]:
        encoded, room = self.encoder.encode([record.texts[0] for record in records]), self.options["max_length"] - 2
        return [
            self.sequence(index, encoded.ids[:, text][:, :room], truncated=text.stop - text.start > room)
            for index, text in enumerate(encoded.texts())
        ]

    def compute(self, model: Any, packed: Packed) -> Tensor:
        return mean_by_sequence(model.encode(packed), packed.sequences, len(packed.starts))

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        return {"text": record.texts[0], "vector": logits[0].astype(float).round(6).tolist()}
