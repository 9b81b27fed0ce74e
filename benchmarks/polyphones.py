"""Reading accuracy on CPP (Park and Lee 2020), against pypinyin.

    python benchmarks/polyphones.py dev.sent dev.lb [--defaults]

Every third sentence is held out. resources/readings.txt was made by looking at the others only.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import pypinyin
from opencc import OpenCC

from stylebert.arrays import code_points
from stylebert.text.lexicon import package_lexicon
from stylebert.text.readings import Reader

Case = tuple[str, int, str]  # sentence, place, reading


def read_cases(sentences: Path, labels: Path) -> tuple[list[Case], list[Case]]:
    """The tuning part and the held-out part."""
    lines = zip(*(path.read_text(encoding="utf-8").strip().split("\n") for path in (sentences, labels)), strict=True)
    cases = [(line.replace("▁", ""), line.index("▁"), label.replace("u:", "v")) for line, label in lines]
    return [case for number, case in enumerate(cases) if number % 3], cases[::3]


def counted_defaults(reader: Reader, cases: list[Case]) -> dict[str, str]:
    """Each character's commonest reading outside any phrase, where it beats the present default."""
    counts: dict[str, Counter] = defaultdict(Counter)
    for sentence, place, reading in cases:
        linked = reader.read(code_points(sentence + " "))[2]
        counts[sentence[place]][reading] += 0.1 if linked[place] or linked[place + 1] else 1
    lexicon = reader.lexicon
    present = {c: lexicon.readings[lexicon.reading_rows[lexicon.glyph_rows[ord(c)]]] for c in counts}
    return {c: seen.most_common(1)[0][0] for c, seen in counts.items() if max(seen.values()) > seen[present[c]]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--defaults", action="store_true", help="print the defaults that the tuning part suggests")
    options = parser.parse_args()
    tuning, held_out = read_cases(options.sentences, options.labels)
    reader, to_traditional = Reader(package_lexicon()), OpenCC("s2t").convert
    if options.defaults:
        print(*(" ".join(pair) for pair in sorted(counted_defaults(reader, tuning).items())), sep="\n")
        return

    def ours(text: str) -> list[str]:
        return [reader.lexicon.readings[row] for row in reader.read(code_points(text))[0]]

    def theirs(text: str) -> list[str]:
        return pypinyin.lazy_pinyin(
            text, pypinyin.Style.TONE3, errors=lambda run: [""] * len(run), neutral_tone_with_five=True
        )

    for title, cases, script in (
        ("tuning", tuning, str),
        ("held out", held_out, str),
        ("held out, traditional", held_out, to_traditional),
    ):
        for name, read in (("StyleBERT", ours), ("pypinyin", theirs)):
            correct = sum(read(script(sentence))[place] == reading for sentence, place, reading in cases)
            print(f"{title:<24}{name:<12}{correct / len(cases):.2%} of {len(cases):,}")


if __name__ == "__main__":
    main()
