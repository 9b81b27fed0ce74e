# Written by `make stub` from the settings. Do not edit.
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from stylebert.correction.corrector import Corrector as _Corrector
from stylebert.errors import InputError as InputError
from stylebert.inference.predictor import Predictor as _Predictor
from stylebert.modeling.config import StyleBertConfig as StyleBertConfig
from stylebert.modeling.correction_head import StyleBertForSpellingCorrection as StyleBertForSpellingCorrection
from stylebert.modeling.model import StyleBertModel as StyleBertModel
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM as StyleBertForMaskedLM
from stylebert.modeling.pretraining_heads import StyleBertForPreTraining as StyleBertForPreTraining
from stylebert.modeling.task_heads import StyleBertForNextSentencePrediction as StyleBertForNextSentencePrediction
from stylebert.modeling.task_heads import StyleBertForQuestionAnswering as StyleBertForQuestionAnswering
from stylebert.modeling.task_heads import StyleBertForRelationExtraction as StyleBertForRelationExtraction
from stylebert.modeling.task_heads import StyleBertForSequenceClassification as StyleBertForSequenceClassification
from stylebert.modeling.task_heads import StyleBertForTokenClassification as StyleBertForTokenClassification
from stylebert.modeling.tokenizer import StyleBertTokenizer as StyleBertTokenizer
from stylebert.modeling.triple_head import StyleBertForTripleExtraction as StyleBertForTripleExtraction
from stylebert.registry import load_plugin as load_plugin

__version__: str
type Data = Any  # a path, a hub data set's name, a DataFrame, a `datasets` table or a list of rows

def prepare(
    config: str | Path | None = None,
    *,
    corpus: Data = ...,
    out: str | Path = ...,
    text_field: str | None = None,
    documents: Literal["auto", "line", "paragraph", "file"] = "auto",
    words: str | Path | None = None,
    readings: str | Path | None = None,
    workers: int | None = None,
    model: str | Path | None = None,
) -> dict[str, Any]:
    """Turns raw text into a prepared corpus, which several runs can share. Returns its size.

    Args:
        config: a YAML file of these options, which the arguments override
        corpus: files, folders, a prepared folder or a hub data set (required, here or in `config`)
        out: the output folder (required, here or in `config`)
        text_field: the field or column that holds raw text (default: text, content, ...)
        documents: what a document is in plain text (default: auto)
        words: extra words, in jieba's dictionary format
        readings: readings that override the lexicon's, as lines like `银行 yin2 hang2`
        workers: processes for data work (default: automatic)
        model: use this model's vocabulary (default: build one from the corpus)
    """

