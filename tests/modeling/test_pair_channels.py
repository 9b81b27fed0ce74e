"""The channels that read a token beside its neighbours."""

import pytest
import torch
import transformers
from conftest import TEXTS
from torch.testing import assert_close

from stylebert import Predictor, StyleBertForMaskedLM, StyleBertModel, export

CHANNELS = ["char", "bigrams", "syllables"]


@pytest.fixture
def model(build):
    model = build(StyleBertForMaskedLM, channels=CHANNELS, feature_logits=True).eval()
    for channel in model.bert.embeddings.feature_channels():
        torch.nn.init.normal_(channel.sub_encoder.symbols.weight)
    return model


def changed_places(model, tokenizer, channel, *texts):
    packed = (model.padded_batch(**tokenizer(text, return_tensors="pt")).packed for text in texts)
    own = model.bert.embeddings.channels[channel]
    first, second = (own(each.ids[own.indexed_by], each.follows()) for each in packed)
    return (first != second).any(dim=1).nonzero().flatten().tolist()


def test_a_homophone_changes_three_bigram_vectors_and_no_syllable_vector(model, tokenizer):
    right, homophone, other = "我们在家里看书", "我们再家里看书", "我们回家里看书"
    assert changed_places(model, tokenizer, "bigrams", right, homophone) == [2, 3, 4]
    assert changed_places(model, tokenizer, "syllables", right, homophone) == []
    assert changed_places(model, tokenizer, "syllables", right, other) == [2, 3, 4]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("keeps_padding", [False, True])
def test_no_pair_reaches_into_padding_or_another_text(model, tokenizer, side, keeps_padding):
    options = {"add_special_tokens": False, "return_tensors": "pt"}
    batch = tokenizer(TEXTS, padding=True, padding_side=side, **options)
    real = batch["attention_mask"].bool()
    batch["input_ids"][~real] = 7
    together = model(**batch, position_ids=(real.cumsum(1) - 1).clamp(min=0), output_attentions=keeps_padding).logits
    for text, logits, own in zip(TEXTS, together, real):
        assert_close(logits[own], model(**tokenizer(text, **options)).logits[0], atol=1e-4, rtol=0)


def test_a_warm_start_equals_its_bert_and_then_learns(bert_folder, tokenizer):
    model, inputs = (
        StyleBertModel.from_pretrained(bert_folder, channels=CHANNELS),
        tokenizer(TEXTS[0], return_tensors="pt"),
    )
    hidden = model(**inputs).last_hidden_state
    plain = {name: inputs[name] for name in ("input_ids", "token_type_ids")}
    assert_close(hidden, transformers.BertModel.from_pretrained(bert_folder)(**plain)[0], atol=1e-5, rtol=0)
    hidden[..., 0].sum().backward()
    assert all(channel.projection.weight.grad.any() for channel in model.embeddings.feature_channels())


@pytest.mark.slow
def test_they_are_saved_and_exported(model, tokenizer, tmp_path):
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    assert_close(StyleBertForMaskedLM.from_pretrained(tmp_path / "model")(**inputs).logits, model(**inputs).logits)
    export(model=tmp_path / "model", out=tmp_path / "onnx")  # which checks the graph against the model
    filled = [Predictor(tmp_path / name, precision="fp32")("北京是[MASK]国")["filled"] for name in ("model", "onnx")]
    assert filled[0] == filled[1]
