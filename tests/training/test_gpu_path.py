"""The path that a GPU takes. What can be checked without one runs everywhere."""

import importlib
import itertools
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from accelerate.utils import send_to_device
from conftest import DOCUMENTS, TEXTS
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stylebert import (
    InputError,
    Predictor,
    StyleBertForPreTraining,
    StyleBertModel,
    embed,
    evaluate,
    finetune,
    pretrain,
)
from stylebert.arrays import bounds_of
from stylebert.corpus.examples import Examples
from stylebert.corpus.stored import Corpus
from stylebert.files import resource
from stylebert.inference.batching import pack_windows
from stylebert.modeling.kernels import fuses_attention
from stylebert.modeling.packing import fused_layout
from stylebert.modeling.replay import Replay, filled_up
from stylebert.noise.masking import Masker
from stylebert.pretraining.masked_lm import MaskedObjective
from stylebert.randomness import derive
from stylebert.settings.shared import DeviceSettings, MaskingSettings
from stylebert.tasks.windows import whole_texts
from stylebert.training.hardware import choose_device
from stylebert.training.masked_batches import MaskedBatches


@pytest.fixture
def objective(build):
    options = {"positions": "rotary", "sub_encoders": {"wubi": "rnn"}, "num_hidden_layers": 1}
    return MaskedObjective(build(StyleBertForPreTraining, **options), None, None).train()


@pytest.fixture
def batch(prepared, encoder, objective):
    examples, masker = Examples(Corpus.open(prepared), encoder, 64, "sop"), Masker(MaskingSettings(), encoder)

    def batch(seed=0, fused=False):
        chosen = np.random.default_rng(seed).integers(len(examples), size=16)
        return MaskedBatches(examples, masker, objective.model.config, fused)(chosen, derive(seed, chosen)).inputs

    return batch


def loss_and_gradients(forward, objective, inputs):
    loss = sum(forward(inputs))
    return loss.cpu(), torch.cat([part.flatten() for part in torch.autograd.grad(loss, objective.parameters())]).cpu()


@pytest.mark.slow
def test_the_step_compiles_whole_with_stable_shapes_and_equals_eager(objective, batch):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(objective, backend=counter, fullgraph=True, dynamic=False)
    assert_close(
        loss_and_gradients(compiled, objective, batch()),
        loss_and_gradients(objective, objective, batch()),
        atol=1e-3,
        rtol=1e-3,
    )
    shapes = {(inputs.targets.shape, inputs.packed.starts.shape) for inputs in map(batch, range(100))}
    assert counter.frame_count == 1 and len(shapes) <= 3


def plain_attention(query, key, value, boundaries, longest, dropout_rate, scale):
    """What the variable-length kernel does, and what it demands."""
    assert boundaries.dtype == torch.int32 and 0 <= boundaries.diff().min() <= boundaries.diff().max() <= longest
    assert query.shape[-1] % 8 == 0 and boundaries[-1] == len(query)
    spans = (slice(*span) for span in itertools.pairwise(boundaries.tolist()) if span[0] < span[1])
    heads = [tensor.transpose(0, 1) for tensor in (query, key, value)]
    outputs = [F.scaled_dot_product_attention(*(t[:, span] for t in heads), scale=scale) for span in spans]
    return torch.cat(outputs, dim=1).transpose(0, 1)


def test_the_fused_kernel_is_given_the_right_boundaries(objective, batch, monkeypatch):
    monkeypatch.setattr("stylebert.modeling.kernels.flash_attention", plain_attention)
    assert_close(objective(batch(fused=True)), objective(batch()))


def test_padded_batches_and_prediction_use_the_fused_kernel_at_any_head_size(build, tokenizer, classifier, monkeypatch):
    model, inputs = build(StyleBertModel, hidden_size=52).eval(), tokenizer(TEXTS, padding=True, return_tensors="pt")
    predictor = Predictor(classifier, device="cpu", precision="fp32", vectors=True)

    def outputs():
        return model(**inputs).last_hidden_state, embed(predictor, TEXTS)

    expected, kernel = outputs(), Mock(side_effect=plain_attention)
    monkeypatch.setattr("stylebert.modeling.kernels.flash_attention", kernel)
    for module in ("modeling.padded", "inference.batching"):
        monkeypatch.setattr(f"stylebert.{module}.fuses_attention", lambda *_: True)
    assert_close(outputs(), expected, atol=1e-4, rtol=0)
    assert kernel.call_count == 4


