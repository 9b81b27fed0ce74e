import json

import numpy as np
import pytest
import reference
import torch
import torch.nn.functional as F
import transformers
from conftest import BERT, TEXTS
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close
from transformers.models.llama import modeling_llama as llama

import stylebert
from stylebert import InputError, StyleBertForMaskedLM, StyleBertForPreTraining, StyleBertModel, StyleBertTokenizer
from stylebert.corpus.examples import Examples
from stylebert.corpus.stored import Corpus
from stylebert.modeling.channels import Channel, register_channel
from stylebert.modeling.encoder import Trace
from stylebert.modeling.kernels import attend, attention_biases, dropout, linear_cross_entropy
from stylebert.modeling.packing import layout_by_length, pack
from stylebert.modeling.sub_encoders import SubEncoder, register_sub_encoder
from stylebert.noise.masking import Masker
from stylebert.pretraining.attention_start import start_attention
from stylebert.pretraining.masked_lm import MaskedObjective
from stylebert.randomness import derive
from stylebert.settings.shared import MaskingSettings
from stylebert.text.encoder import IGNORED
from stylebert.training.masked_batches import MaskedBatches

FEATURES = ("pinyin", "wubi", "chaizi")
HEADS = [name for name in stylebert.__all__ if name.startswith("StyleBertFor")]


def gradients(model, loss):
    return dict(
        zip(dict(model.named_parameters()), torch.autograd.grad(loss, model.parameters(), materialize_grads=True))
    )


@pytest.fixture
def inputs(tokenizer):
    return tokenizer(TEXTS, padding=True, return_tensors="pt")


