import csv
import json
from pathlib import Path

import pytest
import yaml
from conftest import SAMPLE, write
from scipy import stats

from stylebert import Predictor, ablate, load_plugin, pretrain
from stylebert.corpus.stored import token_counts
from stylebert.files import resource
from stylebert.pretraining.start import build_model, describe_model
from stylebert.settings.training import PretrainSettings
from stylebert.studies.run import _execute_all
from stylebert.studies.statistics import compare
from stylebert.studies.study import Study, plan

AWKWARD = "=<b>all & $four$</b>"
FONT = Path("/usr/share/fonts/truetype/arphic/ukai.ttc")
STUDY = {
    "base": {"corpus": str(SAMPLE), "size": "tiny", "steps": 4, "eval_every": 2, "max_length": 32},
    "variants": {"char": {"channels": ["char"]}, AWKWARD: None},
    "seeds": [0, 1],
    "tasks": {"reviews": {"task": "classify", "train": str(resource("reviews.csv")), "epochs": 1}},
}


def test_the_interval_is_the_paired_t_tests():
    values, control = [1.0, 2.5, 2.9], [1.2, 2.6, 3.5]
    result = compare(values, control)
    assert (result["low"], result["high"]) == pytest.approx(
        tuple(stats.ttest_rel(values, control).confidence_interval())
    )
    assert compare([1.0], [2.0]) == {"mean": 1.0, "spread": None, "difference": -1.0, "low": None, "high": None}


@pytest.mark.slow
def test_a_study_runs_reports_and_resumes(cli, tmp_path):
    study, out = write(tmp_path / "study.yaml", yaml.safe_dump(STUDY, sort_keys=False)), tmp_path / "out"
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
    assert ablate(study, out=out) == result

    assert "<b>" not in (out / "report.html").read_text() + (out / "table.md").read_text()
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
def test_runs_on_several_devices_overlap_and_load_the_plugins(prepared, tmp_path):
    load_plugin(write(tmp_path / "meeting.py", MEETING))
    base = STUDY["base"] | {"corpus": str(prepared), "device": "cpu", "objective": "meeting"}
    study = Study.resolve(base=base, variants={"a": None}, seeds=[3, 4])
    assert [run["seed"] for run in _execute_all(plan(study, tmp_path, tmp_path), devices=2)] == [3, 4]
    assert len(list(tmp_path.glob("arrived-*"))) == 2


@pytest.mark.parametrize(
    ("changes", "message"), [({"steps": 9}, "same data"), ({"chanels": "char"}, "variant 'b': unknown setting")]
)
def test_a_bad_variant_is_refused_before_any_run(cli, tmp_path, changes, message):
    study = write(tmp_path / "study.yaml", yaml.safe_dump(STUDY | {"variants": {"a": None, "b": changes}}))
    assert message in cli("ablate", study, "--out", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


def test_the_shipped_study_is_valid(tmp_path):
    path = Path(__file__).parents[2] / "finetune" / "channels-study.yaml"
    assert len(plan(Study.resolve(path), path, tmp_path)) == 24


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
