"""What a task supplies. None of the task modules imports torch, so that `--help` and `preview` start at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import create_model

import stylebert
from stylebert.errors import InputError
from stylebert.readers.columns import TEXT_NAMES, Schema
from stylebert.readers.rows import Row, Table, text_field
from stylebert.readers.tables import Source, open_table
from stylebert.registry import Registry
from stylebert.settings.base import learnt
from stylebert.settings.commands import PreviewSettings
from stylebert.settings.finetuning import FinetuneSettings
from stylebert.settings.shared import ColumnSettings
from stylebert.tasks.windows import Window, whole_texts
from stylebert.text.encoder import TextEncoder

Prediction = dict[str, Any]
TASKS: Registry["type[Task]"] = Registry("task")


class Untrainable(InputError):
    """A file was read rightly, and holds too little to train on."""


@dataclass
class Record:
    """A row as a task understands it."""

    where: str
    texts: tuple[str, ...] = ()  # what the model reads
    label: Any = None
    spans: tuple[tuple[int, int], ...] = ()  # a relation's entities, or the answer to a question
    problem: str | None = None  # why the record cannot be used
    note: str | None = None  # what was repaired to make it usable
    learnable: bool = True  # false if it can only be scored
    group: str | None = None  # records of one group stay on one side of a split; by default, the first text
    token_labels: np.ndarray | None = None  # worked out once for all the windows of a long text
    cells: Any = None  # when predicting, the input's own columns


class TaskSettings(ColumnSettings):
    """A subclass adds a task's flags with `setting`, and what `fit` finds with `learnt`. The model stores all."""

    HEADING = "the task"
    MODEL_ONLY: ClassVar[tuple[str, ...]] = ()  # flags that do not change how a file is read
    max_length: int = learnt(512)
    seed: int = learnt(0)  # for a task that draws its own examples
    labels: list[str] = learnt([])


Outputs = dict[int, np.ndarray]  # the model's, by the index of the window
Run = Callable[[list[Window]], Outputs]


class Recipe(NamedTuple):
    """How BERT-base is fine-tuned on some thousands of rows. Defaults for other models and sizes start from it."""

    epochs: int = 3
    batch_size: int = 32
    learning_rate: float = 3e-5
    others: Mapping[str, Any] = {}  # defaults of other settings, by name


