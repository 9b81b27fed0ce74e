"""Time to the held-out loss that ModernBERT reaches, at mini size with the corpus's own vocabulary.

    python benchmarks/learning.py --corpus PREPARED --dev PREPARED --out DIR [--minutes 10]

Each trial runs at full length, and leaves a model for `suite.py`. The same command resumes.
"""

import argparse
import time
from functools import partial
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
from stylebert.training.muon import Muon
from stylebert.training.schedule import rate_factor

TRIALS = ["adamw:1e-3:1e-3", "muon:5e-3:1e-3", "muon:1e-2:1e-3", "muon:2e-2:1e-3", "muon:4e-2:1e-3"]


def optimizers_for(peer: Peer, kind: str, rate: float, table_rate: float) -> list[torch.optim.Optimizer]:
    """All but the two rates is as StyleBERT's tuning found it. Muon is StyleBERT's, as torch's always works in bf16."""
    settings, weights = peer.settings, dict(peer.model.named_parameters())
    table = weights.pop("model.embeddings.tok_embeddings.weight")
    matrices = {name: weights.pop(name) for name in list(weights) if ".layers." in name and weights[name].ndim == 2}
    groups = [{"params": [table], "lr": table_rate}, {"params": list(weights.values()), "weight_decay": 0}]
    adamw = partial(torch.optim.AdamW, weight_decay=settings.weight_decay, fused=True)
    if kind == "adamw":
        return [adamw([*groups, {"params": list(matrices.values())}], rate)]
    muon = Muon(matrices, settings.model_copy(update={"muon_learning_rate": rate}), peer.runtime.dtype)
    return [adamw(groups, settings.learning_rate), muon]


def held_out_loss(peer: Peer, dev: Path) -> float:
    batches = HeldOut(Corpus.open(dev), peer.encoder, peer.model.eval(), peer.settings.max_length).batches
    losses, counts = [], []
    for examples in np.array_split(np.arange(len(batches.examples)), len(batches.examples) // 16 + 1):
        batch = batches(examples, derive(examples))
        with torch.no_grad():
            losses.append(peer.loss(batch.inputs).item())
        counts.append(batch.counts[0])
    return float(np.average(losses, weights=counts))


def train_peer(recipe: dict, kind: str, rates: list[float], minutes: float, out: Path) -> None:
    """With StyleBERT's batches, masks, schedule and starting output bias."""
    attention = "sdpa" if torch.cuda.is_available() else "eager"  # the quicker one on each
    peer = Peer("ModernBertForMaskedLM", recipe, attn_implementation=attention, **CONFIG)
    counts = token_counts(recipe["corpus"]) + 1
    peer.model.decoder.bias.data.copy_(torch.from_numpy(np.log(counts / counts.sum())))
    peer.optimizers = optimizers_for(peer, kind, *rates)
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
    parser.add_argument("--trials", nargs="*", default=TRIALS, help="of the peer, as OPTIMISER:RATE:EMBEDDING_RATE")
    parser.add_argument("--speedups", nargs="*", type=float, default=[1, 2, 4, 8], help="divide StyleBERT's minutes")
    parser.add_argument("--seed", type=int, default=0, help="give each its own --out")
    options = parser.parse_args()
    recipe = {"corpus": options.corpus, "dev": options.dev, "size": "mini", "seed": options.seed}
    for kind, *rates in (trial.split(":") for trial in options.trials):
        if not (out := options.out / "-".join(["modernbert", kind, *rates])).joinpath("loss.json").exists():
            apart(train_peer, recipe, kind, [*map(float, rates)], options.minutes, out)
        result = read_stored_json(out / "loss.json")
        print(f"| {out.name} | {options.minutes:g} | {result['steps']} | {result['loss']:.2f} |", flush=True)
    for minutes in (options.minutes / speedup for speedup in options.speedups):  # a schedule needs its end in advance
        result = apart(pretrain, **recipe, out=options.out / f"stylebert-{minutes:g}", minutes=minutes)
        print(f"| StyleBERT | {minutes:g} | {result['steps']} | {result['loss']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
