"""Knock-outs, each channel's worth, and neighbours."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from conftest import SAMPLE, TEXTS, write
from safetensors.torch import load_file, save_file
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from stylebert import Predictor, StyleBertModel, evaluate
from stylebert.files import resource
from stylebert.inference.channel_worth import character_kinds
from stylebert.modeling.channel_shares import channel_vectors, embedding_shares, han_ids, knocked_out
from stylebert.modeling.channels import CHANNELS
from stylebert.text.encoder import TextEncoder
from stylebert.text.lexicon import package_lexicon
from stylebert.text.vocabulary import build_vocabulary

EXACT = {"precision": "fp32"}


def zeroed(model, folder, channels):
    """A copy whose stored projections are zero."""
    shutil.copytree(model, folder)
    weights = load_file(folder / "model.safetensors")
    for channel in channels:
        weights[f"bert.embeddings.channels.{channel}.projection.weight"].zero_()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_a_knocked_out_channel_equals_a_projection_of_zero(classifier, tmp_path):
    predictor = Predictor(classifier, vectors=True, **EXACT)

    def vectors(predictor):
        return np.array([prediction["vector"] for prediction in predictor(TEXTS)])

    whole = vectors(predictor)
    with knocked_out(predictor.model.base_model.embeddings, ["pinyin"]):
        without = vectors(predictor)
    assert (without == vectors(Predictor(zeroed(classifier, tmp_path / "a", ["pinyin"]), vectors=True, **EXACT))).all()
    assert abs(without - whole).max() > 1e-3 and (vectors(predictor) == whole).all()


@pytest.mark.parametrize("channel", [name for name in CHANNELS if name != "font"])
def test_every_kind_of_channel_can_be_knocked_out(build, tokenizer, channel):
    model, inputs = build(StyleBertModel, channels=["char", channel]).eval(), tokenizer(TEXTS[0], return_tensors="pt")
    projection = model.embeddings.channels[channel].projection.weight.detach().normal_()
    whole = model(**inputs).last_hidden_state
    with knocked_out(model.embeddings, [channel]):
        without = model(**inputs).last_hidden_state
    projection.zero_()
    assert without.equal(model(**inputs).last_hidden_state) and not without.equal(whole)


def test_evaluate_knocks_channels_out_and_gives_their_worth(cli, pretrained, tmp_path):
    data = {"data": write(tmp_path / "text.txt", SAMPLE.read_text(encoding="utf-8")[:1500])} | EXACT
    features = ["pinyin", "wubi", "chaizi", "bigrams"]
    without = evaluate(model=pretrained, without=features, **data)
    assert without == evaluate(model=zeroed(pretrained, tmp_path / "a", features), **data)
    whole = evaluate(model=pretrained, by_channel=True, **data)
    overall = whole["channels"]["on"]["all"]
    assert (overall["count"], overall["score"]) == pytest.approx((whole["targets"], whole["loss"]))
    assert overall["without"][",".join(features)]["zeroed"]["worth"] == pytest.approx(without["loss"] - whole["loss"])
    assert overall["without"]["char"]["averaged"]["low"] > 0
    assert "no 'font' channel" in cli(
        "evaluate", "--model", pretrained, "--data", SAMPLE, "--without", "font", fails=True
    )


def test_worth_is_scored_on_the_rows_of_each_kind(classifier, tmp_path):
    rows = resource("reviews.csv").read_text(encoding="utf-8").splitlines()[:9]
    data = write(tmp_path / "a.csv", "\n".join([*rows, *(f"龘{row}" for row in rows[1:4])]))
    unknown = write(tmp_path / "b.csv", "\n".join([rows[0], *(f"龘{row}" for row in rows[1:4])]))
    on = evaluate(model=classifier, data=data, by_channel=True, **EXACT)["channels"]["on"]
    assert (on["all"]["count"], on["out_of_vocabulary"]["count"]) == (11, 3)
    expected = evaluate(model=classifier, data=unknown, without="char", **EXACT)["accuracy"]
    assert on["out_of_vocabulary"]["without"]["char"]["zeroed"]["score"] == expected


def test_kinds_of_character():
    text = "银行和行走龘數鑫"
    encoder = TextEncoder(build_vocabulary(Counter("數數鑫鑫")), package_lexicon())
    kinds = character_kinds(encoder, encoder.encode([text]).ids)
    assert [np.flatnonzero(kind).tolist() for kind in kinds] == [[text.index(character)] for character in "鑫龘行"]


def test_shares_follow_the_variance_that_each_channel_adds(build):
    embeddings = build(StyleBertModel, channels=["char", "wubi"]).eval().embeddings
    ids = embeddings.vocabulary_ids()
    ids = ids[:, ids[2] > 0]
    with torch.no_grad():
        embeddings.channels["wubi"].projection.weight.normal_()
        char, wubi = embeddings.word_embeddings(ids[0]).var(dim=0).sum(), embeddings.fuse_features(ids).var(dim=0).sum()
    share = float(char / (char + wubi))
    assert embedding_shares(embeddings) == pytest.approx({"char": share, "wubi": 1 - share}, rel=1e-4)


@pytest.mark.parametrize("channel", ["char", "wubi"])
def test_an_averaged_channel_gives_every_character_its_mean(build, channel):
    embeddings = build(StyleBertModel, channels=["char", "wubi"]).eval().embeddings
    ids = han_ids(embeddings)
    before = channel_vectors(embeddings, ids)
    with knocked_out(embeddings, [channel], to_mean=True):
        during = channel_vectors(embeddings, ids)
    assert_close(during, before | {channel: before[channel].mean(dim=0).expand_as(before[channel])})
    assert_close(channel_vectors(embeddings, ids), before)


def test_inspect_gives_each_channels_neighbours(cli, pretrained, encoder):
    (entry,) = cli("inspect", "银行a", "--model", pretrained, "--neighbours", 3, "--json")
    _, hang, latin = (token["channels"] for token in entry["tokens"])
    assert latin == {} and sum(channel["share"] for channel in hang.values()) == pytest.approx(1, abs=1e-3)
    assert hang["pinyin"]["neighbours"][0]["token"] in "杭航"  # read in context, it is no `xing`
    han = np.flatnonzero(encoder.defaults[2])
    table = load_file(pretrained / "model.safetensors")["bert.embeddings.word_embeddings.weight"].numpy()
    centred = table - table[han].mean(axis=0)
    nearest = han[cdist(centred[[encoder.vocabulary["行"]]], centred[han], "cosine")[0].argsort()[1:4]]
    assert [neighbour["token"] for neighbour in hang["char"]["neighbours"]] == [encoder.tokens[t] for t in nearest]
    assert "--model" in cli("inspect", "好", "--neighbours", 3, fails=True)
