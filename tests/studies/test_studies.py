import csv
import json
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from conftest import COMMAND, SAMPLE, write

from stylebert import Predictor, ablate, evaluate, load_plugin, pretrain
from stylebert.corpus.stored import token_counts
from stylebert.files import resource
from stylebert.pretraining.start import build_model, describe_model
from stylebert.settings.training import PretrainSettings
from stylebert.studies.folds import Fold

AWKWARD = "=<b>all & $four$</b>"
FONT = Path("/usr/share/fonts/truetype/arphic/ukai.ttc")
REVIEWS = {"task": "classify", "train": str(resource("reviews.csv"))}
STUDY = {
    "base": {"corpus": str(SAMPLE), "size": "tiny", "steps": 4, "eval_every": 2, "max_length": 32},
    "variants": {"char": {"channels": ["char"]}, AWKWARD: None},
    "seeds": [0, 1],
    "tasks": {"reviews": REVIEWS | {"epochs": 1}},
}


def saved(folder, **study):
    return write(folder / "study.yaml", yaml.safe_dump(study, sort_keys=False))


@pytest.mark.slow
def test_a_study_runs_reports_and_resumes(cli, tmp_path):
    study, out = saved(tmp_path, **STUDY), tmp_path / "out"
    assert cli("ablate", study, "--out", out, "--dry-run")[0]["runs"] == 4
    assert not (out / "runs").exists()
    (result,) = cli("ablate", study, "--out", out)
    runs = json.loads((out / "results.json").read_text())["runs"]
    assert (runs[0]["tokens"], runs[0]["rates"]) == (runs[1]["tokens"], runs[1]["rates"]) and runs[0]["rates"] != runs[
        2
    ]["rates"]
    expected = (runs[1]["loss"] + runs[3]["loss"] - runs[0]["loss"] - runs[2]["loss"]) / 2
    assert result["rows"][1]["metrics"]["loss"]["difference"] == pytest.approx(expected)
    assert "reviews accuracy" in result["rows"][0]["metrics"]

    longer = saved(tmp_path, **STUDY | {"base": STUDY["base"] | {"steps": 8}})
    assert "steps was 4, now 8" in cli("ablate", longer, "--out", out, fails=True)

    assert "<b>all" not in (out / "report.html").read_text() + (out / "table.md").read_text()
    assert r"all \& \$four\$" in (out / "table.tex").read_text()
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        assert {row["variant"] for row in csv.DictReader(file)} == {"char", f"'{AWKWARD}"}


# Each run waits for the other to arrive, which only runs that overlap can do.
MEETING = """
import time
from pathlib import Path
from stylebert.pretraining import MaskedObjective, register_objective

@register_objective("meeting")
class Meeting(MaskedObjective):
    def forward(self, inputs):
        Path(__file__).with_name(f"arrived-{self.settings.seed}").touch()
        deadline = time.monotonic() + 90
        while len(list(Path(__file__).parent.glob("arrived-*"))) < 2:
            assert time.monotonic() < deadline, "the other run has not started"
            time.sleep(0.01)
        return super().forward(inputs)
"""


@pytest.mark.slow
def test_several_jobs_overlap_and_load_the_plugins(prepared, tmp_path):
    load_plugin(write(tmp_path / "meeting.py", MEETING))
    base = STUDY["base"] | {"corpus": str(prepared), "device": "cpu", "objective": "meeting"}
    study = saved(tmp_path, base=base, variants={"a": None}, seeds=[3, 4])
    assert ablate(study, out=tmp_path / "out", jobs=2)["rows"][0]["metrics"]["loss"]["spread"] > 0
    assert len(list(tmp_path.glob("arrived-*"))) == 2