@given(st.lists(st.integers(1, 512), min_size=1, max_size=40))
def test_a_filled_up_batch_keeps_its_sequences_and_covers_the_rest(lengths):
    tokens, layout = sum(lengths), fused_layout(bounds_of(lengths), max(lengths))
    (hidden, positions, boundaries), longest = filled_up(torch.ones(tokens, 1), torch.ones(tokens), layout)
    assert tokens <= len(hidden) == len(positions) == boundaries[-1] <= max(tokens + 127, 1.25 * tokens)
    assert boundaries.diff()[: len(lengths)].tolist() == lengths
    assert 0 <= boundaries.diff().min() <= boundaries.diff().max() <= longest and boundaries.dtype == torch.int32


def test_a_data_parallel_replica_runs(build, tokenizer, monkeypatch):
    """transformers' Trainer makes these on several GPUs. Their weights are attributes, not parameters."""
    model, inputs = build(StyleBertModel, sub_encoders={"wubi": "rnn"}), tokenizer(TEXTS[:1], return_tensors="pt")
    module = importlib.import_module("torch.nn.parallel.replicate")
    monkeypatch.setattr(
        module, "_broadcast_coalesced_reshape", lambda tensors, *_, **__: [[t.clone() for t in tensors]]
    )
    (replica,) = module.replicate(model, [0])
    assert not list(replica.parameters())
    assert_close(replica(**inputs).last_hidden_state, model(**inputs).last_hidden_state)


def test_nccl_can_send_every_buffer_even_of_a_model_stored_with_shorts(prepared, tmp_path):
    pretrain(corpus=prepared, out=tmp_path, size="tiny", steps=1, speller=True, max_length=32)
    weights = load_file(tmp_path / "model.safetensors")
    shorts = {name: tensor.short() for name, tensor in weights.items() if name.endswith((".table", ".ranks"))}
    save_file(weights | shorts, tmp_path / "model.safetensors", {"format": "pt"})
    buffers = dict(StyleBertForPreTraining.from_pretrained(tmp_path).named_buffers())
    assert torch.int16 not in {buffer.dtype for buffer in buffers.values()}
    assert len(shorts) > 1 and all(torch.equal(buffers[name], weights[name]) for name in shorts)


