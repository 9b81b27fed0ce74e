"""Filling each [MASK] of a text, which needs no fine-tuning."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stylebert.readers.columns import TEXT_NAMES
from stylebert.readers.rows import Row, UnusableRow, text_field
from stylebert.tasks.base import Prediction, Record, Task, in_groups
from stylebert.tasks.pooled import SECOND_TEXT_NAMES
from stylebert.tasks.windows import Window, sequence
from stylebert.text.encoder import TOKEN

MASK = "[MASK]"
CANDIDATES = 5


class FillMask(Task):
    """A long text is read in windows, each centred on a mask. A pair of texts is left to the pair head."""

    name = "fill-mask"
    head = "StyleBertForMaskedLM"
    per_token = True
    columns = {"text": TEXT_NAMES, "text_b": SECOND_TEXT_NAMES}
    inputs = ["text"]
    optional_inputs = ("text_b",)

    def grouped(self, arguments: Sequence[str]) -> list[Sequence[str]]:
        """Two texts with no mask are a pair."""
        are_pairs = len(arguments) == 2 or all("\t" in argument for argument in arguments)
        has_mask = any(MASK in argument for argument in arguments)
        return in_groups(arguments, 2 if are_pairs and not has_mask else 1, self.inputs)

    def parse(self, row: Row, labelled: bool) -> Record:
        text = text_field(row, "text")
        if row.fields.get("text_b"):
            return Record(row.where, (text, text_field(row, "text_b")))
        if MASK not in text:
            raise UnusableRow(f"the text has no {MASK} to fill; for labels, fine-tune the model, or ask for --vectors")
        return Record(row.where, (text,))

    def _masks(self, tokens: np.ndarray, length: int, start: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Of tokens that lie from `start` on in a text of `length`: each mask's place, and where its window starts."""
        room, places = self.settings.max_length - 2, start + np.flatnonzero(tokens == self.encoder.mask_id)
        return places, np.clip(places - room // 2, 0, max(length - room, 0))

    def windows(self, records: Sequence[Record]) -> list[Window]:
        encoded = self.encoder.encode([record.texts[0] for record in records], masks=True)
        room, windows = self.settings.max_length - 2, []
        for index, text in enumerate(encoded.texts()):
            ids, offsets = encoded.ids[:, text], encoded.offsets[:, text]
            _, starts = self._masks(ids[TOKEN], ids.shape[1])
            for part in [slice(start, start + room) for start in np.unique(starts).tolist()] or [slice(0, 0)]:
                windows.append(sequence(self.encoder, index, ids[:, part], offsets=offsets, part=part))
        return windows

    def compute(self, model: Any, packed: Any) -> Any:
        """For each token, the best candidates' probabilities and then their ids; zeros except at masks."""
        rows = (packed.ids[TOKEN] == self.encoder.mask_id).nonzero().squeeze(1)
        logits, _ = model.predict_tokens(packed, rows)
        chances, tokens = logits.float().softmax(dim=1).topk(min(self.top_k or CANDIDATES, self.encoder.size))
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
