"""A yardstick for pretrained models: five short fine-tuning runs each, and the mean of their scores.

    python benchmarks/suite.py runs/mini runs/other --out runs/suite --controls \\
        --classify train.txt dev.txt --pairs lcqmc.txt --relation rbert_train.csv rbert_test.csv \\
        --nsp news-train.jsonl.gz --ner weibo.train weibo.test

Each task takes a training file, of which a fifth is split off as dev data, and perhaps a test file. Choose by the dev
scores. Test files are read only with --test. The same command resumes.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import add_set_flag
from modernbert import layers_of
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from stylebert import StyleBertTokenizer, evaluate, finetune
from stylebert.finetuning.plan import plan_finetuning
from stylebert.pretraining.start import new_model
from stylebert.tasks.reading import Labelled
from stylebert.text.encoder import TextEncoder
from stylebert.training.models import load_config


class Trial(NamedTuple):
    task: str
    measure: str
    settings: dict[str, Any]
    columns: str | None = None  # of the public file, which has no header


SUITE = {
    "classify": Trial("classify", "accuracy", {"steps": 400, "batch_size": 32}, "text,label"),
    "pairs": Trial("classify", "accuracy", {"steps": 300, "batch_size": 32}, "text,text_b,label"),
    "relation": Trial("relation", "f1", {"steps": 300, "batch_size": 16}, "relation,text"),
    "nsp": Trial("nsp", "accuracy", {"steps": 200, "batch_size": 32, "pairs": "window"}),
    "ner": Trial("ner", "f1", {"steps": 400, "batch_size": 16}),
}
SHARED = {"dev_share": 0.2, "max_length": 128, "patience": 20}


def settings_of(name: str, model: str, options: argparse.Namespace) -> dict[str, Any]:
    columns = dict(pair.split("=", 1) for pair in options.columns).get(name, SUITE[name].columns)
    given = {"model": model, "train": vars(options)[name][0], "columns": columns or None}
    return given | SHARED | SUITE[name].settings | dict(options.set)


def test_file(name: str, options: argparse.Namespace) -> str | None:
    return vars(options)[name][-1] if options.test and len(vars(options)[name]) > 1 else None


def fine_tuned_score(name: str, model: str, seed: int, options: argparse.Namespace) -> float:
    """That of the last step: the best of several would reward luck."""
    trial, out = SUITE[name], options.out / f"{'-'.join(Path(model).parts[-2:])}-{name}-{seed}"
    result = finetune(trial.task, out=out, seed=seed, **settings_of(name, model, options))
    test = test_file(name, options)
    return 100 * (evaluate(model=out, data=test) if test else result["evaluations"][-1])[trial.measure]


def tf_idf_score(name: str, model: str, options: argparse.Namespace) -> float:
    """A linear SVM on characters and their pairs, with the same rows and scorer. It cannot tag entities."""
    plan = plan_finetuning(SUITE[name].task, out="", **settings_of(name, model, options))
    scored = Labelled.read(plan.task, test).usable if (test := test_file(name, options)) else plan.dev
    vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), sublinear_tf=True)
    vectorizer.fit(text for record in plan.train for text in record.texts)

    def features(records):
        parts = [vectorizer.transform(texts) for texts in zip(*(record.texts for record in records))]
        if len(parts) == 2:
            both = parts[0].multiply(parts[1])
            return sparse.hstack([both, abs(parts[0] - parts[1]), 4 * both.sum(axis=1)], "csr")
        if name == "relation":
            edges = [sorted(np.ravel(record.spans)) for record in records]
            parts += [vectorizer.transform(r.texts[0][max(e[0] - 2, 0) : e[3] + 2] for r, e in zip(records, edges))]
        return sparse.hstack(parts, "csr")

    guesses = LinearSVC().fit(features(plan.train), [record.label for record in plan.train]).predict(features(scored))
    predictions = [{"label": guess, "probability": 1.0} for guess in guesses.tolist()]
    return 100 * plan.task.score(scored, predictions)[SUITE[name].measure]


def unpretrained(model: str, out: Path) -> str:
    """A model of the same design, as pretraining would start it."""
    encoder = TextEncoder.load(model)
    new_model(load_config(model), encoder, 0).save_pretrained(out)
    StyleBertTokenizer.from_pretrained(model).save_pretrained(out)
    return str(out)


def cell(values) -> str:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.1f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    for name, trial in SUITE.items():
        layout = f"columns {trial.columns}" if trial.columns else "as `finetune` reads it"
        parser.add_argument(f"--{name}", nargs="+", metavar=("TRAIN", "TEST"), help=layout)
    parser.add_argument("--columns", nargs="+", default=[], metavar="TASK=LIST", help="`classify=` for a header")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    add_set_flag(parser)
    parser.add_argument("--controls", action="store_true", help="also TF-IDF, and the first model unpretrained")
    parser.add_argument("--test", action="store_true", help="score the test files, where there are any")
    options = parser.parse_args()
    if not (names := [name for name in SUITE if vars(options)[name]]):
        parser.error("give the files of at least one task")
    models = {model: model for model in options.models}
    print(f"| Model | {' | '.join(names)} | Mean |\n|---|{'--:|' * (len(names) + 1)}")
    if options.controls:
        cells = ["" if name == "ner" else cell([tf_idf_score(name, options.models[0], options)]) for name in names]
        print(f"| TF-IDF | {' | '.join(cells)} | |", flush=True)
        models = {"Not pretrained": unpretrained(options.models[0], options.out / "unpretrained")} | models
    for title, model in models.items():
        with layers_of(model):
            scores = np.array([[fine_tuned_score(n, model, seed, options) for seed in options.seeds] for n in names])
        print(f"| {title} | {' | '.join(map(cell, [*scores, scores.mean(axis=0)]))} |", flush=True)


if __name__ == "__main__":
    main()
