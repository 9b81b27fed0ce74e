"""Whether the robust recipe reads through typos, beside a char-only control and the checkpoint that both start from.

    python benchmarks/typos.py --corpus TEXT --train train.txt --dev dev.txt --sighan train.json --out DIR

The labelled files hold a text and a label on each line, with no header. Every model is fine-tuned with typos.
The same command resumes.
"""

import argparse
import json
import random
import statistics
from collections import defaultdict
from pathlib import Path

from harness import BERT

from stylebert import Predictor, evaluate, finetune, prepare, pretrain

RECIPE = Path(__file__).parent.parent / "pretrain" / "recipes" / "robust.yaml"
RATE = 0.3


def real_typo_scores(model: Path, dev: str, sentences: list[dict]) -> dict[str, float]:
    """Accuracy with the mistakes that SIGHAN's writers made, and how often their own sentences keep their label."""
    mistakes, generator, predictor = defaultdict(list), random.Random(0), Predictor(model)
    for sentence in sentences:
        for place in sentence["wrong_ids"]:
            mistakes[sentence["correct_text"][place]].append(sentence["original_text"][place])

    def mistyped(text: str) -> str:
        return "".join(generator.choice(mistakes.get(c, [c])) if generator.random() < RATE else c for c in text)

    def labels(texts) -> list[str]:
        return [prediction["label"] for prediction in predictor(list(texts))]

    def agreement(first, second) -> float:
        return statistics.fmean(one == other for one, other in zip(first, second, strict=True))

    rows = [row for row in predictor.task.read(dev, None, labelled=True) if not row.problem]
    typed, meant = (labels(s[side] for s in sentences if s["wrong_ids"]) for side in ("original_text", "correct_text"))
    return {
        "SIGHAN's mistakes": agreement(labels(mistyped(row.texts[0]) for row in rows), [row.label for row in rows]),
        "SIGHAN's sentences unchanged": agreement(typed, meant),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("corpus", "train", "dev", "sighan", "out"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--model", default=BERT)
    parser.add_argument("--recipe", default=RECIPE)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of the fine-tuning")
    options = parser.parse_args()
    out, sentences = Path(options.out), json.loads(Path(options.sighan).read_bytes())
    prepare(corpus=options.corpus, out=out / "corpus", model=options.model)
    tuning = {"train": options.train, "columns": "text,label", "typos": RATE, "dev_share": 0}
    tuning |= {"epochs": 2, "learning_rate": 5e-5}
    for name, channels in {"robust": "char,pinyin,wubi,chaizi", "control": "char", "checkpoint": "char"}.items():
        start, runs = options.model, []
        if name != "checkpoint":
            start = out / name
            pretrain(options.recipe, init=options.model, corpus=out / "corpus", out=start, channels=channels)
        for seed in options.seeds:
            model = out / f"{name}-{seed}"
            finetune("classify", model=start, out=model, channels=channels, seed=seed, **tuning)
            scores = evaluate(model=model, data=options.dev, typos=RATE, typo_kinds="sound")
            generated = {"clean": scores["accuracy"], "sound-alikes": scores["sound_typos"]["accuracy"]}
            runs.append(generated | real_typo_scores(model, options.dev, sentences))
        for measure in runs[0]:
            values = [100 * run[measure] for run in runs]
            spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
            print(f"{name}, {measure}: {statistics.fmean(values):.1f}{spread}", flush=True)


if __name__ == "__main__":
    main()
