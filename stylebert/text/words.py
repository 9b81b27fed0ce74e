"""Word and sentence boundaries."""

import re

import numpy as np

from stylebert.arrays import bounds_of, from_code_points
from stylebert.text.lexicon import Lexicon

SENTENCE_END = re.compile(r"[。！？!?\n][。！？!?\s”’」』）)]*")


class Segmenter:
    """jieba's algorithm and dictionary. Traditional text is cut as its simplified form is."""

    def __init__(self, lexicon: Lexicon) -> None:
        import rjieba

        self.lexicon = lexicon
        self.cut = rjieba.cut
        if lexicon.words:
            jieba = rjieba.Jieba()
            for word, frequency in lexicon.words.items():
                jieba.add_word(word, frequency, None)
            self.cut = jieba.cut

    def word_starts(self, points: np.ndarray) -> np.ndarray:
        """For each code point, whether a word starts there."""
        words = self.cut(from_code_points(self.lexicon.simplification[points]))
        starts = np.zeros(len(points) + 1, dtype=bool)
        starts[bounds_of(np.fromiter(map(len, words), dtype=np.int64, count=len(words)))] = True
        return starts[:-1]


def sentence_ends(text: str) -> list[int]:
    """The offset after each sentence, its closing marks and spaces included."""
    return [match.end() for match in SENTENCE_END.finditer(text)]
