"""What a downstream task supplies: records, windows of tokens, a head, predictions and a score."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from stylebert.errors import InputError
from stylebert.files import read_lines
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.model import StyleBertPreTrainedModel
from stylebert.modeling.packing import Packed
from stylebert.readers.columns import Schema
from stylebert.readers.tables import Row, is_table, named_rows, read_table
from stylebert.text.encoder import TextEncoder

Prediction = dict[str, Any]


class UnusableRow(Exception):
    """Says what is wrong with a row."""


@dataclass
class Record:
    where: str
    texts: tuple[str, ...] = ()  # what the model reads
    label: Any = None
    spans: tuple[tuple[int, int], ...] = ()  # a relation's entities
    problem: str | None = None  # why the record cannot be used
    note: str | None = None  # what was repaired to make it usable
    group: str | None = None  # records of one group stay on one side of a split; by default, the first text
    token_labels: np.ndarray | None = None  # worked out once for all the windows of a long text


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


class Task:
    name: ClassVar[str]
    model_class: ClassVar[type[StyleBertPreTrainedModel]]
    columns: ClassVar[dict[str, str]]  # each column's usual names
    label_column: ClassVar[str] = "label"
    per_token = False  # whether `compute` gives a row for each token, not each window
    metric = "f1"  # picks the best epoch

    def __init__(self, options: dict[str, Any], encoder: TextEncoder) -> None:
        """`options` holds the task's settings and what `fit` learnt. It is stored with the model."""
        self.options, self.encoder = options, encoder

    @property
    def labels(self) -> list[str]:
        return self.options["labels"]

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def input_columns(self) -> list[str]:
        """What a prediction needs, in the order in which the command line takes it."""
        return ["text"]

    def required_columns(self) -> list[str]:
        return self.input_columns()

    def schema(self, chosen: Sequence[str] | None, labelled: bool) -> Schema:
        required = self.required_columns() + [self.label_column] * labelled
        return Schema(self.columns, required, chosen or (), self.options.get("columns") or ())

    def read(self, source: str, columns: Sequence[str] | None, labelled: bool) -> Iterator[Record]:
        schema = self.schema(columns, labelled)
        if not labelled and not columns and schema.required == ["text"] and is_plain_text(source, schema):
            return self.records(text_lines(source), labelled)
        return self.records(read_table(source, schema), labelled)

    def read_values(self, values: Iterable[Any]) -> Iterator[Record]:
        """Inputs from Python: strings, tuples in the order of `input_columns`, or dicts."""

        def fields(value: Any) -> dict[str, Any]:
            return (
                value
                if isinstance(value, dict)
                else dict(zip(self.input_columns(), [value] if isinstance(value, str) else value))
            )

        rows = (Row(f"input {number}", fields(value)) for number, value in enumerate(values, 1))
        return self.records(named_rows(rows, Schema(self.columns, [])), labelled=False)

    def group_arguments(self, arguments: Sequence[str]) -> list[Sequence[str]]:
        """Command-line texts as inputs: each holds its parts between tabs, or they follow each other."""
        width = len(self.input_columns())
        if width > 1 and all(argument.count("\t") == width - 1 for argument in arguments):
            return [argument.split("\t") for argument in arguments]
        if len(arguments) % width:
            raise InputError(
                f"This model takes {width} texts for each input: {' '.join(self.input_columns()).upper()}."
            )
        return [arguments[start : start + width] for start in range(0, len(arguments), width)]

    def records(self, rows: Iterable[Row], labelled: bool) -> Iterator[Record]:
        for row in rows:
            for part in [row] if row.problem else self.expand(row):
                try:
                    if part.problem:
                        raise UnusableRow(part.problem)
                    yield self.parse(part, labelled)
                except UnusableRow as problem:
                    yield Record(part.where, problem=str(problem))

    def expand(self, row: Row) -> Iterable[Row]:
        """The rows that a nested row stands for."""
        return [row]

    def parse(self, row: Row, labelled: bool) -> Record:
        raise NotImplementedError

    def learnable(self, record: Record) -> bool:
        return True

    def fit(self, records: list[Record]) -> None:
        """Learns the labels from the training file."""

    def conform(self, records: list[Record]) -> None:
        """Brings labelled records into line with what `fit` learnt, noting any that differ."""

    def configure(self, config: StyleBertConfig) -> None:
        config.id2label, config.label2id = dict(enumerate(self.labels)), self.label_ids
        config.problem_type = None

    def adapt(self, model: Any, earlier: dict[str, Any]) -> None:
        """Any change that a loaded model needs. `earlier` has the options that it was last fine-tuned with."""

    def windows(self, records: Sequence[Record]) -> list[Window]:
        raise NotImplementedError

    def target(self, record: Record, window: Window) -> np.ndarray:
        """The labels of a window, along a first axis on which a batch's are joined."""
        raise NotImplementedError

    def compute(self, model: Any, packed: Packed) -> Tensor:
        return model.logits(packed)

    def in_terms_of(self, record: Record, prediction: Prediction) -> Prediction:
        """A prediction for a mistyped copy of `record`, made comparable with the record's label."""
        return prediction

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        raise NotImplementedError

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        """The metrics, and under `labels` the per-label report."""
        raise NotImplementedError

    def error(self, record: Record, prediction: Prediction) -> float:
        """How bad a prediction is; 0 if it is right."""
        raise NotImplementedError

    def sequence(self, record: int, *parts: np.ndarray, **details: Any) -> Window:
        """`[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`, from [3, tokens] parts."""
        length = 1 + sum(part.shape[1] + 1 for part in parts)
        ids, token_types = np.zeros((3, length), dtype=np.int32), np.zeros(length, dtype=np.int8)
        ids[0, 0], at = self.encoder.cls_id, 1
        for token_type, part in enumerate(parts):
            end = at + part.shape[1]
            ids[:, at:end], ids[0, end], token_types[at:] = part, self.encoder.sep_id, token_type
            at = end + 1
        return Window(record, ids, token_types, **details)


def text_field(row: Row, column: str) -> str:
    value = row.fields.get(column)
    if not isinstance(value, str):
        raise UnusableRow(f"{column} is {'missing' if value is None else 'not text'}")
    if not value.strip():
        raise UnusableRow(f"{column} is empty")
    return value


def whole_number(value: Any, what: str) -> int:
    try:
        return int(str(value).strip().removesuffix(".0"))
    except ValueError:
        raise UnusableRow(f"{what} is {value!r}, not a whole number") from None


def is_plain_text(source: str, schema: Schema) -> bool:
    """A file of one text a line, as opposed to a table that is named .txt."""
    if is_table(source):
        return False
    lines = [line.rstrip() for _, line in islice(read_lines(Path(source)), 50) if line.strip()]
    tabbed = bool(lines) and all("\t" in line for line in lines)
    return not tabbed and not (lines and not schema.lacking(schema.match(lines[0].split(","))))


def text_lines(source: str) -> Iterator[Row]:
    return (
        Row(f"{source}:{n}", {"text": line.removesuffix("\n")}) for n, line in read_lines(Path(source)) if line.strip()
    )


def sliding(length: int, room: int, overlap: int) -> list[slice]:
    """Windows of at most `room` that cover `length` tokens."""
    step = room - min(overlap, room // 2)
    return [slice(start, min(start + room, length)) for start in range(0, max(length - room, 0) + step, step)]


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
