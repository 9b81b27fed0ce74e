"""Making a run longer, changing its rates, using its checkpoints, and mixing corpora."""

import json
import threading
import time
from collections import Counter

import numpy as np
import pytest
import torch
from conftest import DOCUMENTS, SAMPLE, write
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from stylebert import InputError, Predictor, evaluate, export, finetune, pretrain
from stylebert.corpus.mixture import Mixture
from stylebert.files import resource
from stylebert.settings.training import PretrainSettings
from stylebert.text.encoder import TextEncoder
from stylebert.training import checkpoints
from stylebert.training.batches import Steps
from stylebert.training.loop import Trainer

QUICK = {"size": "tiny", "max_length": 16, "batch_size": 4, "channels": "char", "precision": "fp32", "device": "cpu"}
QUICK |= {"learning_rate": 5e-4}


@pytest.fixture
def run(prepared, tmp_path):
    return lambda name="run", **options: pretrain(**QUICK | {"corpus": prepared, "out": tmp_path / name} | options)


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("schedule", ["trapezoid", "constant"])
def test_a_run_made_longer_twice_is_the_run_planned_at_that_length(run, tmp_path, schedule):
    """With no warm-up, whose length would differ, it is the same bit for bit."""
    options = {"warmup": 0, "schedule": schedule, "save_every": 1, "keep_checkpoints": 2}
    run(steps=7, **options)
    first = weights(tmp_path / "run")
    run(steps=10, **options)
    result = run(steps=15, **options)
    run("planned", steps=15, **options)
    ends = (weights(tmp_path / name / "checkpoints" / "step-00000015") for name in ("run", "planned"))
    assert_close(*ends, atol=0, rtol=0)
    assert_close(weights(tmp_path / "run" / "kept" / "finished-at-7"), first, atol=0, rtol=0)
    assert [change["steps"] for change in result["changes"]] == [[7, 10], [10, 15]]
    assert run(steps=15, **options) == result and not list(tmp_path.glob("run/*.1.*"))


def test_a_much_longer_run_does_not_warm_up_again_and_logs_its_health(run, tmp_path):
    run(steps=4, warmup=0.5, log_every=1)
    run(steps=12, warmup=0.5, log_every=1)
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    rates = {event.step: event.value for event in events.Scalars("train/learning_rate")}
    assert [rates[step] for step in range(2, 10)] == pytest.approx([5e-4] * 8) and rates[12] < 2e-4
    for name in ("gradient_norm", "data_wait_share", "peak_memory_gb"):
        assert 0 < events.Scalars(f"train/{name}")[-1].value < 100


def test_only_a_greater_length_and_rates_that_are_asked_for_may_change(run, tmp_path):
    run(steps=6)
    before = {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}
    refusals = {
        "only be made longer": {"steps": 5},
        "steps was 6, now 3400": {},
        "Add --change-rates": {"steps": 9, "learning_rate": 1e-4},
        "It has finished": {"steps": 6, "learning_rate": 1e-4, "change_rates": True},
        "seed was 0": {"steps": 9, "seed": 1},
    }
    for message, options in refusals.items():
        with pytest.raises(InputError, match=message):
            run(**options)
        assert before == {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}
    result = run(steps=9, learning_rate=1e-4, change_rates=True)
    assert result["changes"] == [{"step": 3, "steps": [6, 9], "learning_rate": [5e-4, 1e-4]}]
    assert json.loads((tmp_path / "run" / "run.json").read_bytes())["changes"] == result["changes"]


def test_init_takes_up_the_recipe_of_our_own_run(run, tmp_path, bert_folder):
    run(steps=2, masking="macbert")

    def settings(init=tmp_path / "run", **options):
        return PretrainSettings.resolve(corpus="text", out="next", init=init, **options)

    for own in (settings(), settings(tmp_path / "run" / "checkpoints" / "step-00000002")):
        assert (own.optimizer, own.muon_learning_rate, own.mask_rate, own.max_length) == ("muon", 0.02, 0.3, 16)
        assert own.uses_similar_words and own.given() == {"corpus", "out", "init"}
    assert not settings(masking="char").uses_similar_words
    assert settings(learning_rate=5e-5).muon_learning_rate == pytest.approx(0.002)
    assert settings(optimizer="adamw").learning_rate == settings(bert_folder).learning_rate == 5e-5