@pytest.mark.parametrize("kind", ["textcnn", "rnn"])
def test_fast_loss_and_gradients_equal_the_plain_ones(build, prepared, encoder, kind):
    model = build(StyleBertForPreTraining, sub_encoders=dict.fromkeys(FEATURES, kind)).train()
    examples = Examples(Corpus.open(prepared), encoder, 48, "sop")
    batch = MaskedBatches(examples, Masker(MaskingSettings(), encoder), model.config)(
        np.arange(4), derive(np.arange(4))
    )
    fast = sum(total / count for total, count in zip(MaskedObjective(model, None, None)(batch.inputs), batch.counts))

    packed, targets, labels, pair_labels = batch.inputs
    lengths = packed.sequences.bincount().tolist()
    assert len(lengths) > 4, "some row must hold two documents"
    token_labels = torch.full_like(packed.positions, IGNORED).index_put((targets[labels >= 0],), labels[labels >= 0])
    names = ("input_ids", "pinyin_ids", "glyph_ids", "token_type_ids", "attention_mask")
    columns = (*packed.ids, packed.token_types, torch.ones_like(packed.positions))
    padded = {name: pad_sequence(column.split(lengths), True) for name, column in zip(names, columns)}
    answers = {
        "labels": pad_sequence(token_labels.split(lengths), True, IGNORED),
        "next_sentence_label": pair_labels[: len(lengths)],
    }
    plain = reference.masked_lm(model, padded, answers).loss

    assert_close(fast, plain)
    assert_close(model(**padded, **answers).loss, plain)
    expected = gradients(model, plain)
    assert all(gradient.any() for name, gradient in expected.items() if "channels" in name)
    assert_close(gradients(model, fast), expected, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("positions", ["absolute", "rotary"])
@pytest.mark.parametrize("row_length", [0, 12])
def test_packed_documents_cannot_see_each_other(build, encoder, positions, row_length):
    model = build(StyleBertModel, positions=positions)
    ids, lengths = encoder.encode([TEXTS[3]]).ids[:, :24], np.array([5, 7, 3, 9])
    together = model.encode(pack(ids, np.zeros(24), lengths, row_length))
    for part, hidden in zip(np.split(ids, lengths.cumsum()[:-1], axis=1), together.split(lengths.tolist())):
        assert_close(hidden, model.encode(pack(part, np.zeros(len(hidden)), np.array([len(hidden)]))))


@given(st.lists(st.integers(1, 70), min_size=1, max_size=8), st.booleans())
def test_attention_by_blocks_equals_attention_by_sequence(lengths, explicit):
    query, key, value = torch.randn(3, sum(lengths), 2, 4, generator=torch.Generator().manual_seed(0))
    layout = layout_by_length(np.array(lengths))
    ours = attend(query, key, value, layout, attention_biases(layout, torch.float32), 0.0, [] if explicit else None)
    parts = zip(*(tensor.transpose(0, 1).split(lengths, dim=1) for tensor in (query, key, value)))
    assert_close(
        ours, torch.cat([F.scaled_dot_product_attention(*part) for part in parts], dim=1).transpose(0, 1).flatten(1)
    )


def test_rotary_positions_are_relative_and_start_local(build, tokenizer, encoder):
    model = build(StyleBertModel, positions="rotary", hidden_size=128, initializer_range=0.02)
    inputs = tokenizer(TEXTS[3], return_tensors="pt")
    places = torch.arange(inputs["input_ids"].shape[1])
    assert_close(model(**inputs, position_ids=places + 9)[0], model(**inputs)[0], atol=1e-4, rtol=0)
    start_attention(model.encoder)
    trace = Trace(attentions=[])
    model.encode(pack(encoder.encode([TEXTS[3]]).ids[:, :40], np.zeros(40), np.array([40])), trace=trace)
    assert trace.attentions[0][0, :, 20].argmax(dim=-1).tolist() == [21, 19]
    assert trace.attentions[1][0, 0, 20].argmax() == 21


def test_a_new_models_matching_head_finds_the_same_character_far_away(build, encoder):
    model = build(StyleBertModel, positions="rotary", hidden_size=256, num_attention_heads=4, initializer_range=0.02)
    start_attention(model.encoder)
    ids, trace = encoder.encode([TEXTS[3]]).ids[:, :40], Trace(attentions=[])
    ids[:, 30] = ids[:, 5]
    model.eval().encode(pack(ids, np.zeros(40), np.array([40])), trace=trace)
    assert 5 in trace.attentions[1][0, -1, 30].topk(int((ids[0] == ids[0, 5]).sum())).indices


def test_dropout_keeps_the_stated_share_and_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(999, 1001), 0.1)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.9])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
def test_cross_entropy_equals_torchs(dtype, tolerance):
    torch.manual_seed(0)
    layer = [torch.randn(shape, requires_grad=True) for shape in ((70, 4), (50, 4), (50,))]
    labels = torch.randint(50, (70,)).index_fill(0, torch.tensor([1, 69]), IGNORED)
    with torch.autocast("cpu", enabled=dtype != torch.float32):
        losses = linear_cross_entropy(*layer, labels), F.cross_entropy(F.linear(*layer), labels, reduction="sum")
    assert_close(*losses, rtol=tolerance, atol=0)
    for ours, theirs in zip(*(torch.autograd.grad(loss / 7, layer) for loss in losses)):
        assert (ours - theirs).norm() < tolerance * theirs.norm()


def test_folded_tables_equal_the_sub_encoders_and_follow_the_weights(build, inputs, monkeypatch):
    model = build(StyleBertModel).eval()
    monkeypatch.setattr("stylebert.modeling.embeddings.FOLD_AFTER_CALLS", 0)
    for _ in range(2):
        computed = model(**inputs)[0]
        with torch.no_grad():
            assert_close(model(**inputs)[0], computed)
            model.embeddings.channels["wubi"].sub_encoder.symbols.weight.neg_()


def test_feature_logits_add_each_tokens_features_to_its_output_embedding(build, inputs, encoder):
    model, token = build(StyleBertForMaskedLM, feature_logits=True), encoder.vocabulary["银"]
    head, embeddings = model.cls.predictions, model.bert.embeddings
    vector = embeddings.word_embeddings.weight[token] + reference.token_features(
        embeddings, *encoder.defaults[1:, token]
    )
    expected = head.transform(model.bert(**inputs)[0][0, :5]) @ vector + head.bias[token]
    assert_close(model(**inputs).logits[0, :5, token], expected)


