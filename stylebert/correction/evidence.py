"""What speaks for each change of a character: the model, the channels and the dictionary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse

from stylebert.arrays import code_points
from stylebert.correction.dictionary import Dictionary, Segmentation
from stylebert.inference.batching import run_windows
from stylebert.modeling.correction_head import output_layer
from stylebert.modeling.likeness import Likeness, near_syllable
from stylebert.tasks.windows import Window, sequence
from stylebert.text.alphabet import Alphabet
from stylebert.text.encoder import GLYPH, TOKEN, TextEncoder
from stylebert.text.lexicon import CODE_POINTS

MASKS_APART = 3  # suspects that are nearer are masked in different passes
MASK_CONTEXT = 14  # tokens on each side


class Homophones(NamedTuple):
    """An entry for each character of each word that sounds like a run of typed ones. The likeliest come last."""

    places: np.ndarray
    columns: np.ndarray
    details: np.ndarray

    def at(self, places: np.ndarray) -> "Homophones":
        """Those at some sorted places, which they then count by rank."""
        kept = np.isin(self.places, places)
        return Homophones(np.searchsorted(places, self.places[kept]), self.columns[kept], self.details[kept])


@dataclass
class Reading:
    """Short texts, and what one pass of the model made of them. Tokens lie end to end, with a gap after each text."""

    ids: np.ndarray  # [3, tokens]
    offsets: np.ndarray  # [tokens]: in the token's own text
    texts: np.ndarray  # [tokens]: which text it is in
    bounds: np.ndarray  # [texts + 1]
    words: Segmentation
    places: np.ndarray  # the tokens that may be changed
    is_traditional: np.ndarray  # [texts]
    expected: np.ndarray  # [places, characters]: log-probabilities, with the typed character in view
    homophones: Homophones
    repeats: np.ndarray  # [2, tokens]: how often the text has it again with its left neighbour, and with its right


def _repeats(points: np.ndarray, owners: np.ndarray) -> np.ndarray:
    following = np.roll(points, -1)
    pairs = (owners * CODE_POINTS + points) * CODE_POINTS + following
    _, inverse, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    with_right = (counts[inverse] - 1) * ((points > 0) & (following > 0))
    return np.stack([np.roll(with_right, 1), with_right])


class Evidence:
    def __init__(
        self,
        model: Any,
        encoder: TextEncoder,
        channels: Mapping[str, np.ndarray | None],
        dtype: torch.dtype,
        own_words: Sequence[str] = (),
    ) -> None:
        self.model, self.encoder, self.dtype, lexicon = model, encoder, dtype, encoder.lexicon
        syllables = None
        if "pinyin" in channels:
            _, numbers = np.unique([near_syllable(name[:-1]) for name in lexicon.readings], return_inverse=True)
            syllables = numbers[lexicon.reading_rows[lexicon.glyph_rows]]
        self.dictionary, self.alphabet = Dictionary(syllables, [*lexicon.words, *own_words]), Alphabet(encoder)
        self.likeness = Likeness(lexicon, lexicon.glyph_rows[self.alphabet.characters], channels)
        self.learn_habits({})
        self._glyph_points = code_points(lexicon.characters)
        with torch.no_grad():
            weight, bias = output_layer(model, torch.from_numpy(self.alphabet.tokens).to(model.device))
        self._output = weight.to(dtype), bias.float()

    def learn_habits(self, habits: Mapping[str, int]) -> None:
        """How many writers were seen to type one character for another, under keys such as 门们."""
        typed, meant = (code_points("".join(pair[side] for pair in habits)) for side in (0, 1))
        counts, columns = np.log1p(list(habits.values()), dtype=np.float32), self.alphabet.columns[meant]
        entries = counts[columns >= 0], (typed[columns >= 0], columns[columns >= 0])
        self.habits = sparse.csr_array(entries, shape=(CODE_POINTS, len(self.alphabet.characters)))

    def _is_mask(self, ids: Any) -> Any:
        return ids[TOKEN] == self.encoder.mask_id

    def states(self, windows: list[Window], is_wanted: Callable[[Any], Any]) -> list[np.ndarray]:
        """For each window, what the output layer reads at the tokens that `is_wanted` picks by their ids."""

        def compute(packed: Any) -> torch.Tensor:
            rows = is_wanted(packed.ids).nonzero().squeeze(1)
            states = self.model.cls.predictions.transform(self.model.bert.encode(packed, rows))
            return states.new_zeros(packed.ids.shape[1], states.shape[1]).index_copy(0, rows, states)

        outputs = run_windows(compute, windows, True, self.model.device, self.dtype)
        return [outputs[index][is_wanted(window.ids)] for index, window in enumerate(windows)]

    def _expect(self, windows: list[Window], is_wanted: Callable[[Any], Any], rows: np.ndarray) -> np.ndarray:
        weight, bias = self._output
        states = np.concatenate([np.empty((0, weight.shape[1]), np.float32), *self.states(windows, is_wanted)])
        return (
            F.linear(torch.from_numpy(states[rows]).to(weight), weight).float().add_(bias).log_softmax(1).cpu().numpy()
        )

    def read(self, texts: Sequence[str], frozen: Sequence[np.ndarray] | None = None) -> Reading:
        """`frozen` flags the characters of each text that must stay."""
        alphabet = self.alphabet
        encoded = self.encoder.encode(list(map(alphabet.simplify, texts)))
        gaps, bounds = encoded.bounds[1:], encoded.bounds + np.arange(len(texts) + 1)
        ids, offsets = np.insert(encoded.ids, gaps, 0, axis=1), np.insert(encoded.offsets[0], gaps, 0)
        owners, points = np.repeat(np.arange(len(texts)), np.diff(bounds)), self._glyph_points[ids[GLYPH]]

        starts = np.cumsum([0, *map(len, texts)])[owners] + offsets
        stays = np.concatenate([*frozen, [True]])[starts] if frozen else np.False_
        is_open = (points > 0) & alphabet.is_editable[code_points("".join(texts) + "\0")[starts]] & ~stays
        is_traditional = np.array(list(map(alphabet.is_traditional, texts)))

        parts = (ids[:, start : end - 1] for start, end in pairwise(bounds.tolist()))
        windows = [sequence(self.encoder, 0, part) for part in parts if part[GLYPH].any()]
        expected = self._expect(windows, lambda own: own[GLYPH] > 0, is_open[points > 0])
        words = self.dictionary.segment(points)
        at, characters, details = self.dictionary.with_homophones(words)
        kept = np.argsort(details[:, 0])
        kept = kept[alphabet.columns[characters[kept]] >= 0]
        homophones = Homophones(at[kept], alphabet.columns[characters[kept]], details[kept])
        places, repeats = np.flatnonzero(is_open), _repeats(points, owners)
        return Reading(ids, offsets, owners, bounds, words, places, is_traditional, expected, homophones, repeats)

    def expect_masked(self, reading: Reading, suspects: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """[suspects, characters]: log-probabilities with the typed character hidden. `suspects` index the places.

        So that one typo does not hide another, each place with a code point in `guesses` shows that character.
        So that a repeated typo does not vouch for itself, its repeats are hidden with it.
        """
        shown, guessed = reading.ids.copy(), np.flatnonzero(guesses)
        tokens = self.alphabet.tokens[self.alphabet.columns[guesses[guessed]]]
        shown[:, reading.places[guessed]] = self.encoder.defaults[:, tokens]
        passes: list[list[int]] = []
        open_passes: list[list[int]] = []
        for place in reading.places[suspects].tolist():
            text = reading.texts[place]
            open_passes = [p for p in open_passes if reading.texts[p[0]] == text and place - p[-1] <= 2 * MASK_CONTEXT]
            if joined := next((own for own in open_passes if place - own[-1] >= MASKS_APART), None):
                joined.append(place)
            else:
                passes.append([place])
                open_passes.append(passes[-1])
        windows, is_asked, is_repeated = [], [], reading.repeats.sum(axis=0) > 0
        for own in passes:
            first, end = reading.bounds[reading.texts[own[0]] :][:2]
            start, marked = max(first, own[0] - MASK_CONTEXT), np.array(own)
            tokens = np.arange(start, min(end - 1, own[-1] + MASK_CONTEXT + 1))
            repeated, asked = reading.words.points[marked[is_repeated[marked]]], np.isin(tokens, marked)
            hidden = asked | (is_repeated[tokens] & (reading.words.points[tokens, None] == repeated).any(axis=1))
            ids = np.where(hidden, [[self.encoder.mask_id], [0], [0]], shown[:, tokens])
            windows.append(sequence(self.encoder, 0, ids))
            is_asked.append(asked[hidden])
        order = np.argsort([place for own in passes for place in own])
        return self._expect(windows, self._is_mask, np.flatnonzero(np.concatenate(is_asked))[order])
