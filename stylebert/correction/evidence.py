"""What speaks for each change of a character: the model, the channels and the dictionary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse

from stylebert.arrays import code_points
from stylebert.correction.dictionary import NO_WORD, Dictionary, Segmentation
from stylebert.inference.batching import run_windows
from stylebert.noise.likeness import Likeness, near_syllable
from stylebert.tasks.windows import Window, sequence
from stylebert.text.encoder import GLYPH, TOKEN, TextEncoder
from stylebert.text.lexicon import CODE_POINTS

FIRST_CANDIDATES, CANDIDATES = 8, 24  # for each character at the first look, and for each suspect at the second
MASKS_APART = 3  # suspects that are nearer are masked in different passes
MASK_CONTEXT = 14  # tokens on each side
_SETS = ("他她它", "的地得")  # which of these is meant, the text often does not say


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
    homophones: dict[str, np.ndarray]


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
        self.dictionary = Dictionary(syllables, [*lexicon.words, *own_words])
        # The characters that a correction may bring in: simplified ones that the model has.
        known = [c for c in encoder.vocabulary if len(c) == 1 and lexicon.glyph_rows[ord(c)] and encoder.fold(c) == c]
        self.characters = code_points("".join(c for c in known if c not in lexicon.simplified))
        self.columns = np.full(CODE_POINTS, -1)
        self.columns[self.characters] = np.arange(len(self.characters))
        self.is_simplified_only = np.isin(self.characters, code_points("".join(lexicon.simplified.values())))
        self.likeness = Likeness(lexicon, lexicon.glyph_rows[self.characters], channels)
        self.learn_habits({})
        self._glyph_points = code_points(lexicon.characters)
        self._tokens = np.array([encoder.vocabulary[chr(point)] for point in self.characters])
        self._output = self._output_layer(self._tokens.tolist())

    def learn_habits(self, habits: Mapping[str, int]) -> None:
        """How many writers were seen to type one character for another, under keys such as 门们."""
        typed, meant = (code_points("".join(pair[side] for pair in habits)) for side in (0, 1))
        counts = np.log1p(list(habits.values()), dtype=np.float32)
        known = self.columns[meant] >= 0
        places = typed[known], self.columns[meant[known]]
        self._habits = sparse.csr_array((counts[known], places), shape=(CODE_POINTS, len(self.characters)))

    @torch.no_grad()
    def _output_layer(self, tokens: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        decoder, embeddings = self.model.cls.predictions.decoder, self.model.bert.embeddings
        weight = decoder.weight[tokens]
        if self.model.config.feature_logits and len(embeddings.channels):
            weight = weight + embeddings.fuse_features(embeddings.vocabulary_ids()[:, tokens])
        return weight.to(self.dtype), decoder.bias[tokens].float()

    def _states(self, windows: list[Window]) -> np.ndarray:
        """What the output layer reads at the tokens that the windows mark as entities."""

        def compute(packed: Any) -> torch.Tensor:
            rows = packed.entities.nonzero().squeeze(1)
            states = self.model.cls.predictions.transform(self.model.bert.encode(packed, rows))
            return states.new_zeros(len(packed.entities), states.shape[1]).index_copy(0, rows, states)

        outputs = run_windows(compute, windows, True, self.model.device, self.dtype)
        marked = [outputs[index][window.entities == 1] for index, window in enumerate(windows)]
        return np.concatenate([np.empty((0, self.model.config.hidden_size), np.float32), *marked])

    def _expect(self, windows: list[Window]) -> np.ndarray:
        weight, bias = self._output
        states = torch.from_numpy(self._states(windows)).to(weight)
        return (F.linear(states, weight).float() + bias).log_softmax(dim=1).cpu().numpy()

    def _window(self, ids: np.ndarray, marked: np.ndarray) -> Window:
        entities = np.zeros(ids.shape[1] + 2, dtype=np.int8)
        entities[marked + 1] = 1
        return sequence(self.encoder, 0, ids, entities=entities)

    def read(self, texts: Sequence[str], frozen: Sequence[np.ndarray] | None = None) -> Reading:
        """`frozen` flags the characters of each text that must stay."""
        lexicon = self.encoder.lexicon
        simplified = [lexicon.simplify(text) for text in texts]
        encoded = self.encoder.encode(simplified)
        gaps, bounds = encoded.bounds[1:], encoded.bounds + np.arange(len(texts) + 1)
        ids, offsets = np.insert(encoded.ids, gaps, 0, axis=1), np.insert(encoded.offsets[0], gaps, 0)
        owners, points = np.repeat(np.arange(len(texts)), np.diff(bounds)), self._glyph_points[ids[GLYPH]]

        # Traditional and variant forms are read as the usual ones, and never changed.
        starts = np.cumsum([0, *map(len, texts)])[owners] + offsets
        typed = code_points("".join(texts) + "\0")[starts]
        stays = np.concatenate([*frozen, [True]])[starts] if frozen else False
        places = np.flatnonzero((points > 0) & (typed == points) & ~np.asarray(stays))
        traditional = np.bincount(owners, (points > 0) & (lexicon.simplification[typed] != typed), len(texts))
        is_traditional = traditional > 0.1 * np.bincount(owners, points > 0, len(texts))

        own_places = np.split(places, np.searchsorted(places, bounds[1:-1]))
        parts = zip(bounds.tolist(), bounds[1:].tolist(), own_places)
        expected = self._expect([self._window(ids[:, a : b - 1], own - a) for a, b, own in parts if len(own)])
        words = self.dictionary.segment(points)
        at, characters, details = self.dictionary.with_homophones(words)
        kept = np.argsort(details[:, 0])
        kept = kept[self.columns[characters[kept]] >= 0]
        homophones = {"places": at[kept], "columns": self.columns[characters[kept]], "details": details[kept]}
        return Reading(ids, offsets, owners, bounds, words, places, is_traditional, expected, homophones)

    def expect_masked(self, reading: Reading, suspects: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """[suspects, characters]: log-probabilities with the typed character hidden. `suspects` index the places.

        So that one typo does not hide another, each place with a code point in `guesses` shows that character.
        """
        shown, guessed = reading.ids.copy(), np.flatnonzero(guesses)
        shown[:, reading.places[guessed]] = self.encoder.defaults[:, self._tokens[self.columns[guesses[guessed]]]]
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
        windows = []
        for own in passes:
            first, end = reading.bounds[reading.texts[own[0]] :][:2]
            start, marked = max(first, own[0] - MASK_CONTEXT), np.array(own)
            ids = shown[:, start : min(end - 1, own[-1] + MASK_CONTEXT + 1)].copy()
            ids[:, marked - start], ids[TOKEN, marked - start] = 0, self.encoder.mask_id
            windows.append(self._window(ids, marked - start))
        return self._expect(windows)[np.argsort([place for own in passes for place in own])]

    def features(
        self, reading: Reading, rows: np.ndarray, masked: np.ndarray | None = None, doubts: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For some of the places: [rows, candidates] code points, their features, and their likenesses.

        The second look also has the `masked` log-probabilities, and the first look's `doubts` about every place.
        """
        places, expected, words = reading.places[rows], reading.expected[rows], reading.words
        typed, index = words.points[places], np.arange(len(rows))
        own = self.columns[typed]
        tables = [self.likeness.of(glyph) for glyph in reading.ids[GLYPH, places].tolist()]
        row_of = np.full(len(words.points), -1)
        row_of[places] = index
        homophones = {
            name: array[row_of[reading.homophones["places"]] >= 0] for name, array in reading.homophones.items()
        }
        sounding = row_of[homophones["places"]], homophones["columns"]

        merit = torch.from_numpy(np.array([prior for _, prior in tables]).reshape(expected.shape)).float().numpy()
        merit += expected if masked is None else 0.7 * masked + 0.3 * expected
        habits = self._habits[typed].toarray()
        merit += 3 * habits
        merit[sounding] += homophones["details"][:, 0].clip(0, 10) + 2
        merit[np.ix_(reading.is_traditional[reading.texts[places]], self.is_simplified_only)] = -np.inf
        merit[index[own >= 0], own[own >= 0]] = -np.inf
        count = min(FIRST_CANDIDATES if masked is None else CANDIDATES, len(self.characters) - 1)
        columns = torch.from_numpy(merit).topk(count).indices.numpy()
        candidates = self.characters[columns]
        alike = np.array([table[chosen] for (table, _), chosen in zip(tables, columns)]) / np.float32(255)

        word = self.dictionary.with_character(words, places, np.column_stack([typed, candidates]))
        word[..., 1:] = np.where(word[..., 1:] > NO_WORD, word[..., 1:] + 20, 0)
        homophone = np.zeros((*columns.shape, 3), dtype=np.float32)
        entries, ranks = np.nonzero(columns[sounding[0]] == sounding[1][:, None])
        homophone[sounding[0][entries], ranks] = homophones["details"][entries] + [2, 0, 0]  # the best comes last

        own_chances = np.zeros(len(words.points) + 2, dtype=np.float32)
        own_chances[reading.places] = self._of_typed(reading.expected, self.columns[words.points[reading.places]])
        of_pair = [*np.moveaxis(word[:, 1:] / 5, -1, 0), *np.moveaxis(homophone / 4, -1, 0), *np.moveaxis(alike, -1, 0)]
        of_pair += [self.dictionary.frequencies[candidates] / 5, self.dictionary.alone[candidates] / 10]
        of_pair += [np.take_along_axis(habits, columns, axis=1)]
        of_pair += [np.isin(candidates, group) & np.isin(typed, group)[:, None] for group in map(code_points, _SETS)]
        of_place = [*word[:, 0, 1:].T / 5, self.dictionary.frequencies[typed] / 5, self.dictionary.alone[typed] / 10]
        of_place += [_squashed(own_chances[places + shift]) for shift in (-1, 1)]
        of_place += [habits.max(axis=1), own < 0, words.points[places - 1] == 0, words.points[places + 1] == 0]
        for chances in (expected, *([] if masked is None else [masked])):
            of_typed, of_candidates = self._of_typed(chances, own), np.take_along_axis(chances, columns, axis=1)
            of_pair += [of_candidates / 5, _squashed(of_candidates), (of_candidates - of_typed[:, None]) / 5]
            of_place += [of_typed / 5, _squashed(of_typed), _squashed(chances.max(axis=1))]
        if doubts is not None:
            by_token = np.zeros(len(words.points) + 2, dtype=np.float32)
            by_token[reading.places] = doubts
            texts = reading.texts[places]
            others = np.bincount(reading.texts, by_token[:-2])[texts] - by_token[places]
            of_place += [by_token[places + shift] for shift in (-2, -1, 1, 2)]
            of_place += [np.sqrt(others.clip(min=0) / np.diff(reading.bounds)[texts]) * 4]
        features = np.empty((*columns.shape, len(of_pair) + len(of_place) + len(self.likeness.present)), np.float32)
        for at, values in enumerate([*of_pair, *(values[:, None] for values in of_place), *self.likeness.present]):
            features[..., at] = values
        return candidates, features, alike

    @staticmethod
    def _of_typed(chances: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A character that the model lacks is about as likely as its rarest."""
        return np.where(columns >= 0, chances[np.arange(len(columns)), columns], -15)


def _squashed(log_probabilities: np.ndarray) -> np.ndarray:
    """Spreads out the values near 0, where a model that sees the character puts most of them."""
    return np.log(1e-4 - log_probabilities.clip(max=0)) / 3
