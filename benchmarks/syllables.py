"""What the syllable channel is worth on titles with homophone typos, beside a control with as many weights.

    python benchmarks/syllables.py --corpus PREPARED --titles train.txt dev.txt --out DIR

Each seed pretrains a tiny model of each kind and fine-tunes it, with and without typos. The same command resumes.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from stylebert import evaluate, finetune, pretrain
from stylebert.modeling.channels import Bigrams, register_channel
from stylebert.settings.training import NEW_CHANNELS

RATE = 0.3


@register_channel("more_bigrams")
class MoreBigrams(Bigrams):
    """The control: a second table of character pairs, with other collisions."""

    def table(self, lexicon, config):
        return np.random.default_rng(0).permutation(super().table(lexicon, config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--titles", nargs=2, required=True, metavar=("TRAIN", "TEST"), help="text and label, no header")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=800, help="of pretraining")
    options = parser.parse_args()
    (train, test), runs = options.titles, defaultdict(list)
    for seed in options.seeds:
        for channel in ("more_bigrams", "syllables"):
            model, channels = options.out / f"{channel}-{seed}", [*NEW_CHANNELS, channel]
            pretrain(corpus=options.corpus, out=model, size="tiny", channels=channels, steps=options.steps, seed=seed)
            for typos in (0, RATE):
                out, data = Path(f"{model}-typos-{typos}"), {"train": train, "columns": "text,label", "dev_share": 0}
                finetune("classify", model=model, out=out, typos=typos, epochs=2, seed=seed, **data)
                scores = evaluate(model=out, data=test, columns="text,label", typos=RATE, typo_kinds="sound")
                runs[channel, typos].append([scores["accuracy"], scores["sound_typos"]["accuracy"]])
    for (channel, typos), scores in runs.items():
        clean, mistyped = (f"{own.mean():.1f} ± {own.std(ddof=1):.1f}" for own in 100 * np.array(scores).T)
        print(f"| {channel} | {typos} | {clean} | {mistyped} |")


if __name__ == "__main__":
    main()
