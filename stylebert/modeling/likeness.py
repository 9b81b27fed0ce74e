"""How alike two characters are, in each of several respects that the channels supply."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from stylebert.arrays import code_points
from stylebert.modeling.channels import CHANNELS
from stylebert.text.encoder import PINYIN
from stylebert.text.lexicon import Lexicon

# Channel -> its respects, each with a rough weight in nats. The weights pick candidates for a closer look, and
# are where fine-tuning starts from.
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
WEIGHTS = np.array([weight for respects in RESPECTS.values() for weight in respects.values()], dtype=np.float32)
BUILT_IN = ("pinyin", "wubi", "chaizi")
SIMILAR_LETTERS, SIMILAR_SHAPE = 0.45, 0.4
NEIGHBOURS = 16  # the nearest candidates by another channel that `bags` keeps
_SYLLABLE = re.compile(r"([zcs]h|[^aeiouv]?)(.*)")


def near_syllable(syllable: str) -> str:
    """Without the contrasts that many speakers lack: zh and z, n and l, in and ing."""
    return re.sub(r"^n(?=[aeiouv])", "l", re.sub(r"^([zcs])h", r"\1", syllable)).replace("ng", "n").replace("v", "u")


def _matrix(items: Sequence[Iterable[object]]) -> sparse.csr_array:
    """A row of ones for each character's items."""
    columns: dict[object, int] = defaultdict(lambda: len(columns))
    held = [[columns[item] for item in dict.fromkeys(own)] for own in items]
    bounds = np.cumsum([0, *map(len, held)])
    indices = np.fromiter((column for own in held for column in own), dtype=np.int32)
    return sparse.csr_array((np.ones(len(indices), np.float32), indices, bounds), (len(items), len(columns) or 1))


def _by_rarity(matrix: sparse.csr_array, common: np.ndarray) -> sparse.csr_array:
    """Unit rows, in which an item weighs the more the fewer of the `common` rows have it."""
    matrix = matrix.copy()
    matrix.data = np.log((len(common) + 1) / (matrix[common].sum(axis=0) + 1), dtype=np.float32)[matrix.indices] + 0.1
    matrix.data /= np.repeat(np.sqrt((matrix * matrix).sum(axis=1)), np.diff(matrix.indptr))
    return matrix


def _kept_for_equal_rows(
    make: Callable[[Lexicon], list[sparse.csr_array]],
) -> Callable[[Lexicon], list[sparse.csr_array]]:
    """Every model loads a lexicon of its own, and nearly all have the same characters."""
    kept: dict[str, list[sparse.csr_array]] = {}
    return lambda lexicon: kept.get(lexicon.row_digest) or kept.setdefault(lexicon.row_digest, make(lexicon))


def _sound(lexicon: Lexicon) -> list[sparse.csr_array]:
    phrases, rows = lexicon.phrases | lexicon.overrides, lexicon.reading_rows
    glyphs = np.append(np.arange(len(rows)), lexicon.glyph_rows[code_points("".join(phrases))])
    readings = np.append(rows, np.fromiter(chain.from_iterable(phrases.values()), dtype=np.int32))
    heard = sparse.csr_array(((glyphs > 0).astype(np.float32), (glyphs, readings)), (len(rows), len(lexicon.readings)))

    def by_reading(items: Callable[[str], Iterable[object]]) -> sparse.csr_array:
        return _matrix([items(name[:-1]) if name else () for name in lexicon.readings])[rows]

    def parts(syllable: str) -> Sequence[str]:
        return _SYLLABLE.findall(near_syllable(syllable))[0]

    def by_any_reading(key: Callable[[str], str]) -> sparse.csr_array:
        return (heard @ _matrix([[key(name[:-1])] * bool(name) for name in lexicon.readings])).sign()

    return [
        _matrix([[name] if name else () for name in lexicon.readings])[rows],
        by_reading(lambda syllable: [syllable]),
        by_any_reading(str),
        by_any_reading(near_syllable),
        by_reading(lambda syllable: [parts(syllable)[0]]),
        by_reading(lambda syllable: [parts(syllable)[1]]),
        by_reading(lambda syllable: [*syllable, *zip(f"^{syllable}", f"{syllable}$")]),
    ]


@_kept_for_equal_rows
def _wubi(lexicon: Lexicon) -> list[sparse.csr_array]:
    keys = [[*code, *pairwise(code)] for code in lexicon.wubi]
    in_place = [[*enumerate(code), *[(-1, code[-1:])] * bool(code)] for code in lexicon.wubi]
    return [_matrix(keys), _matrix(in_place)]


@_kept_for_equal_rows
def _chaizi(lexicon: Lexicon) -> list[sparse.csr_array]:
    """A character is one of its own components, so that 青 is like 请."""
    parts = dict(zip(lexicon.characters, lexicon.chaizi))
    first = [character + own for character, own in zip(lexicon.characters, lexicon.chaizi)]
    return [_matrix(first), _matrix([own + "".join(parts.get(p, "") for p in own[1:]) for own in first])]


def _unit_vectors(name: str, table: np.ndarray, lexicon: Lexicon, common: np.ndarray) -> np.ndarray | sparse.csr_array:
    """By glyph row, for a channel of which nothing is known but its table."""
    rows = lexicon.reading_rows if CHANNELS[name].indexed_by == PINYIN else np.arange(len(lexicon.characters))
    rows = rows * (rows < len(table))
    if CHANNELS[name].sub_encoder != "pixels":
        symbols = [[item for at, one in enumerate(row) if one for item in (one, (at, one))] for row in table.tolist()]
        return _by_rarity(_matrix(symbols), rows[common])[rows]
    ink = (table - table[rows[common]].mean(axis=0, dtype=np.float32)) * table.any(axis=1, keepdims=True)
    return (ink / np.linalg.norm(ink, axis=1, keepdims=True).clip(min=1e-6)).astype(np.float16)[rows]


