"""The held-out loss of a run that is made longer twice, beside one that was planned at that length.

python benchmarks/longer.py --corpus TEXT --dev TEXT --out DIR [--size mini] [--steps 1200 2200 3400] [--seeds 0 1 2]
"""

import argparse
from pathlib import Path

from stylebert import prepare, pretrain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("corpus", "dev", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--size", default="mini")
    parser.add_argument("--steps", type=int, nargs="+", default=[1200, 2200, 3400])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    corpus, dev = options.out / "corpus", options.out / "dev"
    prepare(corpus=options.corpus, out=corpus)
    prepare(corpus=options.dev, out=dev, model=corpus)
    for seed in options.seeds:
        recipe = {"corpus": corpus, "dev": dev, "size": options.size, "seed": seed}
        planned = pretrain(**recipe, steps=options.steps[-1], out=options.out / f"planned-{seed}")["loss"]
        losses = [pretrain(**recipe, steps=n, out=options.out / f"longer-{seed}")["loss"] for n in options.steps]
        stages = ", ".join(f"{loss:.4f}" for loss in losses)
        print(f"Seed {seed}: planned {planned:.4f}; made longer {stages} ({losses[-1] / planned - 1:+.2%})", flush=True)


if __name__ == "__main__":
    main()