def test_a_card_that_torch_has_no_kernels_for_is_named(monkeypatch):
    answers = {"is_available": True, "get_device_capability": (7, 0), "get_device_name": "Tesla V100"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_100", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
    with pytest.raises(InputError, match="no kernels for the Tesla V100"):
        choose_device(DeviceSettings())
    torch.cuda.get_arch_list.return_value = ["sm_50", "sm_70", "sm_90"]
    assert choose_device(DeviceSettings()).type == "cuda"


def test_the_fused_step_reads_no_value_back(objective, batch):
    """A tensor on the meta device has no values, so anything that would wait for a GPU raises here."""
    objective.to("meta", torch.bfloat16).model.tie_weights()
    sum(objective(send_to_device(batch(fused=True), "meta"))).backward()
    assert all(parameter.grad is not None for parameter in objective.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [False, True])
def test_the_gpu_equals_the_cpu(objective, batch, fused):
    if fused and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("the fused kernel needs an Ampere card or newer")
    expected_loss, expected = loss_and_gradients(objective, objective, batch())
    with torch.autocast("cuda", torch.bfloat16, enabled=fused):
        loss, got = loss_and_gradients(objective.cuda(), objective, send_to_device(batch(fused=fused), "cuda"))
    assert_close(loss, expected_loss, rtol=1e-2, atol=0)
    assert (got - expected).norm() < 0.05 * expected.norm()


class RecordedGraph(TorchDispatchMode):
    """A CUDA graph on a CPU: it runs the same operators on the same tensors again, and no Python between them."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        results = operator(*arguments, **options or {})
        self.calls.append((operator, arguments, options or {}, results))
        return results

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, arguments, options, results in self.calls:
                for old, new in zip(tree_leaves(results), tree_leaves(operator(*arguments, **options))):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)


def masked_attention(*heads, boundaries, longest, dropout_rate, scale):
    owners = torch.searchsorted(boundaries, torch.arange(len(heads[0])), right=True)
    heads = [tensor.transpose(0, 1) for tensor in heads]
    return F.scaled_dot_product_attention(*heads, owners == owners[:, None], dropout_rate, scale=scale).transpose(0, 1)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def replayable(request, build, encoder, monkeypatch):
    """Makes a model with an awkward head size, and what gives the loss of some texts in it."""
    if (device := request.param) == "cpu":
        for name in ("graph_pool_handle", "Stream", "stream", "current_stream"):
            monkeypatch.setattr(torch.cuda, name, MagicMock())
        monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
        monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_, **__: graph)
        monkeypatch.setattr("stylebert.modeling.kernels.flash_attention", masked_attention)
        monkeypatch.setattr("stylebert.modeling.kernels.is_eager_cpu", lambda tensor: False)
    elif not fuses_attention(torch.device(device), torch.bfloat16):
        pytest.skip("graphs need the fused kernel")

    def replayable(replays, **options):
        model = build(StyleBertModel, hidden_size=52, positions="rotary", channels=["char"], **options).to(device)
        model.pooler, model.embeddings.dropout_rate = None, 0
        model.encoder.replay = Replay(model.encoder) if replays else None

        def loss(texts):
            packed = send_to_device(pack_windows(whole_texts(encoder, [[text] for text in texts], 512), True), device)
            with torch.autocast(device, torch.bfloat16):
                return model.encode(packed)[:, ::2].sin().sum()

        return model.train(), loss

    return replayable


def test_replayed_passes_equal_plain_ones_however_they_are_combined(replayable):
    def trained(replays):
        model, loss = replayable(replays)
        results = []
        for texts in (TEXTS, TEXTS[::-1], DOCUMENTS[:3], TEXTS[:2]):
            loss(texts).backward()  # gradients accumulate
            first = loss(texts[:1])
            first.backward(retain_graph=True)
            with torch.no_grad():
                loss(DOCUMENTS[:1])
            (first + loss(texts[1:])).backward()  # a second pass through one graph, beside a later one
            results.append(torch.cat([weight.grad.flatten() for weight in model.parameters()]))
            with torch.no_grad():
                for weight in model.parameters():
                    weight.mul_(1.1).grad = None
                results.append(loss(texts))
        return results, model.encoder.replay

    (expected, _), (got, replay) = trained(False), trained(True)
    assert len(replay.passes) >= 4
    assert all((own - plain).norm() < 0.02 * plain.norm() for own, plain in zip(got, expected))


def test_a_pass_that_cannot_be_recorded_runs_plainly(replayable, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "graph", Mock(side_effect=RuntimeError("not permitted when capturing")))
    (_, loss), (_, plain) = replayable(True), replayable(False)
    assert loss(TEXTS) == loss(TEXTS) == plain(TEXTS)
    assert capsys.readouterr().err.count("without CUDA graphs") == 1


@pytest.mark.parametrize("rate", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_replayed_dropout_follows_the_seed(replayable, rate):
    _, loss = replayable(True, **{rate: 0.3})
    loss(TEXTS).backward()
    losses = []
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        losses.append(loss(TEXTS).item())
    assert losses[0] == losses[2] != losses[1]


@pytest.mark.gpu
def test_transformers_calls_on_the_gpu_equal_those_on_the_cpu(build, tokenizer):
    model, inputs = build(StyleBertModel).eval(), tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = model(**inputs).last_hidden_state
    with torch.autocast("cuda", torch.bfloat16):
        got = torch.nn.DataParallel(model.cuda(), [0, 0])(**inputs.to("cuda")).last_hidden_state
    assert (got.cpu() - expected).norm() < 0.02 * expected.norm()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "fp16"}, {"dropout": 0.1, "activation_checkpointing": True}, {"compile": True, "dropout": 0.1}],
)
def test_pretraining_and_fine_tuning_on_the_gpu(prepared, tmp_path, options):
    pretrain(corpus=prepared, out=tmp_path / "a", size="tiny", steps=400, batch_size=8, max_length=64, **options)
    assert Predictor(tmp_path / "a")("北京是中国的首[MASK]，也是")["filled"] == "北京是中国的首都，也是"
    data = resource("relations.csv")
    assert finetune("relation", model=tmp_path / "a", train=data, dev=data, out=tmp_path / "b")["f1"] > 0.9
    assert evaluate(model=tmp_path / "b", data=data, device="cpu")["f1"] > 0.9
