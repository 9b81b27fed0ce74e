"""Drawing typos that resemble real ones, for a spelling corrector to learn from."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from stylebert.arrays import code_points
from stylebert.modeling.likeness import BUILT_IN, NAMES, SIMILAR_LETTERS, Likeness, reason_of
from stylebert.text.alphabet import Alphabet
from stylebert.text.lexicon import is_encodable
from stylebert.text.word_counts import character_counts, dictionary_words

Options = tuple[Sequence[str], list[float]]  # with their cumulative weights
OPTIONS = 60  # kept for each character and kind
COMMONNESS = 0.5  # the power of its count by which a character is likelier to be typed
COMMON_WORD = 10  # a count in the dictionary
REPEATED = 0.5  # the chance that a typo is made again wherever its word recurs


class Style(NamedTuple):
    """How some writers err. The default is typing with a pinyin input method."""

    kinds: Mapping[str, float] = {"word": 15, "same sound": 50, "similar sound": 15, "similar shape": 15, "context": 5}
    run_lengths: Mapping[int, float] = {1: 70, 2: 24, 3: 6}  # of wrong characters in a row
    run_counts: Mapping[int, float] = {0: 35, 1: 45, 2: 16, 3: 4}  # in a text
    habit_share: float = 0.2  # of the typos of a character, those that repeat a known one
    habits: Mapping[str, int] = {}  # a typed character and the one that was meant -> a count
    proneness: Mapping[str, float] = {}  # how many times likelier than usual a character is to be mistyped


def _options(weights: Mapping[str, float]) -> Options:
    return list(weights), list(accumulate(weights.values()))


def _choose[Key](generator: random.Random, weights: Mapping[Key, float]) -> Key:
    return generator.choices(list(weights), list(weights.values()))[0]


class Lookalikes:
    """What may be typed for each character. It uses all the built-in channels, whichever the model has."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet, lexicon = alphabet, alphabet.lexicon
        # Some lie outside the vocabulary, as some real typos do.
        others = (c for c in lexicon.characters[1:] if alphabet.is_editable[ord(c)] and is_encodable(c, "gb2312"))
        self.pool = np.union1d(alphabet.characters, code_points("".join(others)))
        self.likeness = Likeness(lexicon, lexicon.glyph_rows[self.pool], dict.fromkeys(BUILT_IN))
        self.options, self.reason = cache(self._options), cache(self._reason)

    def _alike(self, character: str) -> np.ndarray:
        return self.likeness.of(int(self.alphabet.lexicon.glyph_rows[ord(character)]))[0]

    def _reason(self, typed: str, meant: str) -> str:
        """`meant` must be of the alphabet."""
        return reason_of(self._alike(typed)[np.searchsorted(self.pool, ord(meant))] / 255)

    @cached_property
    def _commonness(self) -> np.ndarray:
        return (character_counts(*dictionary_words())[self.pool] + 50) ** COMMONNESS

    def _options(self, meant: str, kind: str) -> Options:
        alike, weights = dict(zip(NAMES, self._alike(meant).T / np.float32(255))), self._commonness
        if kind == "same sound":
            weights = weights * (2 * alike["syllable"] + alike["any syllable"] + 2 * alike["reading"])
        elif kind == "similar sound":
            near = alike["near syllable"] + 0.15 * (alike["letters"] > SIMILAR_LETTERS) + 0.02 * alike["initial"]
            weights = weights * near * (1 - alike["any syllable"])
        elif kind == "similar shape":
            shape = alike["components"] + alike["deep components"] + alike["keys"] + alike["keys in place"]
            weights = np.sqrt(weights) * shape**5
        weights = weights * (self.pool != ord(meant))
        best = np.argsort(-weights, kind="stable")[: OPTIONS if meant != "\0" else None]
        return _options({chr(point): w for point, w in zip(self.pool[best].tolist(), weights[best].tolist()) if w})

    @cached_property
    def homophones(self) -> dict[str, Options]:
        """For each common word of two characters, the others that an input method offers for it."""
        by_sound: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
        lexicon, (words, counts) = self.alphabet.lexicon, dictionary_words()
        for at in np.flatnonzero(counts >= COMMON_WORD).tolist():
            if len(word := words[at]) == 2 and (self.alphabet.columns[code_points(word)] >= 0).all():
                rows = lexicon.phrases.get(word) or lexicon.reading_rows[lexicon.glyph_rows[code_points(word)]]
                by_sound[tuple(lexicon.readings[row][:-1] for row in rows)][word] = counts[at] ** COMMONNESS
        groups = (group for group in by_sound.values() if len(group) > 1)
        return {word: _options({w: c for w, c in group.items() if w != word}) for group in groups for word in group}


