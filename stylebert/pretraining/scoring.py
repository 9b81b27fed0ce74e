"""The held-out scores of a run, on one corpus or several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stylebert.corpus.stored import Corpus
from stylebert.inference.held_out import HeldOut
from stylebert.settings.training import PretrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training.runtime import Runtime


class Scorer:
    """`loss` is that of `dev` or, without one, of the mixed corpora's own held-out parts, by their shares."""

    def __init__(
        self,
        model: Any,
        encoder: TextEncoder,
        settings: PretrainSettings,
        runtime: Runtime,
        training: Corpus,
        dev: Corpus | None,
        parts: Sequence[Corpus | None],
        shares: np.ndarray,
        counts: np.ndarray,
    ) -> None:
        self.runtime, self.shares, self.counts = runtime, shares, counts
        corpora = {number: part for number, part in enumerate([dev, *parts]) if part}  # 0 is `dev`
        self.tokens = len(dev) if dev else sum(map(len, corpora.values()))
        self.tests = {
            number: HeldOut(corpus, encoder, model, settings.max_length, settings.pair_task, training)
            for number, corpus in corpora.items()
        }

    def __call__(self) -> dict[str, Any]:
        runtime = self.runtime
        own = {
            number: test.sums(runtime.dtype, runtime.rank, runtime.world_size) for number, test in self.tests.items()
        }
        everyones = runtime.gather(own)
        sums = {number: np.sum([share[number] for share in everyones], axis=0) for number in own}
        each = {number: self.tests[number].scores(sums[number]) for number in sums if number}
        if 0 in sums:
            overall = sums[0]
        else:
            targets = sum(scores["targets"] for scores in each.values())
            overall = sum(sums[n] * (self.shares[n - 1] * targets / scores["targets"]) for n, scores in each.items())
        scores = next(iter(self.tests.values())).scores(overall, self.counts)
        return scores | {f"loss_corpus_{number}": own_scores["loss"] for number, own_scores in each.items()}
