"""The settings of fine-tuning."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from stylebert.settings.base import Count, Data, Name, Seed, Share, setting, split_commas
from stylebert.settings.shared import ColumnSettings
from stylebert.settings.training import TrainSettings


class FinetuneSettings(TrainSettings, ColumnSettings):
    """What every task takes. `finetuning.defaults` chooses those in `FITTED` that the user leaves open."""

    HEADING = "fine-tuning"
    FITTED: ClassVar[tuple[str, ...]] = (
        *("epochs", "batch_size", "optimizer", "learning_rate", "muon_learning_rate", "embedding_learning_rate"),
        *("patience", "max_length", "pooling", "max_answer_length", "speller", "hide", "weight_decay"),
        *("adversarial", "muon_momentum", "muon_iterations"),
    )

    model: Name = setting(..., "a StyleBERT folder or any BERT checkpoint")
    train: Data = setting(..., "the labelled file or hub data set")
    dev: Data | None = setting(None, "picks the best epoch (default: split off --dev-share of --train)")
    dev_share: Share = setting(0.1, "of --train, when there is no --dev; 0 trains on all and keeps the last epoch")
    metric: str | None = setting(None, "the dev score that picks the best epoch, such as macro_f1 (default: by task)")
    seeds: Annotated[list[Seed], BeforeValidator(split_commas)] | None = setting(
        None, "train once for each of these, like 0,1,2, and report the mean and spread"
    )
    accurate: bool = setting(False, "train adversarially and for more epochs, in up to three times as long")
    adversarial: Annotated[float, Field(ge=0)] = setting(
        0.0, "also train on each row with its token vectors pushed the worst way, by this share of one vector's length"
    )
    patience: Count = setting(3, "stop after this many epochs without a better dev score")
    typos: Share = setting(0.0, "the share of training characters swapped for sound-alikes, drawn afresh each epoch")
    hide: Share = setting(0.0, "the share of training tokens shown as [MASK], so that rows are not memorised")
    speller: bool | None = setting(None, "keep the model's speller, if it has one")

    @classmethod
    def shown_default(cls, name: str) -> str | None:
        return "by the model and the data" if name in cls.FITTED else super().shown_default(name)
