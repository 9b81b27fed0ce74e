import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers
from conftest import DOCUMENTS, SAMPLE, write
from safetensors.torch import load_file

from stylebert import InputError, Predictor, evaluate, pretrain
from stylebert.corpus.stored import Corpus
from stylebert.inference.held_out import HeldOut
from stylebert.modeling.pretraining_heads import StyleBertForPreTraining
from stylebert.randomness import derive

ROBUST = Path(__file__).parents[2] / "pretrain" / "recipes" / "robust.yaml"


def test_raw_text_to_a_warm_started_macbert(cli, tmp_path, bert_folder):
    corpus = shutil.copy(SAMPLE, tmp_path)
    command = ["pretrain", "--corpus", corpus, "--dev", SAMPLE, "--out", tmp_path / "out", "--init", bert_folder]
    command += ["--steps", 2, "--masking", "macbert", "--pair-task", "sop"]
    (result,) = cli(*command)
    assert {"no_similar", "similar"} <= set(result["rates"]) and "pair_accuracy" in result
    assert cli("evaluate", "--model", tmp_path / "out", "--data", SAMPLE)[0]["loss"] == pytest.approx(
        result["loss"], abs=1e-3
    )
    assert "seed was 0, now 1" in cli(*command, "--seed", 1, fails=True)
    write(Path(corpus), "别的文字")
    assert "corpus.txt has changed" in cli(*command, fails=True)


def test_a_run_that_overfits_delivers_its_best_weights(tmp_path, prepared):
    train, dev = (
        write(tmp_path / name, "\n".join(part)) for name, part in (("a", DOCUMENTS[:8]), ("b", DOCUMENTS[8:]))
    )
    options = {"size": "tiny", "steps": 100, "batch_size": 8, "max_length": 32, "vocabulary": prepared}
    result = pretrain(corpus=train, dev=dev, out=tmp_path / "out", **options)
    losses = {point["step"]: point["loss"] for point in result["evaluations"]}
    assert result["loss"] == losses[result["best_step"]] == min(losses.values()) < losses[100] - 0.2
    assert evaluate(model=tmp_path / "out", data=dev, max_length=32)["loss"] == pytest.approx(result["loss"], abs=0.01)


@pytest.mark.parametrize("separate", [False, True])
def test_held_out_pairs_from_one_document_are_half_negative(prepared, encoder, build, separate):
    corpus = Corpus.open(prepared)
    last = int(corpus.bounds[-2])
    training, dev = (
        Corpus(corpus.tokens, corpus.bounds, 0, last),
        Corpus(corpus.tokens, corpus.bounds, last, corpus.end),
    )
    dev = Corpus.from_texts(DOCUMENTS[-1:], encoder) if separate else dev
    held_out = HeldOut(dev, encoder, build(StyleBertForPreTraining), 32, "nsp", training)
    chosen = np.arange(len(held_out.pair_batches[0].examples))
    labels = [label for kind in held_out.pair_batches for label in kind(chosen, derive(chosen)).inputs.pair_labels]
    assert labels.count(0) == labels.count(1) > 0


def test_init_says_which_heads_start_at_random(cli, bert_folder, pretrained, prepared, tmp_path):
    transformers.BertModel.from_pretrained(bert_folder).save_pretrained(bare := tmp_path / "bare")
    transformers.BertTokenizer.from_pretrained(bert_folder).save_pretrained(bare)
    command = ("pretrain", "--corpus", prepared, "--steps", 1, "--max-length", 32, "--pair-task", "nsp")
    cli(*command, "--init", bare, "--out", tmp_path / "a")
    assert "starting at random: cls.predictions, cls.seq_relationship" in cli.stderr
    cli(*command, "--init", pretrained, "--out", tmp_path / "b")
    assert "the pair head starts at random" in cli.stderr
    cli(*command, "--init", tmp_path / "b", "--out", tmp_path / "c")
    assert "at random" not in cli.stderr


def test_the_robust_recipe_adds_a_speller_and_changes_no_weight(bert_folder, prepared, tmp_path):
    result = pretrain(ROBUST, init=bert_folder, corpus=prepared, out=tmp_path)
    before, after = (load_file(folder / "model.safetensors") for folder in (bert_folder, tmp_path))
    assert all(weight.equal(after[name]) for name, weight in before.items() if "decoder" not in name)
    assert after["bert.embeddings.speller.affinities"].any() and result["steps"] == 0
    assert pretrain(ROBUST, init=bert_folder, corpus=prepared, out=tmp_path) == result


def test_two_texts_get_the_pair_heads_score(cli, pretrained, prepared, tmp_path):
    pretrain(init=pretrained, corpus=prepared, out=tmp_path, steps=2, max_length=32, pair_task="nsp")
    pair = ("今天天气很好。", "我们去公园。")
    (scored,) = cli("predict", "--model", tmp_path, *pair, "--precision", "fp32")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(*pair, return_tensors="pt")
    logits = StyleBertForPreTraining.from_pretrained(tmp_path)(**inputs).seq_relationship_logits
    assert scored["probabilities"]["1"] == pytest.approx(logits.softmax(dim=1)[0, 0].item(), abs=1e-5)
    assert [next(reversed(row)) for row in Predictor(tmp_path)([pair, "好[MASK]"])] == ["probabilities", "masks"]
    with pytest.raises(InputError, match="no trained head for pairs"):
        Predictor(pretrained)(pair)
