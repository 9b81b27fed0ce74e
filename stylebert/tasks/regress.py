"""Regression: a number for a text or a pair of texts."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from stylebert.readers.columns import LABEL_NAMES
from stylebert.readers.rows import Row, UnusableRow, text_field
from stylebert.settings.base import learnt
from stylebert.tasks.base import Prediction, Recipe, Record, Untrainable, register_task
from stylebert.tasks.pooled import PooledSettings, PooledTask
from stylebert.tasks.windows import Window

LARGEST_SCORE = 1e100  # its square is still a number


class RegressSettings(PooledSettings):
    # The head learns standard scores, so that one rate suits any scale.
    mean: float = learnt(0.0)
    deviation: float = learnt(1.0)


@register_task("regress")
class Regress(PooledTask):
    """Give a text or a pair of texts a score."""

    Settings = RegressSettings
    settings: RegressSettings
    columns = PooledTask.columns | {"label": f"score similarity rating stars 分数 得分 评分 相似度 {LABEL_NAMES}"}
    recipe = Recipe(epochs=3, learning_rate=4e-5)
    metric = "spearman"
    errors = ("loss", "rmse", "mae")

    def parse(self, row: Row, labelled: bool) -> Record:
        texts = self.texts_of(row)
        if not labelled:
            return Record(row.where, texts)
        typed = text_field(row, "label")
        try:
            score = float(unicodedata.normalize("NFKC", typed))
        except ValueError:
            score = math.nan
        if not abs(score) < LARGEST_SCORE:
            raise UnusableRow(f"the score {typed[:30]!r} is not a plain number, like 1200.5")
        return Record(row.where, texts, score)

    def fit(self, records: list[Record]) -> None:
        self.fit_pairing(records)
        scores = np.array([record.label for record in records])
        if not np.ptp(scores):
            raise Untrainable(f"{records[0].where}: every row has the score {scores[0]:g}. Check --columns.")
        self.settings.mean, self.settings.deviation = float(scores.mean()), float(scores.std())

    def conform(self, records: list[Record]) -> None:
        self.conform_pairing(records)

    def configure(self, config: Any) -> None:
        super().configure(config)
        config.id2label, config.label2id, config.problem_type = {0: "score"}, {"score": 0}, "regression"

    def target(self, record: Record, window: Window) -> np.ndarray:
        return np.array([[(record.label - self.settings.mean) / self.settings.deviation]], dtype=np.float32)

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        score = self.settings.mean + self.settings.deviation * float(logits[0][0])
        digits = 6 - math.floor(math.log10(self.settings.deviation))
        return dict(zip(self.inputs, record.texts)) | {"score": round(score, digits)}

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        from scipy.stats import rankdata

        gold, given = np.array([record.label for record in records]), np.array([p["score"] for p in predictions])
        return {
            "spearman": _correlation(rankdata(gold), rankdata(given)),
            "pearson": _correlation(gold, given),
            "rmse": float(np.sqrt(np.mean((gold - given) ** 2))),
            "mae": float(np.abs(gold - given).mean()),
        }

    def error(self, record: Record, prediction: Prediction) -> float:
        return abs(record.label - prediction["score"])


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    """0 if either side never varies."""
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) and np.ptp(other) else 0.0
