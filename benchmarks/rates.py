"""Whether a new model's default rates are the best ones: held-out loss with all three multiplied by a factor.

    python benchmarks/rates.py --corpus PREPARED --dev PREPARED --out DIR --runs tiny:16 mini:16 small:16 tiny:64

The same command resumes.
"""

import argparse
from pathlib import Path

from stylebert import pretrain
from stylebert.settings.rates import SIZES, rates_for

LENGTH = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("corpus", "dev", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--runs", nargs="+", required=True, metavar="SIZE:BATCH")
    parser.add_argument("--factors", nargs="+", type=float, default=[0.5, 1, 2])
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    for size, batch in (run.split(":") for run in options.runs):
        recipe = {"corpus": options.corpus, "dev": options.dev, "steps": options.steps, "max_length": LENGTH}
        for factor in options.factors:
            rates = {name: factor * rate for name, rate in rates_for(SIZES[size][1], int(batch) * LENGTH).items()}
            out = options.out / f"{size}-{batch}-{factor:g}"
            loss = pretrain(**recipe | rates, size=size, batch_size=batch, out=out)["loss"]
            print(f"{size}, batches of {batch}, {factor:g} times the rates: {loss:.3f}", flush=True)


if __name__ == "__main__":
    main()
