"""Pretraining examples: rows of a fixed length, cut from the corpus with no index and almost no padding."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stylebert.corpus.stored import FLAGS, Corpus
from stylebert.errors import InputError
from stylebert.randomness import mix, uniform
from stylebert.text.encoder import IGNORED, SENTENCE_START, TOKEN, WORD_START, TextEncoder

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

    def __init__(
        self,
        corpus: Corpus,
        encoder: TextEncoder,
        length: int,
        pair_task: str = "none",
        pair_label: int | None = None,
        spare: Corpus | None = None,
    ) -> None:
        """`pair_label` makes every pair of that kind. `spare` lends second parts where the corpus has no others."""
        self.pair_label, self.spare = pair_label, spare
        self.corpus, self.encoder, self.length, self.pair_task = corpus, encoder, length, pair_task
        self.specials = 2 if pair_task == "none" else 3
        self.stride = length - self.specials
        self.documents = range(int(corpus.document_at(corpus.start)), int(corpus.document_at(corpus.end - 1)) + 1)
        self.origin = corpus.start + self.specials * self.documents[0]
        if pair_task == "nsp" and len(corpus.bounds) < 3 and spare is None:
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
        encoder = self.encoder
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
                for token_type, span in enumerate(spans):
                    stop = at + len(span)
                    tokens[row, at:stop], tokens[row, stop, TOKEN] = span, encoder.sep_id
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

    def _arrange(self, document: int, start: int, end: int, key: np.ndarray) -> tuple[list[np.ndarray], int]:
        """A piece as one span of tokens or two, and its pair label. It splits between sentences, or else words."""
        piece = self.corpus.tokens[start:end]
        if self.pair_task == "none":
            return [piece], IGNORED
        flags = piece[1:, FLAGS]
        cuts = (flags & SENTENCE_START).nonzero()[0]
        if not len(cuts) and not len(cuts := (flags & WORD_START).nonzero()[0]):
            return [piece], IGNORED
        bits = int(mix(key, _PAIR_SALT + start))
        first, second = np.split(piece, [1 + int(cuts[(bits >> 1) % len(cuts)])])
        if bits & 1 if self.pair_label is None else self.pair_label == 0:
            return [first, second], 0
        if self.pair_task == "sop":
            return [second, first], 1
        other = _span_elsewhere(self.corpus, document, len(second), bits)
        if other is None and self.spare is not None:
            shares_documents = self.spare.bounds is self.corpus.bounds
            other = _span_elsewhere(self.spare, document if shares_documents else -1, len(second), bits)
        return ([first, second], IGNORED) if other is None else ([first, other], 1)


def _span_elsewhere(corpus: Corpus, document: int, length: int, bits: int) -> np.ndarray | None:
    """Up to `length` tokens from the start of a sentence in another document."""
    draws = uniform(np.asarray(np.uint64(bits)), np.arange(_MAX_NEGATIVE_DRAWS))
    for position in (corpus.start + (draws * len(corpus)).astype(int)).tolist():
        if (other := int(corpus.document_at(position))) != document:
            first, end = max(corpus.bounds.item(other), corpus.start), min(corpus.bounds.item(other + 1), corpus.end)
            latest = max(first, min(position, end - length))
            earliest = max(first, latest - 200)
            sentences = (corpus.tokens[earliest : latest + 1, FLAGS] & SENTENCE_START).nonzero()[0]
            start = earliest + int(sentences[-1]) if len(sentences) else latest
            return corpus.tokens[start : min(start + length, end)]
    return None