def pretrain(
    config: str | Path | None = None,
    *,
    corpus: Data = ...,
    out: str | Path = ...,
    text_field: str | None = None,
    documents: Literal["auto", "line", "paragraph", "file"] = "auto",
    words: str | Path | None = None,
    readings: str | Path | None = None,
    workers: int | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int = ...,
    max_length: int = 128,
    seed: int = 0,
    channels: str | Sequence[str] | None = None,
    sub_encoder: str | Mapping[str, Any] | None = None,
    fonts: str | Path | Sequence[str | Path] | None = None,
    dropout: float | None = None,
    attention_dropout: float | None = None,
    optimizer: str = ...,
    learning_rate: float = ...,
    muon_learning_rate: float = ...,
    muon_momentum: float = ...,
    muon_iterations: int = ...,
    embedding_learning_rate: float | None = ...,
    channel_learning_rate: float | None = ...,
    pair_learning_rate: float = 0.1,
    layer_decay: float = 1.0,
    average: float = 0.0,
    weight_decay: float = ...,
    adam_beta2: float = 0.999,
    schedule: Literal["linear", "cosine", "trapezoid", "constant"] = ...,
    warmup: float = ...,
    clip: float = 1.0,
    device: Literal["auto", "cpu"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    micro_batch_size: int | None = None,
    compile: bool | None = None,
    activation_checkpointing: bool = False,
    peak_tflops: float | None = None,
    save_every: int = 1000,
    keep_checkpoints: int = 3,
    keep_every: int | None = None,
    log_every: int = 20,
    masking: Literal["char", "wwm", "macbert"] = ...,
    mask_rate: float = ...,
    replace: str | Mapping[str, Any] | None = None,
    similar_words: str | Path | None = None,
    mix: str | Sequence[str] | None = None,
    init: str | Path | None = None,
    size: Literal["tiny", "mini", "small", "base", "large"] | None = None,
    vocabulary: str | Path | None = None,
    positions: Literal["absolute", "rotary"] | None = None,
    attention_start: Literal["matching", "local"] = "matching",
    objective: str = "mlm",
    feature_logits: bool | None = None,
    pair_task: Literal["none", "nsp", "sop"] = "none",
    speller: bool | None = None,
    dev: Data | None = None,
    eval_every: int | None = None,
    change_rates: bool = False,
) -> dict[str, Any]:
    """Pretrains a new model or continues one, or resumes. Returns the held-out scores and the effort.

    Args:
        config: a YAML file of these options, which the arguments override
        corpus: files, folders, a prepared folder or a hub data set (required, here or in `config`)
        out: the run's folder; the same command again resumes it (required, here or in `config`)
        text_field: the field or column that holds raw text (default: text, content, ...)
        documents: what a document is in plain text (default: auto)
        words: extra words, in jieba's dictionary format
        readings: readings that override the lexicon's, as lines like `银行 yin2 hang2`
        workers: processes for data work (default: automatic)
        steps: stop after this many optimiser steps
        epochs: stop after this many passes over the data
        minutes: stop after this much training time; the schedule follows the clock
        batch_size: examples in one step, over all processes (default: 16 for a new model, 64 from base up; else
            32)
        max_length: most tokens in an example (default: 128)
        seed: fixes initial weights, data order, masks and dropout (default: 0)
        channels: of char,pinyin,wubi,chaizi,bigrams,syllables,font (default: the model's; 4 for a BERT, 5 for a
            new one)
        sub_encoder: for new channels: textcnn (default), rnn, or one each, like pinyin=rnn,wubi=textcnn
        fonts: font files for the font channel
        dropout: on hidden states (default: the starting model's; 0 for a new model)
        attention_dropout: on attention weights (default: as --dropout)
        optimizer: adamw, or muon for the encoder's matrices beside AdamW for the rest (default: muon for a new
            model; else adamw)
        learning_rate: AdamW's peak rate (default: 5e-05 with --init; 0.0005 for mini, and by width and batch
            for other new models)
        muon_learning_rate: Muon's peak rate (default: 0.01 for mini, and by width and batch for other new
            models; else 0.01)
        muon_momentum: the share of its running mean of gradients that Muon keeps in a step (default: 0.9 for a
            new model; else 0.95)
        muon_iterations: of Muon's orthogonalisation; fewer are quicker (default: 4 for a new model; else 5)
        embedding_learning_rate: the peak rate of the token and symbol tables (default: 0.005 for mini, and by
            width and batch for other new models; else as --learning-rate)
        channel_learning_rate: the peak rate of the feature channels' other weights (default: 0.001 with --init;
            else as --learning-rate)
        pair_learning_rate: the peak rate of the bigram and syllable tables, which Adagrad trains (default: 0.1)
        layer_decay: each layer's rate as a share of the next one's (default: 1.0)
        average: keep the weights' running average, over about this share of the run; 0 is off (default: 0.0)
        weight_decay: on matrices, not on biases and norms (default: 0.05 for a new model; else 0.01)
        adam_beta2: AdamW's second-moment decay (default: 0.999)
        schedule: the rate after warm-up (default: trapezoid for a new model; else linear)
        warmup: the share of the run in which the rate rises (default: 0.05 for a new model; else 0.1)
        clip: the largest gradient norm; 0 turns clipping off (default: 1.0)
        device: auto uses a GPU if there is one (default: auto)
        precision: auto uses bf16 where the hardware has it (default: auto)
        micro_batch_size: most examples that a device takes at once; the rest accumulate
        compile: use torch.compile (default: to pretrain large batches on a GPU); --no-compile also turns off
            CUDA graphs
        activation_checkpointing: recompute activations to save memory
        peak_tflops: one device's peak, for FLOP utilisation (default: known GPUs)
        save_every: steps between checkpoints (default: 1000)
        keep_checkpoints: how many checkpoints to keep (default: 3)
        keep_every: also keep the model of every such step for good, in kept/
        log_every: steps between TensorBoard records (default: 20)
        masking: what is hidden together: a character, a whole word, or up to four words (default: char for a
            new model; else wwm)
        mask_rate: the share of tokens to predict (default: 0.3 for a new model; else 0.15)
        replace: shares of mask, random, keep, similar, sound, shape, like mask=0.8,random=0.1,keep=0.1
            (default: by --masking)
        similar_words: synonym groups or a word2vec file (default: learn from the corpus)
        mix: a weight for each --corpus, like 3,1: its share of the examples (default: by size)
        init: start from this BERT or StyleBERT model; from a run of ours, with its recipe
        size: of a new model (default: mini)
        vocabulary: a new model takes this model's vocabulary (default: from the corpus)
        positions: of a new model (default: rotary)
        attention_start: a new rotary model's first weights: all heads look nearby, or some match tokens and
            layers copy (default: matching)
        objective: what is learnt: mlm fills in masked text; none trains nothing, for --speller (default: mlm)
        feature_logits: tokens' output embeddings include their features
        pair_task: next-sentence or sentence-order prediction (default: none)
        speller: read each character as a mix of those that it may be a typo for, by the corpus's counts
            (default: as --init)
        dev: held-out text (default: the last 1% of the corpus, up to 250,000 tokens)
        eval_every: steps between held-out scores (default: 1000, or less on a small corpus)
        change_rates: resume with other learning rates than the run had so far
    """

def finetune(
    task: str,
    config: str | Path | None = None,
    *,
    out: str | Path = ...,
    model: str | Path = ...,
    train: Data = ...,
    columns: str | Sequence[str] | None = None,
    separator: str | None = None,
    max_length: int = ...,
    seed: int = 0,
    pooling: Literal["pooler", "cls", "mean", "max"] = ...,
    layer: int = -1,
    head: Literal["linear", "mlp"] = "linear",
    freeze_encoder: bool = False,
    threshold: float | None = None,
    class_weights: Mapping[str, float] | str | None = None,
    multi_label: bool | None = None,
    skip_labels: str | Sequence[str] | None = None,
    decimal_labels: bool = False,
    words: str | Path | None = None,
    readings: str | Path | None = None,
    steps: int | None = None,
    epochs: int | None = ...,
    minutes: float | None = None,
    batch_size: int = ...,
    channels: str | Sequence[str] | None = None,
    sub_encoder: str | Mapping[str, Any] | None = None,
    fonts: str | Path | Sequence[str | Path] | None = None,
    dropout: float | None = None,
    attention_dropout: float | None = None,
    optimizer: str = ...,
    learning_rate: float = ...,
    muon_learning_rate: float = ...,
    muon_momentum: float = ...,
    muon_iterations: int = ...,
    embedding_learning_rate: float | None = ...,
    channel_learning_rate: float | None = ...,
    pair_learning_rate: float = 0.1,
    layer_decay: float = 1.0,
    average: float = 0.0,
    weight_decay: float = ...,
    adam_beta2: float = 0.999,
    schedule: Literal["linear", "cosine", "trapezoid", "constant"] = "linear",
    warmup: float = 0.1,
    clip: float = 1.0,
    device: Literal["auto", "cpu"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    micro_batch_size: int | None = None,
    compile: bool | None = None,
    activation_checkpointing: bool = False,
    workers: int | None = None,
    peak_tflops: float | None = None,
    save_every: int = 1000,
    keep_checkpoints: int = 3,
    keep_every: int | None = None,
    log_every: int = 20,
    dev: Data | None = None,
    dev_share: float = 0.1,
    metric: str | None = None,
    seeds: str | Sequence[str] | None = None,
    accurate: bool = False,
    adversarial: float = ...,
    patience: int = ...,
    typos: float = 0.0,
    hide: float = ...,
    speller: bool | None = ...,
    text_field: str | None = None,
    documents: Literal["auto", "line", "paragraph", "file"] = "auto",
    overlap: int = 128,
    pairs: Literal["sentences", "window"] = "sentences",
    window: int = 44,
    max_answer_length: int | None = ...,
    no_relation: str | None = None,
    entities: Literal["markers", "segments"] = "markers",
    partial_labels: bool | None = None,
) -> dict[str, Any]:
    """Fine-tunes a model on labelled data, or resumes. Returns the dev scores, and `failure` if it learnt nothing.

    `task` is classify, regress, relation, triples, nsp, ner, qa, correct or one that you registered. The options
    from `pooling` on belong to one task each, as `stylebert finetune TASK --help` shows.

    Args:
        config: a YAML file of these options, which the arguments override
        out: the run's folder; the same command again resumes it (required, here or in `config`)
        model: a StyleBERT folder or any BERT checkpoint (required, here or in `config`)
        train: the labelled file or hub data set (required, here or in `config`)
        columns: the file's columns in order (text,label; _ skips one), or their names (text=NAME,label=NAME)
        separator: what stands between columns, such as tab, space or '##' (default: found in the file)
        max_length: most tokens in an example (default: by the model and the data)
        seed: fixes initial weights, data order, masks and dropout (default: 0)
        pooling: how the tokens become one vector (default: by the model and the data)
        layer: the layer that is pooled: 0 is the embedding and -1 the last (default: -1)
        head: one layer or two (default: linear)
        freeze_encoder: train only the head, on features computed once
        threshold: the probability that a triple, or one of several labels, needs (default: the best on the dev
            data)
        class_weights: balanced makes all labels count alike, and sqrt goes half the way; or give your own, like
            LABEL=5
        multi_label: a row has a list of labels, or labels joined by , ; | # (default: detect)
        skip_labels: labels that mean `not labelled` (default: - among NLI labels)
        decimal_labels: labels such as 0.5 and 4.2 are classes, not scores
        words: extra words, in jieba's dictionary format
        readings: readings that override the lexicon's, as lines like `银行 yin2 hang2`
        steps: stop after this many optimiser steps
        epochs: stop after this many passes over the data (default: by the model and the data)
        minutes: stop after this much training time; the schedule follows the clock
        batch_size: examples in one step, over all processes (default: by the model and the data)
        channels: of char,pinyin,wubi,chaizi,bigrams,syllables,font (default: the model's; 4 for a BERT, 5 for a
            new one)
        sub_encoder: for new channels: textcnn (default), rnn, or one each, like pinyin=rnn,wubi=textcnn
        fonts: font files for the font channel
        dropout: on hidden states (default: the starting model's; 0 for a new model)
        attention_dropout: on attention weights (default: as --dropout)
        optimizer: adamw, or muon for the encoder's matrices beside AdamW for the rest (default: by the model
            and the data)
        learning_rate: AdamW's peak rate (default: by the model and the data)
        muon_learning_rate: Muon's peak rate (default: by the model and the data)
        muon_momentum: the share of its running mean of gradients that Muon keeps in a step (default: by the
            model and the data)
        muon_iterations: of Muon's orthogonalisation; fewer are quicker (default: by the model and the data)
        embedding_learning_rate: the peak rate of the token and symbol tables (default: by the model and the
            data)
        channel_learning_rate: the peak rate of the feature channels' other weights (default: as --learning-
            rate)
        pair_learning_rate: the peak rate of the bigram and syllable tables, which Adagrad trains (default: 0.1)
        layer_decay: each layer's rate as a share of the next one's (default: 1.0)
        average: keep the weights' running average, over about this share of the run; 0 is off (default: 0.0)
        weight_decay: on matrices, not on biases and norms (default: by the model and the data)
        adam_beta2: AdamW's second-moment decay (default: 0.999)
        schedule: the rate after warm-up (default: linear)
        warmup: the share of the run in which the rate rises (default: 0.1)
        clip: the largest gradient norm; 0 turns clipping off (default: 1.0)
        device: auto uses a GPU if there is one (default: auto)
        precision: auto uses bf16 where the hardware has it (default: auto)
        micro_batch_size: most examples that a device takes at once; the rest accumulate
        compile: use torch.compile (default: to pretrain large batches on a GPU); --no-compile also turns off
            CUDA graphs
        activation_checkpointing: recompute activations to save memory
        workers: processes for data work (default: automatic)
        peak_tflops: one device's peak, for FLOP utilisation (default: known GPUs)
        save_every: steps between checkpoints (default: 1000)
        keep_checkpoints: how many checkpoints to keep (default: 3)
        keep_every: also keep the model of every such step for good, in kept/
        log_every: steps between TensorBoard records (default: 20)
        dev: picks the best epoch (default: split off --dev-share of --train)
        dev_share: of --train, when there is no --dev; 0 trains on all and keeps the last epoch (default: 0.1)
        metric: the dev score that picks the best epoch, such as macro_f1 (default: by task)
        seeds: train once for each of these, like 0,1,2, and report the mean and spread
        accurate: train adversarially and for more epochs, in up to three times as long
        adversarial: also train on each row with its token vectors pushed the worst way, by this share of one
            vector's length (default: by the model and the data)
        patience: stop after this many epochs without a better dev score (default: by the model and the data)
        typos: the share of training characters swapped for sound-alikes, drawn afresh each epoch (default: 0.0)
        hide: the share of training tokens shown as [MASK], so that rows are not memorised (default: by the
            model and the data)
        speller: keep the model's speller, if it has one (default: by the model and the data)
        text_field: the field or column that holds raw text (default: text, content, ...)
        documents: what a document is in plain text (default: auto)
        overlap: tokens shared by two windows of a long text, at most half (default: 128)
        pairs: how pairs are cut from raw text (default: sentences)
        window: with --pairs window, the characters that are split in half (default: 44)
        max_answer_length: in tokens (default: 64, or the longest training answer) (default: by the model and
            the data)
        no_relation: the label that F1 leaves out (default: NA, unknown, other, ...)
        entities: how the model is shown the two entities (default: markers)
        partial_labels: sentences may have relations that are not labelled (default: detect)
    """

def evaluate(
    config: str | Path | None = None,
    *,
    model: str | Path = ...,
    data: Data = ...,
    columns: str | Sequence[str] | None = None,
    separator: str | None = None,
    device: Literal["auto", "cpu"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    report: str | Path | None = None,
    typos: float = 0.0,
    typo_kinds: str | Sequence[str] = ...,
    seed: int = 0,
    max_length: int = 128,
    without: str | Sequence[str] | None = None,
    by_channel: bool = False,
) -> dict[str, Any]:
    """Scores a fine-tuned model on labelled data, or a pretrained one on raw text.

    Args:
        config: a YAML file of these options, which the arguments override
        model: a model folder (required, here or in `config`)
        data: labelled data, or raw text for a pretrained model (required, here or in `config`)
        columns: the file's columns in order (text,label; _ skips one), or their names (text=NAME,label=NAME)
        separator: what stands between columns, such as tab, space or '##' (default: found in the file)
        device: auto uses a GPU if there is one (default: auto)
        precision: auto uses bf16 where the hardware has it (default: auto)
        report: a new folder for the per-label report, the confusion plot and the errors
        typos: also score the data with this share of its characters mistyped (default: 0.0)
        typo_kinds: the typos to score, each by itself (default: sound,shape)
        seed: fixes the typos (default: 0)
        max_length: the example length, for a pretrained model (default: 128)
        without: knock these channels out of the model, like pinyin,wubi
        by_channel: also report what each channel is worth, overall and on rare, unknown and polyphonic
            characters
    """

class Predictor(_Predictor):
    def __init__(
        self,
        model: str | Path,
        *,
        device: Literal["auto", "cpu"] = "auto",
        precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
        top_k: int | None = None,
        vectors: bool = False,
    ) -> None:
        """Loads a model folder, an exported model or a BERT checkpoint.

        Args:
            device: auto uses a GPU if there is one (default: auto)
            precision: auto uses bf16 where the hardware has it (default: auto)
            top_k: list this many labels (default: all), or candidates for a [MASK] (default: 5)
            vectors: give each text's mean hidden state instead
        """

def embed(
    model: str | Path | Predictor,
    texts: Any,
    *,
    device: Literal["auto", "cpu"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
) -> np.ndarray:
    """The mean hidden state of each text, as a float32 matrix with a row for each; for one string, as a vector.

    `texts` is a string, a list of them, or a table with a text column. To load the model only once, pass
    `Predictor(model, vectors=True)` as `model`.

    Args:
        device: auto uses a GPU if there is one (default: auto)
        precision: auto uses bf16 where the hardware has it (default: auto)
    """

def correct(
    texts: Any,
    model: str | Path = "google-bert/bert-base-chinese",
    *,
    device: Literal["auto", "cpu"] = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    threshold: float = 0.5,
    protect: str | Path | Sequence[str] | None = None,
    corrections: str | Path | Mapping[str, str] | None = None,
    channels: str | Sequence[str] | None = None,
    fonts: str | Path | Sequence[str | Path] | None = None,
) -> Any:
    """Corrects the spelling of a string, a list of them or a table. To load the model only once, use `Corrector`.

    Args:
        device: auto uses a GPU if there is one (default: auto)
        precision: auto uses bf16 where the hardware has it (default: auto)
        threshold: the probability from which an edit is made (default: 0.5)
        protect: names and terms that must stay, or a .txt file with one on each line
        corrections: your own, as a file of lines like `因该 应该`
        channels: those that say how alike characters are (default: the model's); char is none
        fonts: font files for the font channel
    """

class Corrector(_Corrector):
    def __init__(
        self,
        model: str | Path = "google-bert/bert-base-chinese",
        *,
        device: Literal["auto", "cpu"] = "auto",
        precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
        threshold: float = 0.5,
        protect: str | Path | Sequence[str] | None = None,
        corrections: str | Path | Mapping[str, str] | None = None,
        channels: str | Sequence[str] | None = None,
        fonts: str | Path | Sequence[str | Path] | None = None,
    ) -> None:
        """Loads bert-base-chinese, another pretrained BERT or StyleBERT, or a model from `finetune correct`.

        Args:
            device: auto uses a GPU if there is one (default: auto)
            precision: auto uses bf16 where the hardware has it (default: auto)
            threshold: the probability from which an edit is made (default: 0.5)
            protect: names and terms that must stay, or a .txt file with one on each line
            corrections: your own, as a file of lines like `因该 应该`
            channels: those that say how alike characters are (default: the model's); char is none
            fonts: font files for the font channel
        """

def export(
    config: str | Path | None = None,
    *,
    model: str | Path = ...,
    out: str | Path = ...,
    format: Literal["onnx", "transformers", "bert"] = "onnx",
    int8: bool = False,
) -> dict[str, Any]:
    """Writes a model to a new folder, without the run's data or paths.

    Args:
        config: a YAML file of these options, which the arguments override
        model: a model folder (required, here or in `config`)
        out: a new folder (required, here or in `config`)
        format: transformers is the model alone, to publish; bert is a char-only model as a plain BERT (default:
            onnx)
        int8: quantise the encoder's matrices, for onnx
    """

def ablate(
    study: str | Path,
    config: str | Path | None = None,
    *,
    out: str | Path = ...,
    dry_run: bool = False,
    jobs: int | None = None,
) -> dict[str, Any]:
    """Runs a study file, or resumes it. Returns the path of the report, and the rows of its table.

    Args:
        config: a YAML file of these options, which the arguments override
        out: the study's folder; the same command again resumes it (required, here or in `config`)
        dry_run: check the study and estimate its time
        jobs: how many runs at once; small models can share a GPU (default: one a GPU)
    """