@pytest.mark.parametrize("average", [0, 0.5])
def test_a_checkpoint_is_a_model_and_chosen_ones_are_kept(run, tmp_path, average):
    run(steps=8, save_every=1, keep_checkpoints=2, keep_every=4, average=average, channels="char,pinyin")
    folder = tmp_path / "run"
    assert sorted(path.name for path in (folder / "kept").iterdir()) == ["step-00000004", "step-00000008"]
    last = folder / "checkpoints" / "step-00000008"
    for model in (last, folder / "kept" / "step-00000008"):
        assert_close(weights(model), weights(folder), atol=0, rtol=0)
    assert evaluate(model=last, data=SAMPLE) == evaluate(model=folder, data=SAMPLE)
    assert Predictor(last)("北京是中国的首[MASK]") == Predictor(folder)("北京是中国的首[MASK]")
    if not average:
        export(model=last, out=tmp_path / "exported", format="transformers")
        assert finetune("classify", model=last, train=resource("reviews.csv"), out=tmp_path / "tuned", steps=1)["steps"]
        assert pretrain(corpus=SAMPLE, init=last, out=tmp_path / "next", steps=1)["steps"]


def test_steps_go_on_while_a_checkpoint_is_written(run, tmp_path, monkeypatch):
    stepped, save_file, step = threading.Event(), checkpoints.save_file, Trainer.step

    def slow_save(*arguments, **options):
        assert stepped.wait(20)
        save_file(*arguments, **options)

    def noted_step(trainer, *arguments):
        if trainer.progress.step == 5:
            stepped.set()
        return step(trainer, *arguments)

    run("plain", steps=6, save_every=3, schedule="constant")
    monkeypatch.setattr(checkpoints, "save_file", slow_save)
    monkeypatch.setattr(Trainer, "step", noted_step)
    run(steps=6, save_every=3, schedule="constant")
    saved = (weights(tmp_path / name / "checkpoints" / "step-00000003") for name in ("run", "plain"))
    assert_close(*saved, atol=0, rtol=0)


def test_minutes_leave_out_compilation(run, monkeypatch):
    def slow_backend(graph, inputs):
        time.sleep(0.2)
        return graph

    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function: compile(function, backend=slow_backend))
    result = run(minutes=0.01, compile=True, schedule="constant")
    torch.compiler.reset()
    assert result["steps"] > 2  # the first step's four graphs alone take longer than the budget


class Numbered(list):
    length = pair_task = None


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 9)), min_size=2, max_size=4), st.integers(1, 3))
def test_each_corpus_has_its_share_and_is_read_evenly_on_any_number_of_processes(parts, processes):
    sizes, shares = np.array(parts).T
    mixture = Mixture([Numbered(range(size)) for size in sizes], shares.tolist())

    def seen(world_size):
        def make(examples, keys):
            return list(zip(examples.tolist(), keys.tolist()))

        ranks = [Steps(make, len(mixture), 6, None, 0, r, world_size, mixture.examples_at) for r in range(world_size)]
        return [
            sorted(pair for own in ranks if len(own.examples_of(step)) > own.rank for pair in own[step][0])
            for step in range(2 * ranks[0].per_epoch)
        ]

    steps = seen(1)
    assert steps == seen(processes)
    times = Counter(example for step in steps for example, _ in step)
    for start, size, share in zip(np.cumsum(sizes) - sizes, sizes, shares / shares.sum()):
        own = [times[example] for example in range(start, start + size)]
        assert max(own) - min(own) <= 1 and abs(sum(own) / 2 - share * sizes.sum()) < 1


def test_mixed_corpora_share_a_vocabulary_and_each_has_a_held_out_loss(run, tmp_path, prepared):
    news = write(tmp_path / "news.txt", "\n\n".join(DOCUMENTS))
    poems = write(tmp_path / "poems.txt", "鹦鹉洲头，鸳鸯戏水。\n" * 200)
    result = run(corpus=[news, poems], mix="1,3", steps=25)
    assert "鹦" in TextEncoder.load(tmp_path / "run").vocabulary
    assert result["loss_corpus_2"] < result["loss_corpus_1"]
    assert result["loss"] == pytest.approx(0.25 * result["loss_corpus_1"] + 0.75 * result["loss_corpus_2"])
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert run("moved", corpus=[news, poems], mix="1,3", steps=25) == result
    with pytest.raises(InputError, match="mix was"):
        run("moved", corpus=[news, poems], mix="1,2", steps=25)
    with pytest.raises(InputError, match="2 weights for 3 corpora"):
        run("other", corpus=[news, poems, news], mix="1,2")
    with pytest.raises(InputError, match="another vocabulary"):
        run("other", corpus=[prepared, moved / "corpus-2"], steps=1)
    assert "loss_corpus_2" in run("by-size", corpus=[poems, prepared], dev=news, steps=1)
