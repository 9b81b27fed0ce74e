from collections import Counter
from pathlib import Path

import pytest
import yaml
from conftest import SAMPLE, write

from stylebert.files import resource
from stylebert.settings.training import PretrainSettings
from stylebert.studies.folds import Fold
from stylebert.studies.plan import plan_study
from stylebert.studies.schedule import Schedule
from stylebert.studies.study import Study
from stylebert.tasks import Record

ROOT = Path(__file__).parents[2]
RECIPES = ROOT / "pretrain" / "recipes"
BASE = {"corpus": str(SAMPLE), "size": "tiny", "steps": 4}
REVIEWS = {"task": "classify", "train": str(resource("reviews.csv"))}
STUDY = {"base": BASE, "variants": {"a": None, "b": None}, "tasks": {"t": REVIEWS}}


def planned(out, **study):
    return plan_study(Study.resolve(**study), RECIPES / "study.yaml", out)


def variant_b(**changes):
    return {"variants": {"a": None, "b": changes}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (variant_b(steps=9), "same data"),
        (variant_b(chanels="char"), "variant 'b': unknown setting"),
        (variant_b(pair_task="nsp"), "`equal: steps`"),
        (variant_b(recipe=str(RECIPES / "macbert.yaml")), "has pair_task sop"),
        (variant_b(batch_size=4), "`equal: time`"),
        (variant_b(model="/no/such/model"), "no such model"),
        (variant_b(seed=3), "sets seed itself"),
        (variant_b(finetune={"train": "other.csv"}), "train cannot vary"),
        (variant_b(finetune={"epoch": 3}), "Did you mean 'epochs'"),
        (variant_b(clip=1) | {"tune": {"clip": [1, 2]}}, "`tune` would replace"),
        ({"tune": {"batch_size": [4, 8]}}, "same data"),
        ({"grid": {"clip": 1}}, "list the values of clip"),
        (variant_b(finetune={"clip": 1}) | {"grid": {"finetune": {"clip": [2]}}}, "and by the grid"),
        ({"equal": "time"}, "go together"),
        ({"base": BASE | {"minutes": 1}}, "one budget"),
        ({"base": None}, "name a `model`"),
        ({"finetune": {"model": "x"}}, "pretrains its own model"),
        ({"tasks": {"t": REVIEWS | {"test": "/no/such.csv"}}}, "task 't': /no/such.csv"),
        ({"tasks": {"t": REVIEWS | {"test": "a.csv", "folds": 3}}}, "Leave `test` out"),
        ({"tasks": {"t": REVIEWS | {"noise": {"colour": 0.1}}}}, "'sound' or 'shape'"),
        ({"tasks": {"t": REVIEWS | {"dev_share": 0}}}, "nothing to score"),
        ({"tasks": {"t": REVIEWS | {"dev_share": 0, "folds": 2, "tune": {"clip": [1]}}}}, "nothing to tune on"),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_written(cli, tmp_path, changes, message):
    study = write(tmp_path / "study.yaml", yaml.safe_dump(STUDY | changes))
    assert message in cli("ablate", study, "--out", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


def test_a_recipe_keeps_its_init_and_takes_the_budget_of_base(tmp_path):
    _, variant = planned(tmp_path, **STUDY | variant_b(recipe="continue.yaml")).variants
    settings = PretrainSettings.resolve(**variant.pretraining, out="")
    assert (settings.init, settings.size, settings.masking) == ("google-bert/bert-base-chinese", None, "wwm")
    assert (settings.steps, settings.epochs, settings.batch_size, settings.max_length) == (4, None, 16, 128)


def test_pair_tasks_may_differ_at_equal_steps_or_in_a_study_that_has_begun(tmp_path):
    assert planned(tmp_path, **STUDY | variant_b(pair_task="sop", steps=4), equal="steps").equal == "steps"
    (tmp_path / "runs/b/seed-0/pretrain").mkdir(parents=True)
    assert planned(tmp_path, **STUDY | variant_b(pair_task="sop")).equal == "steps"


def test_a_grid_expands_and_variants_that_differ_in_fine_tuning_share_their_pretraining(tmp_path):
    grid = {"channels": [["char"], ["char", "wubi"]], "finetune": {"pooling": ["cls", "max"]}}
    tasks = {"t": REVIEWS, "n": {"task": "ner", "train": "x"}}
    plan = planned(tmp_path, base=BASE, grid=grid, tasks=tasks, seeds=[0])
    assert [variant.name for variant in plan.variants] == [
        f"channels={channels}, pooling={pooling}" for channels in ("char", "char+wubi") for pooling in ("cls", "max")
    ]
    assert [task.options.get("pooling") for task in plan.variants[1].tasks.values()] == ["max", None]
    assert [job.options["channels"] for job in Schedule(plan, {}).ready.values()] == grid["channels"]


def test_pretraining_is_tuned_with_the_first_seed_by_the_lowest_loss(tmp_path):
    plan = planned(tmp_path, base=BASE, variants={"a": None}, tune={"clip": [1, 2, 3]}, seeds=[5, 6])
    trials = Schedule(plan, {}).ready
    assert [(job.options["seed"], job.is_trial) for job in trials.values()] == [(5, True)] * 3
    chosen = Schedule(plan, {key: {"dev": loss} for key, loss in zip(trials, [4.0, 3.0, None])}).ready
    assert [(job.options["seed"], job.options["clip"]) for job in chosen.values()] == [(5, 2), (6, 2)]


def test_folds_part_the_rows_by_text_with_the_labels_in_proportion():
    records = [Record(str(row), (f"text {row // 2}",), "rare" if row < 20 else "usual") for row in range(100)]
    folds = [Fold(number, 5).rows("").select(records) for number in range(5)]
    assert sorted(int(record.where) for fold in folds for record in fold) == list(range(100))
    for number, fold in enumerate(folds):
        rest = Fold(number, 5).rest("").select(records)
        assert len(rest) == 80 and {record.texts for record in rest}.isdisjoint(record.texts for record in fold)
        assert Counter(record.label for record in fold) == {"rare": 4, "usual": 16}


def test_the_shipped_study_is_valid(tmp_path):
    path = ROOT / "finetune" / "channels-study.yaml"
    control, *_ = plan_study(Study.resolve(path), path, tmp_path).variants
    assert {task.task for task in control.tasks.values()} == {"classify", "relation", "nsp", "ner"}
