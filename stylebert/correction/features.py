"""The likeliest replacements for some characters, and the numbers by which the scorers judge each."""

from typing import NamedTuple

import numpy as np
import torch

from stylebert.arrays import code_points
from stylebert.correction.dictionary import NO_WORD
from stylebert.correction.evidence import Evidence, Homophones, Reading
from stylebert.text.encoder import GLYPH

FIRST_CANDIDATES, CANDIDATES = 8, 24  # for each character at the first look, and for each suspect at the second
_SETS = ("他她它", "的地得")  # which of these is meant, the text often does not say
Columns = tuple[list[np.ndarray], list[np.ndarray]]  # features of [rows, candidates], and of [rows]


class Candidates(NamedTuple):
    rows: np.ndarray  # which of the reading's places they are for
    points: np.ndarray  # [rows, candidates]
    features: np.ndarray  # [rows, candidates, features]
    alike: np.ndarray  # [rows, candidates, respects]


def candidates_for(
    evidence: Evidence,
    reading: Reading,
    rows: np.ndarray,
    masked: np.ndarray | None = None,
    doubts: np.ndarray | None = None,
) -> Candidates:
    """The second look also has the `masked` log-probabilities, and the first look's `doubts` about every place."""
    places, expected = reading.places[rows], reading.expected[rows]
    typed = reading.words.points[places]
    own, habits = evidence.alphabet.columns[typed], evidence.habits[typed].toarray()
    homophones = reading.homophones.at(places)
    tables = [evidence.likeness.of(glyph) for glyph in reading.ids[GLYPH, places].tolist()]

    merit = torch.from_numpy(np.array([prior for _, prior in tables]).reshape(expected.shape)).float().numpy()
    merit += expected if masked is None else 0.7 * masked + 0.3 * expected
    merit += 3 * habits
    merit[homophones.places, homophones.columns] += homophones.details[:, 0].clip(0, 10) + 2
    merit[np.ix_(reading.is_traditional[reading.texts[places]], evidence.alphabet.is_simplified_only)] = -np.inf
    merit[own >= 0, own[own >= 0]] = -np.inf
    count = min(FIRST_CANDIDATES if masked is None else CANDIDATES, merit.shape[1] - 1)
    columns = torch.from_numpy(merit).topk(count).indices.numpy()
    points = evidence.alphabet.characters[columns]
    alike = np.array([table[chosen] for (table, _), chosen in zip(tables, columns)]) / np.float32(255)

    groups = [
        _by_words(evidence, reading, places, points),
        ([*_by_homophones(homophones, columns), *np.moveaxis(alike, -1, 0)], []),
        _by_frequency(evidence, typed, points),
        _by_neighbours(evidence, reading, places),
        _by_habits(habits, typed, points, columns),
        ([], [own < 0, reading.words.points[places - 1] == 0, reading.words.points[places + 1] == 0]),
        ([], [*np.log1p(reading.repeats[:, places].clip(max=3))]),
        *(_by_model(chances, own, columns) for chances in (expected, masked) if chances is not None),
        *([] if doubts is None else [_by_doubts(reading, places, doubts)]),
    ]
    of_pair = [values for own_values, _ in groups for values in own_values]
    of_place = [values[:, None] for _, own_values in groups for values in own_values]
    features = np.empty((*columns.shape, len(of_pair) + len(of_place) + len(evidence.likeness.present)), np.float32)
    for at, values in enumerate([*of_pair, *of_place, *evidence.likeness.present]):
        features[..., at] = values
    return Candidates(rows, points, features, alike)


def _by_words(evidence: Evidence, reading: Reading, places: np.ndarray, points: np.ndarray) -> Columns:
    typed = reading.words.points[places]
    word = evidence.dictionary.with_character(reading.words, places, np.column_stack([typed, points]))
    word[..., 1:] = np.where(word[..., 1:] > NO_WORD, word[..., 1:] + 20, 0)
    return [*np.moveaxis(word[:, 1:] / 5, -1, 0)], [*word[:, 0, 1:].T / 5]


def _by_homophones(homophones: Homophones, columns: np.ndarray) -> np.ndarray:
    details = np.zeros((*columns.shape, 3), dtype=np.float32)
    entries, ranks = np.nonzero(columns[homophones.places] == homophones.columns[:, None])
    details[homophones.places[entries], ranks] = homophones.details[entries] + [2, 0, 0]  # the best comes last
    return np.moveaxis(details / 4, -1, 0)


def _by_frequency(evidence: Evidence, typed: np.ndarray, points: np.ndarray) -> Columns:
    frequencies, alone = evidence.dictionary.frequencies, evidence.dictionary.alone
    return [frequencies[points] / 5, alone[points] / 10], [frequencies[typed] / 5, alone[typed] / 10]


def _by_neighbours(evidence: Evidence, reading: Reading, places: np.ndarray) -> Columns:
    own = evidence.alphabet.columns[reading.words.points[reading.places]]
    chances = _by_token(reading, _of_typed(reading.expected, own))
    return [], [_squashed(chances[places + shift]) for shift in (-1, 1)]


def _by_habits(habits: np.ndarray, typed: np.ndarray, points: np.ndarray, columns: np.ndarray) -> Columns:
    in_set = [np.isin(points, group) & np.isin(typed, group)[:, None] for group in map(code_points, _SETS)]
    return [np.take_along_axis(habits, columns, axis=1), *in_set], [habits.max(axis=1)]


def _by_model(chances: np.ndarray, own: np.ndarray, columns: np.ndarray) -> Columns:
    typed, candidates = _of_typed(chances, own), np.take_along_axis(chances, columns, axis=1)
    of_pair = [candidates / 5, _squashed(candidates), (candidates - typed[:, None]) / 5]
    return of_pair, [typed / 5, _squashed(typed), _squashed(chances.max(axis=1))]


def _by_doubts(reading: Reading, places: np.ndarray, doubts: np.ndarray) -> Columns:
    by_token, texts = _by_token(reading, doubts), reading.texts[places]
    others = np.bincount(reading.texts, by_token[:-2])[texts] - by_token[places]
    density = np.sqrt(others.clip(min=0) / np.diff(reading.bounds)[texts]) * 4
    return [], [*(by_token[places + shift] for shift in (-2, -1, 1, 2)), density]


def _by_token(reading: Reading, of_places: np.ndarray) -> np.ndarray:
    """With two zeros at the end, which also serve before the start."""
    values = np.zeros(len(reading.texts) + 2, dtype=np.float32)
    values[reading.places] = of_places
    return values


def _of_typed(chances: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A character that the model lacks is about as likely as its rarest."""
    return np.where(columns >= 0, chances[np.arange(len(columns)), columns], -15)


def _squashed(log_probabilities: np.ndarray) -> np.ndarray:
    """Spreads out the values near 0, where a model that sees the character puts most of them."""
    return np.log(1e-4 - log_probabilities.clip(max=0)) / 3
