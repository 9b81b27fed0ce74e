"""Class weights, the choice of metric, thresholds, regression, seeds and adversarial training."""

import json
import random
import statistics

import numpy as np
import pytest
import torch
from conftest import write
from scipy import stats
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_class_weight

from stylebert import InputError, Predictor, StyleBertForSequenceClassification, evaluate, finetune
from stylebert.finetuning.objective import TaskObjective, weighted_loss
from stylebert.inference.batching import pack_windows
from stylebert.tasks.classify import Classify
from stylebert.tasks.thresholds import thresholds_by_label
from stylebert.tasks.weights import class_weights
from stylebert.tasks.windows import whole_texts
from stylebert.training.models import load_config

QUICK = {"batch_size": 16, "channels": "char", "hide": 0, "precision": "fp32"}
# 天 is mostly common, but holds all the rare rows.
SKEWED = [{"text": "好", "label": "common"}] * 70 + [
    {"text": "天", "label": label} for label in ["common"] * 3 + ["rare"]
] * 6


def test_class_weights_are_scikit_learns():
    labels = ["a"] * 50 + ["b"] * 5 + ["c"]

    def weights(chosen):
        return class_weights(Classify.Settings(labels=list("abc"), class_weights=chosen), labels)

    assert weights("balanced") == pytest.approx(
        compute_class_weight("balanced", classes=np.array(list("abc")), y=labels)
    )
    assert weights("B=4") / weights("B=4")[0] == pytest.approx([1, 4, 1])
    with pytest.raises(InputError, match="no label 'd'"):
        weights("d=4")


def test_the_weighted_loss_is_least_where_the_usual_one_is():
    weights, labels = torch.tensor([1.0, 9.0]), torch.tensor([0, 0, 0, 1])
    for targets, odds in ((labels, [3.0, 9.0]), (torch.eye(2)[labels], [3.0, 3.0])):
        logits = torch.tensor(odds).log().requires_grad_()
        weighted_loss(logits.expand(4, 2), targets, weights).backward()
        assert logits.grad.abs().max() < 1e-5


def test_class_weights_find_a_rare_label_and_macro_f1_picks_the_epoch(pretrained, tmp_path):
    options = {"model": pretrained, "train": SKEWED, "dev": SKEWED, "epochs": 4, **QUICK}
    finetune("classify", out=tmp_path / "plain", **options)
    result = finetune("classify", out=tmp_path / "weighted", class_weights="balanced", **options)
    assert [Predictor(tmp_path / name)("天")["label"] for name in ("plain", "weighted")] == ["common", "rare"]
    assert result["metric"] == "macro_f1"


def test_seeds_give_a_mean_and_a_spread_and_the_metric_picks_each_epoch(cli, pretrained, tmp_path):
    data, out = write(tmp_path / "a.jsonl", SKEWED), tmp_path / "out"
    command = [
        "finetune",
        "classify",
        "--model",
        pretrained,
        "--train",
        data,
        "--dev",
        data,
        "--epochs",
        2,
        "--out",
        out,
    ]
    assert "Choose from accuracy, f1" in cli(*command, "--seeds", "3,5", "--metric", "speed", fails=True)
    assert "two or more" in cli(*command, "--seeds", "3", fails=True)
    (summary,) = cli(*command, "--seeds", "3,5", "--metric", "loss")
    runs = [json.loads((out / f"seed-{seed}" / "result.json").read_text()) for seed in (3, 5)]
    losses = [min(evaluation["loss"] for evaluation in run["evaluations"]) for run in runs]
    assert summary["loss"] == {"mean": statistics.fmean(losses), "spread": statistics.stdev(losses), "values": losses}
    assert losses[0] != losses[1] and json.loads((out / "seeds.json").read_text()) == summary
    predictions = Predictor(out / "seed-3")([row["text"] for row in SKEWED])
    chances = [prediction["probabilities"]["rare"] for prediction in predictions]
    assert losses[0] == pytest.approx(log_loss([row["label"] for row in SKEWED], chances), abs=0.01)
    assert "holds other files" in cli(*command, fails=True)


