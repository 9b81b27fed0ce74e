"""A fine-tuning epoch of each task, against transformers' Trainer with dynamic padding.

Both get the same rows, token ids, batch size, precision, dropout, threads, allocator setting and fused AdamW, and
one untimed batch first. Loading the model, tokenizing, evaluating and saving are outside the timing for both.
"""

import random
import tempfile
from functools import partial
from pathlib import Path

import torch
import transformers
from harness import BERT, apart, compare

from stylebert.finetuning.dataset import TaskData
from stylebert.finetuning.plan import plan_finetuning
from stylebert.finetuning.run import build_model
from stylebert.pretraining.start import HEAD_SIZE
from stylebert.settings.rates import SIZES
from stylebert.training.loop import Trainer
from stylebert.training.runtime import Runtime

LENGTHS = {"classify": 256, "relation": 256, "nsp": 128, "ner": 256, "qa": 512}
PEERS = {"nsp": "NextSentencePrediction", "ner": "TokenClassification", "qa": "QuestionAnswering"}


def save_mini_bert(folder: Path) -> str:
    """Random weights, which are as quick as any."""
    layers, width = SIZES["mini"]
    shape = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": width // HEAD_SIZE}
    torch.manual_seed(0)
    config = transformers.BertConfig.from_pretrained(BERT, num_hidden_layers=layers, **shape)
    transformers.BertForPreTraining(config).save_pretrained(folder)
    transformers.BertTokenizer.from_pretrained(BERT).save_pretrained(folder)
    return str(folder)


def sample(name: str, given: dict, count: int):
    plan = plan_finetuning(name, **given, out="", epochs=1, dev_share=0, max_length=LENGTHS[name])
    rows = [record for record in plan.train if record.learnable]
    return plan, random.Random(0).sample(rows, count), Runtime(plan.settings)


def ours(name: str, given: dict, count: int):
    plan, rows, runtime = sample(name, given, count)
    job = TaskData(plan.task, build_model(plan), plan.settings, runtime, rows, []).job()

    def work(steps=None):
        trainer = Trainer(job, plan.settings, runtime)
        for batches in trainer.load(range(steps or trainer.total_steps)):
            trainer.step(batches)
        return count

    work(steps=1)
    return work


def theirs(name: str, given: dict, count: int, by_length: bool = False):
    """Sorting the rows is the best that grouping by length can do."""
    plan, rows, runtime = sample(name, given, count)
    settings, config, task = plan.settings, plan.config, plan.task
    task.configure(config)
    examples = []
    for window in task.windows(rows):
        target = task.target(rows[window.record], window).tolist()
        labels = {"labels": target if name == "ner" else target[0]}
        if name == "qa":
            labels = dict(zip(("start_positions", "end_positions"), target[0]))
        examples.append({"input_ids": window.ids[0].tolist(), "token_type_ids": window.token_types.tolist(), **labels})
    model_class = getattr(transformers, f"BertFor{PEERS.get(name, 'SequenceClassification')}")
    model = model_class.from_pretrained(settings.model, num_labels=config.num_labels)
    collator = (
        transformers.DataCollatorForTokenClassification if name == "ner" else transformers.DataCollatorWithPadding
    )
    collate = collator(transformers.BertTokenizer.from_pretrained(settings.model))

    def work(examples=examples):
        with tempfile.TemporaryDirectory() as scratch:
            arguments = transformers.TrainingArguments(
                scratch,
                per_device_train_batch_size=settings.batch_size,
                num_train_epochs=1,
                bf16=runtime.dtype == torch.bfloat16,
                use_cpu=runtime.device.type == "cpu",
                optim="adamw_torch_fused",
                save_strategy="no",
                disable_tqdm=True,
                train_sampling_strategy="sequential" if by_length else "random",
            )
            ordered = sorted(examples, key=lambda example: -len(example["input_ids"])) if by_length else examples
            transformers.Trainer(model, arguments, collate, ordered).train()
        return count

    work(examples[: settings.batch_size])
    return work


def measure_finetune(options) -> None:
    mini = apart(save_mini_bert, options.out / "mini-bert")
    reviews, titles = {"train": options.reviews}, {"train": options.titles, "columns": "text,label"}
    relations = {"train": options.relations, "columns": "head,tail,relation,text"}
    cases = [
        ("classify", "titles", titles, mini, 512),
        ("classify", "reviews", reviews, mini, 192),
        ("relation", "", relations, mini, 256),
        ("nsp", "", {"train": options.dev}, mini, 192),
        ("ner", "", {"train": options.entities}, mini, 256),
        ("qa", "", {"train": options.questions}, mini, 48),
        ("classify", "reviews", reviews, BERT, 64),
        ("relation", "", relations, BERT, 64),
    ]
    for name, kind, given, model, count in cases:
        if given["train"]:
            arguments = name, given | {"model": model}, count * options.scale
            contenders = {"`Trainer`": partial(theirs, *arguments), "StyleBERT": partial(ours, *arguments)}
            if model == mini:
                contenders["`Trainer`, sorted by length"] = partial(theirs, *arguments, by_length=True)
            title = f"Fine-tuning {name}, {'mini' if model == mini else 'base'}, {arguments[2]} {kind or 'rows'}"
            compare(title, "rows/s", contenders, 1)
