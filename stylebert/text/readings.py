"""Choosing each character's reading in context."""

from itertools import chain

import numpy as np
from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from stylebert.arrays import bounds_of, from_code_points, ranges
from stylebert.text.lexicon import Lexicon


class _PhraseTable:
    def __init__(self, phrases: dict[str, list[int]]) -> None:
        self.matcher = AhoCorasick(
            list(phrases),
            matchkind=MatchKind.LeftmostLongest,
            store_patterns=False,
            implementation=Implementation.ContiguousNFA,
        )
        self.starts = bounds_of([len(rows) for rows in phrases.values()])
        self.rows = np.fromiter(chain.from_iterable(phrases.values()), dtype=np.int32)

    def apply(self, text: str, pinyin: np.ndarray, linked: np.ndarray) -> None:
        if not (matches := self.matcher.find_matches_as_indexes(text)):
            return
        phrase, start, end = np.fromiter(chain.from_iterable(matches), dtype=np.int64).reshape(-1, 3).T
        lengths = end - start
        positions = ranges(start, lengths)
        pinyin[positions] = self.rows[positions + np.repeat(self.starts[phrase] - start, lengths)]
        linked[positions] = True
        linked[start] = False


class Reader:
    """The longest phrase from the left decides; a character in no phrase takes its default."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self.tables = [_PhraseTable(phrases) for phrases in (lexicon.phrases, lexicon.overrides) if phrases]

    def read(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each code point: its reading row, its glyph row, and whether it continues a phrase."""
        glyph = self.lexicon.glyph_rows[points]
        pinyin = self.lexicon.reading_rows[glyph]
        linked = np.zeros(len(points), dtype=bool)
        simplified = from_code_points(self.lexicon.simplification[points])
        for table in self.tables:
            table.apply(simplified, pinyin, linked)
        return pinyin, glyph, linked
