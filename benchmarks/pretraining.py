"""Pretraining steps, data loading included. The peers get their masked rows from StyleBERT's loader."""

import itertools
from functools import partial
from pathlib import Path

import torch
import transformers
from accelerate.utils import send_to_device
from harness import BERT, compare
from modernbert import SHAPE

import stylebert
from stylebert import StyleBertConfig, prepare
from stylebert.corpus.examples import Examples
from stylebert.corpus.stored import Corpus, token_counts
from stylebert.files import resource
from stylebert.noise.masking import Masker
from stylebert.noise.similar_words import learn_similar_words
from stylebert.pretraining.run import pretraining_job
from stylebert.pretraining.start import build_model, describe_model
from stylebert.settings.shared import MaskingSettings
from stylebert.settings.training import PretrainSettings
from stylebert.text.encoder import IGNORED, TextEncoder
from stylebert.text.lexicon import package_lexicon
from stylebert.text.vocabulary import build_vocabulary, count_pieces
from stylebert.training.batches import Steps
from stylebert.training.loop import GPU_WORKERS, Trainer
from stylebert.training.masked_batches import MaskedBatches, MaskedInputs
from stylebert.training.runtime import Runtime

BERT_VOCABULARY_SIZE = 21_128
BERTS_RECIPE = {"optimizer": "adamw", "learning_rate": 1e-4, "embedding_learning_rate": None}
BERTS_RECIPE |= {"positions": "absolute", "masking": "wwm", "mask_rate": 0.15, "dropout": 0.1}


def corpus_for_bert(options) -> Path:
    """--corpus with BERT's vocabulary, or else the shipped sample many times over with one of that size."""
    if options.corpus:
        prepare(corpus=options.corpus, out=options.out / "corpus-for-bert", model=BERT)
        return options.out / "corpus-for-bert"
    (folder := options.out / "sample").mkdir(exist_ok=True)
    text = resource("corpus.txt").read_text(encoding="utf-8")
    (folder / "text.txt").write_text((text.replace("\n\n", "") + "\n") * 2000, encoding="utf-8")
    vocabulary = build_vocabulary(count_pieces(text * 2))
    vocabulary |= {f"[spare{row}]": row for row in range(len(vocabulary), BERT_VOCABULARY_SIZE)}
    TextEncoder(vocabulary, package_lexicon()).save(folder)
    prepare(corpus=folder / "text.txt", out=folder / "corpus", model=folder)
    return folder / "corpus"


def stepping(step, loader, steps: int):
    """A CPU warms up on one micro-batch, which sizes the heap and the optimiser. A GPU compiles every shape first."""
    for batches in itertools.islice(loader, 8 if torch.cuda.is_available() else 1):
        step(batches if torch.cuda.is_available() else batches[:1])

    def work():
        tokens = 0
        for batches in itertools.islice(loader, steps):
            step(batches)
            tokens += sum(batch.tallies["tokens"] for batch in batches)
        return tokens

    return work


def trainer_for(recipe: dict) -> Trainer:
    settings = PretrainSettings.resolve(**recipe, out="", steps=10**9)
    folder, runtime = recipe["corpus"], Runtime(settings)
    encoder, counts = TextEncoder.load(folder), token_counts(folder)
    model = build_model(settings, describe_model(settings), encoder, counts)
    return Trainer(pretraining_job(model, [Corpus.open(folder)], encoder, settings, runtime), settings, runtime)


def ours(recipe: dict, steps: int):
    trainer = trainer_for(recipe)
    return stepping(trainer.step, trainer.load(range(10**9)), steps)


