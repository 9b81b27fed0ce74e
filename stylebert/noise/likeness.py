"""How alike two characters are, in each of several respects that the channels supply."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import sparse

from stylebert.modeling.channels import CHANNELS
from stylebert.text.encoder import PINYIN
from stylebert.text.lexicon import Lexicon

# Channel -> its respects, each with a rough weight in nats. The weights only pick candidates for a closer look.
RESPECTS = {
    "pinyin": {
        "reading": 1,
        "syllable": 2,
        "any syllable": 2,
        "near syllable": 3,
        "initial": 1,
        "final": 1,
        "letters": 3,
    },
    "wubi": {"keys": 3, "keys in place": 3},
    "chaizi": {"components": 5, "deep components": 4},
    "other": {"rank": 8},  # the font channel, or a user's own
}
NAMES = [name for respects in RESPECTS.values() for name in respects]
_SYLLABLE = re.compile(r"([zcs]h|[^aeiouv]?)(.*)")


def near_syllable(syllable: str) -> str:
    """Without the contrasts that many speakers lack: zh and z, n and l, in and ing."""
    return re.sub(r"^n(?=[aeiouv])", "l", re.sub(r"^([zcs])h", r"\1", syllable)).replace("ng", "n").replace("v", "u")


def _matrix(items: Sequence[Iterable[object]], common: np.ndarray | None = None) -> sparse.csr_array:
    """A row of ones for each character's items. With `common`, a unit vector in which rare items weigh more."""
    columns: dict[object, int] = defaultdict(lambda: len(columns))
    held = [[columns[item] for item in dict.fromkeys(own)] for own in items]
    bounds = np.cumsum([0, *map(len, held)])
    indices = np.fromiter((column for own in held for column in own), dtype=np.int32)
    matrix = sparse.csr_array((np.ones(len(indices), np.float32), indices, bounds), (len(items), len(columns) or 1))
    if common is not None:
        matrix.data = np.log((len(common) + 1) / (matrix[common].sum(axis=0) + 1), dtype=np.float32)[indices] + 0.1
        matrix.data /= np.repeat(np.sqrt((matrix * matrix).sum(axis=1)), np.diff(bounds))
    return matrix


def _sound(lexicon: Lexicon, common: np.ndarray) -> list[sparse.csr_array]:
    heard = defaultdict(set)
    for phrase, readings in (lexicon.phrases | lexicon.overrides).items():
        for character, reading in zip(phrase, readings):
            heard[character].add(reading)

    def by_reading(items: Callable[[str], Iterable[object]], weighted: bool = False) -> sparse.csr_array:
        table = _matrix(
            [items(name[:-1]) if name else () for name in lexicon.readings], rows[common] if weighted else None
        )
        return table[rows]

    def parts(syllable: str) -> Sequence[str]:
        return _SYLLABLE.findall(near_syllable(syllable))[0]

    def by_any_reading(key: Callable[[str], str]) -> sparse.csr_array:
        keys = [[key(name[:-1])] * bool(name) for name in lexicon.readings]
        readings = ((own, *heard.get(c, ())) for c, own in zip(lexicon.characters, lexicon.default_readings))
        return _matrix([[item for reading in own for item in keys[reading]] for own in readings])

    rows = lexicon.reading_rows
    return [
        _matrix([[name] if name else () for name in lexicon.readings])[rows],
        by_reading(lambda syllable: [syllable]),
        by_any_reading(str),
        by_any_reading(near_syllable),
        by_reading(lambda syllable: [parts(syllable)[0]]),
        by_reading(lambda syllable: [parts(syllable)[1]]),
        by_reading(lambda syllable: [*syllable, *zip(f"^{syllable}", f"{syllable}$")], weighted=True),
    ]


def _wubi(lexicon: Lexicon, common: np.ndarray) -> list[sparse.csr_array]:
    keys = [[*code, *pairwise(code)] for code in lexicon.wubi]
    in_place = [[*enumerate(code), *[(-1, code[-1:])] * bool(code)] for code in lexicon.wubi]
    return [_matrix(keys, common), _matrix(in_place, common)]


def _chaizi(lexicon: Lexicon, common: np.ndarray) -> list[sparse.csr_array]:
    """A character is one of its own components, so that 青 is like 请."""
    parts = dict(zip(lexicon.characters, lexicon.chaizi))
    first = [character + own for character, own in parts.items()]
    return [
        _matrix(first, common),
        _matrix([own + "".join(parts.get(p, "") for p in own[1:]) for own in first], common),
    ]


def _unit_vectors(name: str, table: np.ndarray, lexicon: Lexicon, common: np.ndarray) -> np.ndarray | sparse.csr_array:
    """By glyph row, for a channel of which nothing is known but its table."""
    rows = lexicon.reading_rows if CHANNELS[name].indexed_by == PINYIN else np.arange(len(lexicon.characters))
    rows = rows * (rows < len(table))
    if CHANNELS[name].sub_encoder != "pixels":
        symbols = [[item for at, one in enumerate(row) if one for item in (one, (at, one))] for row in table.tolist()]
        return _matrix(symbols, rows[common])[rows]
    ink = (table - table[rows[common]].mean(axis=0, dtype=np.float32)) * table.any(axis=1, keepdims=True)
    return (ink / np.linalg.norm(ink, axis=1, keepdims=True).clip(min=1e-6)).astype(np.float16)[rows]


class Likeness:
    """Between any character of the lexicon and each of some `candidates`, both given as glyph rows."""

    def __init__(self, lexicon: Lexicon, candidates: np.ndarray, channels: Mapping[str, np.ndarray | None]) -> None:
        """`channels` has the tables of those other than pinyin, wubi and chaizi."""
        makers = {"pinyin": _sound, "wubi": _wubi, "chaizi": _chaizi}
        self.size = len(candidates)
        self._views = {
            name: (view, view[candidates].T.tocsr())
            for channel in channels.keys() & makers.keys()
            for name, view in zip(RESPECTS[channel], makers[channel](lexicon, candidates))
        }
        others = (_unit_vectors(n, table, lexicon, candidates) for n, table in channels.items() if table is not None)
        self._others = [(vectors, vectors[candidates].T.astype(np.float32)) for vectors in others]
        self.present = [bool(self._others) if channel == "other" else channel in channels for channel in RESPECTS]
        self._weights = np.array([weight for own in RESPECTS.values() for weight in own.values()], dtype=np.float32)
        self.of = lru_cache(maxsize=3000)(self._of)

    def _of(self, typed: int) -> tuple[np.ndarray, np.ndarray]:
        """[candidates, respects] likenesses from 0 to 255, and [candidates] their weighted sums."""
        table = np.zeros((len(NAMES), self.size), dtype=np.float32)
        for name, (view, by_item) in self._views.items():
            own, row = slice(*view.indptr[typed : typed + 2]), table[NAMES.index(name)]
            for item, weight in zip(view.indices[own].tolist(), view.data[own].tolist()):
                sharing = slice(*by_item.indptr[item : item + 2])
                row[by_item.indices[sharing]] += weight * by_item.data[sharing]
        for vectors, by_item in self._others:
            # Channels differ in scale, so what counts is how few candidates are as near.
            nearness = vectors[[typed]].astype(np.float32) @ by_item
            nearness = (nearness.toarray() if sparse.issparse(nearness) else nearness)[0]
            as_near = self.size - np.searchsorted(np.sort(nearness), nearness)
            table[-1] = np.maximum(table[-1], 1 - np.log(as_near) / np.log(self.size))
        table = table.clip(0, 1)
        return (255 * table.T).round().astype(np.uint8, order="C"), (self._weights @ table).astype(np.float16)
