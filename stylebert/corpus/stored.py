"""A prepared corpus: memory-mapped tokens and the document bounds among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stylebert.arrays import bounds_of
from stylebert.errors import InputError
from stylebert.files import read_stored_json
from stylebert.folders import json_keys
from stylebert.readers.documents import in_chunks
from stylebert.text.encoder import Encoded, TextEncoder

FORMAT_VERSION = 1
MANIFEST, TOKENS_FILE, BOUNDS_FILE, COUNTS_FILE = "corpus.json", "tokens.bin", "documents.bin", "counts.bin"
FLAGS = 3  # the column after token, pinyin and glyph
MAX_HELD_OUT_TOKENS = 250_000


def is_prepared(folder: str | Path) -> bool:
    return {"format_version", "tokens", "digest"} <= json_keys(Path(folder, MANIFEST))


def is_one_prepared(sources: Sequence[Any]) -> bool:
    return len(sources) == 1 and isinstance(sources[0], str) and is_prepared(sources[0])


def token_rows(encoded: Encoded) -> np.ndarray:
    return np.column_stack([*encoded.ids, encoded.flags])


@dataclass(frozen=True)
class Corpus:
    """The tokens from `start` to `end`. Opening or splitting one reads none of them."""

    tokens: np.ndarray  # [tokens, 4]
    bounds: np.ndarray  # [documents + 1]; no document is empty
    start: int
    end: int

    @classmethod
    def open(cls, folder: Path) -> "Corpus":
        manifest = read_stored_json(folder / MANIFEST, FORMAT_VERSION)
        tokens = _mapped(folder / TOKENS_FILE, manifest["dtype"], (manifest["tokens"], 4))
        return cls(tokens, _mapped(folder / BOUNDS_FILE, "<i8", (manifest["documents"] + 1,)), 0, len(tokens))

    @classmethod
    def from_texts(cls, texts: Iterable[str], encoder: TextEncoder) -> "Corpus":
        """A corpus in memory."""
        rows, lengths = [np.empty((0, 4), dtype=np.int32)], [np.empty(0, dtype=np.int64)]
        for chunk in in_chunks(texts, len):
            encoded = encoder.encode(chunk, boundaries=True)
            rows.append(token_rows(encoded).astype(np.int32))
            lengths.append(np.diff(encoded.bounds))
        tokens = np.concatenate(rows)
        return cls(tokens, np.unique(bounds_of(np.concatenate(lengths))), 0, len(tokens))

    def __len__(self) -> int:
        return self.end - self.start

    def document_at(self, position: int | np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, position, side="right") - 1

    def hold_out(self) -> tuple["Corpus", "Corpus | None"]:
        """Splits off the last 1%, at the start of a document unless that would more than double it."""
        wanted = min(len(self) // 100, MAX_HELD_OUT_TOKENS)
        if wanted < 8:
            return self, None
        cut = int(self.bounds[self.document_at(self.end - wanted)])
        cut = cut if self.end - cut <= max(2 * wanted, min(len(self) // 10, MAX_HELD_OUT_TOKENS)) else self.end - wanted
        return Corpus(self.tokens, self.bounds, self.start, cut), Corpus(self.tokens, self.bounds, cut, self.end)


def token_counts(folder: Path) -> np.ndarray:
    return np.fromfile(folder / COUNTS_FILE, dtype="<i8")


def _mapped(path: Path, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    if not path.is_file() or path.stat().st_size != np.dtype(dtype).itemsize * int(np.prod(shape)):
        raise InputError(f"{path}: the file is missing or cut short. Copy the corpus again, or prepare it anew.")
    return np.asarray(np.memmap(path, dtype=dtype, mode="r", shape=shape))
