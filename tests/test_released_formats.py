"""What a released commit stored opens whole in this one. The release comes out of the git history."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from conftest import run_command, run_examples
from safetensors.torch import load_file
from torch.testing import assert_close

from stylebert import Predictor, ablate, finetune, pretrain

ROOT = Path(__file__).parent.parent
RELEASES = {"format-1": "83a4b78"}
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git clone")]

SAME_VALUES = {"atol": 0, "rtol": 0, "check_dtype": False}  # format 1 stored some tables as shorts
EXACT = {"precision": "fp32", "device": "cpu"}
NEW = {"corpus": "corpus", "size": "tiny", "steps": 6, "max_length": 32, "batch_size": 4} | EXACT
TUNED = {"model": "pretrained", "steps": 6} | EXACT
ENTITIES = [{"text": f"{name}在{city}", "label": [[0, 2, "PER"]]} for name in ("王海", "李明") for city in "京沪津渝"]
QUESTIONS = [{"context": row["text"], "question": "谁", "answer": row["text"][:2]} for row in ENTITIES]
PLAN = {
    "corpus": {"corpus": "samples/corpus.txt", "out": "corpus", "readings": "readings.txt"},
    "finished": [
        NEW | {"out": "pretrained"},
        NEW | {"out": "speller", "speller": True},
        {"init": "speller", "corpus": "corpus", "out": "denoised", "steps": 2, "denoise_layers": 1, "max_length": 32},
        TUNED | {"task": "classify", "train": "samples/reviews.csv", "out": "classify"},
        TUNED | {"task": "relation", "train": "samples/relations.csv", "out": "relation"},
        TUNED | {"task": "nsp", "train": "samples/corpus.txt", "out": "nsp"},
        TUNED | {"task": "ner", "train": "entities.jsonl", "out": "ner", "model": "speller"},
        TUNED | {"task": "qa", "train": "questions.jsonl", "out": "qa"},
    ],
    "retired": {"init": "speller", "corpus": "corpus", "out": "denoising", "steps": 6, "denoise_layers": 1},
    "export": {"model": "relation", "out": "exported"},
    "study": {
        "base": {"corpus": "samples/corpus.txt", "size": "tiny", "steps": 2, "max_length": 32},
        "variants": {"char": {"channels": ["char"]}},
        "seeds": [1],
        "tasks": {"reviews": {"task": "classify", "train": "samples/reviews.csv", "epochs": 1}},
    },
    "inputs": {
        **{name: ["北京是中国的首[MASK]，单县"] for name in ("pretrained", "speller", "denoised")},
        "classify": ["房间很干净"],
        **{name: [["王海出生于香港", "王海", "香港"]] for name in ("relation", "exported")},
        "nsp": [["床前明月光", "疑是地上霜"]],
        "ner": ["王海在北京"],
        "qa": [["王海在北京", "谁"]],
    },
    # No flag fixes their rates or their dev rows, so they only resume if they keep that release's choices.
    "stopped": [
        NEW | {"out": "stopped", "corpus": "samples/corpus.txt", "masking": "macbert", "pair_task": "nsp"},
        {
            "task": "classify",
            "model": "pretrained",
            "train": "samples/reviews.csv",
            "out": "stopped-classify",
            "seed": 3,
        },
        TUNED | {"task": "nsp", "train": "samples/corpus.txt", "out": "stopped-nsp", "seed": 3},
        TUNED | {"task": "ner", "train": "entities.jsonl", "out": "stopped-ner", "model": "speller"},
        TUNED | {"task": "qa", "train": "questions.jsonl", "out": "stopped-qa"},
    ],
}


@pytest.fixture(scope="module", params=RELEASES.values(), ids=RELEASES)
def stored(request, tmp_path_factory):
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("stored")
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(code, filter="data")
    shutil.copytree(code / "resources", code / "stylebert" / "resources")
    shutil.copytree(code / "resources", folder / "samples")
    (folder / "readings.txt").write_text("单县 shan4 xian4\n", encoding="utf-8")
    for name, rows in {"entities.jsonl": ENTITIES, "questions.jsonl": QUESTIONS, "plan.json": [PLAN]}.items():
        (folder / name).write_text("\n".join(map(json.dumps, rows)))
    writer, environment = Path(__file__).with_name("released_writer.py"), os.environ | {"PYTHONPATH": str(code)}
    finished = run_command(sys.executable, writer, code, cwd=folder, env=environment)
    assert finished.returncode == 0, finished.stderr
    return folder


@pytest.fixture
def expected(stored, monkeypatch):
    monkeypatch.chdir(stored)
    return json.loads(Path("expected.json").read_bytes())


def train(job):
    return finetune(**job) if "task" in job else pretrain(**job)


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda number: pytest.approx(float(number), abs=1e-5))


@pytest.mark.parametrize("name", PLAN["inputs"])
def test_a_model_predicts_what_it_did(expected, name):
    assert expected["predictions"][name] == rounded(Predictor(name, precision="fp32")(PLAN["inputs"][name]))


@pytest.mark.parametrize("job", PLAN["stopped"], ids=lambda job: job["out"])
def test_a_stopped_run_ends_as_it_would_have(expected, job):
    train(job)
    resumed, unbroken = (load_file(f"{job['out']}{ending}/model.safetensors") for ending in ("", "-unbroken"))
    assert_close(resumed, unbroken, **SAME_VALUES)


@pytest.mark.parametrize("job", PLAN["finished"], ids=lambda job: job["out"])
def test_a_finished_run_and_its_recipe_are_recognised(expected, job):
    result = json.loads(Path(job["out"], "result.json").read_bytes())
    recipe = {"config": f"{job['out']}/recipe.yaml"} | ({"task": job["task"]} if "task" in job else {})
    assert train(recipe) == result


def test_a_corpus_trains_the_model_that_it_did(expected):
    pretrain(config="pretrained/recipe.yaml", out="again")
    assert_close(load_file("again/model.safetensors"), load_file("pretrained/model.safetensors"), **SAME_VALUES)


def test_a_model_fine_tunes_with_its_readings(expected):
    finetune("classify", model="speller", train="samples/reviews.csv", out="tuned", steps=1)
    assert "单县" in json.loads(Path("tuned/lexicon.json").read_bytes())["overrides"]


def test_a_study_gives_its_results_again(expected):
    assert ablate("study.yaml", out="study") == expected["study"]


def test_a_study_that_grows_fine_tunes_every_variant_with_the_same_defaults(expected):
    grown = PLAN["study"] | {"variants": PLAN["study"]["variants"] | {"all": None}}
    Path("grown.yaml").write_text(json.dumps(grown))
    out = shutil.copytree("study", Path("grown"))
    rows = ablate("grown.yaml", out=out)["rows"]
    assert rows[0]["metrics"]["loss"] == expected["study"]["rows"][0]["metrics"]["loss"]
    assert len(list(out.glob("runs/*/seed-1/tasks-2/reviews/result.json"))) == 2
    assert (out / "runs/char/seed-1/tasks/reviews/model.safetensors").exists()


def test_a_study_that_grows_pretrains_as_it_began(expected):
    Path("longer.yaml").write_text(json.dumps(PLAN["study"] | {"seeds": [1, 2]}))
    out = shutil.copytree("study", Path("longer"))
    first = load_file(out / "runs/char/seed-1/pretrain/model.safetensors")
    ablate("longer.yaml", out=out)
    shutil.rmtree(out / "runs/char/seed-1")
    ablate("longer.yaml", out=out)
    assert_close(load_file(out / "runs/char/seed-1/pretrain/model.safetensors"), first, **SAME_VALUES)


def test_a_run_that_stopped_while_denoising_ends_with_its_weights(expected):
    pretrain(config="denoising/recipe.yaml")
    reached = load_file("denoising/checkpoints/step-00000003/weights.safetensors")
    saved = load_file("denoising/model.safetensors")
    assert_close({name: saved[name.removeprefix("model.")] for name in reached}, reached, atol=0, rtol=0)


@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_the_examples_in_a_releases_manual_still_run(commit, tmp_path, monkeypatch):
    (tmp_path / "resources").symlink_to(ROOT / "resources")
    monkeypatch.chdir(tmp_path)
    for name in ("text", "pretraining", "finetuning", "typos", "python", "studies", "architecture"):
        page = run_command("git", "show", f"{commit}:docs/{name}.md", cwd=ROOT, check=True).stdout
        run_examples(page, retired=["--denoise-layers"])  # see CHANGELOG.md
