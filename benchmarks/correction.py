"""`stylebert correct` on files of wrong and right texts, and its speed beside one padded pass of BERT.

    python benchmarks/correction.py --pairs sighan2015_test.tsv dev.json.gz@1900:2900
    python benchmarks/correction.py --speed sighan2015_test.tsv ec_law_test.tsv --document news-dev.jsonl.gz

`@START:END` takes some rows of a file.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import BERT, compare

from stylebert import Corrector
from stylebert.correction.corrector import PIECE, pieces_of
from stylebert.correction.pairs import read_pairs
from stylebert.correction.scores import correction_scores
from stylebert.readers.documents import read_documents
from stylebert.settings.shared import DeviceSettings
from stylebert.training.runtime import Runtime

SHOWN = ("f1", "precision", "recall", "character_f1", "pycorrector_f1", "right_sentences_changed")
BANDS = (0.5, 0.7, 0.9, 0.99, 1.01)
TIMED_SENTENCES, DOCUMENT_CHARACTERS = 256, 100_000


def rows_of(source: str) -> list[tuple[str, str]]:
    path, _, rows = source.partition("@")
    pairs = [(row.texts[0], row.label) for row in read_pairs(path).usable]
    return pairs[slice(*map(int, rows.split(":")))] if rows else pairs


def score(sources: list[str], channels: str | None) -> None:
    corrector, edits = Corrector(channels=channels), []
    for source in sources:
        pairs = rows_of(source)
        results = corrector([typed for typed, _ in pairs])
        scores = correction_scores((*pair, result["corrected"]) for pair, result in zip(pairs, results))
        shown = ", ".join(f"{name} {100 * scores[name]:.1f}" for name in SHOWN)
        print(f"{Path(source).name}, {len(pairs)} pairs: {shown}", flush=True)
        aligned = ((right, result) for (typed, right), result in zip(pairs, results) if len(typed) == len(right))
        edits += [
            (e["probability"], right[e["start"]] == e["to"]) for right, result in aligned for e in result["edits"]
        ]
    stated, right = np.array(edits).T
    for band in range(1, len(BANDS)):
        if (own := np.digitize(stated, BANDS) == band).any():
            means = f"stated {stated[own].mean():.3f}, right {right[own].mean():.3f}"
            print(f"{own.sum()} edits from {BANDS[band - 1]}: {means}")


def ours(texts: list[str], one_by_one: bool = False):
    corrector = Corrector()
    corrector("预热")
    return lambda: len([*map(corrector, texts)] if one_by_one else corrector(texts))


def padded_pass(texts: list[str], one_by_one: bool = False):
    """The work of a one-pass corrector: the likeliest token at each place. A long text is cut as ours is."""
    runtime, size = Runtime(DeviceSettings()), 1 if one_by_one else 32
    tokenizer = transformers.BertTokenizer.from_pretrained(BERT)
    model = transformers.BertForMaskedLM.from_pretrained(BERT, dtype=runtime.dtype).to(runtime.device)

    @torch.no_grad()
    def work(texts=texts):
        pieces = [text[part] for text in texts for part in pieces_of(text, PIECE)]
        for start in range(0, len(pieces), size):
            inputs = tokenizer(pieces[start : start + size], padding=True, return_tensors="pt").to(runtime.device)
            model(**inputs).logits.argmax(dim=-1).tolist()
        return len(texts)

    work(["预热"])
    return work


def measure_speed(sources: list[str], document: str | None) -> None:
    cases = {Path(source).name: ([typed for typed, _ in rows_of(source)[:TIMED_SENTENCES]],) for source in sources}
    cases["one sentence at a time"] = next(iter(cases.values()))[0][:40], True
    if document:
        cases["a document"] = (["\n".join(read_documents([document]))[:DOCUMENT_CHARACTERS]],)
    for title, given in cases.items():
        contenders = {"`BertForMaskedLM`": partial(padded_pass, *given), "StyleBERT": partial(ours, *given)}
        compare(f"Correcting, {title}", "texts/s", contenders, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", nargs="+", help="files to score")
    parser.add_argument("--channels", help="as for `stylebert correct`")
    parser.add_argument("--speed", nargs="+", help="files whose first sentences are timed")
    parser.add_argument("--document", help="raw text, of which 100,000 characters are timed")
    options = parser.parse_args()
    if options.pairs:
        score(options.pairs, options.channels)
    if options.speed:
        measure_speed(options.speed, options.document)


if __name__ == "__main__":
    main()