def _runs(typed: str, right: str) -> Iterator[int]:
    return (len(list(run)) for differs, run in groupby(map(str.__ne__, typed, right)) if differs)


def _twins(text: str, at: int) -> list[int]:
    """The other places of a character that have one of its neighbours too."""
    pairs = [(side, text[at - side : at - side + 2]) for side in (0, 1) if side <= at < len(text) - 1 + side]
    found = (m.start() + side for side, pair in pairs if pair.isalpha() for m in re.finditer(pair, text))
    return [start for start in found if start != at]


def style_of(pairs: Sequence[tuple[str, str]], lookalikes: Lookalikes) -> Style:
    """Of (typed, right) texts of equal length. The default style counts as a few typos more."""
    alphabet, usual = lookalikes.alphabet, Style()
    typos = Counter(
        x + y for a, b in pairs for x, y in zip(a, b) if x != y and alphabet.is_editable[ord(x)]
        if alphabet.columns[ord(y)] >= 0
    )  # fmt: skip
    if not typos:
        return usual

    def mixed[Key](default: Mapping[Key, float], seen: Iterable[Key]) -> dict[Key, float]:
        counts = Counter(seen)
        return {name: default.get(name, 0) / 10 + counts[name] for name in [*default, *counts]}

    # A typo that was seen once stands for those not yet seen.
    kinds = mixed(usual.kinds, (lookalikes.reason(*pair).split(" and ")[0] for pair, n in typos.items() if n == 1))
    kinds["word"] += kinds["same sound"] / 4
    runs = [list(_runs(*pair)) for pair in pairs if pair[0] != pair[1]]
    run_counts = mixed(usual.run_counts, map(len, runs))
    run_counts[0] = usual.run_counts[0] / 100 * sum(run_counts.values())  # even if the user has no right text
    mistyped, written = Counter[str](), Counter("".join(right for _, right in pairs))
    for pair, count in typos.items():
        mistyped[pair[1]] += count
    rate = typos.total() / written.total()
    proneness = {c: (mistyped[c] + 1) / (count * rate + 1) for c, count in written.items()}
    habit_share = sum(count for count in typos.values() if count > 1) / typos.total() / 2
    run_lengths = mixed(usual.run_lengths, (length for own in runs for length in own))
    return Style(kinds, run_lengths, run_counts, habit_share, typos, proneness)


class Mistakes:
    """Swaps Han characters one for one. The same text and key always give the same typos."""

    def __init__(self, lookalikes: Lookalikes, style: Style) -> None:
        self.lookalikes, self.style = lookalikes, style
        habits: dict[str, dict[str, float]] = defaultdict(dict)
        for pair, count in style.habits.items():
            if lookalikes.alphabet.is_editable[ord(pair[0])]:
                habits[pair[1]][pair[0]] = count
        self._habits = {meant: _options(typed) for meant, typed in habits.items()}

    def __call__(self, text: str, key: int) -> str:
        generator, style, typed = random.Random(key), self.style, list(text)
        places = np.flatnonzero(self.lookalikes.alphabet.columns[code_points(text)] >= 0).tolist()
        weights, is_open = [style.proneness.get(text[at], 1.0) for at in places], set(places)
        for _ in range(_choose(generator, style.run_counts) * bool(places)):
            (at,), length = generator.choices(places, weights), _choose(generator, style.run_lengths)
            if length > 1 and at + length - 1 not in is_open and at - 1 in is_open:
                at -= 1
            end = at + length
            while at < end and at in is_open:
                at, new = self._typo(generator, text, at)
                for start in [at, *(_twins(text, at) if generator.random() < REPEATED else ())]:
                    if text.startswith(text[at : at + len(new)], start):
                        typed[start : start + len(new)] = new
                at += len(new)
        return "".join(typed)

    def _typo(self, generator: random.Random, text: str, at: int) -> tuple[int, str]:
        """Where it starts, and what is typed there."""
        meant, kind = text[at], _choose(generator, self.style.kinds)
        options = self._habits.get(meant) if generator.random() < self.style.habit_share else None
        if not options and kind == "word":
            homophones, kind = self.lookalikes.homophones, "same sound"
            if starts := [start for start in (at, at - 1) if start >= 0 and text[start : start + 2] in homophones]:
                at = generator.choice(starts)
                options = homophones[text[at : at + 2]]
        choices, weights = options or self.lookalikes.options("\0" if kind == "context" else meant, kind)
        return at, generator.choices(choices, cum_weights=weights)[0] if choices else meant
