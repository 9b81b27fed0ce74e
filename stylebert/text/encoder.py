"""Texts to flat arrays of token ids and features, a whole batch at a time and without transformers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from stylebert.arrays import bounds_of, code_points, from_code_points
from stylebert.files import to_json
from stylebert.text.lexicon import CODE_POINTS, LEXICON_FILE, Lexicon, package_lexicon, stored_lexicon
from stylebert.text.vocabulary import SPECIAL_TOKENS, folding_table, load_vocabulary, wordpiece
from stylebert.text.words import Segmenter, sentence_ends

if TYPE_CHECKING:
    from stylebert.text.readings import Reader

# Rows of a [3, tokens] array of ids.
TOKEN, PINYIN, GLYPH = range(3)
# Bits of `Encoded.flags`.
WORD_START, SENTENCE_START, IN_PHRASE = 1, 2, 4
# Bits of a relation's `entity_ids`.
HEAD, TAIL = 1, 2
IGNORED = -100  # the label of a token that no loss counts
# How a character tokenizes. A character that is a token by itself has its id instead.
_UNSEEN, _INVISIBLE, _SPACE, _IN_RUN = -4, -3, -2, -1


@dataclass
class Encoded:
    """The tokens of several texts end to end, without special tokens. Text `i` is `bounds[i]:bounds[i + 1]`."""

    ids: np.ndarray  # [3, tokens]
    offsets: np.ndarray  # [2, tokens]: start and end in the token's own text
    flags: np.ndarray  # [tokens]
    bounds: np.ndarray  # [texts + 1]

    def texts(self) -> list[slice]:
        edges = self.bounds.tolist()
        return [slice(start, end) for start, end in pairwise(edges)]


class TextEncoder:
    """A vocabulary and a lexicon.

    Most Chinese characters are a token each, so they are looked up as an array. Only the runs of letters and
    digits between them go through WordPiece. Which character is which is learnt from WordPiece itself.
    """

    def __init__(self, vocabulary: Mapping[str, int], lexicon: Lexicon, added: Mapping[str, int] | None = None) -> None:
        self.vocabulary = dict(vocabulary)
        self.added = dict(added or {})
        self.lexicon = lexicon
        self.size = max((self.vocabulary | self.added).values()) + 1
        self.pad_id, self.unk_id, self.cls_id, self.sep_id, self.mask_id = (vocabulary[t] for t in SPECIAL_TOKENS)
        self._wordpiece = wordpiece(vocabulary)
        self._folding = folding_table(vocabulary)
        self._kinds = np.full(CODE_POINTS, _UNSEEN, dtype=np.int32)
        self._run_pieces = lru_cache(maxsize=100_000)(self._tokenize_run)

    def __reduce__(self) -> tuple:
        return TextEncoder, (self.vocabulary, self.lexicon, self.added)

    @classmethod
    def load(cls, model: str | Path) -> "TextEncoder":
        """From a StyleBERT model, a prepared corpus or any BERT checkpoint."""
        vocabulary, added = load_vocabulary(model)
        stored = stored_lexicon(model)
        return cls(vocabulary, Lexicon.load(stored) if stored else package_lexicon(), added)

    def customized(self, words: str | Path | None = None, readings: str | Path | None = None) -> "TextEncoder":
        lexicon = self.lexicon.customized(words, readings)
        return self if lexicon is self.lexicon else TextEncoder(self.vocabulary, lexicon, self.added)

    def save(self, folder: Path) -> None:
        backend = wordpiece(self.vocabulary)
        backend.add_tokens(sorted(self.added, key=self.added.__getitem__))
        (folder / "tokenizer.json").write_text(backend.to_str(), encoding="utf-8")
        (folder / LEXICON_FILE).write_text(self.lexicon.to_json(), encoding="utf-8")

    @cached_property
    def digest(self) -> str:
        """Equal for two encoders whose ids mean the same."""
        return xxhash.xxh3_64_hexdigest(to_json([self.tokens, self.lexicon.row_digest]).encode())

    @cached_property
    def tokens(self) -> list[str]:
        tokens = ["[UNK]"] * self.size
        for token, row in (self.vocabulary | self.added).items():
            tokens[row] = token
        return tokens

    @cached_property
    def defaults(self) -> np.ndarray:
        """[3, vocabulary]: each token's ids when it stands alone."""
        bare = [token.removeprefix("##") for token in self.tokens]
        glyph = self.lexicon.glyph_rows[[ord(token) if len(token) == 1 else 0 for token in bare]]
        return np.stack([np.arange(self.size, dtype=np.int32), self.lexicon.reading_rows[glyph], glyph])

    @cached_property
    def _reader(self) -> "Reader":
        from stylebert.text.readings import Reader

        return Reader(self.lexicon)

    @cached_property
    def _segmenter(self) -> Segmenter:
        return Segmenter(self.lexicon)

    def fold(self, text: str) -> str:
        """The text with variant forms replaced one for one."""
        return from_code_points(self._folding[code_points(text)])

    def character_features(self, text: str) -> np.ndarray:
        """[2, characters]: the reading row and the glyph row of every character."""
        points, _, visible = self._visible(text)
        features = np.zeros((2, len(text)), dtype=np.int32)
        features[0, visible], features[1, visible], _ = self._reader.read(points)
        return features

    def encode(self, texts: Sequence[str], boundaries: bool = False, masks: bool = False) -> Encoded:
        """`boundaries` flags words and sentences. A typed `[MASK]` is ordinary text unless `masks` is set."""
        joined = "\n".join(texts)
        points, kinds, visible = self._visible(joined)
        literals = self.added | {"[MASK]": self.mask_id} if masks else self.added
        token_ids, first, last = self._tokenize(points, kinds, literals)
        pinyin, glyph, linked = self._reader.read(points)
        single = first == last
        ids = np.stack([token_ids, pinyin[first] * single, glyph[first] * single])
        offsets = np.stack([visible[first], visible[last] + 1])

        text_starts = bounds_of([len(text) + 1 for text in texts])
        bounds = np.searchsorted(offsets[0], text_starts)
        flags = linked[first] * np.uint8(IN_PHRASE)
        if boundaries and len(first):
            inside_run = np.concatenate([[False], (kinds[1:] == _IN_RUN) & (kinds[:-1] == _IN_RUN)])
            starts_word = (self._segmenter.word_starts(points) & ~inside_run)[first]
            starts_word[1:] &= first[1:] != first[:-1]  # one Hangul syllable can be several tokens
            flags |= starts_word * np.uint8(WORD_START)
            sentence_starts = np.searchsorted(offsets[0], [0, *sentence_ends(joined)])
            flags[sentence_starts[sentence_starts < len(flags)]] |= SENTENCE_START | WORD_START
        offsets -= np.repeat(text_starts[:-1], np.diff(bounds))
        return Encoded(ids, offsets, flags, bounds)

    def _visible(self, text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The folded code points that cleaning keeps, their kinds, and where they stand in the text."""
        points = self._folding[code_points(text)]
        kinds = self._kinds[points]
        if kinds.min(initial=0) >= _SPACE:
            return points, kinds, np.arange(len(points))
        for point in np.unique(points[kinds == _UNSEEN]).tolist():
            self._kinds[point] = self._probe(chr(point))
        visible = np.flatnonzero(self._kinds[points] != _INVISIBLE)
        return points[visible], self._kinds[points[visible]], visible

    def _probe(self, character: str) -> int:
        if not (normalized := self._wordpiece.normalizer.normalize_str(character)):
            return _INVISIBLE
        match [piece for piece, _ in self._wordpiece.pre_tokenizer.pre_tokenize_str(f"a{normalized}a")]:
            case ["a", "a"]:
                return _SPACE
            case ["a", alone, "a"] if len(alone) == 1:
                return self.vocabulary.get(alone, self.unk_id)
        return _IN_RUN

    def _tokenize_run(self, run: str) -> tuple[int, ...]:
        """(id, first character, last character) of each piece, flattened."""
        encoding = self._wordpiece.encode(run)
        return tuple(
            chain.from_iterable((i, start, end - 1) for i, (start, end) in zip(encoding.ids, encoding.offsets))
        )

    def _tokenize(self, points: np.ndarray, kinds: np.ndarray, literals: Mapping[str, int]) -> np.ndarray:
        """[3, tokens]: the id, first character and last character of each token."""
        text = from_code_points(points)
        parts = []
        if literals:
            kinds = kinds.copy()
            for found in re.finditer("|".join(map(re.escape, sorted(literals, key=len, reverse=True))), text):
                kinds[found.start() : found.end()] = _SPACE
                parts.append(np.array([[literals[found[0]]], [found.start()], [found.end() - 1]]))
        if len(in_run := np.flatnonzero(kinds == _IN_RUN)):
            gaps = np.flatnonzero(np.diff(in_run) > 1)
            starts, ends = in_run[np.append(0, gaps + 1)], in_run[np.append(gaps, -1)] + 1
            runs = [self._run_pieces(text[start:end]) for start, end in zip(starts.tolist(), ends.tolist())]
            pieces = np.fromiter(chain.from_iterable(runs), dtype=np.int64).reshape(-1, 3).T
            pieces[1:] += np.repeat(starts, np.fromiter(map(len, runs), dtype=np.int64) // 3)
            parts.append(pieces)
        alone = np.flatnonzero(kinds >= 0)
        tokens = np.stack([kinds[alone], alone, alone])
        if parts:
            tokens = np.concatenate([tokens, *parts], axis=1)
            tokens = tokens.take(np.argsort(tokens[1], kind="stable"), axis=1)
        return tokens