class Task:
    """A task supplies `columns`, `head`, `parse`, `target`, `predict` and `score`. The rest is optional.

    The first line of a subclass's docstring is its line in `--help`.
    """

    name: ClassVar[str]  # set by `register_task`
    columns: ClassVar[dict[str, str]] = {"text": TEXT_NAMES}  # each column's other names, the text first
    head: ClassVar[Any]  # a `TaskModel` class, or the name of one of the package's
    Settings: ClassVar[type[TaskSettings]] = TaskSettings
    label_column: ClassVar[str] = "label"
    optional_inputs: ClassVar[tuple[str, ...]] = ()  # what a tuple may hold after `inputs`
    recipe = Recipe()  # `fit` may replace it
    per_token: ClassVar[bool] = False  # whether the head gives a row for each token, not each window
    metric = "f1"  # the score that picks the best epoch; higher is better
    errors: ClassVar[tuple[str, ...]] = ("loss",)  # the scores of which less is better
    top_k: int | None = None  # how many alternatives a prediction lists

    def __init__(self, settings: Any, encoder: TextEncoder | None = None) -> None:
        self.settings = settings
        if encoder:  # reading needs none
            self.encoder = encoder

    @property
    def model_class(self) -> Any:
        return getattr(stylebert, self.head) if isinstance(self.head, str) else self.head

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.settings.labels)}

    # Reading

    @property
    def inputs(self) -> list[str]:
        """The columns that a prediction needs, in the order in which the command line takes them."""
        return [column for column in self.columns if column != self.label_column]

    def grouped(self, arguments: Sequence[str]) -> list[Sequence[str]]:
        """The inputs in a command line's arguments."""
        return in_groups(arguments, len(self.inputs), self.inputs)

    def read(self, source: Source, schema: Schema) -> Table:
        """Override it for layouts that are no plain table."""
        return open_table(source, schema)

    def parse(self, row: Row, labelled: bool) -> Record:
        """Raises `UnusableRow` to have a row skipped and reported. By default, every column is text."""
        label = text_field(row, self.label_column).strip() if labelled else None
        return Record(row.where, tuple(text_field(row, column) for column in self.inputs), label)

    def show(self, record: Record) -> dict[str, Any]:
        """A record under the names of its columns."""
        label = {} if record.label is None else {self.label_column: record.label}
        return dict(zip(self.inputs, record.texts)) | label

    def fit(self, records: list[Record]) -> None:
        """Sets the `learnt` settings, such as the labels, from the training file."""

    def conform(self, records: list[Record]) -> None:
        """Brings the labelled records of any file into line with what `fit` learnt, setting `problem` or `note`."""

    # The model

    def configure(self, config: Any) -> None:
        """Describes the head in the model's config."""
        config.id2label, config.label2id = dict(enumerate(self.settings.labels)), self.label_ids
        config.problem_type = None

    def adapt(self, model: Any, earlier: dict[str, Any]) -> None:
        """Any change that a loaded model needs. `earlier` has the settings that it was last fine-tuned with."""

    def windows(self, records: Sequence[Record]) -> list[Window]:
        """The sequences that the model reads: by default, one for each text or pair."""
        return whole_texts(self.encoder, [record.texts for record in records], self.settings.max_length)

    def vary(self, records: Sequence[Record], windows: list[Window], keys: np.ndarray) -> list[Window]:
        """What a training batch shows in place of `windows`, each of which comes with its record and a random key."""
        return windows

    def target(self, record: Record, window: Window) -> np.ndarray:
        """The labels of a window, along a first axis on which a batch's are joined."""
        raise NotImplementedError

    def compute(self, model: Any, packed: Any) -> Any:
        return model.logits(packed)

    def revise(self, records: Sequence[Record], windows: list[Window], outputs: Outputs, run: Run) -> None:
        """May change the windows' outputs, by giving `run` other windows for the model to read."""

    # Results

    def predict(self, record: Record, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        """What the user gets for a record, from the model's output for each of its windows."""
        raise NotImplementedError

    def calibrate(self, records: Sequence[Record], predict: Callable[[], list[Prediction]]) -> list[Prediction]:
        """Sets any `learnt` setting that dev data decides, such as a threshold. Gives the predictions under it."""
        return predict()

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> dict[str, Any]:
        """The metrics, `metric` among them, and under `labels` any per-label report."""
        raise NotImplementedError

    def error(self, record: Record, prediction: Prediction) -> float:
        """How bad a prediction is, for the list of the worst; 0 if it is right."""
        return 1 - self.score([record], [prediction])[self.metric]


def in_groups(arguments: Sequence[str], width: int, names: Sequence[str]) -> list[Sequence[str]]:
    """Each argument holds the parts of an input between tabs, or the parts follow each other."""
    if width > 1 and all(argument.count("\t") == width - 1 for argument in arguments):
        return [argument.split("\t") for argument in arguments]
    if len(arguments) % width:
        raise InputError(f"This model takes {width} texts for each input: {' '.join(names).upper()}.")
    return [arguments[start : start + width] for start in range(0, len(arguments), width)]


def finetune_settings(task: type[Task]) -> type[FinetuneSettings]:
    """The settings of `finetune` for a task: its own beside those of every run."""
    bases: Any = FinetuneSettings, task.Settings
    return create_model(f"Finetune{task.__name__}", __base__=bases)


def preview_settings(task: type[Task]) -> Any:
    """Those of a task's settings that change how a file is read."""
    fields = task.Settings.model_fields
    hidden: dict[str, Any] = {
        name: (Any, learnt(fields[name].default)) for name in task.Settings.MODEL_ONLY if name in fields
    }
    return create_model(f"Preview{task.__name__}", __base__=(PreviewSettings, task.Settings), **hidden)


def register_task[TaskClass: type[Task]](name: str) -> Callable[[TaskClass], TaskClass]:
    """Makes a task available as `finetune NAME` and `preview NAME`, and in studies."""

    def register(task: TaskClass) -> TaskClass:
        task.name, TASKS[name] = name, task
        return task

    return register
