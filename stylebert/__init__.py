"""StyleBERT. The public names load on first use, so that the command line starts without torch."""

from importlib import import_module
from typing import Any

from wrapt import register_post_import_hook

__version__ = "0.2.0"

_MODULES = {
    "prepare": "corpus.prepare",
    "pretrain": "pretraining.run",
    "finetune": "finetuning.run",
    "evaluate": "inference.evaluate",
    "Predictor": "inference.predictor",
    "embed": "inference.predictor",
    "correct": "correction.corrector",
    "Corrector": "correction.corrector",
    "export": "inference.export",
    "ablate": "studies.run",
    "load_plugin": "registry",
    "InputError": "errors",
    "StyleBertTokenizer": "modeling.tokenizer",
    "StyleBertConfig": "modeling.config",
    "StyleBertModel": "modeling.model",
    "StyleBertForMaskedLM": "modeling.pretraining_heads",
    "StyleBertForPreTraining": "modeling.pretraining_heads",
    "StyleBertForSequenceClassification": "modeling.task_heads",
    "StyleBertForRelationExtraction": "modeling.task_heads",
    "StyleBertForNextSentencePrediction": "modeling.task_heads",
    "StyleBertForTokenClassification": "modeling.task_heads",
    "StyleBertForQuestionAnswering": "modeling.task_heads",
    "StyleBertForSpellingCorrection": "modeling.correction_head",
    "StyleBertForTripleExtraction": "modeling.triple_head",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'stylebert' has no attribute {name!r}")
    return getattr(import_module(f"stylebert.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# The Auto classes learn of StyleBERT as soon as transformers is imported, or now if it already is.
register_post_import_hook(lambda _: import_module("stylebert.modeling.auto"), "transformers")
