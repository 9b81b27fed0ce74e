from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import transformers
from safetensors.torch import load_file
from torch.testing import assert_close

from stylebert import InputError, StyleBertForPreTraining, evaluate, pretrain
from stylebert.corpus.examples import Examples
from stylebert.corpus.stored import Corpus
from stylebert.noise.confusions import Confusions
from stylebert.noise.masking import Masker
from stylebert.pretraining.denoising import DenoisingBatches, DenoisingObjective
from stylebert.randomness import derive
from stylebert.settings import MaskingSettings

RECIPE = Path(__file__).parent.parent / "pretrain" / "recipes" / "robust.yaml"
SHARES = {"sound": 0.85, "shape": 0.15}


@pytest.fixture
def masker(encoder):
    return Masker(MaskingSettings(masking="char", mask_rate=0.25, replace=SHARES), encoder)


@pytest.fixture
def options(bert_folder, prepared):
    small = {"denoise_layers": 1, "max_length": 32, "steps": 6, "save_every": 2, "precision": "fp32", "device": "cpu"}
    return small | {"config": RECIPE, "init": bert_folder, "corpus": prepared}


def test_the_loss_is_the_distance_between_berts_states_for_mistyped_and_clean_text(
    bert_folder, prepared, encoder, masker
):
    model, bert = (
        StyleBertForPreTraining.from_pretrained(bert_folder),
        transformers.BertModel.from_pretrained(bert_folder),
    )
    examples = Examples(Corpus.open(prepared), encoder, 32)
    chosen = np.array([0, 5, len(examples) - 1])  # the last row has padding
    batch = DenoisingBatches(examples, masker, model.config, layers=1)(chosen, derive(chosen))
    noisy, clean, _ = batch.inputs
    expected = 0
    for sequence in noisy.sequences.unique():
        shown, original = (ids[:1, noisy.sequences == sequence] for ids in (noisy.ids, clean))
        if shown[0, 0] != encoder.pad_id:
            first, second = (bert(ids, output_hidden_states=True).hidden_states[1] for ids in (shown, original))
            expected += (first - second).square().mean(dim=2).sum()
    assert expected > 0 and batch.counts == [(clean[0] != encoder.pad_id).sum()]
    assert_close(DenoisingObjective(model, 1).eval()(batch.inputs), [expected], rtol=1e-4, atol=0)


@pytest.mark.parametrize("kind", SHARES)
def test_the_stated_chances_are_those_of_picking(encoder, kind):
    confusions, draws = Confusions(encoder), np.random.default_rng(0).random(4000)
    tokens, alikes, chances = confusions.chances(kind)
    for token in np.unique(tokens)[::20]:
        picked = Counter(confusions.pick(kind, encoder.defaults[:, [token] * len(draws)], draws).tolist())
        expected = dict(zip(alikes[tokens == token].tolist(), chances[tokens == token]))
        assert {alike: count / len(draws) for alike, count in picked.items()} == pytest.approx(expected, abs=0.03)


def test_the_robust_recipe_changes_only_the_lower_layers_and_resumes(options, bert_folder, prepared, tmp_path):
    result = pretrain(**options, out=tmp_path)
    before, after = (load_file(folder / "model.safetensors") for folder in (bert_folder, tmp_path))
    changed = [name for name, weight in before.items() if name in after and not weight.equal(after[name])]
    assert {name.split(".")[1] + name.partition("layer")[2][:2] for name in changed} == {"embeddings", "encoder.0"}
    assert after["bert.embeddings.channels.pinyin.projection.weight"].any()
    assert after["bert.embeddings.speller.affinities"].any()

    for path in [tmp_path / "result.json", *tmp_path.glob("checkpoints/step-*6/state.json")]:
        path.unlink()
    assert pretrain(**options, out=tmp_path)["loss"] == result["loss"]
    assert_close(load_file(tmp_path / "model.safetensors"), after, atol=0, rtol=0)


def test_a_denoised_model_can_go_on_to_masked_pretraining(options, prepared, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    pretrain(**options, out=first)
    pretrain(init=first, corpus=prepared, out=second, steps=20, max_length=32, learning_rate=3e-3)
    assert evaluate(model=second, data=prepared)["loss"] < evaluate(model=first, data=prepared)["loss"] - 0.1


@pytest.mark.parametrize(("changes", "message"), [({"denoise_layers": 3}, "has 2 layers"), ({"init": None}, "--init")])
def test_denoising_needs_a_model_with_that_many_layers(options, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        pretrain(**options | changes, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