class Peer:
    """A masked language model called as transformers' are, of a recipe's size, with fused AdamW and clipping."""

    def __init__(self, name: str, recipe: dict, **changes) -> None:
        self.settings = settings = PretrainSettings.resolve(**recipe, out="")
        self.runtime, self.encoder = Runtime(settings), TextEncoder.load(recipe["corpus"])
        model_class, ours = (
            getattr(stylebert if name.startswith("Style") else transformers, name),
            describe_model(settings),
        )
        shape = {field: getattr(ours, field) for field in SHAPE} | {"vocab_size": self.encoder.size}
        torch.manual_seed(settings.seed)
        config = model_class.config_class(**shape | changes)
        self.model = model_class(config, *[self.encoder] * name.startswith("Style")).to(self.runtime.device).train()
        self.forward = torch.compile(self.model) if settings.compile else self.model
        weights = list(self.model.parameters())
        groups = [
            {"params": [w for w in weights if (w.ndim > 1) == decays], "weight_decay": 0.01 * decays}
            for decays in (True, False)
        ]
        self.optimizers = [torch.optim.AdamW(groups, settings.learning_rate, fused=True)]
        examples = Examples(Corpus.open(recipe["corpus"]), self.encoder, settings.max_length)
        batches = MaskedBatches(examples, Masker(settings, self.encoder), ours)
        steps = Steps(batches, len(examples), settings.batch_size, settings.micro_batch_size, settings.seed)
        self.loader = steps.load(range(10**9), self.runtime.device, GPU_WORKERS * torch.cuda.is_available())

    def loss(self, inputs: MaskedInputs) -> torch.Tensor:
        """Rows are full, so there is no attention mask, and SDPA takes its fastest kernel."""
        labels = torch.full_like(inputs.packed.positions, IGNORED).scatter_reduce(
            0, inputs.targets, inputs.labels, "amax"
        )
        tokens, pinyin, glyph = inputs.packed.ids
        given = {"input_ids": tokens, "labels": labels}
        if (config := self.model.config).model_type == "roc_bert":
            given["input_pronunciation_ids"] = pinyin % config.pronunciation_vocab_size
            given["input_shape_ids"] = glyph % config.shape_vocab_size
        elif config.model_type == "stylebert":
            given |= {"pinyin_ids": pinyin, "glyph_ids": glyph}
        given = {name: ids.view(-1, self.settings.max_length) for name, ids in given.items()}
        with self.runtime.autocast():
            return self.forward(**send_to_device(given, self.runtime.device, non_blocking=True)).loss

    def step(self, batches) -> None:
        for batch in batches:
            (self.loss(batch.inputs) / len(batches)).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()


def theirs(name: str, recipe: dict, steps: int, compiled: bool = False, **changes):
    peer = Peer(name, recipe | BERTS_RECIPE | {"compile": compiled}, **changes)
    return stepping(peer.step, peer.loader, steps)


def measure_steps(options) -> None:
    corpus = corpus_for_bert(options)
    # Size, rows, length, rows at once, steps in a round, and rounds. The rows of 128 are each size's default.
    cases = [("mini", 16, 128, 16, 2, 3), ("mini", 4, 512, 4, 1, 3), ("base", 64, 128, 8, 1, 1)]
    for case, (size, rows, length, at_once, steps, rounds) in enumerate(cases):
        recipe = {"corpus": corpus, "size": size, "batch_size": rows, "max_length": length, "micro_batch_size": at_once}
        steps *= options.scale
        contenders = {
            "`BertForMaskedLM`": partial(theirs, "BertForMaskedLM", recipe, steps),
            "`RoCBertForMaskedLM`": partial(theirs, "RoCBertForMaskedLM", recipe, steps),
            "StyleBERT, default recipe": partial(ours, recipe, steps),
            "StyleBERT, BERT's recipe": partial(ours, recipe | BERTS_RECIPE, steps),
        }
        if case == 0:
            contenders["`BertForMaskedLM`, compiled"] = partial(theirs, "BertForMaskedLM", recipe, steps, compiled=True)
            contenders["`StyleBertForMaskedLM`, `sparse_prediction`"] = partial(
                theirs, "StyleBertForMaskedLM", recipe, steps, sparse_prediction=True
            )
        compare(f"Pretraining, {size}, {rows} x {length}", "tokens/s", contenders, rounds)


def loading(folder: Path, masking: str, pair_task: str):
    encoder, corpus, settings = TextEncoder.load(folder), Corpus.open(folder), MaskingSettings(masking=masking)
    examples = Examples(corpus, encoder, 128, pair_task)
    masker = Masker(settings, encoder, learn_similar_words(corpus) if settings.uses_similar_words else None)
    steps = Steps(MaskedBatches(examples, masker, StyleBertConfig(), True), len(examples), 64, None, 0)
    return lambda: sum(steps[step][0].tallies["tokens"] for step in range(100))


def measure_loader(options) -> None:
    kinds = {"`wwm`": ("wwm", "none"), "`macbert` with sentence order": ("macbert", "sop")}
    contenders = {name: partial(loading, corpus_for_bert(options), *kind) for name, kind in kinds.items()}
    compare("Masking and packing, 64 x 128", "tokens per CPU-second", contenders, 3, cpu=True)
