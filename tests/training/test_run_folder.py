"""Nothing of the user's is lost, nothing private is published, and a damaged model is named."""

import json
import shutil
import subprocess

import pytest
import torch
from conftest import DOCUMENTS, SAMPLE, write
from safetensors.torch import load_file

from stylebert import InputError, StyleBertTokenizer, export, finetune, pretrain
from stylebert.files import resource
from stylebert.training.loop import Trainer

TINY = {"size": "tiny", "steps": 2, "max_length": 32}
REVIEWS = resource("reviews.csv")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("marker", ["run.json", "study.json", "corpus.json", "preparing.txt"])
def test_another_programs_folder_is_not_taken_over(cli, pretrained, tmp_path, marker):
    (out := tmp_path / "out").joinpath("checkpoints").mkdir(parents=True)
    for name in (marker, "README.md", "tokens.bin", "checkpoints/last.pt"):
        write(out / name, '{"title": "mine", "format_version": 1}')
    study = write(tmp_path / "study.yaml", json.dumps({"base": {"corpus": str(SAMPLE)}, "variants": {"a": None}}))
    before = contents(out)
    for command in (
        ["finetune", "classify", "--model", pretrained, "--train", REVIEWS],
        ["pretrain", "--corpus", SAMPLE],
        ["prepare", "--corpus", SAMPLE],
        ["ablate", study],
    ):
        assert "holds other files" in cli(*command, "--out", out, fails=True)
    assert contents(out) == before


@pytest.mark.parametrize("kind", ["pretrain", "finetune"])
def test_files_put_into_a_failed_run_survive_its_second_start(pretrained, tmp_path, monkeypatch, kind):
    def run(text):
        data = write(tmp_path / "text.txt", text)
        if kind == "pretrain":
            return pretrain(corpus=data, dev=data, out=tmp_path / "out", **TINY)
        return finetune("classify", model=pretrained, train=REVIEWS, out=tmp_path / "out", epochs=5)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "train", lambda _: 1 / 0)
        run(DOCUMENTS[0])
    mine = [tmp_path / "out" / name for name in ("dev/a.txt", "corpus/b.txt", "checkpoints/c.txt", "README.md")]
    for path in [*mine, tmp_path / "out" / "result.json"]:
        path.parent.mkdir(exist_ok=True)
        write(path, "mine")
    assert run(DOCUMENTS[1])["steps"]
    assert [path.read_text() for path in [*mine, tmp_path / "out" / "result.1.json"]] == ["mine"] * 5
    assert "# StyleBERT" in (tmp_path / "out" / "README.1.md").read_text()


def test_evaluate_does_not_write_over_the_runs_report(cli, classifier, tmp_path):
    before, command = contents(classifier / "report"), ("evaluate", "--model", classifier, "--data", REVIEWS)
    assert "the run's own report" in cli(*command, "--report", classifier / "report", fails=True)
    assert contents(classifier / "report") == before
    assert cli(*command, "--report", tmp_path) == cli(*command, "--report", tmp_path)


def published(folder):
    """What `git add` takes. The hub's upload obeys the .gitignore at the top alone, so the others are removed."""
    for nested in folder.glob("*/**/.gitignore"):
        nested.unlink()
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    listing = subprocess.run(
        ["git", "ls-files", "-o", "--exclude-standard"], cwd=folder, check=True, capture_output=True
    )
    return {name: (folder / name).read_bytes() for name in listing.stdout.decode().split()}


def test_publishing_a_run_carries_no_data_and_no_paths(cli, tmp_path):
    first, second, clean = (tmp_path / name for name in ("pretrained", "tuned", "clean"))
    pretrain(corpus=shutil.copy(SAMPLE, tmp_path), dev=SAMPLE, out=first, masking="macbert", **TINY)
    finetune("classify", model=first, train=shutil.copy(REVIEWS, tmp_path), out=second, steps=1)
    cli("evaluate", "--model", second, "--data", REVIEWS, "--report", second / "on-test")
    export(model=second, out=clean, format="transformers")
    assert cli("predict", "--model", clean, "很好") == cli("predict", "--model", second, "很好")
    model = {"README.md", "config.json", "lexicon.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
    assert {path.name for path in clean.iterdir()} == model
    scores = {".gitignore", "result.json", "on-test/labels.json", "on-test/confusion.svg"}
    for folder in (first, second, clean):
        files = published(folder)
        assert model <= files.keys() <= model | scores
        assert not [name for name, content in files.items() if tmp_path.name.encode() in content]


def test_a_finished_run_without_its_weights_is_not_called_finished(classifier, prepared, tmp_path):
    result = pretrain(corpus=prepared, out=tmp_path / "a", **TINY)
    weights = (path := tmp_path / "a" / "model.safetensors").read_bytes()
    path.unlink()
    assert pretrain(corpus=prepared, out=tmp_path / "a", **TINY)["loss"] == result["loss"]
    assert path.read_bytes() == weights
    (shutil.copytree(classifier, tmp_path / "b") / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"had finished, but model\.safetensors is missing"):
        finetune("classify", classifier / "recipe.yaml", out=tmp_path / "b")


def test_a_missing_lexicon_is_an_error(cli, classifier, prepared, tmp_path):
    model, corpus = shutil.copytree(classifier, tmp_path / "model"), shutil.copytree(prepared, tmp_path / "corpus")
    for folder in (model, corpus):
        (folder / "lexicon.json").unlink()
    assert "lexicon.json is missing" in cli("predict", "--model", model, "好", fails=True)
    assert "lexicon.json is missing" in cli("pretrain", "--corpus", corpus, "--out", tmp_path / "out", fails=True)
    with pytest.raises(InputError, match=r"lexicon\.json is missing"):
        StyleBertTokenizer.from_pretrained(model)


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[: len(whole) // 2], lambda _: b"", lambda _: b"[1]", lambda _: b"version 1"]
)
@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.safetensors", "config.json", "tokenizer.json"])
def test_a_damaged_model_file_gives_a_short_error(cli, bert_folder, tmp_path, name, damage):
    model = shutil.copytree(bert_folder, tmp_path / "model")
    if name.endswith(".bin"):
        torch.save(load_file(model / "model.safetensors"), model / name)
        (model / "model.safetensors").unlink()
    (model / name).write_bytes(damage((model / name).read_bytes()))
    assert str(model) in cli("predict", "--model", model, "好[MASK]", fails=True)
