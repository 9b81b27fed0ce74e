"""What a model can be trained or asked to do: a module for each task, and what they share."""

from importlib import import_module
from pkgutil import iter_modules

from stylebert.readers.rows import Row, UnusableRow, text_field
from stylebert.tasks.base import TASKS, Recipe, Record, Task, TaskSettings, register_task
from stylebert.tasks.labels import LabelTask

for _module in iter_modules(__path__):  # importing a task registers it
    import_module(f"{__name__}.{_module.name}")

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
