"""From texts to the sequences of tokens that the encoder reads, and from its outputs back to the text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stylebert.text.encoder import TextEncoder


@dataclass
class Window:
    """One sequence for the encoder. A long record may have several."""

    record: int
    ids: np.ndarray  # [3, tokens], with special tokens
    token_types: np.ndarray
    truncated: bool = False
    entities: np.ndarray | None = None
    # For heads that label tokens: this window holds the text's tokens `part`, from position `text_at` on.
    offsets: np.ndarray = field(default_factory=lambda: np.empty((2, 0), dtype=np.int64))  # of the whole text
    part: slice = field(default_factory=lambda: slice(0, 0))
    text_at: int = 1

    def __len__(self) -> int:
        return len(self.token_types)


def sequence(encoder: TextEncoder, record: int, *parts: np.ndarray, **details: Any) -> Window:
    """`[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`, from [3, tokens] parts."""
    length = 1 + sum(part.shape[1] + 1 for part in parts)
    ids, token_types = np.zeros((3, length), dtype=np.int32), np.zeros(length, dtype=np.int8)
    ids[0, 0], at = encoder.cls_id, 1
    for token_type, part in enumerate(parts):
        end = at + part.shape[1]
        ids[:, at:end], ids[0, end], token_types[at:] = part, encoder.sep_id, token_type
        at = end + 1
    return Window(record, ids, token_types, **details)


def whole_texts(
    encoder: TextEncoder, inputs: Sequence[Sequence[str]], max_length: int, around_join: bool = False
) -> list[Window]:
    """A window for each text or pair. The longer text is cut at its end or, `around_join`, the first at its start."""
    encoded = encoder.encode([text for texts in inputs for text in texts])
    parts = (encoded.ids[:, text] for text in encoded.texts())
    windows = []
    for index, texts in enumerate(inputs):
        whole = [next(parts) for _ in texts]
        sizes, room = [part.shape[1] for part in whole], max_length - len(whole) - 1
        first = min(sizes[0], max(room - sum(sizes[1:]), (room + 1) // 2))
        kept = [whole[0][:, sizes[0] - first :] if around_join else whole[0][:, :first]]
        kept += [part[:, : room - first] for part in whole[1:]]
        windows.append(sequence(encoder, index, *kept, truncated=sum(sizes) > room))
    return windows


def sliding(length: int, room: int, overlap: int) -> list[slice]:
    """Windows of at most `room` that cover `length` tokens."""
    step = room - min(overlap, room // 2)
    return [slice(start, min(start + room, length)) for start in range(0, max(length - room, 0) + step, step)]


def sliding_windows(encoder: TextEncoder, texts: Sequence[str], max_length: int, overlap: int) -> list[Window]:
    """Windows that cover each text."""
    encoded = encoder.encode(texts)
    return [
        sequence(encoder, index, encoded.ids[:, text][:, part], offsets=encoded.offsets[:, text], part=part)
        for index, text in enumerate(encoded.texts())
        for part in sliding(text.stop - text.start, max_length - 2, overlap)
    ]


def stitch(windows: list[Window], outputs: list[np.ndarray]) -> np.ndarray:
    """A row for each token of the text, from the window in which it has the most context."""
    rows = np.empty((windows[0].offsets.shape[1], outputs[0].shape[1]), dtype=np.float32)
    covered = 0
    for window, output in zip(windows, outputs):
        start, stop = (window.part.start + covered) // 2, window.part.stop
        rows[start:stop] = output[window.text_at + start - window.part.start :][: stop - start]
        covered = stop
    return rows


def overlapping(offsets: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """The tokens that a span of characters touches, as first and end."""
    return int(np.searchsorted(offsets[1], start, side="right")), int(np.searchsorted(offsets[0], end))


def nearest_occurrence(text: str, wanted: str, offset: int) -> int | None:
    places = [text.rfind(wanted, 0, max(offset, 0) + len(wanted)), text.find(wanted, max(offset, 0))]
    return min((place for place in places if place >= 0), key=lambda place: abs(place - offset), default=None)


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