def assert_same_as_bert(name, inputs):
    ours, theirs = StyleBertForPreTraining.from_pretrained(name), transformers.BertForPreTraining.from_pretrained(name)
    real = inputs["attention_mask"].bool()
    with torch.no_grad():
        got = ours(**inputs, output_hidden_states=True)
        expected = theirs(inputs["input_ids"], inputs["attention_mask"], output_hidden_states=True)
    for a, b in zip(
        (got.prediction_logits, *got.hidden_states), (expected.prediction_logits, *expected.hidden_states), strict=True
    ):
        assert_close(a[real], b[real], atol=1e-4, rtol=0)
    assert_close(got.seq_relationship_logits, expected.seq_relationship_logits, atol=1e-4, rtol=0)


def test_warm_start_equals_its_source(bert_folder, inputs):
    assert_same_as_bert(bert_folder, inputs)


@pytest.mark.hub
def test_warm_start_equals_bert_base_chinese():
    assert_same_as_bert(BERT, StyleBertTokenizer.from_pretrained(BERT)(TEXTS, padding=True, return_tensors="pt"))


@pytest.mark.parametrize("kind", ["textcnn", "rnn"])
def test_every_channel_learns_after_a_warm_start(bert_folder, inputs, kind):
    model = StyleBertForMaskedLM.from_pretrained(bert_folder, sub_encoders=dict.fromkeys(FEATURES, kind)).train()
    channels = model.bert.embeddings.channels
    before = {name: weight.clone() for name, weight in channels.named_parameters()}
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(3):
        model(**inputs, labels=inputs["input_ids"]).loss.backward()
        optimizer.step()
    assert not [name for name, weight in channels.named_parameters() if torch.equal(weight, before[name])]


@pytest.mark.parametrize("name", ["StyleBertModel", *HEADS])
def test_a_saved_model_reloads_to_the_same_outputs(build, inputs, tmp_path, name):
    model = build(getattr(stylebert, name), sub_encoders={"wubi": "rnn"}, positions="rotary").eval()
    model.save_pretrained(tmp_path)
    assert torch.equal(type(model).from_pretrained(tmp_path)(**inputs)[0], model(**inputs)[0])


@pytest.mark.parametrize("head", ["SequenceClassification", "TokenClassification", "NextSentencePrediction"])
def test_heads_equal_transformers(bert_folder, inputs, tmp_path, head):
    theirs = getattr(transformers, f"BertFor{head}").from_pretrained(bert_folder)
    theirs.save_pretrained(tmp_path)
    transformers.BertTokenizer.from_pretrained(bert_folder).save_pretrained(tmp_path)
    ours = getattr(stylebert, f"StyleBertFor{head}").from_pretrained(tmp_path)
    labels = torch.where(inputs["attention_mask"] > 0, inputs["input_ids"] % 2, IGNORED)
    labels = labels if head.startswith("Token") else labels[:, 1]
    assert_close(
        ours(**inputs, labels=labels).loss, theirs(inputs["input_ids"], inputs["attention_mask"], labels=labels).loss
    )


@pytest.mark.parametrize("pooling", ["pooler", "cls", "mean", "max"])
def test_pooling_ignores_padding(build, tokenizer, inputs, pooling):
    model = build(stylebert.StyleBertForSequenceClassification, pooling=pooling, pooled_layer=1, head="mlp")
    alone = torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in TEXTS])
    assert_close(model(**inputs).logits, alone)
    assert_close(model(**inputs, output_attentions=True).logits, alone)


def test_channels_can_be_left_out_or_added_later(build, tokenizer, tmp_path):
    def hidden(model, text):
        return model(**tokenizer(text, return_tensors="pt"))[0]

    by_sound = build(StyleBertModel, channels=["pinyin"]).eval()
    assert torch.equal(hidden(by_sound, "他"), hidden(by_sound, "她"))
    assert not torch.equal(hidden(by_sound, "，"), hidden(by_sound, "[MASK]"))
    by_sound.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert_close(
        hidden(StyleBertModel.from_pretrained(tmp_path, channels=["pinyin", "wubi"]), "他"), hidden(by_sound, "他")
    )


def test_input_ids_alone_use_default_features(build, tokenizer):
    model, inputs = build(StyleBertModel), tokenizer("天空", return_tensors="pt")
    assert torch.equal(model(inputs["input_ids"])[0], model(**inputs)[0])
    with pytest.raises(InputError, match="pinyin_ids"):
        StyleBertModel(model.config)(inputs["input_ids"])


