"""The path that a GPU takes. What can be checked without one runs everywhere."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from accelerate.utils import send_to_device
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from stylebert import Predictor, StyleBertForPreTraining, finetune, pretrain
from stylebert.corpus.examples import Examples
from stylebert.corpus.stored import Corpus
from stylebert.files import resource
from stylebert.noise.masking import Masker
from stylebert.pretraining.masked_lm import MaskedObjective
from stylebert.randomness import derive
from stylebert.settings.shared import MaskingSettings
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


def test_the_fused_kernel_is_given_the_right_boundaries(objective, batch, monkeypatch):
    def varlen_attn(query, key, value, boundaries, _, longest, __):
        assert boundaries.dtype == torch.int32 and boundaries.diff().max() <= longest
        spans = (slice(*span) for span in itertools.pairwise(boundaries.tolist()) if span[0] < span[1])
        outputs = [
            F.scaled_dot_product_attention(*(t[span].transpose(0, 1) for t in (query, key, value))) for span in spans
        ]
        return torch.cat(outputs, dim=1).transpose(0, 1)

    monkeypatch.setattr("stylebert.modeling.kernels.varlen_attn", varlen_attn)
    assert_close(objective(batch(fused=True)), objective(batch()))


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


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}, {"dropout": 0.1, "activation_checkpointing": True}])
def test_pretraining_and_fine_tuning_on_the_gpu(prepared, tmp_path, options):
    pretrain(
        corpus=prepared, out=tmp_path / "a", size="tiny", steps=300, epochs=None, batch_size=8, max_length=64, **options
    )
    assert Predictor(tmp_path / "a")("北京是中国的首[MASK]，也是")["filled"] == "北京是中国的首都，也是"
    data = resource("relations.csv")
    assert (
        finetune(
            "relation", model=tmp_path / "a", train=data, dev=data, out=tmp_path / "b", epochs=20, learning_rate=1e-3
        )["f1"]
        > 0.9
    )