@pytest.mark.slow
def test_finished_models_are_tuned_and_compared_and_survive_a_kill(bert_folder, pretrained, tmp_path):
    study = saved(
        tmp_path,
        variants={"bert": {"model": str(bert_folder), "channels": ["char"]}, "own": {"model": str(pretrained)}},
        finetune={"steps": 2},
        seeds=[0, 1],
        tasks={
            "reviews": REVIEWS | {"test": REVIEWS["train"], "noise": {"sound": 0.3}, "tune": {"clip": [1, 1e-9]}},
            "relations": {"task": "relation", "train": str(resource("relations.csv"))},
        },
    )
    out = tmp_path / "out"
    with subprocess.Popen([*COMMAND, "ablate", study, "--out", out], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (out / "runs/own").exists():
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    before = {path: path.stat().st_mtime_ns for path in out.glob("runs/bert/*/*/*/model.safetensors")}
    _, own = ablate(study, out=out)["rows"]
    assert len(before) == 3 and before == {path: path.stat().st_mtime_ns for path in before}

    assert list(own["metrics"]) == ["reviews accuracy", "reviews accuracy, 30% sound typos", "relations f1"]
    assert all(metric["low"] < metric["difference"] < metric["high"] for metric in own["metrics"].values())
    run = json.loads((out / "results.json").read_text())["runs"][-1]
    (tuned,) = run["tuning"]
    assert tuned["chosen"] == max(tuned["trials"], key=lambda trial: trial["dev"])["settings"]
    (folder,) = out.glob("runs/own/seed-1/tasks/reviews@*")
    assert yaml.safe_load((folder / "recipe.yaml").read_text())["clip"] == tuned["chosen"]["clip"]
    direct = evaluate(model=folder, data=REVIEWS["train"], typos=0.3, typo_kinds="sound")
    assert list(run["tasks"].values())[:2] == [direct["accuracy"], direct["sound_typos"]["accuracy"]]
    assert len(list(out.glob("runs/*/*/*/reviews@*/study-scores.json"))) == 4  # a setting that lost saw no test row
    page = (out / "report.html").read_text()
    assert "inconclusive" in page and "Scores on relations are a little high" in page


def test_folds_score_every_row_once_and_a_rate_that_diverges_is_passed_over(bert_folder, tmp_path):
    task = REVIEWS | {"model": str(bert_folder), "channels": "char", "steps": 2, "folds": 2, "warmup": 0}
    study = saved(tmp_path, variants={"a": None}, seeds=[0], tune={"learning_rate": [1e30, 1e-3]}, tasks={"t": task})
    (row,) = ablate(study, out=tmp_path / "out")["rows"]
    tuning = json.loads((tmp_path / "out/results.json").read_text())["runs"][0]["tuning"]
    assert [(entry["fold"], entry["trials"][0]["dev"]) for entry in tuning] == [(1, None), (2, None)]
    folders = sorted(path.parent for path in (tmp_path / "out").rglob("result.json"))
    scores = [evaluate(model=path, data=Fold(n, 2).rows(task["train"])) for n, path in enumerate(folders)]
    assert [score["examples"] for score in scores] == [40, 40]
    assert row["metrics"]["t accuracy"]["mean"] == pytest.approx(sum(score["accuracy"] for score in scores) / 2)
    assert all(json.loads((path / "result.json").read_text())["train_rows"] == 36 for path in folders)


def test_variants_start_from_other_models_on_mixed_corpora_at_equal_time(bert_folder, tmp_path):
    write(tmp_path / "continue.yaml", f"init: {bert_folder}\nepochs: 3")
    base = {"size": "tiny", "minutes": 0.002, "max_length": 32, "channels": "char"}
    base |= {"corpus": [str(SAMPLE), REVIEWS["train"]], "mix": [3, 1], "dev": str(SAMPLE)}
    study = saved(tmp_path, base=base, variants={"new": None, "warm": {"recipe": "continue.yaml"}}, seeds=[0])
    _, warm = ablate(study, out=tmp_path / "out")["rows"]
    assert Predictor(tmp_path / "out/runs/warm/seed-0/pretrain").config.hidden_size == 32
    assert warm["metrics"]["loss"]["difference"] is None  # the two vocabularies differ
    runs = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert all(run["evaluations"][-1]["seconds"] >= 0.12 for run in runs)
    assert "equal time" in (tmp_path / "out/table.md").read_text()


@pytest.mark.skipif(not FONT.exists(), reason="needs Debian's fonts-arphic-ukai")
def test_font_images_are_stored_with_the_model(prepared, encoder, tmp_path):
    (link := tmp_path / "font.ttc").symlink_to(FONT)
    pretrain(corpus=prepared, out=tmp_path / "out", size="tiny", steps=2, channels="char,font", fonts=link)
    link.unlink()
    images = Predictor(tmp_path / "out").model.bert.embeddings.channels["font"].table
    one, many = (images[encoder.lexicon.glyph_rows[ord(character)]].view(24, 24) > 100 for character in "一疆")
    assert 0 < one.any(dim=1).sum() < 6 < 16 < many.any(dim=1).sum()


def test_one_seed_gives_every_choice_of_channels_the_same_encoder(prepared, encoder):
    def start(channels):
        settings = PretrainSettings.resolve(corpus=prepared, out="", size="tiny", channels=channels)
        return build_model(settings, describe_model(settings), encoder, token_counts(prepared)).state_dict()

    control, full = start("char"), start("char,pinyin,chaizi")
    assert all(weight.equal(full[name]) for name, weight in control.items())


def test_words_beside_a_prepared_corpus_are_refused_not_ignored(cli, prepared, tmp_path):
    base = STUDY["base"] | {"corpus": str(prepared), "words": str(write(tmp_path / "words.txt", "天气很好"))}
    study = write(tmp_path / "study.yaml", yaml.safe_dump(STUDY | {"base": base}))
    assert "already prepared" in cli("ablate", study, "--out", tmp_path / "out", fails=True)
