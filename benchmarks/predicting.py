"""`predict` against transformers' pipeline, with the model loaded, and what the feature channels cost."""

import random
from functools import cache, partial
from pathlib import Path

import transformers
from finetuning import save_mini_bert
from harness import BERT, apart, compare, print_row
from pretraining import BERTS_RECIPE, corpus_for_bert, ours
from text import documents_of, sentences_of

from stylebert import InputError, Predictor, evaluate, export, finetune
from stylebert.files import read_lines
from stylebert.settings.shared import DeviceSettings
from stylebert.training.runtime import Runtime

SCORED_TITLES = 500


def split_titles(options) -> tuple[Path, Path]:
    lines = [line.rstrip() + "\n" for _, line in read_lines(Path(options.titles))]
    random.Random(0).shuffle(lines)
    train, dev = options.out / "titles-train.tsv", options.out / "titles-dev.tsv"
    for path, part in ((train, lines[SCORED_TITLES:]), (dev, lines[:SCORED_TITLES])):
        path.write_text("text\tlabel\n" + "".join(part), encoding="utf-8")
    return train, dev


def classifier(options, size: str) -> Path:
    """At base size, trained enough for int8's effect on its accuracy to show."""
    model = BERT if size == "base" else apart(save_mini_bert, options.out / "mini-bert")
    out = options.out / f"classifier-{size}"
    recipe = {"steps": 40 * options.scale, "batch_size": 12, "learning_rate": 8e-5, "dev_share": 0}
    apart(finetune, "classify", model=model, train=split_titles(options)[0], out=out, **recipe)
    return out


@cache
def forms(model: Path) -> dict[str, Path]:
    """The model and, unless `export` finds it too inexact, its int8 form."""
    try:
        if not ((out := model.with_name(f"{model.name}-int8")) / "config.json").exists():
            apart(export, model=model, out=out, int8=True)
    except InputError as error:
        print_row("Exporting", "StyleBERT, int8", str(error))
        return {"StyleBERT": model}
    return {"StyleBERT": model, "StyleBERT, int8": out}


def answering(predict, texts: list[str], one_by_one: bool):
    predict(texts[:2])
    return lambda: len([*map(predict, texts)] if one_by_one else predict(texts))


def predictor(model, texts: list[str], one_by_one: bool = False, **options):
    return answering(Predictor(model, **options), texts, one_by_one)


def pipeline(model: str, texts: list[str], one_by_one: bool = False, by_length: bool = False, batch: int = 32):
    runtime = Runtime(DeviceSettings())
    classify = transformers.pipeline("text-classification", model, device=runtime.device, dtype=runtime.dtype)

    def predict(given):
        ordered = sorted(given, key=len) if by_length else given
        return classify(ordered, batch_size=1 if one_by_one else batch, truncation=True, max_length=512)

    return answering(predict, texts, one_by_one)


def compare_batched(title: str, model: Path, peer: str, texts: list[str]) -> None:
    contenders = {
        "`pipeline`, batches of 32": partial(pipeline, peer, texts),
        "`pipeline`, sorted by length": partial(pipeline, peer, texts, by_length=True),
        **{name: partial(predictor, form, texts) for name, form in forms(model).items()},
    }
    compare(f"Predicting, {title}", "texts/s", contenders, 1)


def measure_bulk(options) -> None:
    model, texts = classifier(options, "mini"), sentences_of(options.corpus, 10_000)
    compare_batched("mini, 10,000 sentences", model, str(options.out / "mini-bert"), texts)


def measure_predict(options) -> None:
    base = classifier(options, "base")
    reviews = random.Random(0).sample(documents_of(options.reviews, 10_000), 64 * options.scale)
    compare_batched(f"base, {len(reviews)} reviews", base, BERT, reviews)
    dev = split_titles(options)[1]
    for title, texts in {"title": documents_of(str(dev), 20), "review": reviews[:8]}.items():
        contenders = {
            "`pipeline`": partial(pipeline, BERT, texts, one_by_one=True),
            **{name: partial(predictor, form, texts, one_by_one=True) for name, form in forms(base).items()},
        }
        compare(f"Predicting, base, one {title}", "calls/s", contenders, 3)
    for name, model in forms(base).items():
        print_row(
            f"Accuracy, base, {SCORED_TITLES} titles", name, f"{apart(evaluate, model=model, data=dev)['accuracy']:.1%}"
        )


def measure_channels(options) -> None:
    recipe = {"corpus": corpus_for_bert(options), "size": "base", "batch_size": 8} | BERTS_RECIPE
    contenders = {
        "Char only": partial(ours, recipe | {"channels": "char"}, options.scale),
        "Five channels": partial(ours, recipe, options.scale),
    }
    compare("Channels, base, pretraining, 8 x 128", "tokens/s", contenders, 3)
    texts = documents_of(str(split_titles(options)[1]), 48 * options.scale)
    models = {"Char only": BERT, "Four channels": classifier(options, "base")}
    contenders = {name: partial(predictor, model, texts, vectors=True) for name, model in models.items()}
    compare(f"Channels, base, vectors of {len(texts)} titles", "texts/s", contenders, 9)
