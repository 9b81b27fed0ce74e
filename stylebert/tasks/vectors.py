"""A vector for each text, which needs no fine-tuning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from stylebert.modeling.model import StyleBertModel
from stylebert.modeling.packing import Packed
from stylebert.modeling.task_heads import mean_by_sequence
from stylebert.readers.columns import TEXT_NAMES
from stylebert.readers.tables import Row
from stylebert.tasks.base import Prediction, Record, Task, Window, text_field


class Vectors(Task):
    name = "vectors"
    model_class = StyleBertModel
    columns = {"text": TEXT_NAMES}

    def parse(self, row: Row, labelled: bool) -> Record:
        return Record(row.where, (text_field(row, "text"),))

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
