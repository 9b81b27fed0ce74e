"""Time to the held-out loss that ModernBERT reaches, at mini size with the corpus's own vocabulary.

    python benchmarks/learning.py --corpus PREPARED --dev PREPARED --out DIR [--minutes 10]

Each trial runs at full length, and leaves a model for `suite.py`. The same command resumes.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from harness import apart
from modernbert import CONFIG, save_for_fine_tuning
from pretraining import Peer

from stylebert import pretrain
from stylebert.corpus.stored import Corpus, token_counts
from stylebert.files import read_stored_json, write_json
from stylebert.inference.held_out import HeldOut
from stylebert.randomness import derive
from stylebert.training.schedule import rate_factor

TRIALS = ["adamw:1e-3", "adamw:3e-3", "muon:5e-3", "muon:1e-2"]


def optimizers_for(peer: Peer, kind: str, rate: float) -> list[torch.optim.Optimizer]:
    """All but the rate on trial is as StyleBERT's tuning found it."""
    settings, weights = peer.settings, dict(peer.model.named_parameters())
    table = weights.pop("model.embeddings.tok_embeddings.weight")
    matrices = [weights.pop(name) for name in list(weights) if ".layers." in name and weights[name].ndim == 2]
    groups = [
        {"params": [table], "lr": settings.embedding_learning_rate},
        {"params": list(weights.values()), "weight_decay": 0},
    ]
    if kind == "adamw":
        return [
            torch.optim.AdamW([*groups, {"params": matrices}], rate, weight_decay=settings.weight_decay, fused=True)
        ]
    return [
        torch.optim.AdamW(groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True),
        torch.optim.Muon(
            matrices, rate, settings.weight_decay, settings.muon_momentum, ns_steps=settings.muon_iterations
        ),
    ]


def held_out_loss(peer: Peer, dev: Path) -> float:
    batches = HeldOut(Corpus.open(dev), peer.encoder, peer.model.eval(), peer.settings.max_length).batches
    losses, counts = [], []
    for examples in np.array_split(np.arange(len(batches.examples)), len(batches.examples) // 16 + 1):
        batch = batches(examples, derive(examples))
        with torch.no_grad():
            losses.append(peer.loss(batch.inputs).item())
        counts.append(batch.counts[0])
    return float(np.average(losses, weights=counts))


def train_peer(recipe: dict, kind: str, rate: float, minutes: float, out: Path) -> None:
    """With StyleBERT's batches, masks, schedule and starting output bias."""
    attention = "sdpa" if torch.cuda.is_available() else "eager"  # the quicker one on each
    peer = Peer("ModernBertForMaskedLM", recipe, attn_implementation=attention, **CONFIG)
    counts = token_counts(recipe["corpus"]) + 1
    peer.model.decoder.bias.data.copy_(torch.from_numpy(np.log(counts / counts.sum())))
    peer.optimizers = optimizers_for(peer, kind, rate)
    peaks = [(group, group["lr"]) for optimizer in peer.optimizers for group in optimizer.param_groups]
    started, steps = time.perf_counter(), 0
    while (done := (time.perf_counter() - started) / 60 / minutes) < 1:
        for group, peak in peaks:
            group["lr"] = peak * rate_factor(peer.settings, done, 0)
        peer.step(next(peer.loader))
        steps += 1
    save_for_fine_tuning(peer, kind, out)
    write_json(out / "loss.json", {"loss": held_out_loss(peer, recipe["dev"]), "steps": steps})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("corpus", "dev", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--trials", nargs="*", default=TRIALS, metavar="OPTIMISER:RATE", help="of the peer")
    parser.add_argument("--speedups", nargs="*", type=float, default=[1, 2, 4, 8], help="divide StyleBERT's minutes")
    options = parser.parse_args()
    recipe = {"corpus": options.corpus, "dev": options.dev, "size": "mini"}
    for kind, rate in (trial.split(":") for trial in options.trials):
        if not (out := options.out / f"modernbert-{kind}-{rate}").joinpath("loss.json").exists():
            apart(train_peer, recipe, kind, float(rate), options.minutes, out)
        result = read_stored_json(out / "loss.json")
        print(f"| ModernBERT, {kind} at {rate} | {options.minutes:g} | {result['steps']} | {result['loss']:.2f} |")
    for minutes in (options.minutes / speedup for speedup in options.speedups):  # a schedule needs its end in advance
        result = apart(pretrain, **recipe, out=options.out / f"stylebert-{minutes:g}", minutes=minutes)
        print(f"| StyleBERT | {minutes:g} | {result['steps']} | {result['loss']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
