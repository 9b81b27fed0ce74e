"""Spelling correction on files of wrong and right texts, and its speed beside one padded pass of BERT.

    python benchmarks/correction.py --pairs sighan2015_test.tsv dev.json.gz@1900:2900
    python benchmarks/correction.py --pairs valid.txt.gz@9000: --train valid.txt.gz@:9000 --channels char
    python benchmarks/correction.py --speed sighan2015_test.tsv --document news-dev.jsonl.gz --model runs/medical

`@START:END` takes some rows of a file.
"""

import argparse
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import BERT, add_set_flag, compare

from stylebert import Corrector, finetune
from stylebert.correction.corrector import read_pairs
from stylebert.readers.documents import read_documents
from stylebert.settings.shared import DeviceSettings
from stylebert.tasks.correction_scores import correction_scores
from stylebert.text.pieces import pieces_of
from stylebert.training.runtime import Runtime

Pairs = list[tuple[str, str]]
SHOWN = ("f1", "precision", "recall", "character_f1", "pycorrector_f1", "right_sentences_changed")
BANDS = (0.5, 0.7, 0.9, 1.01)
TIMED_SENTENCES, DOCUMENT_CHARACTERS = 128, 100_000


def rows_of(source: str) -> Pairs:
    path, _, rows = source.partition("@")
    pairs = [(row.texts[0], row.label) for row in read_pairs(path).usable]
    return pairs[slice(*(int(end) if end else None for end in rows.split(":")))] if rows else pairs


def score(corrector: Corrector, sets: dict[str, Pairs], title: str = "") -> dict[str, float]:
    """Prints each set's scores, and how often the edits of each stated probability were right. Gives each F1."""
    edits, f1 = [], {}
    for name, pairs in sets.items():
        results = corrector([typed for typed, _ in pairs])
        scores = correction_scores((*pair, result["corrected"]) for pair, result in zip(pairs, results))
        if all(typed != right for typed, right in pairs):
            rights = corrector([right for _, right in pairs])
            scores["right_sentences_changed"] = np.mean([bool(result["edits"]) for result in rights])
        shown, f1[name] = ", ".join(f"{key} {100 * scores[key]:.1f}" for key in SHOWN), 100 * scores["f1"]
        print(f"{title}{name}, {len(pairs)} pairs: {shown}", flush=True)
        aligned = ((right, result) for (typed, right), result in zip(pairs, results) if len(typed) == len(right))
        edits += [(e["probability"], right[e["start"]] == e["to"]) for right, own in aligned for e in own["edits"]]
    stated, right = np.array(edits).reshape(-1, 2).T
    for band in range(1, len(BANDS)):
        if (own := np.digitize(stated, BANDS) == band).any():
            means = f"stated {stated[own].mean():.3f}, right {right[own].mean():.3f}"
            print(f"  {own.sum()} edits from {BANDS[band - 1]}: {means}", flush=True)
    return f1


def train_and_score(options: argparse.Namespace, sets: dict[str, Pairs]) -> None:
    """With `finetune`'s defaults. A set that shares right texts with the training pairs is also scored without them."""
    pairs, runs = rows_of(options.train), defaultdict(list)
    rows = [{"text": right} if options.raw else {"text": typed, "corrected": right} for typed, right in pairs]
    seen = {right for _, right in pairs}
    unseen = {name: [pair for pair in own if pair[1] not in seen] for name, own in sets.items()}
    sets = sets | {f"{name}, unseen": own for name, own in unseen.items() if len(own) < 0.99 * len(sets[name])}
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as out:
            given = {"channels": options.channels, "seed": seed} | dict(options.set)
            result = finetune("correct", model=options.model, train=rows, out=out, **given)
            print(f"seed {seed}: {result['steps']} steps, dev f1 {100 * result['f1']:.1f}", flush=True)
            for name, f1 in score(Corrector(out), sets, f"seed {seed}, ").items():
                runs[name].append(f1)
    for name, own in runs.items() if len(options.seeds) > 1 else ():
        print(f"{name}: f1 {np.mean(own):.1f} ± {np.std(own, ddof=1):.1f}")


def ours(model: str, texts: list[str], one_by_one: bool = False):
    corrector = Corrector(model)
    corrector(texts[:: -(-len(texts) // 8)] if len(texts) > 1 else texts[0][:2000])
    return lambda: len([*map(corrector, texts)] if one_by_one else corrector(texts))


def padded_pass(texts: list[str], one_by_one: bool = False):
    """The work of a one-pass corrector: the likeliest token at each place. A long text is cut as ours is."""
    runtime, size = Runtime(DeviceSettings()), 1 if one_by_one else 32
    tokenizer = transformers.BertTokenizer.from_pretrained(BERT)
    model = transformers.BertForMaskedLM.from_pretrained(BERT, dtype=runtime.dtype).to(runtime.device)

    @torch.no_grad()
    def work(texts=texts):
        pieces = [text[part] for text in texts for part in pieces_of(text)]
        for start in range(0, len(pieces), size):
            inputs = tokenizer(pieces[start : start + size], padding=True, return_tensors="pt").to(runtime.device)
            model(**inputs).logits.argmax(dim=-1).tolist()
        return len(texts)

    work(["预热"])
    return work


def measure_speed(options: argparse.Namespace) -> None:
    cases = {
        Path(source).name: ([typed for typed, _ in rows_of(source)[:TIMED_SENTENCES]],) for source in options.speed
    }
    cases["one sentence at a time"] = next(iter(cases.values()))[0][:40], True
    if options.document:
        cases["a document"] = (["\n".join(read_documents([options.document]))[:DOCUMENT_CHARACTERS]],)
    for title, given in cases.items():
        contenders = {"`BertForMaskedLM`": partial(padded_pass, *given), "Untrained": partial(ours, BERT, *given)}
        contenders |= {"Fine-tuned": partial(ours, options.model, *given)} if options.model != BERT else {}
        compare(f"Correcting, {title}", "texts/s", contenders, options.rounds, cpu=options.cpu_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", nargs="+", default=[], help="files to score")
    parser.add_argument("--model", default=BERT, help="the model to score, to fine-tune, or to time beside BERT")
    parser.add_argument("--channels", help="as for `stylebert correct` or, with --train, for `finetune`")
    parser.add_argument("--train", help="pairs to fine-tune on first")
    parser.add_argument("--raw", action="store_true", help="fine-tune on the right texts alone")
    add_set_flag(parser)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--speed", nargs="+", help="files whose first sentences are timed")
    parser.add_argument("--document", help="raw text, of which 100,000 characters are timed")
    parser.add_argument("--rounds", type=int, default=1, help="of timing")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    sets = {Path(source).name: rows_of(source) for source in options.pairs}
    if options.train:
        train_and_score(options, sets)
    elif sets:
        score(Corrector(options.model, channels=options.channels), sets)
    if options.speed:
        measure_speed(options)


if __name__ == "__main__":
    main()
