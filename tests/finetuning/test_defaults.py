"""What fine-tuning chooses by itself, and what it says when a model has learnt nothing."""

import random
import sys
from collections import Counter

import pytest
from conftest import SAMPLE, run_command, write
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from stylebert import InputError, StyleBertConfig, finetune, pretrain
from stylebert.cli import main
from stylebert.files import resource
from stylebert.finetuning.defaults import fit_to_data, fit_to_model
from stylebert.finetuning.dev_split import split
from stylebert.finetuning.plan import plan_finetuning
from stylebert.finetuning.verdict import symptom
from stylebert.tasks import TASKS, Record
from stylebert.tasks.base import finetune_settings

MINI = {"hidden_size": 256, "num_attention_heads": 4, "pretrained_length": 128, "positions": "rotary"}
NAMES = ["王海", "李明", "张雨", "陈立", "刘春", "周文"]
SENTENCES = [
    {"text": f"{start}{name}去{city}", "label": [[len(start), len(start) + 2, "PER"]]}
    for start in ("", "今天")
    for name in NAMES
    for city in ("成都", "杭州", "西安")
]


def defaults(task, rows, model, **given):
    kind, config = TASKS[task], StyleBertConfig(**model)
    settings = finetune_settings(kind).resolve(model="m", train="t", out="o", **given)
    fit_to_model(settings, kind, config)
    fit_to_data(settings, kind(kind.Settings()), config, rows)
    return settings


@pytest.mark.parametrize(
    ("task", "rows", "expected"),
    [("classify", 8000, (2, 32, 4e-5)), ("relation", 2800, (5, 32, 5e-5)), ("ner", 1350, (6, 16, 5e-5))],
)
def test_bert_base_gets_the_published_recipes(task, rows, expected):
    settings = defaults(task, rows, {})
    assert (settings.epochs, settings.batch_size, settings.learning_rate) == expected
    assert (settings.optimizer, settings.hide, settings.embedding_learning_rate) == ("adamw", 0, None)


def test_accurate_takes_under_three_times_the_passes():
    usual, accurate = defaults("ner", 1350, {}), defaults("ner", 1350, {}, accurate=True)
    assert accurate.adversarial and not usual.adversarial and usual.epochs <= accurate.epochs < 1.5 * usual.epochs


def test_defaults_follow_the_model_the_rows_and_what_is_given():
    assert (defaults("classify", 8000, MINI).optimizer, defaults("classify", 8000, MINI).pooling) == ("muon", "mean")
    assert defaults("classify", 8000, {"hidden_size": 384}).learning_rate > defaults("classify", 8000, {}).learning_rate
    assert defaults("ner", 100, {}).epochs > defaults("ner", 2000, {}).epochs > defaults("ner", 100_000, {}).epochs
    careful = defaults("ner", 2000, MINI, learning_rate=1e-5, steps=7)
    assert (careful.learning_rate, careful.epochs) == (1e-5, None) and careful.muon_learning_rate < 1e-4


@pytest.mark.parametrize("task", ["ner", "relation"])
def test_a_tiny_model_learns_with_no_flags(pretrained, tmp_path, task):
    train = SENTENCES if task == "ner" else resource("relations.csv")
    result = finetune(task, model=pretrained, train=train, out=tmp_path)
    assert result["f1"] > 0.8 and "failure" not in result


@pytest.mark.parametrize(
    ("task", "message"), [("classify", "no better than the majority label"), ("ner", "it finds no entity")]
)
def test_a_model_that_learns_nothing_is_a_failure(pretrained, tmp_path, capsys, task, message):
    rows = [
        {"text": "好" * (9 + n % 2), "label": "ab"[n % 3 == 0] if task == "classify" else [[n % 9, n % 9 + 1, "X"]]}
        for n in range(36)
    ]
    data = str(write(tmp_path / "a.jsonl", rows))
    command = ["finetune", task, "--model", pretrained, "--train", data, "--dev", data, "--out", tmp_path / "out"]
    command += ["--steps", 50, "--batch-size", 4, "--patience", 50]
    assert main(list(map(str, command))) == 1
    out, messages = capsys.readouterr()
    assert (
        message in out and "stylebert preview" in messages and message in (tmp_path / "out" / "README.md").read_text()
    )


