"""The downstream tasks by name."""

from stylebert.tasks.base import Task
from stylebert.tasks.classify import Classify
from stylebert.tasks.ner import Ner
from stylebert.tasks.nsp import NextSentence
from stylebert.tasks.qa import QuestionAnswering
from stylebert.tasks.relation import Relation

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Relation, NextSentence, Ner, QuestionAnswering)}
