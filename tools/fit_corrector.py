"""Fits the weights of `stylebert correct`.

    python tools/fit_corrector.py --sighan train.json --cscd dev.json.gz --text zhwiki/ --font ukai.ttc \\
      --out resources/corrector.json

It uses SIGHAN 2015's training pairs but for the last 300, CSCD-NS's dev set but for rows 1,500 to 3,300, and
typos drawn on the raw text. The rest is held out.
"""

import argparse
import random
import re
from collections import Counter
from itertools import chain, combinations, cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from stylebert import StyleBertConfig
from stylebert.correction.corrector import read_pairs
from stylebert.correction.evidence import Evidence, Reading
from stylebert.correction.features import Candidates, candidates_for
from stylebert.correction.looks import CHUNK, SUSPECT, load_evidence, second_look
from stylebert.correction.scorer import Scorer, Scorers
from stylebert.modeling.channels import CHANNELS
from stylebert.modeling.likeness import BUILT_IN
from stylebert.noise.mistakes import Lookalikes, Mistakes, Style
from stylebert.readers.documents import in_chunks, read_documents
from stylebert.settings.correction import CorrectorSettings
from stylebert.text.pieces import pieces_of

SIGHAN_HELD_OUT, CSCD_HELD_OUT = 300, slice(1500, 3300)
DRAWN_TEXTS, HASTY_TEXTS = 4000, 2500
STRETCH, FOLDS = 20, 8
WEIGHTS = {"sighan": 2, "cscd": 1, "careful": 0.5, "hasty": 1.5}  # of an example
CAUTION = 0.7  # nats in favour of keeping a character, as these pairs have more typos than most text
KINDS = {"word": 10, "same sound": 50, "similar sound": 15, "similar shape": 25}
CAREFUL = Style(KINDS, run_lengths={1: 80, 2: 20}, run_counts={0: 50, 1: 25, 2: 15, 3: 10})
HASTY = Style(KINDS, run_lengths={1: 25, 2: 50, 3: 25}, run_counts={0: 25, 1: 50, 2: 25})


class Pair(NamedTuple):
    typed: str
    right: str
    weight: float


def pairs_in(path: str, weight: float) -> list[Pair]:
    return [Pair(row.texts[0], row.label, weight) for row in read_pairs(path).usable]


def drawn_pairs(evidence: Evidence, corpus: str) -> list[Pair]:
    """Sentences and clauses with a few typos, and short clauses typed as hastily as a query."""
    generator, lookalikes = random.Random(0), Lookalikes(evidence.alphabet)
    sentences = [s for text in read_documents([corpus]) for s in re.findall(r"[^。！？；\n]{8,60}[。！？；]", text)]
    sentences = [sentence for sentence in sentences if evidence.alphabet.simplify(sentence) == sentence]

    def whole_or_clause(sentence: str) -> str:
        clauses = re.findall(r"[^，：。！？；]{6,}", sentence)
        return generator.choice(clauses) if clauses and generator.random() < 0.6 else sentence

    def sample(texts: list[str], count: int) -> list[str]:
        return generator.sample(texts, min(count, len(texts)))

    short = [c for sentence in sentences for c in re.findall(r"[^，：。！？；、]{7,}", sentence) if len(c) < 20]
    groups = [
        (Mistakes(lookalikes, CAREFUL), map(whole_or_clause, sample(sentences, DRAWN_TEXTS)), WEIGHTS["careful"]),
        (Mistakes(lookalikes, HASTY), sample(short, HASTY_TEXTS), WEIGHTS["hasty"]),
    ]
    return [
        Pair(draw(text, generator.getrandbits(32)), text, weight) for draw, texts, weight in groups for text in texts
    ]


def readings(evidence: Evidence, pairs: list[Pair]):
    """Parts of the pairs as the corrector reads them, with the right character and the weight at each place."""
    pieces = [Pair(a[part], b[part], weight) for a, b, weight in pairs if len(a) == len(b) for part in pieces_of(a)]
    for chunk in in_chunks(pieces, lambda piece: len(piece[0]) - 15, CHUNK):
        reading = evidence.read([piece.typed for piece in chunk])
        texts, offsets = reading.texts[reading.places], reading.offsets[reading.places]
        right = np.array([ord(chunk[text].right[at]) for text, at in zip(texts, offsets)])
        yield reading, right, np.array([piece.weight for piece in chunk])[texts]


def examples(reading: Reading, right: np.ndarray, candidates: Candidates):
    """The features, and the right choice: 0 to keep, or -1 if no candidate is right."""
    typed = reading.words.points[reading.places[candidates.rows]]
    matches = np.column_stack([typed, candidates.points]) == right[candidates.rows, None]
    return candidates.features.astype(np.float16), np.where(matches.any(axis=1), matches.argmax(axis=1), -1)


