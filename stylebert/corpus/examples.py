"""Pretraining examples: rows of a fixed length, cut from the corpus with no index and almost no padding."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stylebert.corpus.stored import FLAGS, Corpus
from stylebert.errors import InputError
from stylebert.modeling.packing import IGNORED
from stylebert.randomness import mix, uniform
from stylebert.text.encoder import SENTENCE_START, TOKEN, WORD_START, TextEncoder

_PAIR_SALT = 1 << 40
_MAX_NEGATIVE_DRAWS = 50


@dataclass
class Rows:
    tokens: np.ndarray  # [rows, length, 4]
    token_types: np.ndarray  # [rows, length]
    maskable: np.ndarray  # [rows, length]: text, as opposed to [CLS], [SEP] and padding
    lengths: np.ndarray  # of the sequences that fill the rows; a row's padding is a sequence of its own
    pair_labels: np.ndarray  # for each sequence: 0 in order, 1 not, or IGNORED
    padding: int


class Examples:
    """Lay the documents end to end, each followed by room for its special tokens, and cut at equal steps.

    An example is the document pieces between two cuts, each as `[CLS] piece [SEP]` or, for a pair task,
    `[CLS] A [SEP] B [SEP]`. Every token of the corpus is in exactly one example.
    """

    def __init__(self, corpus: Corpus, encoder: TextEncoder, length: int, pair_task: str = "none") -> None:
        self.corpus, self.encoder, self.length, self.pair_task = corpus, encoder, length, pair_task
        self.specials = 2 if pair_task == "none" else 3
        self.stride = length - self.specials
        self.documents = range(int(corpus.document_at(corpus.start)), int(corpus.document_at(corpus.end - 1)) + 1)
        self.origin = corpus.start + self.specials * self.documents[0]
        if pair_task == "nsp" and len(corpus.bounds) < 3:
            raise InputError("Next-sentence prediction needs two or more documents. Use --pair-task sop, or more text.")

    def __len__(self) -> int:
        return -(-(len(self.corpus) + self.specials * (len(self.documents) - 1)) // self.stride)

    def pieces(self, example: int) -> Iterator[tuple[int, int, int]]:
        """(document, first token, end) of each piece."""
        bound, specials = self.corpus.bounds.item, self.specials
        cut = self.origin + example * self.stride
        first = max(bisect_right(self.documents, cut, key=lambda d: bound(d) + specials * d) - 1, 0)
        for document in self.documents[first:]:
            window = cut - specials * document
            if bound(document) >= window + self.stride:
                return
            start = max(bound(document), window, self.corpus.start)
            end = min(bound(document + 1), window + self.stride, self.corpus.end)
            if start < end:
                yield document, start, end

    def rows(self, examples: np.ndarray, keys: np.ndarray) -> Rows:
        source, encoder = self.corpus.tokens, self.encoder
        tokens = np.zeros((len(examples), self.length, 4), dtype=np.int32)
        tokens[..., TOKEN] = encoder.pad_id
        token_types = np.zeros(tokens.shape[:2], dtype=np.int8)
        maskable = np.zeros(tokens.shape[:2], dtype=bool)
        lengths, labels, padding = [], [], 0
        for row, example in enumerate(examples.tolist()):
            at = 0
            for piece in self.pieces(example):
                spans, label = self._arrange(*piece, keys[row])
                first = at
                tokens[row, at, TOKEN] = encoder.cls_id
                at += 1
                for token_type, (start, end) in enumerate(spans):
                    stop = at + end - start
                    tokens[row, at:stop], tokens[row, stop, TOKEN] = source[start:end], encoder.sep_id
                    maskable[row, at:stop] = True
                    token_types[row, at : stop + 1] = token_type
                    at = stop + 1
                lengths.append(at - first)
                labels.append(label)
            if at < self.length:
                lengths.append(self.length - at)
                labels.append(IGNORED)
                padding += self.length - at
        return Rows(tokens, token_types, maskable, np.array(lengths), np.array(labels), padding)

    def _arrange(self, document: int, start: int, end: int, key: np.ndarray) -> tuple[list[tuple[int, int]], int]:
        """A piece as one span or two, and its pair label. It splits between sentences, or else between words."""
        if self.pair_task == "none":
            return [(start, end)], IGNORED
        flags = self.corpus.tokens[start + 1 : end, FLAGS]
        cuts = (flags & SENTENCE_START).nonzero()[0]
        if not len(cuts) and not len(cuts := (flags & WORD_START).nonzero()[0]):
            return [(start, end)], IGNORED
        bits = int(mix(key, _PAIR_SALT + start))
        cut = start + 1 + int(cuts[(bits >> 1) % len(cuts)])
        if bits & 1:
            return [(start, cut), (cut, end)], 0
        if self.pair_task == "sop":
            return [(cut, end), (start, cut)], 1
        other = self._span_elsewhere(document, end - cut, np.uint64(bits))
        return ([(start, cut), other], 1) if other else ([(start, cut), (cut, end)], IGNORED)

    def _span_elsewhere(self, document: int, length: int, key: np.uint64) -> tuple[int, int] | None:
        """Up to `length` tokens from the start of a sentence in another document."""
        corpus = self.corpus
        positions = corpus.start + (uniform(np.asarray(key), np.arange(_MAX_NEGATIVE_DRAWS)) * len(corpus)).astype(int)
        for position in positions.tolist():
            if (other := int(corpus.document_at(position))) != document:
                first, end = (
                    max(corpus.bounds.item(other), corpus.start),
                    min(corpus.bounds.item(other + 1), corpus.end),
                )
                latest = max(first, min(position, end - length))
                earliest = max(first, latest - 200)
                sentences = (corpus.tokens[earliest : latest + 1, FLAGS] & SENTENCE_START).nonzero()[0]
                start = earliest + int(sentences[-1]) if len(sentences) else latest
                return start, min(start + length, end)
        return None
