"""Pretraining tokens per second against transformers, data loading included.

    python benchmarks/pretraining.py --corpus TEXT [--sizes mini base] [--length 128] [--batch 32] [--dropout 0.1]

All contenders get the same vocabulary, rows, masking rate, precision, dropout, threads, allocator setting,
fused AdamW and clipping. Without --corpus it uses the shipped sample and downloads nothing.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import BERT, rates, report

from stylebert import prepare
from stylebert.data.corpus import Corpus, token_counts
from stylebert.files import resource
from stylebert.settings import PretrainSettings
from stylebert.tasks.pretrain import build_model, describe_model, pretraining_job
from stylebert.text.encoder import TextEncoder
from stylebert.text.lexicon import package_lexicon
from stylebert.text.vocabulary import build_vocabulary, count_pieces
from stylebert.training.loop import Trainer
from stylebert.training.runtime import Runtime

BERT_VOCABULARY_SIZE = 21_128
SHAPE = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob")


def prepare_sample(folder: Path) -> None:
    """The shipped sample many times over, with a vocabulary padded to BERT's size."""
    text = resource("corpus.txt").read_text(encoding="utf-8")
    (folder / "text.txt").write_text((text.replace("\n\n", "") + "\n") * 2000, encoding="utf-8")
    vocabulary = build_vocabulary(count_pieces(text * 2))
    vocabulary |= {f"[spare{row}]": row for row in range(len(vocabulary), BERT_VOCABULARY_SIZE)}
    TextEncoder(vocabulary, package_lexicon()).save(folder)
    prepare(corpus=folder / "text.txt", out=folder / "corpus", model=folder)


def ours(folder: Path, settings: PretrainSettings, runtime: Runtime, steps: int):
    encoder = TextEncoder.load(folder)
    model = build_model(settings, describe_model(settings), encoder, token_counts(folder))
    trainer = Trainer(pretraining_job(model, Corpus.open(folder), encoder, settings, runtime), settings, runtime)
    loader = trainer.steps.load(range(10**9), runtime.device, None)

    def work():
        tokens = 0
        for batches in itertools.islice(loader, steps):
            trainer.step(batches)
            tokens += sum(batch.tallies["tokens"] for batch in batches)
        return tokens

    return work, model.config


def peer_batches(folder: Path, settings: PretrainSettings, runtime: Runtime):
    """Tokenized, full rows, masked by transformers' collator."""
    encoder = TextEncoder.load(folder)
    text, room = Corpus.open(folder).tokens[:, 0], settings.max_length - 2
    rows = text[: len(text) // room * room].reshape(-1, room).astype(np.int64)
    rows = np.pad(rows, ((0, 0), (1, 1)), constant_values=((0, 0), (encoder.cls_id, encoder.sep_id)))
    special = np.isin(np.arange(settings.max_length), [0, room + 1]).astype(np.int64)
    collator = transformers.DataCollatorForLanguageModeling(
        transformers.BertTokenizer(vocab=encoder.vocabulary), mlm_probability=settings.mask_rate
    )
    on_gpu = runtime.device.type == "cuda"
    loader = torch.utils.data.DataLoader(
        [{"input_ids": row, "special_tokens_mask": special} for row in rows],
        settings.batch_size,
        shuffle=True,
        drop_last=True,
        collate_fn=collator,
        num_workers=8 * on_gpu,
        pin_memory=on_gpu,
    )
    while True:
        yield from loader


def peer_step(model, optimizer, batch, runtime: Runtime) -> int:
    # Rows are full, so no attention mask: that lets SDPA take its fastest kernel.
    inputs = {name: batch[name].to(runtime.device, non_blocking=True) for name in ("input_ids", "labels")}
    with runtime.autocast():
        loss = model(**inputs).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return inputs["input_ids"].numel()


def peer(config, folder: Path, settings: PretrainSettings, runtime: Runtime, steps: int, compiled: bool = False):
    shared = {name: getattr(config, name) for name in (*SHAPE, *DROPOUTS)}
    model = transformers.BertForMaskedLM(transformers.BertConfig(**shared)).to(runtime.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    model = torch.compile(model) if compiled else model
    batches = peer_batches(folder, settings, runtime)
    return lambda: sum(peer_step(model, optimizer, batch, runtime) for batch in itertools.islice(batches, steps))


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus")
    parser.add_argument("--sizes", nargs="+", default=["base"] if on_gpu else ["mini", "base"])
    parser.add_argument("--length", type=int, default=512 if on_gpu else 128)
    parser.add_argument("--batch", type=int, default=64 if on_gpu else 32)
    parser.add_argument("--dropout", type=float, default=0.0 if on_gpu else 0.1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "corpus")
        if options.corpus:
            prepare(corpus=options.corpus, out=folder, model=BERT)
        else:
            prepare_sample(Path(scratch))
        for size in options.sizes:
            common = {"corpus": folder, "out": scratch, "size": size, "max_length": options.length, "compile": on_gpu}
            common |= {"batch_size": options.batch, "dropout": options.dropout}
            as_bert = {"optimizer": "adamw", "learning_rate": 1e-4, "positions": "absolute", "mask_rate": 0.15}
            as_bert |= {"masking": "wwm", "feature_logits": False}
            variants = {
                "StyleBERT, four channels, textcnn": as_bert,
                "StyleBERT, four channels, rnn": as_bert | {"sub_encoder": "rnn"},
                "StyleBERT, char only": as_bert | {"channels": "char"},
                "StyleBERT, default recipe (Muon, rotary)": {},
            }
            settings = PretrainSettings.resolve(**common | as_bert)
            runtime = Runtime(settings)
            steps = 20 if on_gpu else 3 if size in ("tiny", "mini") else 1
            contenders = {}
            for name, changes in variants.items():
                contenders[name], config = ours(folder, PretrainSettings.resolve(**common | changes), runtime, steps)
            contenders["BertForMaskedLM"] = peer(config, folder, settings, runtime, steps)
            if on_gpu:
                contenders["BertForMaskedLM, compiled"] = peer(config, folder, settings, runtime, steps, compiled=True)
            title = f"{size}, {options.batch} x {options.length}, dropout {options.dropout}, {runtime.dtype}"
            report(
                title, "tokens/s", rates(contenders, options.rounds, warmup=2 if steps > 1 else 1), "BertForMaskedLM"
            )


if __name__ == "__main__":
    main()
