"""What fine-tuning scores with no tuning flags, as the mean and standard deviation over seeds.

    python benchmarks/defaults.py --model runs/mini --out runs/defaults --titles train.txt dev.txt

Give any of the data sets below. The same command resumes.
"""

import argparse
import statistics
from pathlib import Path

from stylebert import evaluate, finetune

# Name -> its task, its columns if it has no header, and what its files are.
DATA_SETS = {
    "titles": ("classify", "text,label", ("train", "dev")),
    "tnews": ("classify", None, ("train", "dev")),
    "weibo": ("ner", None, ("train", "dev", "test")),
    "cluener": ("ner", None, ("train",)),
    "people": ("relation", "relation,text", ("train", "test")),
    "deepke": ("relation", None, ("train", "dev")),
}


def scores(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    task, columns, roles = DATA_SETS[name]
    files, out = dict(zip(roles, getattr(options, name))), Path(options.out, f"{name}-{seed}")
    test = files.pop("test", None)
    result = finetune(task, model=options.model, out=out, columns=columns, seed=seed, **files)
    metric = result["metric"]
    found = {f"dev {metric}": 100 * result[metric], "seconds of training": result["evaluations"][-1]["seconds"]}
    return found | ({f"test {metric}": 100 * evaluate(model=out, data=test)[metric]} if test else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    for name, (*_, roles) in DATA_SETS.items():
        parser.add_argument(f"--{name}", nargs=len(roles), metavar=tuple(map(str.upper, roles)))
    options = parser.parse_args()
    for name in (name for name in DATA_SETS if getattr(options, name)):
        runs = [scores(name, seed, options) for seed in options.seeds]
        for measure in runs[0]:
            values = [run[measure] for run in runs]
            spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
            each = ", ".join(f"{value:.1f}" for value in values)
            print(f"{name}, {measure}: {statistics.fmean(values):.1f}{spread} ({each})", flush=True)


if __name__ == "__main__":
    main()
