"""Counting a speller's tables on a corpus."""

import numpy as np
import torch

from stylebert.corpus.stored import Corpus
from stylebert.modeling.speller import LOG_STEP, Speller
from stylebert.noise.confusions import Confusions
from stylebert.text.encoder import TOKEN, TextEncoder

TYPO_RATES = {"sound": 0.085, "shape": 0.015}  # the share of characters that the speller expects of each kind
CANDIDATES = 24
RANKS = 4096  # rarer tokens are judged without their neighbours
DISCOUNT = 0.9
UNRELATED_SHARE = 0.2  # of neighbours; without it, names and terms that the corpus lacks get corrected away
CHUNK, MAX_CHUNKS = 1 << 22, 64


def count_speller(corpus: Corpus, encoder: TextEncoder) -> Speller:
    """Of a very large corpus, evenly spaced chunks are counted."""
    starts = range(corpus.start, corpus.end, CHUNK)
    starts = starts[:: -(-len(starts) // MAX_CHUNKS)]
    chunks = [corpus.tokens[start : min(start + CHUNK, corpus.end), TOKEN] for start in starts]
    counts = np.zeros(encoder.size + 1, dtype=np.int64)
    for chunk in chunks:
        counts += np.bincount(chunk, minlength=len(counts))

    size = min(RANKS, int(np.count_nonzero(counts)) + 1)
    ranks = np.zeros(len(counts), dtype=np.int64)
    ranks[np.argsort(-counts, kind="stable")[: size - 1]] = np.arange(1, size)
    pairs = np.zeros(size * size, dtype=np.int64)
    for chunk in chunks:
        pairs += np.bincount(ranks[chunk[:-1]] * size + ranks[chunk[1:]], minlength=len(pairs))

    candidates, odds = _candidates(Confusions(encoder), counts + 1)
    tables = {
        "offsets": candidates - candidates[:, :1],
        "priors": _log_steps(odds),
        "ranks": ranks[candidates],
        "affinities": _log_steps(_affinities(pairs.reshape(size, size).astype(np.float32))),
    }
    speller = Speller(len(candidates), CANDIDATES, size)
    speller.load_state_dict({name: torch.from_numpy(table) for name, table in tables.items()})
    return speller


def _candidates(confusions: Confusions, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each token, then the tokens most often mistyped as it, with their odds against it. Spare places repeat it."""
    keys, typos = [], []
    for kind, rate in TYPO_RATES.items():
        meant, seen, chances = confusions.chances(kind)
        keys.append(seen * len(counts) + meant)
        typos.append(counts[meant] * rate * chances)
    distinct, inverse = np.unique(np.concatenate(keys), return_inverse=True)  # a pair may be alike in both ways
    expected = np.bincount(inverse, np.concatenate(typos))
    order = np.lexsort((-expected, distinct // len(counts)))
    seen, meant = np.divmod(distinct[order], len(counts))
    places = 1 + np.arange(len(seen)) - np.searchsorted(seen, seen)
    seen, meant, places, expected = (column[places < CANDIDATES] for column in (seen, meant, places, expected[order]))

    candidates = np.repeat(np.arange(len(counts))[:, None], CANDIDATES, axis=1)
    odds = np.zeros(candidates.shape)
    odds[:, 0] = 1
    candidates[seen, places] = meant
    odds[seen, places] = expected / (counts[seen] * (1 - sum(TYPO_RATES.values())))
    return candidates, odds


def _affinities(pairs: np.ndarray) -> np.ndarray:
    """P(second | first) / P(second), with Kneser-Ney smoothing."""
    seen = pairs > 0
    firsts, seconds = pairs.sum(axis=1, keepdims=True).clip(min=1), pairs.sum(axis=0).clip(min=1)
    novelty = seen.sum(axis=0, dtype=np.float32) / max(int(seen.sum()), 1)
    following = (pairs - DISCOUNT).clip(min=0) + DISCOUNT * seen.sum(axis=1, keepdims=True, dtype=np.float32) * novelty
    ratios = UNRELATED_SHARE + (1 - UNRELATED_SHARE) * following / firsts * (seconds.sum() / seconds)
    ratios[0] = ratios[:, 0] = 1
    return ratios


def _log_steps(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return (np.log(values) / LOG_STEP).round().clip(-128, 127).astype(np.int8)
