"""What fine-tuning scores with no tuning flags, as the mean and standard deviation over seeds.

    python benchmarks/defaults.py --model runs/mini --out runs/defaults --titles train.txt dev.txt

Give any of the data sets below. The same command resumes.
"""

import argparse
import statistics
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from harness import add_set_flag

from stylebert import evaluate, finetune
from stylebert.files import read_lines


class DataSet(NamedTuple):
    task: str
    files: tuple[str, ...]
    measures: tuple[str, ...] = ("f1",)
    columns: str | None = None  # if it has no header


DATA_SETS = {
    "titles": DataSet("classify", ("train", "dev"), ("accuracy",), "text,label"),
    "skewed-titles": DataSet("classify", ("train", "test"), ("macro_f1",), "text,label"),
    "tnews": DataSet("classify", ("train", "dev"), ("accuracy",)),
    "reviews": DataSet("classify", ("train", "dev"), ("accuracy",)),
    "ocnli": DataSet("classify", ("train", "dev"), ("accuracy",)),
    "weibo": DataSet("ner", ("train", "dev", "test")),
    "cluener": DataSet("ner", ("train",)),
    "people": DataSet("relation", ("train", "test"), ("weighted_f1", "weighted_f1_all_labels"), "relation,text"),
    "finre": DataSet("relation", ("train", "dev"), ("f1", "f1_any_gold"), "head,tail,relation,text"),
    "deepke": DataSet("relation", ("train", "dev")),
    "duie": DataSet("triples", ("train", "dev"), ("f1", "precision", "recall", "threshold")),
}
SKEW = 50


def skewed(path: str) -> list[list[str]]:
    """The later half of the labels keep the first of every `SKEW` rows."""
    rows, seen = [line.rstrip("\n").split("\t") for _, line in read_lines(Path(path))], Counter()
    labels = sorted({label for _, label in rows})
    kept = []
    for text, label in rows:
        kept += [[text, label]] * (label in labels[: len(labels) // 2] or seen[label] % SKEW == 0)
        seen[label] += 1
    return kept


def scores(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    data = DATA_SETS[name]
    files = dict(zip(data.files, vars(options)[name]))
    files["train"] = skewed(files["train"]) if name == "skewed-titles" else files["train"]
    test, out = files.pop("test", None), Path(options.out, f"{name}-{seed}")
    settings = files | dict(options.set)
    result = finetune(data.task, model=options.model, out=out, columns=data.columns, seed=seed, **settings)
    sides = {"dev": result} | ({"test": evaluate(model=out, data=test)} if test else {})
    found = {f"{side} {measure}": 100 * own[measure] for side, own in sides.items() for measure in data.measures}
    return found | {"seconds of training": result["evaluations"][-1]["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add_set_flag(parser)
    for name, data in DATA_SETS.items():
        parser.add_argument(f"--{name}", dest=name, nargs=len(data.files), metavar=tuple(map(str.upper, data.files)))
    options = parser.parse_args()
    for name in (name for name in DATA_SETS if vars(options)[name]):
        runs = []
        for seed in options.seeds:
            runs.append(scores(name, seed, options))
            print(
                f"{name}, seed {seed}:", "; ".join(f"{key} {value:.2f}" for key, value in runs[-1].items()), flush=True
            )
        for measure in runs[0] if len(runs) > 1 else ():
            values = [run[measure] for run in runs]
            print(f"{name}, {measure}: {statistics.fmean(values):.1f} ± {statistics.stdev(values):.1f}", flush=True)


if __name__ == "__main__":
    main()