def fit(parts: list, width: int, steps: int, detects: bool) -> Scorer:
    """The first look only has to tell that a character is wrong. The second must not change one that it cannot mend."""
    torch.manual_seed(0)
    features, choices, shares, weights = (torch.from_numpy(np.concatenate(side)) for side in zip(*parts))
    scorer = Scorer(features.shape[-1], width)
    optimizer = torch.optim.AdamW(scorer.parameters(), 0.02, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps, pct_start=0.1)
    for rows in torch.multinomial(shares, steps * 256, replacement=True).view(steps, -1):
        logits = scorer(features[rows].float())
        losses = F.cross_entropy(logits, choices[rows].clamp(min=0), reduction="none")
        if detects:
            losses = torch.where(choices[rows] < 0, logits.logsumexp(1) - logits[:, 1:].logsumexp(1), losses)
        (losses * weights[rows]).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return scorer


def count_habits(stretches: list[list[Pair]]) -> dict[str, int]:
    """A typo counts once in a stretch of pairs, which is often one writer's."""
    seen = ({x + y for a, b, _ in own if len(a) == len(b) for x, y in zip(a, b) if x != y} for own in stretches)
    return dict(sorted(Counter(pair for pairs in seen for pair in pairs).items()))


def fit_scorers(evidences: list[Evidence], real: list[Pair], drawn: list[Pair]) -> Scorers:
    """The first evidence sees all the pairs. The others, which have other channels, take turns at a third of them."""
    generator, others = np.random.default_rng(0), cycle(evidences[1:])
    stretches = [real[start : start + STRETCH] for start in range(0, len(real), STRETCH)]

    def all_readings():
        for fold in range(FOLDS):
            # Each fold is read with the habits of the others, or its own typos would all seem familiar.
            habits = count_habits([own for number, own in enumerate(stretches) if number % FOLDS != fold])
            pairs = [*chain(*stretches[fold::FOLDS]), *drawn[fold::FOLDS]]
            random.Random(0).shuffle(pairs)
            for number, chunk in enumerate(in_chunks(pairs, lambda pair: len(pair[0]) - 15, CHUNK)):
                for evidence in [evidences[0], *islice(others, number % 3 == 0)]:
                    evidence.learn_habits(habits)
                    yield from ((evidence, *read) for read in readings(evidence, chunk))

    parts = []
    for evidence, reading, right, shares in all_readings():
        # Most right characters teach nothing, so a tenth of those that the model is sure of stand for them all.
        typed = reading.words.points[reading.places]
        of_typed = reading.expected[np.arange(len(typed)), evidence.alphabet.columns[typed]]
        is_plain = (typed == right) & (of_typed > -0.01)
        rows = np.flatnonzero(~is_plain | (generator.random(len(typed)) < 0.1))
        candidates = candidates_for(evidence, reading, rows)
        parts.append((*examples(reading, right, candidates), shares[rows], 1 + 9 * is_plain[rows]))
    first, parts = fit(parts, 24, 4000, detects=True), []
    for evidence, reading, right, shares in all_readings():
        if looked := second_look(evidence, first, reading, SUSPECT):
            parts.append((*examples(reading, right, looked), shares[looked.rows], np.ones(len(looked.rows))))
    second = fit(parts, 48, 12_000, detects=False)
    second.direct.bias.data -= CAUTION
    return Scorers(first, second, count_habits(stretches))


def remember_states(evidences: list[Evidence], known: dict[bytes, np.ndarray]) -> None:
    """They share a model, and read the same windows many times."""
    states = evidences[0].states

    def remembered(windows, is_wanted):
        keys = [window.ids[0].tobytes() for window in windows]
        new = {key: window for key, window in zip(keys, windows) if key not in known}
        known.update(zip(new, (rows.astype(np.float16) for rows in states(list(new.values()), is_wanted))))
        return [known[key] for key in keys]

    for evidence in evidences:
        evidence.states = remembered


def with_channels(evidence: Evidence, channels: dict) -> Evidence:
    return Evidence(evidence.model, evidence.encoder, channels, evidence.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("sighan", "cscd", "text", "font", "out"):
        parser.add_argument(f"--{name}", required=True)
    options = parser.parse_args()
    usual = load_evidence(CorrectorSettings())
    font = {"font": CHANNELS["font"].table(usual.encoder.lexicon, StyleBertConfig(fonts=[options.font]))}
    subsets = [dict.fromkeys(names) for size in range(3) for names in combinations(BUILT_IN, size)]
    with_font = [dict.fromkeys(names) | font for names in (BUILT_IN, ["pinyin"], [], BUILT_IN)]
    evidences = [usual, *(with_channels(usual, channels) for channels in subsets + with_font)]
    remember_states(evidences, {})
    cscd = pairs_in(options.cscd, WEIGHTS["cscd"])
    del cscd[CSCD_HELD_OUT]
    pairs = pairs_in(options.sighan, WEIGHTS["sighan"])[:-SIGHAN_HELD_OUT] + cscd
    Path(options.out).write_text(fit_scorers(evidences, pairs, drawn_pairs(usual, options.text)).to_json(), "utf-8")


if __name__ == "__main__":
    main()
