"""Pretraining, fine-tuning and prediction at base size on one GPU, beside transformers, and a profile.

    python benchmarks/gpu.py --out DIR [--corpus TEXT] [--titles train.txt] [--reviews train.tsv]

It downloads nothing: the models have random weights, which are as quick as any. Files that are not given are made
from the shipped sample. Contenders are set up together and timed in turn, which takes about 60 GB of GPU memory;
with less, give --only one section at a time and a smaller --rows.
"""

import argparse
import itertools
import random
from functools import partial
from pathlib import Path

import finetuning
import predicting
import pretraining
import torch
import transformers
from harness import Race
from modernbert import NO_SPECIAL_TOKENS
from torch.profiler import ProfilerActivity, profile

from stylebert import finetune, prepare
from stylebert.files import resource
from stylebert.text.encoder import TextEncoder

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
# As many weights in its gated layers as BERT has in its own. Attention is global, as ours and BERT's is.
MODERN = {"intermediate_size": 2048, "global_attn_every_n_layers": 1} | NO_SPECIAL_TOKENS
TYPICAL_LENGTHS = {"titles": (19, 0.2), "reviews": (75, 0.8)}  # the median, and the spread of the logarithm
ROWS = 6400


def corpus(options) -> Path:
    sample = pretraining.corpus_for_bert(argparse.Namespace(corpus=None, out=options.out))
    if not options.corpus:
        return sample
    prepare(corpus=options.corpus, out=options.out / "corpus", model=sample)
    return options.out / "corpus"


def recipe_of(options) -> dict:
    shape = {"size": "base", "max_length": 512, "batch_size": 256, "micro_batch_size": options.rows}
    return {"corpus": options.prepared} | shape


def pretraining_races(options) -> list[Race]:
    recipe, steps = recipe_of(options), 3
    peer = partial(pretraining.theirs, recipe=recipe, steps=steps, compiled=True)
    contenders = {
        "`BertForMaskedLM`, compiled, no dropout": partial(peer, "BertForMaskedLM", **NO_DROPOUT),
        "`ModernBertForMaskedLM`, compiled, sparse": partial(
            peer, "ModernBertForMaskedLM", sparse_prediction=True, **MODERN
        ),
        "StyleBERT, default recipe": partial(pretraining.ours, recipe, steps),
        "StyleBERT, the peers' recipe": partial(
            pretraining.ours, recipe | pretraining.BERTS_RECIPE | {"dropout": 0.0}, steps
        ),
    }
    return [Race("Pretraining, 256 x 512", "tokens/s", contenders, 3)]


def labelled(options, kind: str) -> dict:
    if path := getattr(options, kind):
        return {"train": path} | ({"columns": "text,label"} if kind == "titles" else {})
    text, draw = "".join(resource("corpus.txt").read_text(encoding="utf-8").split()), random.Random(0)
    median, spread = TYPICAL_LENGTHS[kind]
    lengths = (max(4, round(median * draw.lognormvariate(0, spread))) for _ in range(ROWS))
    rows = "".join(f"{''.join(draw.choices(text, k=length))}\t{draw.randrange(2)}\n" for length in lengths)
    (path := options.out / f"{kind}.tsv").write_text("text\tlabel\n" + rows, encoding="utf-8")
    return {"train": str(path)}


def save_models(options) -> tuple[str, Path]:
    """A BERT, and a classifier made from it."""
    bert, classifier = options.out / "bert", options.out / "classifier"
    vocabulary = TextEncoder.load(options.prepared).vocabulary
    transformers.BertForPreTraining(transformers.BertConfig(vocab_size=len(vocabulary))).save_pretrained(bert)
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(bert)
    finetune("classify", model=bert, **labelled(options, "reviews"), out=classifier, steps=2, dev_share=0)
    return str(bert), classifier


def texts_of(data: dict, bert: str) -> list[str]:
    return [record.texts[0] for record in finetuning.sample("classify", data | {"model": bert}, ROWS)[1]]


def downstream_races(options) -> list[Race]:
    (bert, classifier), races = save_models(options), []
    for kind in TYPICAL_LENGTHS:
        data = labelled(options, kind)
        arguments = "classify", data | {"model": bert}, ROWS
        contenders = {
            "`Trainer`": partial(finetuning.theirs, *arguments),
            "`Trainer`, sorted by length": partial(finetuning.theirs, *arguments, by_length=True),
            "StyleBERT": partial(finetuning.ours, *arguments),
        }
        races.append(Race(f"Fine-tuning, {ROWS:,} {kind}", "rows/s", contenders, 1))
        texts = texts_of(data, bert)
        contenders = {
            "`pipeline`, sorted, batches of 128": partial(predicting.pipeline, bert, texts, by_length=True, batch=128),
            "StyleBERT": partial(predicting.predictor, classifier, texts),
        }
        races.append(Race(f"Predicting, {ROWS:,} {kind}", "texts/s", contenders, 2))
    contenders = {
        "`pipeline`": partial(predicting.pipeline, bert, texts[:100], one_by_one=True),
        "StyleBERT": partial(predicting.predictor, classifier, texts[:100], one_by_one=True),
    }
    return [*races, Race("Predicting, one review", "calls/s", contenders, 3)]


def profiled(recipe: dict, lines: int = 25) -> str:
    trainer = pretraining.trainer_for(recipe)
    steps = (trainer.steps[step] for step in itertools.count())
    for batches in itertools.islice(steps, 4):
        trainer.step(batches)
    batches = next(steps)
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        trainer.step(batches)
        torch.cuda.synchronize()
    kernels = sorted(profiler.key_averages(), key=lambda kernel: -kernel.device_time_total)
    rows = [f"| {k.key[:90]} | {k.count} | {k.device_time_total / 1e3:.1f} |" for k in kernels[:lines]]
    total = sum(kernel.device_time_total for kernel in kernels) / 1e3
    return "\n".join(["| Kernel | Calls | ms |", "|---|--:|--:|", *rows, f"| One pretraining step | | {total:.1f} |"])


def main() -> None:
    sections = {"pretraining": pretraining_races, "downstream": downstream_races}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="keeps the corpora and models that are made")
    parser.add_argument("--corpus", help="raw text")
    parser.add_argument("--titles", help="short texts, as text and label with no header")
    parser.add_argument("--reviews", help="long and short labelled texts, with a header")
    parser.add_argument("--rows", type=int, default=64, help="of 512 tokens, in one pretraining pass")
    parser.add_argument("--only", nargs="+", choices=[*sections, "profile"], default=[*sections, "profile"])
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    options.prepared = corpus(options)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| Work | Contender | Result | Ratio | Peak MB |\n|---|---|--:|--:|--:|", flush=True)
    for races in (make(options) for name, make in sections.items() if name in options.only):
        for stage in (Race.start, Race.wait, Race.run):
            for race in races:
                stage(race)
    if "profile" in options.only:
        print(f"\n{profiled(recipe_of(options))}")


if __name__ == "__main__":
    main()
