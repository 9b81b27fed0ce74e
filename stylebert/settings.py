"""Every setting, defined once for YAML, the command line and Python."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from stylebert.errors import InputError
from stylebert.files import read_lines

SIZES = {"tiny": (2, 128), "mini": (4, 256), "base": (12, 768), "large": (24, 1024)}  # layers, width
REPLACEMENTS = ("mask", "random", "keep", "similar", "sound", "shape")
# These change how a run executes or reports, not what it learns, so they may differ on resume.
OPERATIONAL = frozenset(
    {"out", "micro_batch_size", "device", "compile", "activation_checkpointing", "workers", "peak_tflops"}
    | {"save_every", "keep_checkpoints", "log_every", "eval_every"}
)


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.replace("，", ",").split(",")] if isinstance(value, str) else value


def _split_pairs(value: Any) -> Any:
    if isinstance(value, str) and "=" in value:
        return {key.strip(): item.strip() for key, _, item in (pair.partition("=") for pair in _split_commas(value))}
    return value


Name = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
Paths = Annotated[list[Name], BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)]
Names = Annotated[list[str], BeforeValidator(_split_commas)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


def setting(default: Any, description: str) -> Any:
    return Field(default, description=description)


def read_yaml(path: str | Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file of settings. `extends: other.yaml` starts from another file, named relative to this one."""
    try:
        content = yaml.safe_load("".join(line for _, line in read_lines(Path(path)))) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise InputError(f"{where}: not valid YAML ({getattr(error, 'problem', error)}).") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: write one setting on each line, like `steps: 1000`.")
    content = {str(key).lower().replace("-", "_"): value for key, value in content.items()}
    if "extends" not in content:
        return content
    if (own := Path(path).resolve()) in extended_by:
        raise InputError(f"{path}: it extends itself. Remove one `extends`.")
    return read_yaml(Path(path).parent / str(content.pop("extends")), (*extended_by, own)) | content


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    @classmethod
    def resolve(cls, config: str | Path | None = None, /, **overrides: Any) -> Self:
        """The defaults, then a YAML file, then `overrides`."""
        from_file = read_yaml(config) if config else {}
        try:
            return cls.model_validate(from_file | overrides)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0]) if fault["loc"] else ""
            where = f"{config}: " if name in from_file and name not in overrides else ""
            raise InputError(where + cls._explain(name, fault)) from None

    @classmethod
    def _explain(cls, name: str, fault: Mapping[str, Any]) -> str:
        if fault["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, cls.model_fields, n=1)
            return f"unknown setting {name!r}. " + (f"Did you mean {close[0]!r}?" if close else "See --help.")
        if fault["type"] == "missing":
            return f"--{name.replace('_', '-')} is required."
        message = fault["msg"].removeprefix("Value error, ")
        return f"{name} is {fault['input']!r}: {message}." if name else message

    @classmethod
    def shown_default(cls, name: str) -> str:
        default = cls.model_fields[name].default
        return ",".join(default) if isinstance(default, list) else str(default)

    def _default(self, **values: Any) -> None:
        for name, value in values.items():
            if getattr(self, name) is None:
                setattr(self, name, value)


class LexiconSettings(Settings):
    words: Name | None = setting(None, "extra words, in jieba's dictionary format")
    readings: Name | None = setting(None, "readings that override the lexicon's, as lines like `银行 yin2 hang2`")


class CorpusSettings(LexiconSettings):
    corpus: Paths = setting(..., "files, folders, a prepared folder or a hub data set")
    out: Name = setting(..., "the output folder")
    text_field: str | None = setting(None, "the field or column that holds the text (default: text, content, ...)")
    documents: Literal["auto", "line", "paragraph", "file"] = setting("auto", "what a document is in plain text")
    workers: Annotated[int, Field(ge=0)] | None = setting(None, "processes for data work (default: automatic)")

    def preparing(self, sources: list[str], out: Path, model: str | None) -> "PrepareSettings":
        """How other sources are prepared with these reading options."""
        shared = self.model_dump(include=CorpusSettings.model_fields.keys() - {"corpus", "out"})
        return PrepareSettings(corpus=sources, out=str(out), model=model, **shared)


class PrepareSettings(CorpusSettings):
    model: Name | None = setting(None, "use this model's vocabulary (default: build one from the corpus)")


class DeviceSettings(Settings):
    device: Literal["auto", "cpu"] = setting("auto", "auto uses a GPU if there is one")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting("auto", "auto uses bf16 where the hardware has it")


class TrainSettings(LexiconSettings, DeviceSettings):
    out: Name = setting(..., "the run's folder; the same command again resumes it")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = setting(0, "fixes initial weights, data order, masks and dropout")
    steps: Count | None = setting(None, "stop after this many optimiser steps")
    epochs: Count | None = setting(None, "stop after this many passes over the data")
    minutes: Positive | None = setting(None, "stop after this much training time; the schedule follows the clock")
    batch_size: Count = setting(32, "examples in one step, over all processes")
    micro_batch_size: Count | None = setting(None, "most examples that a device takes at once; the rest accumulate")
    max_length: Annotated[int, Field(ge=8, le=8192)] = setting(128, "most tokens in an example")

    channels: Names | None = setting(None, "of char,pinyin,wubi,chaizi,font (default: the model's, or the first four)")
    sub_encoder: Annotated[str | dict[str, str], BeforeValidator(_split_pairs)] | None = setting(
        None, "for new channels: textcnn (default), rnn, or one each, like pinyin=rnn,wubi=textcnn"
    )
    fonts: Paths | None = setting(None, "font files for the font channel")
    dropout: Share | None = setting(None, "on hidden states (default: the checkpoint's; 0 for a new model)")
    attention_dropout: Share | None = setting(None, "on attention weights (default: as --dropout)")

    optimizer: Literal["adamw", "muon"] = setting("adamw", "muon trains the encoder's matrices, and AdamW the rest")
    learning_rate: Positive = setting(3e-5, "AdamW's peak rate")
    muon_learning_rate: Positive = setting(0.01, "Muon's peak rate")
    embedding_learning_rate: Positive | None = setting(None, "the embedding tables' peak rate (default: AdamW's)")
    channel_learning_rate: Positive | None = setting(None, "the feature channels' peak rate (default: AdamW's)")
    weight_decay: Annotated[float, Field(ge=0)] = setting(0.01, "on matrices, not on biases and norms")
    adam_beta2: Share = setting(0.999, "AdamW's second-moment decay")
    schedule: Literal["linear", "cosine", "trapezoid", "constant"] = setting("linear", "the rate after warm-up")
    warmup: Share = setting(0.1, "the share of the run in which the rate rises")
    clip: Annotated[float, Field(ge=0)] = setting(1.0, "the largest gradient norm; 0 turns clipping off")

    compile: bool | None = setting(None, "use torch.compile (default: for pretraining on a GPU)")
    activation_checkpointing: bool = setting(False, "recompute activations to save memory")
    workers: Annotated[int, Field(ge=0)] | None = setting(None, "processes for data work (default: automatic)")
    save_every: Count = setting(1000, "steps between checkpoints")
    keep_checkpoints: Annotated[int, Field(ge=2)] = setting(3, "how many checkpoints to keep")
    log_every: Count = setting(20, "steps between TensorBoard records")
    peak_tflops: Positive | None = setting(None, "one device's peak, for FLOP utilisation (default: known GPUs)")

    def _default_unset(self, **values: Any) -> None:
        for name, value in values.items():
            if name not in self.model_fields_set:
                setattr(self, name, value)


class MaskingSettings(Settings):
    masking: Literal["char", "wwm", "macbert"] = setting("wwm", "what is hidden together")
    mask_rate: Annotated[float, Field(gt=0, lt=1)] = setting(0.15, "the share of tokens to predict")
    replace: Annotated[dict[str, Annotated[float, Field(ge=0)]], BeforeValidator(_split_pairs)] | None = setting(
        None, f"shares of {', '.join(REPLACEMENTS)}, like mask=0.8,random=0.1,keep=0.1 (default: by --masking)"
    )
    similar_words: Name | None = setting(None, "synonym groups or a word2vec file (default: learn from the corpus)")

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        self._default(replace={"similar" if self.masking == "macbert" else "mask": 0.8, "random": 0.1, "keep": 0.1})
        assert self.replace is not None
        if self.replace.keys() - set(REPLACEMENTS) or abs(sum(self.replace.values()) - 1) > 1e-6:
            raise ValueError(f"replace needs shares of {', '.join(REPLACEMENTS)} that add up to 1.")
        return self

    @property
    def uses_similar_words(self) -> bool:
        return bool(self.replace and self.replace.get("similar"))


class PretrainSettings(MaskingSettings, TrainSettings, CorpusSettings):
    """Some defaults depend on whether the run starts from a checkpoint or a new model, and on its size."""

    BY_START: ClassVar[dict[str, dict[str, Any]]] = {
        "init": {"learning_rate": 5e-5, "channel_learning_rate": 1e-3},
        "new": {"masking": "char", "mask_rate": 0.3, "optimizer": "muon", "schedule": "trapezoid", "warmup": 0.05},
        "tiny": {"batch_size": 16, "learning_rate": 5e-4, "embedding_learning_rate": 6e-3, "muon_learning_rate": 0.02},
        "mini": {"batch_size": 16, "learning_rate": 5e-4, "embedding_learning_rate": 5e-3},
        "base": {"batch_size": 64, "learning_rate": 2e-4, "embedding_learning_rate": 2e-3, "muon_learning_rate": 5e-3},
        "large": {"batch_size": 64, "learning_rate": 1e-4, "embedding_learning_rate": 1e-3, "muon_learning_rate": 3e-3},
    }

    init: Name | None = setting(None, "continue from this BERT or StyleBERT model")
    size: Literal["tiny", "mini", "base", "large"] | None = setting(None, "the size of a new model (default: mini)")
    vocabulary: Name | None = setting(None, "a new model takes this model's vocabulary (default: from the corpus)")
    positions: Literal["absolute", "rotary"] | None = setting(None, "of a new model (default: rotary)")
    feature_logits: bool | None = setting(None, "tokens' output embeddings include their features")
    pair_task: Literal["none", "nsp", "sop"] = setting("none", "next-sentence or sentence-order prediction")
    speller: bool | None = setting(
        None,
        "read each character as a mix of those that it may be a typo for, by the corpus's counts (default: as --init)",
    )
    denoise_layers: Count | None = setting(
        None, "predict no tokens: this many layers learn to give --init's states for the text before replacement"
    )
    dev: Paths | None = setting(None, "held-out text (default: the last 1% of the corpus, up to 250,000 tokens)")
    eval_every: Count = setting(1000, "steps between held-out evaluations")

    @classmethod
    def shown_default(cls, name: str) -> str:
        varying = [f"{start} {values[name]}" for start, values in cls.BY_START.items() if name in values]
        return "; ".join([*varying, "else " * bool(varying) + super().shown_default(name)])

    @model_validator(mode="after")
    def _fill_defaults(self) -> Self:
        if self.denoise_layers and (not self.init or self.pair_task != "none"):
            raise ValueError("--denoise-layers needs a model to learn from (--init), and no --pair-task.")
        if self.init:
            if clash := [name for name in ("size", "vocabulary") if getattr(self, name)]:
                raise ValueError(f"--init and --{clash[0]} exclude each other: the checkpoint decides that.")
            self._default_unset(**self.BY_START["init"])
        else:
            self._default(size="mini", positions="rotary", dropout=0.0)
            self._default_unset(**self.BY_START["new"] | self.BY_START[str(self.size)])
        if not (self.steps or self.epochs or self.minutes):
            self.steps, self.epochs = (3400, 40) if self.size in ("tiny", "mini") else (None, 3)
        return self


class ColumnSettings(Settings):
    columns: Names | None = setting(
        None, "the file's columns in order (text,label; _ skips one), or text=NAME,label=NAME"
    )


class FinetuneSettings(TrainSettings, ColumnSettings):
    """The fields that a subclass adds are stored with the model, because they say how to read its inputs."""

    model: Name = setting(..., "a StyleBERT folder or any BERT checkpoint")
    train: Name = setting(..., "the labelled file or hub data set")
    dev: Name | None = setting(None, "picks the best epoch (default: split off --dev-share of --train)")
    dev_share: Share = setting(0.1, "of --train, when there is no --dev; 0 trains on all and keeps the last epoch")
    patience: Count = setting(3, "stop after this many epochs without a better dev score")
    max_length: Annotated[int, Field(ge=8, le=8192)] = setting(
        512, "most tokens in an example, within the model's limit"
    )
    typos: Share = setting(0.0, "the share of training characters swapped for sound-alikes, drawn afresh each epoch")

    @model_validator(mode="after")
    def _fill_budget(self) -> Self:
        if getattr(self, "freeze_encoder", False):
            self._default_unset(learning_rate=3e-3, pooling="mean", patience=10)
        if not (self.steps or self.epochs or self.minutes):
            self.epochs = 40 if getattr(self, "freeze_encoder", False) else 3
        return self


class ClassifySettings(FinetuneSettings):
    multi_label: bool | None = setting(None, "a row has a list of labels, or labels joined by , ; | (default: detect)")
    skip_labels: Names | None = setting(None, "labels that mean `not labelled` (default: - among NLI labels)")
    pooling: Literal["pooler", "cls", "mean", "max"] = setting("pooler", "mean if the encoder is frozen")
    layer: int = setting(-1, "the layer that is pooled: 0 is the embedding and -1 the last")
    head: Literal["linear", "mlp"] = setting("linear", "one layer or two")
    freeze_encoder: bool = setting(False, "train only the head, on features computed once")


class RelationSettings(FinetuneSettings):
    entities: Literal["markers", "segments"] = setting("markers", "how the model is shown the two entities")
    no_relation: str | None = setting(None, "the label that F1 leaves out (default: NA, unknown, other, ...)")


class NspSettings(FinetuneSettings):
    pairs: Literal["sentences", "window"] = setting("sentences", "how pairs are cut from raw text")
    window: Annotated[int, Field(ge=2)] = setting(44, "with --pairs window, the characters that are split in half")
    text_field: str | None = setting(None, "the field that holds raw text")


class NerSettings(FinetuneSettings):
    overlap: Annotated[int, Field(ge=0)] = setting(128, "tokens shared by two windows of a long text, at most half")


class QaSettings(NerSettings):
    max_answer_length: Count = setting(64, "in tokens")


FINETUNE_SETTINGS: dict[str, type[FinetuneSettings]] = {
    "classify": ClassifySettings,
    "relation": RelationSettings,
    "nsp": NspSettings,
    "ner": NerSettings,
    "qa": QaSettings,
}


class ModelSettings(DeviceSettings):
    model: Name = setting(..., "a model folder")


class EvaluateSettings(ModelSettings, ColumnSettings):
    data: Name = setting(..., "labelled data, or raw text for a pretrained model")
    report: Name | None = setting(None, "a new folder for the per-label report, the confusion plot and the errors")
    typos: Share = setting(0.0, "also score the data with this share of its characters mistyped")
    typo_kinds: Annotated[list[Literal["sound", "shape"]], BeforeValidator(_split_commas)] = setting(
        ["sound", "shape"], "the typos to score, each by itself"
    )
    seed: Annotated[int, Field(ge=0, lt=2**32)] = setting(0, "fixes the typos")
    max_length: Annotated[int, Field(ge=8, le=8192)] = setting(128, "the example length, for a pretrained model")


class PredictorSettings(ModelSettings):
    top_k: Count = setting(5, "candidates for each [MASK], for a pretrained model")
    vectors: bool = setting(False, "give each text's mean hidden state instead")


class PredictSettings(PredictorSettings, ColumnSettings):
    data: Name | None = setting(None, "a file of inputs, in place of TEXT")


class ExportSettings(Settings):
    model: Name = setting(..., "a model folder")
    out: Name = setting(..., "a new folder for the ONNX model and its tokenizer")
    int8: bool = setting(False, "quantise the encoder's matrices")


class AblateSettings(Settings):
    out: Name = setting(..., "the study's folder; the same command again resumes it")
    dry_run: bool = setting(False, "check the study and estimate its time")


class InspectSettings(MaskingSettings, LexiconSettings):
    data: Name | None = setting(None, "a file with a text on each line or row, in place of TEXT")
    model: Name | None = setting(None, "use this model's vocabulary and lexicon (default: build them from the text)")
    mask: bool = setting(False, "also show what pretraining would show the model")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = setting(0, "fixes the masks")
    as_json: bool = Field(False, alias="json", description="print a JSON line for each text")


class DemoSettings(Settings):
    size: Literal["tiny"] | None = setting(None, "train a tiny model from nothing, with no download")
    out: Name = setting("runs/demo", "the output folder")
