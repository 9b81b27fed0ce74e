"""MacBERT's similar words: learnt from the corpus, or read from synonym groups or word vectors."""

import io
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from stylebert.arrays import bounds_of, ranges
from stylebert.corpus.stored import FLAGS, Corpus
from stylebert.errors import InputError
from stylebert.files import format_suffix, open_bytes, read_lines, write_atomically
from stylebert.noise.confusions import Choices
from stylebert.randomness import mix
from stylebert.text.encoder import GLYPH, TOKEN, WORD_START, TextEncoder

SIMILAR_WORDS_FILE = "similar-words.npz"
NEIGHBOURS = 5
MAX_WORDS = 60_000
MAX_WORD_TOKENS = 8
MIN_COUNT = 3
CONTEXT_WORDS = 5000
DIMENSIONS = 128
SAMPLE_BLOCKS, BLOCK_TOKENS = 100, 150_000


def word_keys(ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A hash of each word, for the [3, tokens] ids of words that lie end to end. Readings do not count."""
    tokens = mix(ids[TOKEN].astype(np.int64) << 24 | ids[GLYPH], ranges(0, lengths))
    return np.add.reduceat(tokens, bounds_of(lengths)[:-1])


@dataclass
class SimilarWords:
    ids: np.ndarray  # [3, tokens] of all the words, end to end
    bounds: np.ndarray
    neighbours: Choices  # always of the word's own length

    @cached_property
    def _sorted_keys(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(word_keys(self.ids, np.diff(self.bounds)), return_index=True)

    @cached_property
    def _by_length(self) -> Choices:
        lengths = np.diff(self.bounds)
        return Choices.of([np.flatnonzero(lengths == n).tolist() for n in range(MAX_WORD_TOKENS + 1)] + [[]])

    def pick(self, ids: np.ndarray, lengths: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each word, a similar word, or else a random one of its length, or else -1; and which are similar."""
        keys, words = self._sorted_keys
        wanted = word_keys(ids, lengths)
        place = np.searchsorted(keys, wanted) % len(keys)
        own = np.where(keys[place] == wanted, words[place], -1)
        similar = np.where(own >= 0, self.neighbours.pick(words[place], draws), -1)
        random = self._by_length.pick(np.minimum(lengths, MAX_WORD_TOKENS + 1), draws, avoid=own)
        return np.where(similar >= 0, similar, random), similar >= 0

    def save(self, path: Path) -> None:
        content = io.BytesIO()
        np.savez(content, self.ids, self.bounds, self.neighbours.bounds, self.neighbours.options)
        write_atomically(path, content.getvalue())

    @classmethod
    def load(cls, path: Path) -> "SimilarWords":
        ids, bounds, *neighbours = np.load(path).values()
        return cls(ids, bounds, Choices(*neighbours))


def nearest(vectors: np.ndarray, lengths: np.ndarray) -> Choices:
    """Each word's nearest words of the same length, by cosine."""
    import torch

    units = torch.nn.functional.normalize(torch.from_numpy(vectors).float())
    lists: list[list[int]] = [[] for _ in lengths]
    for length in np.unique(lengths):
        members = np.flatnonzero(lengths == length)
        group = units[torch.from_numpy(members)]
        for start in range(0, len(members), 1024):
            scores = group[start : start + 1024] @ group.T
            scores.diagonal(start).fill_(-1)
            best, places = scores.topk(min(NEIGHBOURS, len(members)))
            for word, others, related in zip(members[start:], members[places.numpy()], best.numpy() > 0):
                lists[word] = others[related].tolist()
    return Choices.of(lists)


def learn_similar_words(corpus: Corpus) -> SimilarWords:
    """Word vectors from an even sample of the corpus: the SVD of positive PMI with the two words on each side.

    word2vec factorises the same matrix (Levy and Goldberg 2014). This takes seconds and needs no tuning.
    """
    from scipy import sparse

    step = max(BLOCK_TOKENS, len(corpus) // SAMPLE_BLOCKS)
    keys, starts, lengths = [], [], []
    for first in range(corpus.start, corpus.end, step):
        block = corpus.tokens[first : min(first + BLOCK_TOKENS, corpus.end)]
        edges = np.union1d(np.flatnonzero(block[:, FLAGS] & WORD_START), [0, len(block)])
        keys.append(word_keys(block.T, np.diff(edges)))
        starts.append(first + edges[:-1])
        lengths.append(np.diff(edges))
    _, seen_at, text, counts = np.unique(
        np.concatenate(keys), return_index=True, return_inverse=True, return_counts=True
    )
    word_starts, word_lengths = np.concatenate(starts)[seen_at], np.concatenate(lengths)[seen_at]
    ranked = np.argsort(-counts * (word_lengths <= MAX_WORD_TOKENS), kind="stable")
    size = min(len(ranked), max(int((counts >= MIN_COUNT).sum()), CONTEXT_WORDS), MAX_WORDS)
    kept, text = ranked[:size], np.argsort(ranked)[text]

    sides = []
    for offset in (-2, -1, 1, 2):
        context = np.roll(text, offset)
        pairs = (text < size) & (context < CONTEXT_WORDS)
        ones = np.ones(np.count_nonzero(pairs), dtype=np.float32)
        sides.append(sparse.csr_array((ones, (text[pairs], context[pairs])), shape=(size, CONTEXT_WORDS)))
    matrix = sparse.hstack(sides).tocoo()
    context_share = matrix.sum(axis=0) ** 0.75
    expected = matrix.sum(axis=1)[matrix.row] * context_share[matrix.col] / context_share.sum()
    matrix.data = np.log(matrix.data / expected).clip(min=0)
    left, strengths = _leading_directions(matrix.tocsr(), min(DIMENSIONS, -(-size // 4)))
    ids = corpus.tokens[ranges(word_starts[kept], word_lengths[kept]), :FLAGS].T.astype(np.int32)
    return SimilarWords(ids, bounds_of(word_lengths[kept]), nearest(left * np.sqrt(strengths), word_lengths[kept]))


def _leading_directions(matrix: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Left singular vectors and their values, by randomised subspace iteration (Halko et al. 2011)."""
    basis = matrix @ np.random.default_rng(0).standard_normal((matrix.shape[1], count + 10), dtype=np.float32)
    for _ in range(3):
        basis = matrix @ (matrix.T @ np.linalg.qr(basis)[0])
    basis = np.linalg.qr(basis)[0]
    left, strengths, _ = np.linalg.svd((matrix.T @ basis).T, full_matrices=False)
    return basis @ left[:, :count], strengths[:count]


def read_similar_words(path: Path, encoder: TextEncoder) -> SimilarWords:
    """word2vec's text or binary format, or synonym groups."""
    vectors: np.ndarray | None
    if format_suffix(path) == ".bin":
        words, vectors = _read_binary_vectors(path)
    else:
        first = next((line.split() for _, line in read_lines(path) if line.strip()), [])
        is_vectors = len(first) > 1 and all(re.fullmatch(r"[-+.\de]+", field) for field in first[1:])
        words, vectors = _read_text_vectors(path) if is_vectors else ([], None)
    groups: list[list[str]] = _read_groups(path) if vectors is None else []
    words = words or sorted({*chain(*groups)})
    encoded = encoder.encode(words)
    lengths = np.diff(encoded.bounds)
    usable = np.flatnonzero(lengths > 0)
    if vectors is not None:
        neighbours = nearest(vectors[usable], lengths[usable])
    else:
        row_of = {words[word]: row for row, word in enumerate(usable)}
        lists: list[set[int]] = [set() for _ in usable]
        for group in groups:
            rows = [row_of[word] for word in group if word in row_of]
            for row in rows:
                lists[row].update(o for o in rows if o != row and lengths[usable[o]] == lengths[usable[row]])
        neighbours = Choices.of([sorted(others) for others in lists])
    if not neighbours.bounds[-1]:
        raise InputError(f"{path}: no similar words of equal length. Write a group on each line, like: 高兴 开心 快乐")
    return SimilarWords(encoded.ids.astype(np.int32), bounds_of(lengths[usable]), neighbours)


def _read_groups(path: Path) -> list[list[str]]:
    """A group on each line, with or without a Cilin code before it, or WordNet's `synset, tag, word` lines."""
    groups: dict[str | int, list[str]] = defaultdict(list)
    for number, line in read_lines(path):
        fields = re.findall(r"[^\s,;，；、|\"]+", line)
        if not fields or fields[0].startswith("#") or re.fullmatch(r"[A-Z][a-z]\w{5}[#@]", fields[0]):
            continue  # Cilin's # and @ lines are related words and lone words, not synonyms.
        if re.fullmatch(r"\d{8}-[a-z]", fields[0]):
            groups[fields[0]].append("".join(fields[2:]).replace("+", ""))
        else:
            groups[number] = [field for field in fields if not field.endswith("=")]
    return list(groups.values())


def _read_text_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    words: list[str] = []
    vectors: list[np.ndarray] = []
    for number, line in islice(read_lines(path), MAX_WORDS + 1):
        word, *values = re.split(r"[ \t]+", line.rstrip())
        if len(values) < 2:  # the line of counts, or an empty one
            continue
        try:
            vectors.append(np.array(values, dtype=np.float32).reshape(len(vectors[0]) if vectors else -1))
        except ValueError:
            raise InputError(f"{path}:{number}: expected a word and its vector. Check the file's format.") from None
        words.append(word)
    return words, np.array(vectors).reshape(len(words), -1 if words else 0)


def _read_binary_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    words, vectors = [], []
    with open_bytes(path) as file:
        try:
            count, size = map(int, file.readline(100).split())
            for _ in range(min(count, MAX_WORDS)):
                word = b"".join(islice(iter(lambda: file.read(1), b" "), 1000))
                words.append(word.decode(errors="ignore").strip())
                vectors.append(np.frombuffer(file.read(4 * size), dtype="<f4", count=size))
        except ValueError:
            raise InputError(f"{path}: not a word2vec binary file, or cut short. Copy it again.") from None
    return words, np.array(vectors)
