"""Fits the weights of `stylebert correct`.

    python tools/fit_corrector.py --sighan train.json --cscd dev.json.gz --text zhwiki/ --font ukai.ttc \\
      --out resources/corrector.json

It uses SIGHAN 2015's training pairs but for the last 300, the first 1,500 pairs of CSCD-NS's dev set, and typos
drawn on the raw text. The rest is held out.
"""

import argparse
import random
import re
from collections import Counter
from itertools import chain, combinations, cycle, islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from stylebert import StyleBertConfig
from stylebert.correction.corrector import CHUNK, PIECE, SUSPECT, load_evidence, pieces_of, second_look
from stylebert.correction.evidence import Evidence
from stylebert.correction.pairs import read_pairs
from stylebert.correction.scorer import Scorer, Scorers
from stylebert.modeling.channels import CHANNELS
from stylebert.noise.likeness import NAMES
from stylebert.readers.documents import in_chunks, read_documents
from stylebert.settings.correction import CorrectorSettings

SIGHAN_HELD_OUT, CSCD_FITTED = 300, 1500
DRAWN_TEXTS, HASTY_TEXTS = 4000, 2500
STRETCH, FOLDS = 20, 8
BUILT_IN = ["pinyin", "wubi", "chaizi"]


def pairs_in(path: str) -> list[tuple[str, str]]:
    return [(row.texts[0], row.label) for row in read_pairs(path).usable]


def drawn_pairs(evidence: Evidence, corpus: str) -> list[tuple[str, str]]:
    """Clauses and sentences, half of them clean. Typos are common characters, like the right one in sound or shape."""
    generator, lexicon = random.Random(0), evidence.encoder.lexicon
    sentences = [s for text in read_documents([corpus]) for s in re.findall(r"[^。！？；\n]{8,60}[。！？；]", text)]
    sentences = [sentence for sentence in sentences if lexicon.simplify(sentence) == sentence]
    commonness = np.exp(0.6 * evidence.dictionary.frequencies[evidence.characters])

    def typo(character: str) -> str:
        alike = dict(zip(NAMES, evidence.likeness.of(int(lexicon.glyph_rows[ord(character)]))[0].T / 255))
        shape = (alike["components"] + alike["deep components"] + alike["keys"] + alike["rank"]) ** 8
        near = alike["near syllable"] * (1 - alike["syllable"]) + 0.3 * (alike["letters"] > 0.45)
        kinds = [alike["syllable"] * commonness, near * commonness, shape * np.sqrt(commonness)]
        weights = generator.choices(kinds, [0.6, 0.15, 0.25])[0] * (evidence.characters != ord(character))
        return chr(generator.choices(evidence.characters, weights)[0]) if weights.any() else character

    pairs = []
    for sentence in generator.sample(sentences, min(DRAWN_TEXTS, len(sentences))):
        clauses = re.findall(r"[^，：。！？；]{6,}", sentence)
        right = generator.choice(clauses) if clauses and generator.random() < 0.6 else sentence
        places = [at for at, character in enumerate(right) if evidence.columns[ord(character)] >= 0]
        wrong = set(generator.sample(places, min(len(places), generator.choice([0, 0, 0, 0, 1, 1, 2, 3]))))
        wrong |= {at + 1 for at in sorted(wrong) if at + 1 in places and generator.random() < 0.2}
        pairs.append(("".join(typo(c) if at in wrong else c for at, c in enumerate(right)), right))
    clauses = [
        clause
        for sentence in sentences
        for clause in re.findall(r"[^，：。！？；、]{7,}", sentence)
        if len(clause) < 20
    ]
    for right in generator.sample(clauses, min(HASTY_TEXTS, len(clauses))):  # as a query is typed: a word or two astray
        places, wrong = {at for at, character in enumerate(right) if evidence.columns[ord(character)] >= 0}, set()
        for _ in range(generator.choice([0, 1, 1, 2]) * bool(places)):
            start = generator.choice(sorted(places))
            wrong |= places & set(range(start, start + generator.choice([1, 2, 2, 3])))
        pairs.append(("".join(typo(c) if at in wrong else c for at, c in enumerate(right)), right))
    return pairs