def test_a_label_has_its_own_threshold_only_with_enough_dev_rows():
    golds = [["shy"]] * 30 + [["loud"]] * 60 + [["rare"]]
    chances = [{"shy": 0.2, "loud": 0.7}] * 30 + [{"shy": 0.01, "loud": 0.9}] * 60 + [{"rare": 0.1}]
    assert thresholds_by_label(["shy", "loud", "rare"], golds, chances) == {"shy": 0.2, "loud": 0.75, "rare": 0.1}


def test_thresholds_are_chosen_on_dev_data_and_stored(pretrained, tmp_path):
    """In training, a third of the rows with 天 have the label, and in the dev data all do."""
    train = [{"text": "好", "label": ["a", "b"]}, *({"text": "天", "label": labels} for labels in (["c"], [], []))] * 24
    options = {"model": pretrained, "train": train, "dev": train[:2] * 3, "epochs": 4, **QUICK}
    result = finetune("classify", out=tmp_path / "chosen", **options)
    assert result["f1"] == 1 == evaluate(model=tmp_path / "chosen", data=train[:2])["f1"]
    finetune("classify", out=tmp_path / "fixed", threshold=0.6, **options)
    assert Predictor(tmp_path / "fixed")("天")["labels"] == []


def test_a_checkpoint_has_the_thresholds_of_its_own_evaluation(pretrained, tmp_path):
    rows = [{"text": "好", "label": ["a", "b"]}, {"text": "天", "label": ["c"]}]
    finetune("classify", model=pretrained, train=rows, dev=rows, out=tmp_path, epochs=2, batch_size=1, keep_every=1)
    before, after = (load_config(tmp_path / "kept" / f"step-{step:08d}").task["dev_thresholds"] for step in (1, 2))
    assert not before and len(after) == 3


def test_regression_of_scored_pairs(cli, pretrained, tmp_path):
    generator = random.Random(0)
    counts = [generator.randrange(5) for _ in range(130)]
    rows = [{"sentence1": "今天", "sentence2": "好" * n + "差" * (4 - n), "score": 1000 + 12.5 * n} for n in counts]
    train, dev = write(tmp_path / "a.jsonl", [*rows[:100], rows[0] | {"score": "nan"}]), rows[100:]
    result = finetune("regress", model=pretrained, train=train, dev=dev, out=tmp_path / "out", epochs=5, **QUICK)
    gold, given = (
        [row["score"] for row in dev],
        [one["score"] for one in Predictor(tmp_path / "out", precision="fp32")(dev)],
    )
    assert result["pearson"] == pytest.approx(stats.pearsonr(gold, given).statistic) and result["pearson"] > 0.9
    assert result["spearman"] == pytest.approx(stats.spearmanr(gold, given).statistic, abs=0.02)
    assert (
        result["rmse"] == pytest.approx(np.linalg.norm(np.subtract(gold, given)) / 30**0.5, rel=1e-3)
        and result["rmse"] < 8
    )
    assert result["skipped_rows"] == 1
    assert cli("predict", "--model", tmp_path / "out", "今天", "好好好好")[0]["score"] > 1035


def test_the_adversarial_pass_raises_the_loss_by_the_slope_times_the_radius(build, encoder):
    model = build(StyleBertForSequenceClassification).double()
    packed, labels = pack_windows(whole_texts(encoder, [["今天天气很好"], ["好"]], 16)), torch.tensor([0, 1])
    vectors = model.get_input_embeddings()(packed.ids[0]).detach().requires_grad_()
    plain = model.summed_loss(model.logits(packed._replace(token_vectors=vectors)), labels, packed)
    slopes = sum(part.norm() for part in torch.autograd.grad(plain, vectors)[0].split([8, 3]))
    objective = TaskObjective(model, adversarial=1e-4)
    for _ in range(2):
        (first,) = objective((packed, labels))
        first.backward()
        (second,) = objective((packed, labels))
        assert first.item() == pytest.approx(plain.item())
        assert (second - first).item() == pytest.approx(objective.radius * slopes.item(), rel=0.01)