def test_activation_checkpointing_gives_the_same_gradients(build, inputs):
    model, results = build(StyleBertForMaskedLM, hidden_dropout_prob=0.1).train(), []
    for _ in range(2):
        torch.manual_seed(1)
        results.append(gradients(model, model(**inputs, labels=inputs["input_ids"]).loss))
        model.activation_checkpointing_enable()
    assert model.bert.encoder.gradient_checkpointing
    assert_close(*results)


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_frozen_linear_layers_give_the_same_states(build, inputs, activation):
    model = build(StyleBertModel, hidden_act=activation).eval()
    with torch.no_grad():
        for name, bias in model.named_parameters():
            bias += name.endswith("bias") * torch.randn_like(bias)
        expected = model(**inputs).last_hidden_state
        model.encoder.freeze(torch.float32)
        assert_close(model(**inputs).last_hidden_state, expected, atol=1e-4, rtol=0)


def test_incomplete_and_newer_models_are_refused(build, tmp_path):
    build(StyleBertModel).save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["embeddings.channels.wubi.table"]
    save_file({name: weight.clone() for name, weight in weights.items()}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks .*wubi"):
        StyleBertModel.from_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"format_version": config["format_version"] + 1}))
    with pytest.raises(InputError, match="newer"):
        StyleBertModel.from_pretrained(tmp_path)


def test_rotary_attention_equals_llamas_rotation(build, tokenizer):
    model = build(StyleBertModel, positions="rotary", num_hidden_layers=1).eval()
    inputs = tokenizer(TEXTS[0], return_tensors="pt")
    output = model(**inputs, output_hidden_states=True, output_attentions=True)
    attention, hidden = model.encoder.layer[0].attention.self, output.hidden_states[0]
    query, key = (part(hidden).unflatten(-1, (2, 16)).transpose(1, 2) for part in (attention.query, attention.key))
    config = transformers.LlamaConfig(hidden_size=32, num_attention_heads=2, rope_parameters={"rope_theta": 1000.0})
    rotation = llama.LlamaRotaryEmbedding(config)(hidden, torch.arange(hidden.shape[1])[None])
    query, key = llama.apply_rotary_pos_emb(query, key, *rotation)
    assert_close(output.attentions[0], (query @ key.mT / 4).softmax(dim=-1))


@pytest.mark.parametrize("kind", ["textcnn", "rnn", "flat"])
def test_a_custom_table_gives_the_same_vectors_on_every_path(build, kind):
    @register_channel("gaps")
    class Gaps(Channel):
        def table(self, lexicon, config):
            table = np.random.default_rng(0).integers(-3, 4, (500, 12)).clip(min=0)  # zeros anywhere in a row
            table[:, 9:] = table[0] = table[50:, 4:] = 0
            return table

    @register_sub_encoder("flat")
    class Flat(SubEncoder):
        def __init__(self, alphabet, length, size):
            super().__init__(alphabet, length, size)
            self.dense, self.output_size = torch.nn.Linear(length, size), size

        def forward(self, symbols):
            return self.dense(symbols.float())

    channel = build(StyleBertModel, channels=["char", "gaps"], sub_encoders={"gaps": kind}).embeddings.channels["gaps"]
    rows, on_a_gpu = torch.arange(500), channel.encode(channel.table)
    assert_close(channel(rows), on_a_gpu)
    channel.eval().fix()
    assert_close(channel(rows), on_a_gpu)


def test_sparse_prediction_gives_the_same_loss_and_the_labelled_logits(build, inputs):
    labels = inputs["input_ids"].masked_fill((inputs["input_ids"] % 3 > 0) | (inputs["attention_mask"] == 0), -100)
    dense, sparse = (build(StyleBertForMaskedLM, sparse_prediction=on) for on in (False, True))
    expected, got = dense(**inputs, labels=labels), sparse(**inputs, labels=labels)
    assert_close((got.loss, got.logits), (expected.loss, expected.logits[labels != -100]))
    assert_close(*(torch.autograd.grad(out.loss, m.parameters()) for out, m in ((got, sparse), (expected, dense))))
    assert_close(sparse(**inputs).logits, expected.logits)