def readings(evidence: Evidence, pairs: list[tuple[str, str]]):
    """Parts of the pairs as the corrector reads them, with the right character at each place."""
    pieces = [(a[part], b[part]) for a, b in pairs if len(a) == len(b) for part in pieces_of(a, PIECE)]
    for chunk in in_chunks(pieces, lambda piece: len(piece[0]) - 15, CHUNK):
        reading = evidence.read([typed for typed, _ in chunk])
        places = zip(reading.texts[reading.places], reading.offsets[reading.places])
        yield reading, np.array([ord(chunk[text][1][at]) for text, at in places])


def examples(reading, right: np.ndarray, rows: np.ndarray, candidates: np.ndarray, features: np.ndarray):
    """The features, and the right choice: 0 to keep, or -1 if no candidate is right."""
    typed = reading.words.points[reading.places[rows]]
    matches = np.column_stack([typed, candidates]) == right[rows, None]
    return features.astype(np.float16), np.where(matches.any(axis=1), matches.argmax(axis=1), -1)


def fit(parts: list, width: int, detects: bool) -> Scorer:
    """The first look only has to tell that a character is wrong. The second must not change one that it cannot mend."""
    torch.manual_seed(0)
    features, choices = (torch.from_numpy(np.concatenate(side)) for side in list(zip(*parts))[:2])
    weights = torch.from_numpy(np.concatenate([part[2] for part in parts])).float()
    scorer, steps = Scorer(features.shape[-1], width), 3000
    optimizer = torch.optim.AdamW(scorer.parameters(), 0.02, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        rows = torch.randint(len(choices), (256,))
        logits = scorer(features[rows].float())
        losses = F.cross_entropy(logits, choices[rows].clamp(min=0), reduction="none")
        if detects:
            losses = torch.where(choices[rows] < 0, logits.logsumexp(1) - logits[:, 1:].logsumexp(1), losses)
        (losses * weights[rows]).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return scorer


def count_habits(stretches: list[list[tuple[str, str]]]) -> dict[str, int]:
    """A typo counts once in a stretch of pairs, which is often one writer's."""
    seen = ({x + y for a, b in own if len(a) == len(b) for x, y in zip(a, b) if x != y} for own in stretches)
    return dict(sorted(Counter(pair for pairs in seen for pair in pairs).items()))


def fit_scorers(evidences: list[Evidence], real: list[tuple[str, str]], drawn: list[tuple[str, str]]) -> Scorers:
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
    for evidence, reading, right in all_readings():
        # Most right characters teach nothing, so a tenth of those that the model is sure of stand for them all.
        typed = reading.words.points[reading.places]
        is_plain = (typed == right) & (reading.expected[np.arange(len(typed)), evidence.columns[typed]] > -0.01)
        rows = np.flatnonzero(~is_plain | (generator.random(len(typed)) < 0.1))
        parts.append((*examples(reading, right, rows, *evidence.features(reading, rows)[:2]), 1 + 9 * is_plain[rows]))
    first, parts = fit(parts, 24, detects=True), []
    for evidence, reading, right in all_readings():
        if looked := second_look(evidence, first, reading, SUSPECT):
            parts.append((*examples(reading, right, *looked[:3]), np.ones(len(looked[0]))))
    return Scorers(first, fit(parts, 48, detects=False), count_habits(stretches))


def remember_states(evidences: list[Evidence]) -> None:
    """They share a model, and read the same windows many times."""
    known, states = {}, evidences[0]._states

    def remembered(windows):
        keys = [window.ids[0].tobytes() + window.entities.tobytes() for window in windows]
        new = {key: window for key, window in zip(keys, windows) if key not in known}
        ends = np.cumsum([window.entities.sum() for window in new.values()], dtype=int)
        known.update(zip(new, np.split(states(list(new.values())).astype(np.float16), ends)))
        return np.concatenate([states([]), *(known[key] for key in keys)])

    for evidence in evidences:
        evidence._states = remembered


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
    remember_states(evidences)
    pairs = pairs_in(options.sighan)[:-SIGHAN_HELD_OUT] + pairs_in(options.cscd)[:CSCD_FITTED]
    Path(options.out).write_text(
        fit_scorers(evidences, pairs, drawn_pairs(evidences[-1], options.text)).to_json(), "utf-8"
    )


if __name__ == "__main__":
    main()
