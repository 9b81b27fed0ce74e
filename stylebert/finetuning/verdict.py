"""Whether a fine-tuned model has learnt anything, and if not, why."""

import math
from typing import Any

from stylebert.settings.finetuning import FinetuneSettings

FEW_STEPS = 50  # a shorter run is a trial
SLIGHT_AGREEMENT = 0.2  # Cohen's kappa
SLIGHT_CORRELATION = 0.1
_RATES = ("learning_rate", "muon_learning_rate", "embedding_learning_rate", "optimizer")


def symptom(scores: dict[str, Any], metric: str) -> str | None:
    labels = list(scores.get("labels", {}).values())
    guessed = sum(row["predicted"] > 0 for row in labels)
    present = sum(row["support"] > 0 for row in labels)
    if "confusion" in scores:
        rows = sum(row["support"] for row in labels)
        majority = max(row["support"] for row in labels) / rows
        chance = sum(row["support"] * row["predicted"] for row in labels) / rows**2
        # On skewed data, a model that finds the rare labels is of use even if its accuracy is lower.
        is_guessing = scores["accuracy"] - chance < SLIGHT_AGREEMENT * (1 - chance)
        luck = 2 * math.sqrt(majority * (1 - majority) / rows)  # the best of several epochs is also the luckiest
        if present > 1 and scores["accuracy"] <= majority + luck and is_guessing:
            return (
                f"its accuracy, {scores['accuracy']:.1%}, is no better than the majority label's, {majority:.1%}, "
                "but for luck"
            )
    elif "spearman" in scores and scores["spearman"] < SLIGHT_CORRELATION:
        return f"its scores hardly follow the labels: Spearman's correlation is {scores['spearman']:.2f}"
    elif present and not guessed:
        return (
            f"it finds no {'triple' if 'threshold' in scores else 'entity'}"
            if "accuracy" not in scores
            else "it gives no row a label"
        )
    elif present > 1 and guessed == 1 and "accuracy" in scores:
        return "it only ever gives one label"
    return f"its {metric} is 0" if scores[metric] == 0 and (present or "labels" not in scores) else None


def likely_cause(settings: FinetuneSettings, steps: int, rows: int, fits_training_rows: bool) -> str:
    if steps < FEW_STEPS:
        return f"It took only {steps} step(s): give it more epochs, or more rows."
    if fits_training_rows:
        return (
            f"It does better on its training rows, so it has only memorised them: {rows:,} rows may be too few for "
            "this model, or the labels may not follow from the text. Try a larger model, such as bert-base-chinese, "
            "and see `stylebert preview` and report/errors.jsonl."
        )
    if given := [name for name in _RATES if name in settings.given()]:
        flags = " and ".join(f"--{name.replace('_', '-')} {getattr(settings, name)}" for name in given)
        return f"It did not even learn its training rows, so {flags} may not suit this model. Try the defaults."
    return (
        "It did not even learn its training rows. Check the columns with `stylebert preview`; if they are right, "
        "give it more epochs or a model that was pretrained for longer."
    )
