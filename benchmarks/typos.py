"""Whether the robust recipe reads through typos, beside the checkpoint that it starts from.

    python benchmarks/typos.py --corpus TEXT --train train.txt --dev dev.txt --sighan train.json --out DIR

The labelled files hold a text and a label on each line, with no header. The same command resumes.
"""

import argparse
import json
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from harness import BERT

from stylebert import Predictor, finetune, prepare, pretrain
from stylebert.corpus.stored import Corpus
from stylebert.files import resource
from stylebert.modeling.packing import pack
from stylebert.noise.speller_tables import count_speller
from stylebert.noise.typos import Typos
from stylebert.studies.statistics import compare
from stylebert.tasks.reading import Labelled
from stylebert.text.encoder import TextEncoder

RECIPE = Path(__file__).parent.parent / "pretrain" / "recipes" / "robust.yaml"
RATE = 0.3
SENTENCE_STRIDE = 5  # SIGHAN's sentences are several times the dev titles' length in all
# `robust` follows the recipe. The others start from the checkpoint, and only `plain` is fine-tuned without typos.
ARMS = ["robust", "checkpoint", "plain"]


def outcomes(model: Path, dev: str, sentences: list[dict]) -> dict[str, list[bool]]:
    """For each measure, which texts got the right label. A SIGHAN sentence's is that of its corrected form."""
    mistakes, generator, predictor = defaultdict(list), random.Random(0), Predictor(model)
    for sentence in sentences:
        for place in sentence["wrong_ids"]:
            mistakes[sentence["correct_text"][place]].append(sentence["original_text"][place])

    def mistyped(text: str) -> str:
        return "".join(generator.choice(mistakes.get(c, [c])) if generator.random() < RATE else c for c in text)

    def labels(texts) -> np.ndarray:
        return np.array([prediction["label"] for prediction in predictor(list(texts))])

    rows = Labelled.read(predictor.task, dev).usable
    texts, truth = [row.texts[0] for row in rows], [row.label for row in rows]
    sound_alikes = Typos(predictor.task.encoder, "sound", RATE)
    faulty = [sentence for sentence in sentences if sentence["wrong_ids"]][::SENTENCE_STRIDE]
    typed, meant = (labels(sentence[side] for sentence in faulty) for side in ("original_text", "correct_text"))
    right = {
        "clean": labels(texts) == truth,
        "sound-alikes": labels(sound_alikes(text, 0) for text in texts) == truth,
        "SIGHAN's mistakes": labels(map(mistyped, texts)) == truth,
        "SIGHAN's sentences": typed == meant,
    }
    return {measure: flags.tolist() for measure, flags in right.items()}


def speller_alone(corpus: Path, sentences: list[dict]) -> str:
    """What the speller's first choice makes of SIGHAN's sentences, leaving out any whose sides tokenize differently."""
    encoder = TextEncoder.load(corpus)
    speller, parts = count_speller(Corpus.open(corpus), encoder), []
    for sentence in sentences:
        typed, meant = (encoder.encode([sentence[side]]).ids for side in ("original_text", "correct_text"))
        if typed.shape == meant.shape:
            candidates, chances = speller(pack(typed, 0 * typed[0], np.array([typed.shape[1]])))
            parts.append([typed[0], meant[0], candidates.gather(1, chances.argmax(dim=1, keepdim=True))[:, 0].numpy()])
    typed, meant, read = np.concatenate(parts, axis=1)
    wrong, misread = typed != meant, read != meant
    return (
        f"The speller alone restores {(wrong & ~misread).sum():,} of SIGHAN's {wrong.sum():,} typos, "
        f"and misreads {(~wrong & misread).sum():,} of its {(~wrong).sum():,} right tokens."
    )


def run(arm: str, seed: int, options: argparse.Namespace, sentences: list[dict]) -> dict[str, list[bool]]:
    out = Path(options.out)
    model, kept = out / f"{arm}-{seed}", out / f"{arm}-{seed}.json"
    if not kept.exists():
        start = {"model": options.model, "channels": "char"}
        if arm == "robust":
            start = {"model": out / arm}
            data = {"corpus": out / "corpus", "dev": resource("corpus.txt")}  # the held-out loss is not used
            pretrain(options.recipe, init=options.model, out=out / arm, **data)
        tuning = {"train": options.train, "columns": "text,label", "typos": RATE * (arm != "plain"), "dev_share": 0}
        finetune("classify", out=model, seed=seed, epochs=1, learning_rate=5e-5, **start, **tuning)
        kept.write_text(json.dumps(outcomes(model, options.dev, sentences)))
    return json.loads(kept.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("corpus", "train", "dev", "sighan", "out"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--model", default=BERT)
    parser.add_argument("--recipe", default=RECIPE)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS, help="the first is compared to the rest")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of the fine-tuning")
    options = parser.parse_args()
    corpus, sentences = Path(options.out, "corpus"), json.loads(Path(options.sighan).read_bytes())
    prepare(corpus=options.corpus, out=corpus, model=options.model)
    print(speller_alone(corpus, sentences), flush=True)
    runs = {arm: [run(arm, seed, options, sentences) for seed in options.seeds] for arm in options.arms}
    first = options.arms[0]
    for measure in runs[first][0]:
        scores = {arm: 100 * np.array([one[measure] for one in runs[arm]]) for arm in runs}  # [seeds, texts]
        for arm, own in scores.items():
            line = f"{measure}, {arm}: {own.mean():.2f} ({', '.join(f'{score:.2f}' for score in own.mean(axis=1))})"
            if arm != first:  # the interval is over texts, and leaves out the seeds' spread
                lead = compare(scores[first].mean(axis=0).tolist(), own.mean(axis=0).tolist())
                line += f"; {first} leads by {lead['difference']:.2f} [{lead['low']:.2f}, {lead['high']:.2f}]"
            print(line)


if __name__ == "__main__":
    main()
