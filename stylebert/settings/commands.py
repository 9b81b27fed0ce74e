"""The settings of the commands that train nothing."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from stylebert.settings.base import (
    Count,
    Data,
    Length,
    Name,
    Names,
    Seed,
    Settings,
    SeveralData,
    Share,
    setting,
    split_commas,
)
from stylebert.settings.shared import (
    WORKERS_HELP,
    ColumnSettings,
    DeviceSettings,
    DocumentSettings,
    LexiconSettings,
    MaskingSettings,
    Workers,
)


class CorpusSettings(LexiconSettings, DocumentSettings):
    HEADING = "hardware"
    corpus: SeveralData = setting(..., "files, folders, a prepared folder or a hub data set")
    out: Name = setting(..., "the output folder")
    workers: Workers = setting(None, WORKERS_HELP)

    def preparing(self, sources: list[Any], out: Path, model: str | None) -> "PrepareSettings":
        """How other sources are prepared with these reading options."""
        shared = self.model_dump(include=CorpusSettings.model_fields.keys() - {"corpus", "out"})
        return PrepareSettings.model_construct(corpus=sources, out=str(out), model=model, **shared)


class PrepareSettings(CorpusSettings):
    HEADING = "options"
    model: Name | None = setting(None, "use this model's vocabulary (default: build one from the corpus)")


class PreviewSettings(Settings):
    HEADING = "options"
    data: Data = setting(..., "the file, folder or hub data set")
    as_json: bool = Field(False, alias="json", description="print a JSON line for every row, as into a pipe")


class CorpusPreviewSettings(PreviewSettings, DocumentSettings):
    pass


class ModelSettings(DeviceSettings):
    HEADING = "options"
    model: Name = setting(..., "a model folder")


class EvaluateSettings(ModelSettings, ColumnSettings):
    HEADING = "options"
    data: Data = setting(..., "labelled data, or raw text for a pretrained model")
    report: Name | None = setting(None, "a new folder for the per-label report, the confusion plot and the errors")
    typos: Share = setting(0.0, "also score the data with this share of its characters mistyped")
    typo_kinds: Annotated[list[Literal["sound", "shape"]], BeforeValidator(split_commas)] = setting(
        ["sound", "shape"], "the typos to score, each by itself"
    )
    seed: Seed = setting(0, "fixes the typos")
    max_length: Length = setting(128, "the example length, for a pretrained model")
    without: Names | None = setting(None, "knock these channels out of the model, like pinyin,wubi")
    by_channel: bool = setting(
        False, "also report what each channel is worth, overall and on rare, unknown and polyphonic characters"
    )


class PredictorSettings(ModelSettings):
    top_k: Count | None = setting(None, "list this many labels (default: all), or candidates for a [MASK] (default: 5)")
    vectors: bool = setting(False, "give each text's mean hidden state instead")


class PredictSettings(PredictorSettings, ColumnSettings):
    HEADING = "options"
    data: Name | None = setting(None, "a file of inputs, in place of TEXT; - is standard input")
    out: Name | None = setting(None, "write a new .csv, .tsv, .xlsx, .jsonl or .parquet file, or .npy for vectors")


class ExportSettings(Settings):
    model: Name = setting(..., "a model folder")
    out: Name = setting(..., "a new folder")
    format: Literal["onnx", "transformers", "bert"] = setting(
        "onnx", "transformers is the model alone, to publish; bert is a char-only model as a plain BERT"
    )
    int8: bool = setting(False, "quantise the encoder's matrices, for onnx")


class AblateSettings(Settings):
    out: Name = setting(..., "the study's folder; the same command again resumes it")
    dry_run: bool = setting(False, "check the study and estimate its time")
    jobs: Count | None = setting(None, "how many runs at once; small models can share a GPU (default: one a GPU)")


class InspectSettings(MaskingSettings, LexiconSettings):
    HEADING = "options"
    data: Name | None = setting(None, "a file with a text on each line or row, in place of TEXT")
    model: Name | None = setting(None, "use this model's vocabulary and lexicon (default: build them from the text)")
    mask: bool = setting(False, "also show what pretraining would show the model")
    seed: Seed = setting(0, "fixes the masks")
    neighbours: Count | None = setting(
        None, "with --model, each channel's share of a character's embedding, and this many nearest characters in it"
    )
    as_json: bool = Field(False, alias="json", description="print a JSON line for each text")


class DemoSettings(Settings):
    size: Literal["tiny"] | None = setting(None, "train a tiny model from nothing, with no download")
    out: Name = setting("runs/demo", "the output folder")
