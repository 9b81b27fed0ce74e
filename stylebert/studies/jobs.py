"""One training run of a study, and its scores. A job resumes, and returns at once if it has finished."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors import safe_open

from stylebert.console import log
from stylebert.corpus.stored import token_counts
from stylebert.errors import Diverged
from stylebert.files import read_stored_json, to_json, write_json
from stylebert.finetuning.plan import plan_finetuning
from stylebert.finetuning.run import finetune
from stylebert.inference.evaluate import mistyped
from stylebert.inference.held_out import HeldOut
from stylebert.inference.jackknife import mean_score, task_score
from stylebert.inference.predictor import Predictor, load_task
from stylebert.modeling.pretraining_heads import StyleBertForMaskedLM
from stylebert.noise.typos import Typos
from stylebert.pretraining.data import open_corpora
from stylebert.pretraining.run import pretrain
from stylebert.settings.training import PretrainSettings
from stylebert.studies.folds import Fold
from stylebert.studies.study import Options, Protocol
from stylebert.tasks.base import Record, Task
from stylebert.tasks.reading import Labelled
from stylebert.text.encoder import TOKEN, TextEncoder
from stylebert.text.lexicon import package_lexicon
from stylebert.text.vocabulary import build_vocabulary
from stylebert.training.hardware import choose_device, choose_dtype
from stylebert.training.models import load_config, load_trained
from stylebert.training.run_folder import WEIGHTS_FILE

SCORES_FILE = "study-scores.json"  # so that a study which resumes need not predict again
Result = dict[str, Any]


@dataclass(frozen=True)
class Job:
    title: str
    options: Options
    is_trial: bool  # of a setting that is being tuned, which never sees the test data

    @property
    def folder(self) -> Path:
        return Path(self.options["out"])

    @property
    def key(self) -> tuple[Path, bool]:
        return self.folder, self.is_trial

    def __call__(self) -> Result:
        """A trial gives `dev`, its score there, which is None if it diverged. Any other job gives `scores`."""
        try:
            result = self.train()
        except Diverged as error:
            if not self.is_trial:
                raise Diverged(f"{self.title}: {error}") from None
            log.warning(f"{self.title} diverged, and is not chosen.")
            return {"dev": None}
        return {"dev": self.dev_score(result)} if self.is_trial else result | self.scored(result)

    def train(self, **changes: Any) -> Result:
        raise NotImplementedError

    def dev_score(self, result: Result) -> float | None:
        raise NotImplementedError

    def scored(self, result: Result) -> Result:
        raise NotImplementedError

    def stored_scores(self) -> Result:
        return read_stored_json(path) if (path := self.folder / SCORES_FILE).exists() else {}


@dataclass(frozen=True)
class Pretraining(Job):
    def train(self, **changes: Any) -> Result:
        return pretrain(**self.options | changes)

    def dev_score(self, result: Result) -> float | None:
        return result.get("loss")

    def scored(self, result: Result) -> Result:
        if "loss" not in result:  # the corpus is too small to hold any text out
            return {"scores": {}}
        if not (scores := self.stored_scores()):
            write_json(self.folder / SCORES_FILE, scores := self._held_out_scores())
        return {"scores": {name: score | {"value": result[name]} for name, score in scores.items() if name in result}}

    def _held_out_scores(self) -> Result:
        settings, name = PretrainSettings.resolve(**self.options), str(self.folder)
        corpora, encoder, device = list(map(Path, settings.corpus)), TextEncoder.load(name), choose_device(settings)
        counts = np.array([token_counts(corpus) for corpus in corpora])
        weights = settings.mix / counts.sum(axis=1) if settings.mix else np.ones(len(corpora))
        _, dev = open_corpora(corpora[0], Path(settings.dev[0]) if settings.dev else None)
        assert dev is not None
        model = load_trained(StyleBertForMaskedLM, name, load_config(name), encoder).to(device)
        held_out = HeldOut(dev, encoder, model, settings.max_length)
        losses, correct, ids, groups = held_out.targets(choose_dtype(settings, device))
        scores = {"loss": mean_score(losses, groups), "accuracy": mean_score(correct, groups)}
        for band, members in held_out.bands(weights @ counts).items():
            if (inside := np.isin(ids[TOKEN, :, 1], members)).any():
                scores[band] = mean_score(losses[inside], groups[inside])
        digest = _digest([encoder.tokens, settings.max_length])
        return {name: {"metric": name, "data": digest, **score} for name, score in scores.items()}


@dataclass(frozen=True)
class Finetuning(Job):
    task: str
    protocol: Protocol
    fold: Fold | None

    def arguments(self) -> Options:
        return self.options | ({"train": self.fold.rest(self.options["train"])} if self.fold else {})

    def train(self, **changes: Any) -> Result:
        return finetune(self.task, **self.arguments() | changes)

    def dev_score(self, result: Result) -> float:
        return result[self._metric(load_task(str(self.folder))[1])]

    def _metric(self, task: Task) -> str:
        """The same for every variant, whatever picked its best epoch. Higher is always better."""
        return task.metric if (given := self.options.get("metric")) in (None, *task.errors) else str(given)

    def scored(self, result: Result) -> Result:
        """`scores` has one for each condition: a test file, with one kind and rate of typos or none."""
        name, stored, scores = str(self.folder), self.stored_scores(), {}
        task = load_task(name)[1]
        metric = self._metric(task)
        hardware = {key: self.options[key] for key in ("device", "precision") if key in self.options}
        predictor = cache(lambda: Predictor(name, **hardware))
        for condition, records in self._conditions(task):
            digest = _digest([[record.texts, record.label, record.spans] for record in records])
            if digest not in stored:
                predictor().task.top_k = 1  # no score needs the other labels' probabilities
                stored[digest] = task_score(task, metric, records, predictor().predict(records))
                write_json(self.folder / SCORES_FILE, stored)
            scores[condition] = {"metric": metric, "data": digest, **stored[digest]}
        if not (self.fold or self.protocol.test):
            scores[""]["value"] = result[metric]
        return {"scores": scores, "parameters": _count_parameters(self.folder)}

    def _conditions(self, task: Task) -> Iterator[tuple[str, list[Record]]]:
        for name, records in self._test_rows(task):
            yield name, records
            for kind, rate in ((kind, rate) for kind, rates in self.protocol.noise.items() for rate in rates):
                condition = ", ".join(filter(None, [name, f"{100 * rate:g}% {kind} typos"]))
                yield condition, mistyped(records, _typos(kind, rate), seed=0)

    def _test_rows(self, task: Task) -> list[tuple[str, list[Record]]]:
        with log.muted():
            if self.fold:
                return [("", Labelled.read(task, self.fold.rows(self.options["train"]), task.settings).usable)]
            files = [(name, Labelled.read(task, file).usable) for name, file in self.protocol.test.items()]
            return files or [("", plan_finetuning(self.task, **self.options).dev)]


@cache
def _typos(kind: str, rate: float) -> Callable[[str, int], str]:
    """From no model's vocabulary, so that all variants meet the same typos. They are remembered for the next run."""
    return lru_cache(maxsize=100_000)(Typos(TextEncoder(build_vocabulary(Counter()), package_lexicon()), kind, rate))


def _digest(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(to_json(content).encode())


def _count_parameters(folder: Path) -> int:
    """The feature tables, which hold whole numbers, are not trained."""
    with safe_open(folder / WEIGHTS_FILE, "np") as weights:
        tensors = map(weights.get_slice, weights.keys())
        return sum(math.prod(tensor.get_shape()) for tensor in tensors if "F" in tensor.get_dtype())