class Bags(NamedTuple):
    """Likeness as a product: in each respect, it is `typed @ candidates.T` over the items of that respect."""

    typed: sparse.csr_array  # [glyph rows, items]
    candidates: sparse.csr_array  # [candidates, items]
    respects: np.ndarray  # [items]: places in `NAMES`


class Likeness:
    """Between any character of the lexicon and each of some `candidates`, both given as glyph rows."""

    def __init__(self, lexicon: Lexicon, candidates: np.ndarray, channels: Mapping[str, np.ndarray | None]) -> None:
        """`channels` has the tables of those other than pinyin, wubi and chaizi."""
        makers = dict(zip(BUILT_IN, (_sound, _wubi, _chaizi)))
        self.size, self._rows, self._views = len(candidates), len(lexicon.characters), {}
        for channel in (name for name in BUILT_IN if name in channels):
            for name, view in zip(RESPECTS[channel], makers[channel](lexicon)):
                view = _by_rarity(view, candidates) if channel != "pinyin" or name == "letters" else view
                self._views[name] = view, view[candidates].T.tocsr()
        others = (_unit_vectors(n, table, lexicon, candidates) for n, table in channels.items() if table is not None)
        self._others = [(vectors, vectors[candidates].T.astype(np.float32)) for vectors in others]
        self.present = [bool(self._others) if channel == "other" else channel in channels for channel in RESPECTS]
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
            nearness = _nearness(vectors[[typed]], by_item)[0]
            table[-1] = np.maximum(table[-1], self._by_rank(self.size - np.searchsorted(np.sort(nearness), nearness)))
        table = table.clip(0, 1)
        return (255 * table.T).round().astype(np.uint8, order="C"), (WEIGHTS @ table).astype(np.float16)

    def _by_rank(self, as_near: np.ndarray) -> np.ndarray:
        """Channels differ in scale, so what counts is how few candidates are as near."""
        return 1 - np.log(as_near) / np.log(self.size)

    def bags(self) -> Bags:
        """The same likenesses for a model's head. Of another channel, only each character's nearest are kept."""
        parts = [(NAMES.index(name), view, by_item.T) for name, (view, by_item) in self._views.items()]
        if self._others:
            nearest = reduce(sparse.csr_array.maximum, (self._nearest(*other) for other in self._others))
            parts.append((len(NAMES) - 1, nearest, sparse.eye_array(self.size)))
        # Item 0 is padding.
        typed = sparse.hstack([sparse.csr_array((self._rows, 1)), *(part[1] for part in parts)], "csr")
        candidates = sparse.hstack([sparse.csr_array((self.size, 1)), *(part[2] for part in parts)], "csr")
        respects = np.concatenate([[0], *(np.full(view.shape[1], respect) for respect, view, _ in parts)])
        shared = np.union1d([0], candidates.indices)
        return Bags(typed[:, shared], candidates[:, shared], respects[shared])

    def _nearest(self, vectors: Any, by_item: Any) -> sparse.csr_array:
        blocks, count = [], min(NEIGHBOURS, self.size)
        for start in range(0, self._rows, 2048):
            nearness = _nearness(vectors[start : start + 2048], by_item)
            rows = np.flatnonzero(nearness.any(axis=1))
            columns = np.argpartition(-nearness[rows], count - 1, axis=1)[:, :count]
            values = nearness[rows[:, None], columns]
            ranks = np.stack([(nearness[rows] >= values[:, [at]]).sum(axis=1) for at in range(count)], axis=1)
            entries = self._by_rank(ranks).ravel(), (np.repeat(rows, count), columns.ravel())
            blocks.append(sparse.csr_array(entries, nearness.shape))
        return sparse.vstack(blocks, "csr")


def _nearness(vectors: Any, by_item: Any) -> np.ndarray:
    nearness = vectors.astype(np.float32) @ by_item
    return nearness.toarray() if sparse.issparse(nearness) else nearness


def _tells_likeness(channel: str) -> bool:
    """Channels of neighbouring tokens say nothing of a character by itself."""
    return channel != "char" and CHANNELS[channel].sub_encoder != "pairs"


def model_tables(names: Iterable[str], model: Any, lexicon: Lexicon) -> dict[str, np.ndarray | None]:
    """What `Likeness` needs of some channels. A table that the model stores wins over a new one."""
    stored = model.bert.embeddings.channels

    def table(name: str) -> np.ndarray:
        return stored[name].table.cpu().numpy() if name in stored else CHANNELS[name].table(lexicon, model.config)

    return {name: None if name in BUILT_IN else table(name) for name in filter(_tells_likeness, names)}


def respects_of(channels: Iterable[str]) -> list[int]:
    """Their places in `NAMES`."""
    names = (RESPECTS.get(channel, RESPECTS["other"]) for channel in filter(_tells_likeness, channels))
    return [NAMES.index(name) for own in names for name in own]


def reason_of(alike: np.ndarray) -> str:
    """Of one pair's likenesses from 0 to 1, in words."""
    likeness = dict(zip(NAMES, alike.tolist()))
    shape = max(likeness[name] for channel in RESPECTS.keys() - {"pinyin"} for name in RESPECTS[channel])
    sound = "same sound" if likeness["any syllable"] else "similar sound"
    is_heard = likeness["near syllable"] or likeness["letters"] > SIMILAR_LETTERS
    return " and ".join([sound] * bool(is_heard) + ["similar shape"] * (shape > SIMILAR_SHAPE)) or "context"
