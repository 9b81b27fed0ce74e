"""Characters that sound or look alike, from the lexicon."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from stylebert.arrays import bounds_of, code_points, ranges
from stylebert.text.encoder import GLYPH, PINYIN, TOKEN, TextEncoder
from stylebert.text.lexicon import common_characters

# A component that more common characters than this share is a radical, and says little about the look.
MAX_FAMILY = 25


class Choices:
    """A list of options for each row."""

    def __init__(self, bounds: np.ndarray, options: np.ndarray) -> None:
        self.bounds, self.options = bounds, options

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> "Choices":
        return cls(bounds_of([len(options) for options in lists]), np.fromiter(chain(*lists, [-1]), dtype=np.int64))

    def pick(self, rows: np.ndarray, draws: np.ndarray, avoid: np.ndarray | int = -1) -> np.ndarray:
        """One option of each row, never `avoid`; -1 where there is none."""
        starts, counts = self.bounds[rows], self.bounds[rows + 1] - self.bounds[rows]
        place, remainder = np.divmod(draws * counts, 1)
        place = place.astype(np.int64)
        step = 1 + (remainder * (counts - 1)).astype(np.int64)
        place = np.where(self.options[starts + place] == avoid, (place + step) % np.maximum(counts, 1), place)
        picked = self.options[starts + place]
        return np.where((counts > 0) & (picked != avoid), picked, -1)


class Confusions:
    """Replacements are common characters (GB2312 level 1) that the vocabulary has."""

    def __init__(self, encoder: TextEncoder) -> None:
        self.encoder, self.lexicon = encoder, encoder.lexicon
        self.pool = [character for character in common_characters() if character in encoder.vocabulary]

    def _tokens(self, characters: Sequence[str]) -> list[int]:
        return [self.encoder.vocabulary[character] for character in characters]

    @cached_property
    def _sound(self) -> Choices:
        """By reading row: the same syllable in any tone."""
        by_syllable = defaultdict(list)
        rows = self.lexicon.reading_rows[self.lexicon.glyph_rows[code_points("".join(self.pool))]]
        for character, row in zip(self.pool, rows):
            by_syllable[self.lexicon.readings[row][:-1]].append(character)
        return Choices.of([self._tokens(by_syllable[reading[:-1]]) for reading in self.lexicon.readings])

    @cached_property
    def _shape(self) -> Choices:
        """By glyph row: sharing a component that is not a radical, or else the first three Wubi keys."""
        lexicon = self.lexicon
        families, by_keys = defaultdict(list), defaultdict(list)
        for character in self.pool:
            row = lexicon.glyph_rows[ord(character)]
            for part in {character, *lexicon.chaizi[row]}:
                families[part].append(character)
            by_keys[lexicon.wubi[row][:3]].append(character)
        lists = []
        for character, parts, keys in zip(lexicon.characters, lexicon.chaizi, lexicon.wubi):
            related = [family for part in character + parts if len(family := families.get(part, [])) <= MAX_FAMILY]
            alike = sorted({*chain(*related)} - {character}) or (by_keys[keys[:3]] if keys else [])
            lists.append(self._tokens(alike))
        return Choices.of(lists)

    def _table(self, kind: str, ids: np.ndarray) -> tuple[Choices, np.ndarray]:
        return (self._sound, ids[PINYIN]) if kind == "sound" else (self._shape, ids[GLYPH])

    def pick(self, kind: str, ids: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """For [3, tokens] ids, another token of the `sound` or `shape` kind; -1 where there is none."""
        table, rows = self._table(kind, ids)
        return table.pick(rows, draws, avoid=ids[TOKEN])

    def chances(self, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every token that has replacements, beside each of them and the chance that `pick` gives it."""
        table, rows = self._table(kind, self.encoder.defaults)
        counts = table.bounds[rows + 1] - table.bounds[rows]
        tokens, alikes = np.repeat(np.arange(len(rows)), counts), table.options[ranges(table.bounds[rows], counts)]
        tokens, alikes = tokens[tokens != alikes], alikes[tokens != alikes]
        return tokens, alikes, 1 / np.bincount(tokens)[tokens]
