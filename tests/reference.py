"""StyleBERT the plain way: padded, every sub-encoder on every token, from torch's and transformers' own layers."""

import torch
import torch.nn.functional as F
import transformers
from torch import nn

from stylebert.modeling.sub_encoders import TextCNN


def textcnn(module, symbols):
    embedded = module.symbols(symbols).T[None]
    pooled = []
    for width, filters in zip(module.WIDTHS, module.filters):
        kernel = filters.weight.unflatten(1, (width, -1)).transpose(1, 2)
        pooled.append(F.conv1d(F.pad(embedded, (0, width - 1)), kernel).relu().max(dim=2).values[0])
    return torch.cat(pooled)


def attention_rnn(module, symbols):
    embedded = module.symbols(symbols)
    size = embedded.shape[1]
    weights = {}
    for direction, suffix in enumerate(("", "_reverse")):
        weights[f"weight_ih_l0{suffix}"] = module.from_input.weight.chunk(2)[direction]
        weights[f"bias_ih_l0{suffix}"] = module.from_input.bias.chunk(2)[direction]
        weights[f"weight_hh_l0{suffix}"] = module.from_state[direction].weight
        weights[f"bias_hh_l0{suffix}"] = torch.zeros(size // 2)
    hidden = torch.func.functional_call(nn.RNN(size, size // 2, bidirectional=True), weights, embedded)[0] + embedded
    return (module.attention(hidden.tanh()).softmax(dim=0) * hidden).sum(dim=0)


def token_features(embeddings, pinyin, glyph):
    total = torch.zeros(embeddings.word_embeddings.embedding_dim)
    for name, channel in embeddings.channels.items():
        row = pinyin if name == "pinyin" else glyph
        symbols = channel.table[row if row < len(channel.table) else 0].long()
        if symbols.any():
            encode = textcnn if isinstance(channel.sub_encoder, TextCNN) else attention_rnn
            vector = encode(channel.sub_encoder, symbols[symbols > 0])
            total = total + channel.projection(F.layer_norm(vector, vector.shape) / len(vector) ** 0.5)
    return total


def masked_lm(model, inputs, labels=None):
    """transformers' BertForPreTraining on `model`'s own parameters, so that gradients reach them."""
    embeddings = model.bert.embeddings
    features = [
        token_features(embeddings, *rows) for rows in zip(inputs["pinyin_ids"].flatten(), inputs["glyph_ids"].flatten())
    ]
    vectors = embeddings.word_embeddings(inputs["input_ids"])
    vectors = vectors + torch.stack(features).view_as(vectors)
    shape = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    bert = transformers.BertForPreTraining(
        transformers.BertConfig(**{name: getattr(model.config, name) for name in shape})
    )
    weights = {name: model.get_parameter(name) for name, _ in bert.eval().named_parameters()}
    arguments = {"inputs_embeds": vectors, **{name: inputs[name] for name in ("attention_mask", "token_type_ids")}}
    return torch.func.functional_call(bert, weights, kwargs=arguments | (labels or {}))
