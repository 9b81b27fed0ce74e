from pathlib import Path

import pytest
import yaml
from conftest import write

from stylebert.cli import main
from stylebert.finetuning.plan import plan_finetuning
from stylebert.settings.base import read_yaml
from stylebert.settings.training import PretrainSettings
from stylebert.tasks import TASKS

ROOT = Path(__file__).parents[2]
PATHS = {"corpus": "x", "out": "y"}


def test_flags_override_yaml_and_the_resolved_recipe_is_saved(cli, tmp_path, prepared):
    recipe = write(tmp_path / "a.yaml", "size: tiny\nsteps: 9\nlearning-rate: 1e-4\n")
    (result,) = cli("pretrain", "--config", recipe, "--corpus", prepared, "--out", tmp_path / "out", "--steps", 2)
    saved = yaml.safe_load((tmp_path / "out" / "recipe.yaml").read_text())
    assert (result["steps"], saved["learning_rate"], saved["optimizer"]) == (2, 1e-4, "muon")
    assert cli("pretrain", "--config", tmp_path / "out" / "recipe.yaml") == [result]
    assert list((tmp_path / "out" / "tensorboard").iterdir())
    write(recipe, "step: 9\n")
    error = cli("pretrain", "--config", recipe, "--corpus", prepared, "--out", tmp_path / "other", fails=True)
    assert "a.yaml: unknown setting 'step'. Did you mean 'steps'?" in error


def test_shipped_recipes_resolve():
    paths = {"corpus": "x", "out": "y"}
    recipes = {
        path.stem: PretrainSettings.resolve(path, **paths) for path in (ROOT / "pretrain" / "recipes").glob("*.yaml")
    }
    assert recipes["default"].model_dump() == PretrainSettings.resolve(**paths).model_dump()
    assert (recipes["bert-wwm"].channels, recipes["bert-wwm"].masking, recipes["bert-wwm"].dropout) == (
        ["char"],
        "wwm",
        0.1,
    )
    for task in TASKS:  # the defaults are defined once, in the package
        assert read_yaml(ROOT / "finetune" / f"{task}.yaml") == {}


@pytest.mark.parametrize("change", [{"masking": "macbert"}, {"size": "base"}, {"init": "bert"}, {"minutes": 5}])
@pytest.mark.parametrize("how", ["flag", "edit", "extends", "second copy"])
def test_a_saved_recipes_defaults_follow_the_setting_that_changes(tmp_path, change, how):
    given = PATHS | {"warmup": 0.05, "learning_rate": 5e-4}  # they equal mini's defaults, and must stay
    saved = write(tmp_path / "recipe.yaml", PretrainSettings.resolve(**given).to_yaml())
    if how == "second copy":
        write(saved, PretrainSettings.resolve(saved).to_yaml())
    elif how == "edit":
        write(saved, yaml.safe_dump(read_yaml(saved) | change))
    elif how == "extends":
        saved = write(tmp_path / "mine.yaml", yaml.safe_dump({"extends": "recipe.yaml"} | change))
    resolved = PretrainSettings.resolve(saved, **change if how in ("flag", "second copy") else {})
    assert resolved.model_dump() == PretrainSettings.resolve(**given | change).model_dump()


def test_an_unchanged_recipe_keeps_its_defaults_when_the_packages_change(tmp_path, monkeypatch):
    saved = write(tmp_path / "recipe.yaml", PretrainSettings.resolve(**PATHS).to_yaml())
    monkeypatch.setitem(PretrainSettings.BY_START["new"], "mask_rate", 0.5)
    assert PretrainSettings.resolve(saved, out="z", seed=1).mask_rate == 0.3


def test_a_format_1_recipe_follows_its_masking_too(tmp_path):
    old = PretrainSettings.resolve(**PATHS, mask_rate=0.2).model_dump(mode="json", exclude={"objective"})
    saved = write(tmp_path / "recipe.yaml", yaml.safe_dump(old | {"denoise_layers": None}))
    changed = PretrainSettings.resolve(saved, masking="macbert")
    assert (changed.replace, changed.mask_rate) == ({"similar": 0.8, "random": 0.1, "keep": 0.1}, 0.2)


def test_a_fine_tuning_recipe_follows_another_model(classifier, bert_folder):
    plan = plan_finetuning("classify", classifier / "recipe.yaml", model=bert_folder, out="unused")
    assert (plan.settings.optimizer, plan.settings.pooling, plan.settings.epochs) == ("adamw", "pooler", 4)


def test_the_help_states_the_rates_that_are_used(capsys):
    with pytest.raises(SystemExit):
        main(["pretrain", "--help"])
    shown = " ".join(capsys.readouterr().out.split())
    embedding = shown.split("--embedding-learning-rate")[1].split("--channel-learning-rate")
    assert f"{PretrainSettings.resolve(**PATHS).embedding_learning_rate} for mini" in embedding[0]
    assert f"{PretrainSettings.resolve(**PATHS, init='x').channel_learning_rate} with --init" in embedding[1]
    assert shown.index("stylebert pretrain --corpus") < shown.index("required, here") < shown.index("the optimiser:")
