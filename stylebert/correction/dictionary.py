"""What a dictionary of words says of a change: whether the text then falls into likelier words."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stylebert.arrays import code_points
from stylebert.randomness import mix
from stylebert.text.lexicon import CODE_POINTS
from stylebert.text.word_counts import character_counts, dictionary_words

LONGEST = 5
SPANS = [(length, offset) for length in range(2, LONGEST + 1) for offset in range(length)]
HOMOPHONES = 4  # the commonest words that are tried for each run of syllables
NO_WORD = -np.inf
OWN_WORD_COUNT = 2000  # a user's term is as likely as an everyday word
_FACTORS = mix(np.arange(LONGEST), 0) | np.uint64(1)


def _hashes(symbols: np.ndarray) -> np.ndarray:
    """Of each row. It is a sum, so one symbol of it can be exchanged without going through the others."""
    return symbols.astype(np.uint64) @ _FACTORS[: symbols.shape[-1]]


def _runs(symbols: np.ndarray, length: int) -> np.ndarray:
    """[tokens, length]: what follows each place, with zeros past the end."""
    return np.lib.stride_tricks.sliding_window_view(np.append(symbols, np.zeros(length - 1, symbols.dtype)), length)


class Segmentation(NamedTuple):
    """The likeliest way to cut a text into words, as log-probabilities."""

    points: np.ndarray  # [tokens]: code points, or 0 for what is no Han character
    before: np.ndarray  # [tokens + 1]: of all that lies before each place
    after: np.ndarray  # [tokens + 1]: of all from each place on, less the whole text's

    def around(self, starts: np.ndarray, length: int) -> np.ndarray:
        """With a word's own log-probability added, how much the text gains by having that word there."""
        return self.before[starts.clip(min=0)] + self.after[(starts + length).clip(max=len(self.points))]


class Dictionary:
    def __init__(self, syllables: np.ndarray | None, own_words: Iterable[str] = ()) -> None:
        """`syllables` numbers each code point's sound, if sounds may be used."""
        words, counts = dictionary_words()
        words = [*words, *own_words]
        counts = np.append(counts, np.full(len(words) - len(counts), OWN_WORD_COUNT))
        lengths = np.fromiter(map(len, words), dtype=np.int64)
        points, chances = code_points("".join(words)), np.log(counts / counts.sum()).astype(np.float32)
        self.frequencies = np.log1p(character_counts(words, counts)).astype(np.float32)
        starts, alone = np.cumsum(lengths) - lengths, lengths == 1
        self.alone = np.full(CODE_POINTS, -np.log(counts.sum()), dtype=np.float32)
        self.alone[points[starts[alone]]], self.alone[0] = chances[alone], 0

        order = np.argsort(-counts, kind="stable")
        order = order[(lengths[order] > 1) & (lengths[order] <= LONGEST)]
        spellings = _runs(points, LONGEST)[starts[order]] * (np.arange(LONGEST) < lengths[order, None])
        self._spellings, self._chances, self._syllables = spellings, chances[order], syllables
        self._keys, self._by_key = np.unique(_hashes(spellings), return_index=True)
        # Most lookups find nothing, and this table says so without a search.
        self._may_hold = np.zeros(1 << 24, dtype=bool)
        self._may_hold[self._keys >> np.uint64(40)] = True
        if syllables is not None:
            sounds = _hashes(syllables[spellings])
            self._by_sound = np.argsort(sounds, kind="stable")
            self._sounds = sounds[self._by_sound]

    def _look_up(self, keys: np.ndarray) -> np.ndarray:
        chances, likely = np.full(keys.shape, NO_WORD, dtype=np.float32), self._may_hold[keys >> np.uint64(40)]
        places = np.searchsorted(self._keys, keys[likely]) % len(self._keys)
        chances[likely] = np.where(self._keys[places] == keys[likely], self._chances[self._by_key[places]], NO_WORD)
        return chances

    def _span_keys(self, symbols: np.ndarray, length: int) -> np.ndarray:
        """A span that holds a 0 gets a key that no word has."""
        return _hashes(_runs(np.where(symbols > 0, symbols, CODE_POINTS), length) + (_runs(symbols, length) == 0))

    def segment(self, points: np.ndarray) -> Segmentation:
        words = [self.alone[points], *(self._look_up(self._span_keys(points, n)) for n in range(2, LONGEST + 1))]
        starts, lengths = np.nonzero(np.stack(words, axis=1) > NO_WORD)
        edges = list(
            zip(starts.tolist(), (starts + lengths + 1).tolist(), np.stack(words, 1)[starts, lengths].tolist())
        )
        before, after = [0.0] + [-np.inf] * len(points), [-np.inf] * len(points) + [0.0]
        for start, end, chance in edges:
            before[end] = max(before[end], before[start] + chance)
        for start, end, chance in reversed(edges):
            after[start] = max(after[start], after[end] + chance)
        return Segmentation(points, np.array(before), np.array(after) - before[-1])

    def with_character(self, text: Segmentation, places: np.ndarray, characters: np.ndarray) -> np.ndarray:
        """[places, characters, 4]: the text's gain, and the likeliest word of two, three and more that is made."""
        gain = self.alone[characters] + text.around(places, 1)[:, None]
        words = np.full((3, *characters.shape), NO_WORD, dtype=np.float32)
        change = characters.astype(np.uint64) - text.points[places, None].astype(np.uint64)
        keys = {length: self._span_keys(text.points, length) for length in range(2, LONGEST + 1)}
        for length, offset in SPANS:
            starts = places - offset
            chances = self._look_up(keys[length][starts.clip(min=0), None] + change * _FACTORS[offset])
            chances[starts < 0] = NO_WORD
            gain = np.maximum(gain, chances + text.around(starts, length)[:, None])
            np.maximum(words[min(length, 4) - 2], chances, out=words[min(length, 4) - 2])
        return np.stack([gain, *words], axis=-1)

    def with_homophones(self, text: Segmentation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Words that sound like a span and differ from it in several characters, as an input method may give.

        For each such character: its place, the word's character there, and [gain, length, characters changed].
        """
        found = [(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty((0, 3)))]
        for length in range(2, LONGEST + 1) if self._syllables is not None else ():
            assert self._syllables is not None
            keys = self._span_keys(self._syllables[text.points], length)
            matches = (np.searchsorted(self._sounds, keys)[:, None] + np.arange(HOMOPHONES)) % len(self._sounds)
            starts, ranks = np.nonzero(self._sounds[matches] == keys[:, None])
            words = self._by_sound[matches[starts, ranks]]
            differs = self._spellings[words, :length] != _runs(text.points, length)[starts]
            changes = differs.sum(axis=1)
            gains = self._chances[words] + text.around(starts, length)
            rows, offsets = np.nonzero(differs & ((changes > 1) & (gains > -2))[:, None])
            details = np.stack([gains[rows], np.full(len(rows), length), changes[rows]], axis=1)
            found.append((starts[rows] + offsets, self._spellings[words[rows], offsets], details))
        places, characters, details = map(np.concatenate, zip(*found))
        return places, characters, details
