"""Whether a fine-tuned model has learnt anything, and if not, why."""

from typing import Any

from stylebert.settings.training import FinetuneSettings

FEW_STEPS = 50  # a shorter run is a trial
SLIGHT_AGREEMENT = 0.2  # Cohen's kappa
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
        if present > 1 and scores["accuracy"] <= majority + 1e-9 and is_guessing:
            return f"its accuracy, {scores['accuracy']:.1%}, is no better than the majority label's, {majority:.1%}"
    elif present and not guessed:
        return "it finds no entity" if "accuracy" not in scores else "it gives no row a label"
    elif present > 1 and guessed == 1 and "accuracy" in scores:
        return "it only ever gives one label"
    return f"its {metric} is 0" if scores[metric] == 0 and (present or "labels" not in scores) else None


def likely_cause(settings: FinetuneSettings, steps: int, rows: int, fits_training_rows: bool) -> str:
    if steps < FEW_STEPS:
        return f"It took only {steps} step(s): give it more epochs, or more rows."
    if fits_training_rows:
        return (
            f"It does better on its training rows, so {rows:,} rows may be too few, the labels may not follow from "
            "the text, or the dev rows may be labelled another way. See `stylebert preview` and report/errors.jsonl."
        )
    if given := [name for name in _RATES if name in settings.given()]:
        flags = " and ".join(f"--{name.replace('_', '-')} {getattr(settings, name)}" for name in given)
        return f"It did not even learn its training rows, so {flags} may not suit this model. Try the defaults."
    return (
        "It did not even learn its training rows. Check the columns with `stylebert preview`; if they are right, "
        "give it more epochs or a model that was pretrained for longer."
    )
