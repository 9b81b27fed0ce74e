"""A new model's size, and the rates that follow from it. docs/recipe.md has the runs behind the rule."""

SIZES = {"tiny": (2, 128), "mini": (4, 256), "small": (4, 512), "base": (12, 768), "large": (24, 1024)}  # layers, width
TUNED_WIDTH, TUNED_TOKENS = 256, 2048
MOST_BATCH_GAIN = 2.0  # larger batches were not tried, and too high a rate ruins a run where too low a one slows it


def rounded(rate: float) -> float:
    return float(f"{rate:.2g}")


def rates_for(width: int, batch_tokens: int) -> dict[str, float]:
    narrowing, gain = TUNED_WIDTH / width, min(max(batch_tokens / TUNED_TOKENS, 1) ** 0.5, MOST_BATCH_GAIN)
    return {
        "muon_learning_rate": rounded(0.01 * gain * narrowing),
        "learning_rate": rounded(5e-4 * gain * narrowing**0.5),
        "embedding_learning_rate": rounded(5e-3 * gain * narrowing**0.5),
    }
