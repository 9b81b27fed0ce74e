"""What the tasks that pool a text, or a pair of texts, into one vector have in common."""

from dataclasses import replace
from typing import Any, Literal

from stylebert.readers.columns import LABEL_NAMES, TEXT_NAMES, Schema
from stylebert.readers.rows import Row, Table, UnusableRow, text_field
from stylebert.readers.tables import Source
from stylebert.settings.base import learnt, setting
from stylebert.tasks.base import Record, Task, TaskSettings

SECOND_TEXT_NAMES = "sentence2 text2 sent2 hypothesis question2 query2 sentence_b next 句子2 文本2 下句 后句"


class PooledSettings(TaskSettings):
    MODEL_ONLY = ("pooling", "layer", "head", "freeze_encoder", "class_weights", "threshold")
    pooling: Literal["pooler", "cls", "mean", "max"] = setting("pooler", "how the tokens become one vector")
    layer: int = setting(-1, "the layer that is pooled: 0 is the embedding and -1 the last")
    head: Literal["linear", "mlp"] = setting("linear", "one layer or two")
    freeze_encoder: bool = setting(False, "train only the head, on features computed once")
    paired: bool | None = learnt(None)


class PooledTask(Task):
    settings: PooledSettings
    columns = {"text": TEXT_NAMES, "text_b": SECOND_TEXT_NAMES, "label": LABEL_NAMES}
    head = "StyleBertForSequenceClassification"

    @property
    def inputs(self) -> list[str]:
        return ["text", "text_b"] if self.settings.paired else ["text"]

    def read(self, source: Source, schema: Schema) -> Table:
        if self.settings.paired is False and schema.positions and "text_b" not in schema.positions:  # as in training
            schema = replace(schema, names={name: self.columns[name] for name in ("text", "label")})
        return super().read(source, schema)

    def texts_of(self, row: Row) -> tuple[str, ...]:
        has_second = bool(row.fields.get("text_b"))
        if has_second and self.settings.paired is False:
            raise UnusableRow("it has a text_b, but the model reads single texts; leave it out with --columns text_b=_")
        return tuple(
            text_field(row, column) for column in ("text", "text_b")[: 1 + (self.settings.paired or has_second)]
        )

    def show(self, record: Record) -> dict[str, Any]:
        return dict(zip(("text", "text_b"), record.texts)) | super().show(record)

    def fit_pairing(self, records: list[Record]) -> None:
        self.settings.paired = 2 * sum(len(record.texts) == 2 for record in records) > len(records)

    def conform_pairing(self, records: list[Record]) -> list[Record]:
        """Those that are pairs if the training rows are."""
        for record in records:
            if len(record.texts) != len(self.inputs):
                record.problem = (
                    "text_b is missing" if self.settings.paired else "it has a text_b, and most rows do not"
                )
        return [record for record in records if not record.problem]

    def configure(self, config: Any) -> None:
        super().configure(config)
        settings = self.settings
        config.pooling, config.pooled_layer, config.head = settings.pooling, settings.layer, settings.head

    def adapt(self, model: Any, earlier: dict[str, Any]) -> None:
        model.bert.encoder.layer[model.depth :].requires_grad_(False)
