"""A fine-tuning epoch against transformers' Trainer with dynamic padding.

    python benchmarks/finetuning.py classify FILE [--rows 320]
    python benchmarks/finetuning.py relation FILE --columns head,tail,relation,text

Both get the same rows, token ids, batch size, precision, dropout, threads, allocator setting and fused AdamW.
Loading the model, tokenizing, evaluating and saving are outside the timing for both.
"""

import argparse
import random
import tempfile
import time

import torch
import transformers
from harness import BERT, report

from stylebert.settings import FINETUNE_SETTINGS
from stylebert.tasks.finetune import build_model, describe_task, read_files
from stylebert.tasks.session import Session
from stylebert.training.loop import Trainer
from stylebert.training.runtime import Runtime


class EpochTimer(transformers.TrainerCallback):
    def on_epoch_begin(self, *args, **kwargs):
        self.started = time.perf_counter()

    def on_epoch_end(self, *args, **kwargs):
        self.seconds = time.perf_counter() - self.started


def peer_seconds(session: Session, scratch: str, grouped: bool) -> float:
    rows = [
        {"input_ids": w.ids[0].tolist(), "labels": int(session.task.target(session.train[w.record], w)[0])}
        for w in session.windows
    ]
    runtime, timer = session.runtime, EpochTimer()
    arguments = transformers.TrainingArguments(
        scratch,
        per_device_train_batch_size=session.settings.batch_size,
        num_train_epochs=1,
        bf16=runtime.dtype == torch.bfloat16,
        use_cpu=runtime.device.type == "cpu",
        optim="adamw_torch_fused",
        save_strategy="no",
        disable_tqdm=True,
        train_sampling_strategy="group_by_length" if grouped else "random",
    )
    model = transformers.BertForSequenceClassification.from_pretrained(BERT, num_labels=len(session.task.labels))
    collator = transformers.DataCollatorWithPadding(transformers.BertTokenizer.from_pretrained(BERT))
    trainer = transformers.Trainer(model, arguments, collator, rows, callbacks=[timer])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return timer.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["classify", "relation"])
    parser.add_argument("file")
    parser.add_argument("--columns")
    parser.add_argument("--rows", type=int, default=320)
    parser.add_argument("--max-length", type=int, default=256)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        settings = FINETUNE_SETTINGS[options.task].resolve(
            model=BERT,
            train=options.file,
            out=scratch,
            columns=options.columns,
            epochs=1,
            max_length=options.max_length,
        )
        config, task = describe_task(options.task, settings)
        rows = random.Random(0).sample(read_files(task, settings)[0].usable, options.rows)
        runtime = Runtime(settings)
        session = Session(task, build_model(task, config, settings), settings, runtime, rows, rows[:1])
        trainer = Trainer(session.job(), settings, runtime)
        # Untimed: whoever goes first pays for the process's memory and kernels, which the others then reuse.
        for step in range(2):
            trainer.step(trainer.steps[trainer.total_steps + step])
        started = time.perf_counter()
        for batches in trainer.steps.load(range(trainer.total_steps), runtime.device, None):
            trainer.step(batches)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds = {"StyleBERT, four channels": time.perf_counter() - started}
        del trainer
        seconds["Trainer, dynamic padding"] = peer_seconds(session, scratch, grouped=False)
        seconds["Trainer, dynamic padding, grouped by length"] = peer_seconds(session, scratch, grouped=True)
    title = f"{options.task}, {options.rows} rows, batch {settings.batch_size}, {runtime.dtype}"
    report(title, "rows/s", {name: options.rows / taken for name, taken in seconds.items()}, "Trainer, dynamic padding")


if __name__ == "__main__":
    main()
