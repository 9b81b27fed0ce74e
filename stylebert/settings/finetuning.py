"""The settings of fine-tuning."""

from typing import ClassVar

from stylebert.settings.base import Count, Data, Name, Share, setting
from stylebert.settings.shared import ColumnSettings
from stylebert.settings.training import TrainSettings


class FinetuneSettings(TrainSettings, ColumnSettings):
    """What every task takes. `finetuning.defaults` chooses those in `FITTED` that the user leaves open."""

    HEADING = "fine-tuning"
    FITTED: ClassVar[tuple[str, ...]] = (
        *("epochs", "batch_size", "optimizer", "learning_rate", "muon_learning_rate", "embedding_learning_rate"),
        *("patience", "max_length", "pooling", "max_answer_length", "speller", "hide", "weight_decay"),
    )

    model: Name = setting(..., "a StyleBERT folder or any BERT checkpoint")
    train: Data = setting(..., "the labelled file or hub data set")
    dev: Data | None = setting(None, "picks the best epoch (default: split off --dev-share of --train)")
    dev_share: Share = setting(0.1, "of --train, when there is no --dev; 0 trains on all and keeps the last epoch")
    patience: Count = setting(3, "stop after this many epochs without a better dev score")
    typos: Share = setting(0.0, "the share of training characters swapped for sound-alikes, drawn afresh each epoch")
    hide: Share = setting(0.0, "the share of training tokens shown as [MASK], so that rows are not memorised")
    speller: bool | None = setting(None, "keep the model's speller, if it has one")

    @classmethod
    def shown_default(cls, name: str) -> str | None:
        return "by the model and the data" if name in cls.FITTED else super().shown_default(name)