@pytest.mark.parametrize(
    ("outcomes", "fails"),
    [
        ({"aa": 63, "ab": 57, "bb": 64, "ba": 56}, True),  # a lucky coin
        ({"aa": 80, "ab": 40, "bb": 80, "ba": 40}, False),
        (
            {"aa": 190, "ab": 20, "bb": 15, "ba": 5},
            False,
        ),  # less accurate than the majority, but it finds the rare label
    ],
)
def test_luck_is_no_success_and_skew_no_failure(outcomes, fails):
    gold, predicted = zip(*Counter(outcomes).elements())
    task = TASKS["classify"](TASKS["classify"].Settings())
    scores = task.score([Record("", (), label) for label in gold], [{"label": label} for label in predicted])
    assert bool(symptom(scores, "accuracy")) == fails


def test_a_model_that_gives_nan_is_not_saved(pretrained, tmp_path):
    with pytest.raises(InputError, match="lower learning rate"):
        finetune("ner", model=pretrained, train=SENTENCES, out=tmp_path, steps=1, dev_share=0, learning_rate=1e18)
    assert not (tmp_path / "model.safetensors").exists()


@given(st.lists(st.integers(2, 60), min_size=2, max_size=8), st.sampled_from([0.1, 0.25]))
def test_the_dev_split_has_each_label_in_proportion(sizes, share):
    records = [Record("", (f"{label} {row}",), str(label)) for label, size in enumerate(sizes) for row in range(size)]
    held = Counter(record.label for record in split(records, share)[1])
    assert held.total() == max(1, round(share * len(records)))
    assert all(abs(held[str(label)] - size * held.total() / len(records)) < 1 for label, size in enumerate(sizes))


def test_the_dev_split_keeps_texts_and_labels_whole():
    records = [Record("", (str(row // 2),), "rare" if row < 2 else "ab"[row % 2]) for row in range(100)]
    train, dev = split(records, 0.5)
    assert len(dev) == 50 and not {r.texts for r in train} & {r.texts for r in dev}
    assert "rare" in {record.label for record in split(records, 0.9)[0]}


@pytest.mark.parametrize(("task", "train"), [("classify", resource("reviews.csv")), ("nsp", SAMPLE)])
def test_the_dev_rows_do_not_change_with_the_seed(pretrained, task, train):
    first, second = (plan_finetuning(task, model=pretrained, train=train, out="unused", seed=seed) for seed in (0, 1))
    assert first.dev == second.dev != []


def test_macro_f1_covers_the_datas_labels_whatever_is_predicted():
    task, generator = TASKS["classify"](TASKS["classify"].Settings()), random.Random(0)
    gold = generator.choices("abc", k=30)
    for guesses in ("ab", "abc", "abcde"):
        predicted = generator.choices(guesses, k=30)
        scores = task.score([Record("", (), label) for label in gold], [{"label": label} for label in predicted])
        assert scores["f1"] == pytest.approx(f1_score(gold, predicted, labels=list("abc"), average="macro"))


def test_tasks_that_mark_spans_do_not_inherit_a_speller(pretrained, prepared, tmp_path):
    pretrain(init=pretrained, corpus=prepared, out=tmp_path, speller=True, objective="none")
    files = {
        "ner": SENTENCES,
        "qa": [{"context": "王海", "question": "谁", "answer": "王海"}],
        "classify": resource("reviews.csv"),
    }

    def has_speller(task, **options):
        plan = plan_finetuning(task, model=tmp_path, train=files[task], out="unused", dev_share=0, **options)
        return bool(plan.config.speller_shape)

    assert [*map(has_speller, files), has_speller("ner", speller=True)] == [False, False, True, True]


MANY_LABELS = """
import re, sys, stylebert
rows = [{"text": f"第{n}行", "label": str(n % 20_000)} for n in range(100_000)]
stylebert.finetune("classify", model=sys.argv[1], train=rows, out=sys.argv[2], steps=2)
stylebert.evaluate(model=sys.argv[2], data=rows[:20_000], report=sys.argv[2] + "-report")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_twenty_thousand_labels_take_under_two_gigabytes(pretrained, tmp_path):
    finished = run_command(sys.executable, "-c", MANY_LABELS, pretrained, tmp_path / "out")
    assert finished.returncode == 0 and int(finished.stdout) < 2e6, finished.stderr
