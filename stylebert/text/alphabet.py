"""The characters that a spelling correction may take out and bring in."""

import numpy as np

from stylebert.arrays import code_points, from_code_points
from stylebert.text.encoder import TextEncoder
from stylebert.text.lexicon import CODE_POINTS

TRADITIONAL_SHARE = 0.1  # of a text's Han characters, from which it counts as traditional


class Alphabet:
    """Traditional and variant forms are read as the usual ones, and are never changed or brought in."""

    def __init__(self, encoder: TextEncoder) -> None:
        self.lexicon = lexicon = encoder.lexicon
        usual = [c for c in lexicon.characters[1:] if c not in lexicon.simplified and not c.isspace()]
        points = code_points("".join(usual))
        self.is_editable = np.zeros(CODE_POINTS, dtype=bool)
        self.is_editable[points[code_points(encoder.fold("".join(usual))) == points]] = True
        # What may be brought in: those of them that the model has.
        known = sorted(token for token in encoder.vocabulary if len(token) == 1 and self.is_editable[ord(token)])
        self.characters = code_points("".join(known))
        self.tokens = np.array([encoder.vocabulary[character] for character in known], dtype=np.int64)
        self.columns = np.full(CODE_POINTS, -1, dtype=np.int32)
        self.columns[self.characters] = np.arange(len(self.characters))
        self.is_simplified_only = np.isin(self.characters, code_points("".join(lexicon.simplified.values())))

    def simplify(self, text: str) -> str:
        return from_code_points(self.lexicon.simplification[code_points(text)])

    def is_traditional(self, text: str) -> bool:
        """Such a text gets only characters that both scripts share."""
        points = code_points(text)
        han = np.count_nonzero(self.lexicon.glyph_rows[points])
        return bool(np.count_nonzero(self.lexicon.simplification[points] != points) > TRADITIONAL_SHARE * han)
