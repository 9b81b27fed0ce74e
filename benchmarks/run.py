"""Every interface beside its peer, as one Markdown table. It needs Linux.

    python benchmarks/run.py --out DIR --corpus TEXT --dev TEXT --reviews train.tsv --titles train.txt \\
      --relations train.txt --entities conll.train --questions squad.json [--only predict] [--scale 4]

Rows whose files are not given are left out. Without --corpus, `steps` uses the shipped sample and downloads nothing.
"""

import argparse
from importlib import import_module
from pathlib import Path

# Imported on use: each contender's process imports this file too, and its memory is measured.
SECTIONS = {
    "text": "text",
    "commands": "text",
    "loader": "pretraining",
    "steps": "pretraining",
    "channels": "predicting",
    "finetune": "finetuning",
    "bulk": "predicting",
    "predict": "predicting",
}
NEEDS = {
    "text": ["corpus"],
    "loader": ["corpus"],
    "channels": ["corpus", "titles"],
    "bulk": ["corpus", "titles"],
    "predict": ["titles", "reviews"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="keeps the corpora and models that are made")
    parser.add_argument("--corpus", help="raw text")
    parser.add_argument("--dev", help="held-out raw text")
    parser.add_argument("--reviews", help="long and short labelled texts, with a header")
    parser.add_argument("--titles", help="short texts, as text and label with no header")
    parser.add_argument("--relations", help="head, tail, relation and text, with no header")
    parser.add_argument("--entities", help="NER data")
    parser.add_argument("--questions", help="SQuAD JSON")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--scale", type=int, default=1, help="multiplies the steps and rows, for a quicker machine")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print("| Work | Contender | Result | Ratio | Peak MB |\n|---|---|--:|--:|--:|", flush=True)
    for section in options.only:
        if all(getattr(options, name) for name in NEEDS.get(section, ())):
            getattr(import_module(SECTIONS[section]), f"measure_{section}")(options)


if __name__ == "__main__":
    main()
