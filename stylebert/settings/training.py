"""The settings of every training run, and of pretraining."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stylebert.console import log
from stylebert.errors import InputError
from stylebert.files import read_stored_json
from stylebert.folders import RUN_FILE, is_run
from stylebert.settings.base import (
    Count,
    Length,
    Name,
    Names,
    Paths,
    Positive,
    Seed,
    Settings,
    SeveralData,
    Share,
    setting,
    split_commas,
    split_pairs,
)
from stylebert.settings.commands import CorpusSettings
from stylebert.settings.rates import SIZES, TUNED_TOKENS, TUNED_WIDTH, rates_for
from stylebert.settings.shared import (
    WORKERS_HELP,
    DeviceSettings,
    LexiconSettings,
    MaskingSettings,
    Workers,
)

BUDGETS = ("steps", "epochs", "minutes")
RATES = tuple(f"{part}learning_rate" for part in ("", "muon_", "embedding_", "channel_", "pair_"))
NEW_CHANNELS = ("char", "pinyin", "wubi", "chaizi", "bigrams")
_RATES_IN_FORMAT_1 = {
    "tiny": (5e-4, 0.02, 6e-3),
    "mini": (5e-4, 0.01, 5e-3),
    "base": (2e-4, 5e-3, 2e-3),
    "large": (1e-4, 3e-3, 1e-3),
}
# Format 1 had no such settings, and behaved like this.
FIXED_IN_FORMAT_1 = {"muon_momentum": 0.95, "muon_iterations": 5, "attention_start": "local"}


def defaults_in_format_1(size: str | None) -> dict[str, Any]:
    """Those of a new model that have changed since."""
    rates = _RATES_IN_FORMAT_1.get(str(size))
    return dict(zip(RATES, rates)) | FIXED_IN_FORMAT_1 | {"channels": None, "weight_decay": 0.01} if rates else {}


class _Budget(Settings):
    HEADING = "length of the run"
    steps: Count | None = setting(None, "stop after this many optimiser steps")
    epochs: Count | None = setting(None, "stop after this many passes over the data")
    minutes: Positive | None = setting(None, "stop after this much training time; the schedule follows the clock")
    batch_size: Count = setting(32, "examples in one step, over all processes")
    max_length: Length = setting(128, "most tokens in an example")
    seed: Seed = setting(0, "fixes initial weights, data order, masks and dropout")

    @property
    def has_budget(self) -> bool:
        return bool(self.steps or self.epochs or self.minutes)


class _Model(Settings):
    HEADING = "the model"
    channels: Names | None = setting(
        None, "of char,pinyin,wubi,chaizi,bigrams,syllables,font (default: the model's; 4 for a BERT, 5 for a new one)"
    )
    sub_encoder: Annotated[str | dict[str, str], BeforeValidator(split_pairs)] | None = setting(
        None, "for new channels: textcnn (default), rnn, or one each, like pinyin=rnn,wubi=textcnn"
    )
    fonts: Paths | None = setting(None, "font files for the font channel")
    dropout: Share | None = setting(None, "on hidden states (default: the starting model's; 0 for a new model)")
    attention_dropout: Share | None = setting(None, "on attention weights (default: as --dropout)")


class _Optimizer(Settings):
    HEADING = "the optimiser"
    optimizer: str = setting("adamw", "adamw, or muon for the encoder's matrices beside AdamW for the rest")
    learning_rate: Positive = setting(3e-5, "AdamW's peak rate")
    muon_learning_rate: Positive = setting(0.01, "Muon's peak rate")
    muon_momentum: Share = setting(0.95, "the share of its running mean of gradients that Muon keeps in a step")
    muon_iterations: Annotated[int, Field(ge=1, le=5)] = setting(5, "of Muon's orthogonalisation; fewer are quicker")
    embedding_learning_rate: Positive | None = setting(None, "the peak rate of the token and symbol tables")
    channel_learning_rate: Positive | None = setting(None, "the peak rate of the feature channels' other weights")
    pair_learning_rate: Positive = setting(0.1, "the peak rate of the bigram and syllable tables, which Adagrad trains")
    layer_decay: Annotated[float, Field(gt=0, le=1)] = setting(1.0, "each layer's rate as a share of the next one's")
    average: Share = setting(0.0, "keep the weights' running average, over about this share of the run; 0 is off")
    weight_decay: Annotated[float, Field(ge=0)] = setting(0.01, "on matrices, not on biases and norms")
    adam_beta2: Share = setting(0.999, "AdamW's second-moment decay")
    schedule: Literal["linear", "cosine", "trapezoid", "constant"] = setting("linear", "the rate after warm-up")
    warmup: Share = setting(0.1, "the share of the run in which the rate rises")
    clip: Annotated[float, Field(ge=0)] = setting(1.0, "the largest gradient norm; 0 turns clipping off")


class _Hardware(DeviceSettings):
    micro_batch_size: Count | None = setting(None, "most examples that a device takes at once; the rest accumulate")
    compile: bool | None = setting(
        None, "use torch.compile (default: to pretrain large batches on a GPU); --no-compile also turns off CUDA graphs"
    )
    activation_checkpointing: bool = setting(False, "recompute activations to save memory")
    workers: Workers = setting(None, WORKERS_HELP)
    peak_tflops: Positive | None = setting(None, "one device's peak, for FLOP utilisation (default: known GPUs)")


class TrainSettings(_Hardware, _Optimizer, _Model, _Budget, LexiconSettings):
    HEADING = "saving and logging"
    out: Name = setting(..., "the run's folder; the same command again resumes it")
    save_every: Count = setting(1000, "steps between checkpoints")
    keep_checkpoints: Annotated[int, Field(ge=2)] = setting(3, "how many checkpoints to keep")
    keep_every: Count | None = setting(None, "also keep the model of every such step for good, in kept/")
    log_every: Count = setting(20, "steps between TensorBoard records")

    @classmethod
    def shown_default(cls, name: str) -> str | None:
        unset = {"embedding_learning_rate": "as --learning-rate", "channel_learning_rate": "as --learning-rate"}
        return unset.get(name) or super().shown_default(name)


class PretrainSettings(MaskingSettings, TrainSettings, CorpusSettings):
    """Some defaults depend on whether the run starts from a checkpoint or a new model, and on its size."""

    HEADING = "pretraining"
    BY_START: ClassVar[dict[str, dict[str, Any]]] = {
        "init": {"learning_rate": 5e-5, "channel_learning_rate": 1e-3},
        "new": {"masking": "char", "mask_rate": 0.3, "optimizer": "muon", "schedule": "trapezoid", "warmup": 0.05}
        | {"weight_decay": 0.05, "muon_momentum": 0.9, "muon_iterations": 4},
    }
    INHERITED: ClassVar[tuple[str, ...]] = (
        *("optimizer", *RATES, "layer_decay", "average", "weight_decay", "adam_beta2", "schedule", "warmup", "clip"),
        *("masking", "mask_rate", "replace", "pair_task", "batch_size", "max_length"),
        *("muon_momentum", "muon_iterations"),
    )

    mix: Annotated[list[Positive], BeforeValidator(split_commas)] | None = setting(
        None, "a weight for each --corpus, like 3,1: its share of the examples (default: by size)"
    )
    init: Name | None = setting(None, "start from this BERT or StyleBERT model; from a run of ours, with its recipe")
    size: Literal["tiny", "mini", "small", "base", "large"] | None = setting(None, "of a new model (default: mini)")
    vocabulary: Name | None = setting(None, "a new model takes this model's vocabulary (default: from the corpus)")
    positions: Literal["absolute", "rotary"] | None = setting(None, "of a new model (default: rotary)")
    attention_start: Literal["matching", "local"] = setting(
        "matching", "a new rotary model's first weights: all heads look nearby, or some match tokens and layers copy"
    )
    objective: str = setting("mlm", "what is learnt: mlm fills in masked text; none trains nothing, for --speller")
    feature_logits: bool | None = setting(None, "tokens' output embeddings include their features")
    pair_task: Literal["none", "nsp", "sop"] = setting("none", "next-sentence or sentence-order prediction")
    speller: bool | None = setting(
        None,
        "read each character as a mix of those that it may be a typo for, by the corpus's counts (default: as --init)",
    )
    dev: SeveralData | None = setting(None, "held-out text (default: the last 1% of the corpus, up to 250,000 tokens)")
    eval_every: Count | None = setting(None, "steps between held-out scores (default: 1000, or less on a small corpus)")

    change_rates: bool = setting(False, "resume with other learning rates than the run had so far")

    @classmethod
    def shown_default(cls, name: str) -> str | None:
        starts = {"init": "with --init", "new": "for a new model"}
        varying = [f"{values[name]} {starts[start]}" for start, values in cls.BY_START.items() if name in values]
        if rate := rates_for(TUNED_WIDTH, TUNED_TOKENS).get(name):
            varying.append(f"{rate} for mini, and by width and batch for other new models")
        varying += ["16 for a new model, 64 from base up"] * (name == "batch_size")
        usual = super().shown_default(name)
        return "; ".join([*varying, *[f"else {usual}"] * (len(varying) < len(starts))]) if varying else usual

    @classmethod
    def _defaults_in_format_1(cls, recipe: dict[str, Any]) -> dict[str, Any]:
        """Those that equal what the recipe's start and masking give."""
        if not {"out", "keep_checkpoints", "denoise_layers"} <= recipe.keys():
            return {}
        causes = {name: recipe.get(name) for name in ("corpus", "out", "init", "size", "masking")}
        try:
            plain = cls.resolve(**causes).model_dump(mode="json")
        except InputError:  # the caller meets the same fault, and names the file
            return {}
        plain |= defaults_in_format_1(plain["size"])
        return {name: value for name, value in plain.items() if name not in causes}

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, values: dict[str, Any]) -> dict[str, Any]:
        """All its saved recipes name an objective whose settings would harm a model if used for masked text."""
        values = (FIXED_IN_FORMAT_1 if "denoise_layers" in values else {}) | values
        if "denoise_layers" in values and values.get("init"):
            del values["attention_start"]
        if values.pop("denoise_layers", None):
            log.warning("Denoising has been removed, so this run trains nothing. See CHANGELOG.md.")
            values["objective"] = "none"
        return values

    @model_validator(mode="after")
    def _fill_defaults(self) -> Self:
        if self.mix and len(self.mix) != len(self.corpus):
            raise ValueError(f"--mix has {len(self.mix)} weights for {len(self.corpus)} corpora. Give one for each.")
        if self.init:
            if clash := [name for name in ("size", "vocabulary") if getattr(self, name)]:
                raise ValueError(f"--init and --{clash[0]} exclude each other: the checkpoint decides that.")
            self._inherit(_recipe_of(Path(self.init)))
            self.default_to(**self.BY_START["init"])
        elif self.objective == "none":
            raise ValueError("--objective none trains nothing, so it needs a model to start from (--init).")
        else:
            self.fill_none(size="mini", positions="rotary", dropout=0.0)
            self.default_to(channels=list(NEW_CHANNELS), **self.BY_START["new"])
            self.default_to(batch_size=64 if self.size in ("base", "large") else 16)
            self.default_to(**rates_for(SIZES[str(self.size)][1], self.batch_size * self.max_length))
        if not self.has_budget:
            self.fill_none(**{"steps": 3400, "epochs": 40} if self.size in ("tiny", "mini") else {"epochs": 3})
        return self

    def _inherit(self, recipe: dict[str, Any]) -> None:
        """Takes up the recipe of the run that `init` came from, where no given setting speaks against it."""
        given, kept = self.given(), {name: recipe[name] for name in self.INHERITED if name in recipe}
        if "masking" in given:
            kept.pop("replace", None)
        if "optimizer" in given and self.optimizer != kept.get("optimizer"):
            kept = {name: value for name, value in kept.items() if name not in RATES}
        if "learning_rate" in given & kept.keys():  # whoever lowers that one means the whole model to move less
            ratio = self.learning_rate / kept["learning_rate"]
            kept |= {name: kept[name] * ratio for name in RATES if kept.get(name)}
        self.keep(**kept)


def _recipe_of(model: Path) -> dict[str, Any]:
    """Of the pretraining run whose folder this is, or whose checkpoint or kept model. Empty if there is none."""
    run = model.resolve().parents[1] if model.resolve().parent.name in ("checkpoints", "kept") else model
    recipe = read_stored_json(run / RUN_FILE)["recipe"] if is_run(run) else {}
    is_trained = recipe.get("task") == "pretrain" and recipe.get("objective") != "none"
    return recipe if is_trained and not recipe.get("denoise_layers") else {}
