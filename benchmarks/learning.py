"""Time to the held-out loss that a peer reaches, at mini size with the corpus's own vocabulary."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness import apart, print_row
from pretraining import Peer
from text import documents_of

from stylebert import prepare, pretrain
from stylebert.corpus.stored import Corpus
from stylebert.inference.held_out import HeldOut
from stylebert.inference.report import write_lines
from stylebert.randomness import derive
from stylebert.training.schedule import rate_factor

DEV_DOCUMENTS = 60
# Its gated feed-forward has three matrices, so two thirds of the width gives it as many weights.
MODERN = {"sparse_prediction": True, "intermediate_size": 680}
MODERN |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
# Each model's config, its own masking rate, and the learning rates that it tries.
PEERS = {
    "ModernBertForMaskedLM": (MODERN, 0.3, (3e-4, 1e-3, 3e-3)),
    "BertForMaskedLM": ({"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}, 0.15, (1e-4, 3e-4, 1e-3)),
}


def peer_loss(name: str, recipe: dict, rate: float, minutes: float) -> float:
    """With StyleBERT's batches and schedule, and scored on its held-out masks."""
    changes, mask_rate, _ = PEERS[name]
    peer = Peer(name, recipe | {"mask_rate": mask_rate, "learning_rate": rate}, **changes)
    started = time.perf_counter()
    while (done := (time.perf_counter() - started) / 60 / minutes) < 1:
        for group in peer.optimizer.param_groups:
            group["lr"] = rate * rate_factor(peer.settings, done, 0)
        peer.step(next(peer.loader))
    batches = HeldOut(Corpus.open(recipe["dev"]), peer.encoder, peer.model.eval(), peer.settings.max_length).batches
    losses, counts = [], []
    for examples in np.array_split(np.arange(len(batches.examples)), len(batches.examples) // 16 + 1):
        batch = batches(examples, derive(examples))
        with torch.no_grad():
            losses.append(peer.loss(batch.inputs).item())
        counts.append(batch.counts[0])
    return float(np.average(losses, weights=counts))


def our_curve(recipe: dict, minutes: float) -> list[dict]:
    with tempfile.TemporaryDirectory() as out:
        return pretrain(**recipe, out=out, minutes=minutes)["evaluations"]


def measure_loss(options) -> None:
    corpus, dev, text = (Path(options.out, name) for name in ("corpus", "dev", "dev.jsonl"))
    documents = documents_of(options.dev, DEV_DOCUMENTS * options.scale)
    write_lines(text, ({"text": document} for document in documents))
    prepare(corpus=options.corpus, out=corpus)
    prepare(corpus=text, out=dev, model=corpus)
    recipe, targets = {"corpus": corpus, "dev": dev, "size": "mini"}, {}
    for name, (*_, rates) in PEERS.items():
        trials = {rate: apart(peer_loss, name, recipe, rate, options.trial_minutes) for rate in rates}
        print_row(
            f"Loss after {options.trial_minutes:g} minutes",
            f"`{name}`",
            ", ".join(f"{loss:.2f} at {rate:g}" for rate, loss in trials.items()),
        )
        best = min(trials, key=trials.get)
        is_whole = options.trial_minutes == options.minutes
        targets[name] = trials[best] if is_whole else apart(peer_loss, name, recipe, best, options.minutes)
        print_row(f"Loss after {options.minutes:g} minutes", f"`{name}` at {best:g}", f"{targets[name]:.2f}")
    # A schedule needs its end in advance, so the budget grows until a run gets there.
    for share in (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1):
        curve = apart(our_curve, recipe | {"eval_every": 50 * options.scale}, share * options.minutes)
        print_row(f"Loss after {share * options.minutes:.2g} minutes", "StyleBERT", f"{curve[-1]['loss']:.2f}")
        for name, loss in list(targets.items()):
            if seconds := next((point["seconds"] for point in curve if point["loss"] <= loss), None):
                print_row(
                    f"Time to the loss of `{name}`", "StyleBERT", f"{seconds:.0f} s", 60 * options.minutes / seconds
                )
                del targets[name]
        if not targets:
            return
    print_row("Not reached", "StyleBERT", ", ".join(targets))
