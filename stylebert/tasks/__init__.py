"""What a model can be trained or asked to do: a module for each task, and what they share."""

from stylebert.readers.rows import Row, UnusableRow, text_field
from stylebert.tasks import classify, ner, nsp, qa, relation  # noqa: F401 - importing a task registers it
from stylebert.tasks.base import TASKS, Recipe, Record, Task, TaskSettings, register_task
from stylebert.tasks.labels import LabelTask

__all__ = [
    "TASKS",
    "LabelTask",
    "Recipe",
    "Record",
    "Row",
    "Task",
    "TaskSettings",
    "UnusableRow",
    "register_task",
    "text_field",
]
