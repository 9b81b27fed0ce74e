"""The settings that a user leaves open, fitted to the model, the task and the number of rows.

A task's `recipe` holds what suits BERT-base. docs/finetuning.md has the rules and the runs behind them.
"""

import math

from stylebert.modeling.config import BASE_WIDTH, StyleBertConfig
from stylebert.settings.finetuning import FinetuneSettings
from stylebert.settings.rates import rounded
from stylebert.tasks.base import Task
from stylebert.tasks.pooled import PooledSettings
from stylebert.tasks.weights import WeightSettings

MINI_WIDTH = 256
ACCURATE_PUSH, ACCURATE_EPOCHS = 0.5, 1.4  # two passes a step, so under three times the work
MAX_LENGTH, MAX_EPOCHS = 512, 20
# However few the rows, a run needs about this many steps. A model that knows less needs more.
BERT_STEPS, OWN_STEPS = 100, 400
LONG_RUN_STEPS = 5000  # beyond these, further epochs add little


def _learnt_with_muon(config: StyleBertConfig) -> bool:
    """Format 1 did not record the optimiser. There, Muon and rotary positions were the defaults for a new model."""
    return config.pretrained_with == "muon" or (config.pretrained_with is None and config.positions == "rotary")


def is_frozen(settings: FinetuneSettings) -> bool:
    return isinstance(settings, PooledSettings) and settings.freeze_encoder


def fit_to_model(settings: FinetuneSettings, task: type[Task], config: StyleBertConfig) -> None:
    settings.default_to(max_length=min(MAX_LENGTH, config.max_position_embeddings))
    settings.fill_none(speller=not task.per_token)  # it reads names as typos, which costs where spans are the answer
    if is_frozen(settings):
        settings.default_to(learning_rate=3e-3, pooling="mean", patience=10)
        return
    if settings.accurate:
        settings.default_to(adversarial=ACCURATE_PUSH)
    if config.pretrained_length is not None:  # with no pair task, nothing has taught [CLS] to sum up a text
        settings.default_to(pooling="mean")
        if not config.task and not isinstance(settings, PooledSettings):  # a user's task, which has no flag for it
            config.pooling = "mean"
    if config.is_small_and_own():
        settings.default_to(hide=0.1, weight_decay=0.1, muon_momentum=0.9, muon_iterations=3)
    if _learnt_with_muon(config) or config.is_small_and_own():
        settings.default_to(optimizer="muon")
    narrowing = BASE_WIDTH / config.hidden_size
    if settings.optimizer == "muon":
        scale = min(MINI_WIDTH / config.hidden_size, 1.0) ** 2
        if "learning_rate" not in settings.given():
            settings.default_to(learning_rate=rounded(1e-3 * scale), embedding_learning_rate=rounded(3e-3 * scale))
        # Someone who lowers the one rate that most programs have means the whole model to move less.
        settings.default_to(muon_learning_rate=rounded(min(6 * settings.learning_rate, 0.01)))
    else:
        settings.default_to(learning_rate=rounded(min(task.recipe.learning_rate * narrowing**2, 5e-4)))


def fit_to_data(settings: FinetuneSettings, task: Task, config: StyleBertConfig, rows: int) -> None:
    settings.default_to(batch_size=task.recipe.batch_size, **task.recipe.others)
    steps_per_epoch = math.ceil(rows / settings.batch_size)
    if not settings.has_budget:
        wanted_steps = OWN_STEPS if config.is_small_and_own() else BERT_STEPS
        epochs = min(task.recipe.epochs, max(2, math.ceil(LONG_RUN_STEPS / steps_per_epoch)))
        epochs = max(epochs, min(math.ceil(wanted_steps / steps_per_epoch), MAX_EPOCHS))
        epochs = int(epochs * ACCURATE_EPOCHS) if settings.accurate else epochs
        settings.fill_none(epochs=40 if is_frozen(settings) else epochs)
    if isinstance(settings, WeightSettings) and settings.class_weights:  # accuracy would undo what they are for
        settings.default_to(metric="macro_f1")
    # The rate falls to the end of the run, and the last epochs are often the best.
    settings.default_to(patience=max(3, math.ceil((settings.epochs or 0) / 2)))
