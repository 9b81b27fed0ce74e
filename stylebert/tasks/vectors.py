"""A vector for each text, which needs no fine-tuning."""

from typing import Any

import numpy as np

from stylebert.tasks.base import Prediction, Record, Task
from stylebert.tasks.windows import Window


class Vectors(Task):
    name = "vectors"
    head = "StyleBertModel"

    def compute(self, model: Any, packed: Any) -> Any:
        from stylebert.modeling.task_heads import mean_by_sequence

        return mean_by_sequence(model.encode(packed), packed.sequences, len(packed.starts))

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        return {"text": record.texts[0], "vector": logits[0]}
