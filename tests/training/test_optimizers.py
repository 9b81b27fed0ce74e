import pytest
import torch
from conftest import TEXTS

from stylebert import StyleBertForTokenClassification
from stylebert.settings.training import TrainSettings
from stylebert.training.averaging import Average
from stylebert.training.muon import Muon
from stylebert.training.optimizers import Optimizers
from stylebert.training.pair_tables import RowAdagrad, pair_tables
from stylebert.training.schedule import rate_factor

SETTINGS = TrainSettings(out="", optimizer="muon", muon_learning_rate=0.1, weight_decay=0.5)


def test_muon_equals_torchs():
    torch.manual_seed(0)
    ours = [torch.zeros(shape, requires_grad=True) for shape in [(16, 64), (64, 16), (16, 64)]]
    theirs = [torch.zeros_like(weight, requires_grad=True) for weight in ours]
    optimizers = Muon(dict(enumerate(ours)), SETTINGS, torch.float32), torch.optim.Muon(theirs, 0.1, 0.5)
    for _ in range(3):
        for own, other in zip(ours, theirs):
            other.grad = torch.randn_like(own)
            own.grad = other.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert all((own - other).norm() < 0.04 * other.norm() for own, other in zip(ours, theirs))  # torch's is in bf16


@pytest.mark.parametrize("shape", [(64, 256), (256, 64), (64, 64)])
@pytest.mark.parametrize("rank", [1, 8, 64])
def test_orthogonalising_applies_the_polynomial_to_each_singular_value(shape, rank):
    torch.manual_seed(0)
    matrix = (torch.randn(shape[0], rank) * torch.logspace(0, -4, rank)) @ torch.randn(rank, shape[1])
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left * values @ right
    got = Muon({"a": matrix}, SETTINGS, torch.float32)._orthogonalize(matrix[None].clone())[0]
    assert (got - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant"])
def test_schedules_decay_as_transformers_do(schedule):
    from transformers import get_scheduler

    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    theirs = get_scheduler(schedule.replace("constant", "constant_with_warmup"), optimizer, 10, 100).lr_lambdas[0]
    ours = [rate_factor(TrainSettings(out="", schedule=schedule), step / 100, 0.01) for step in range(100)]
    assert ours == pytest.approx([theirs(step + (step < 10)) for step in range(100)])  # our first step is not wasted


def test_the_trapezoid_rises_holds_and_falls_over_the_last_three_fifths():
    settings = TrainSettings(out="", schedule="trapezoid", warmup=0.2)
    expected = {0: 0.05, 9: 0.5, 19: 1, 20: 1, 40: 1, 52: 1, 64: 0.75, 76: 0.5, 88: 0.25, 99: 1 / 48}
    assert {step: rate_factor(settings, step / 100, 0.01) for step in expected} == pytest.approx(expected)


@pytest.mark.parametrize("overflowing", ["encoder.layer.0.weight", "encoder.layer.0.bias"])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_an_fp16_overflow_skips_the_whole_step_and_lowers_the_scale(overflowing, optimizer):
    torch.manual_seed(0)
    layers = torch.nn.ModuleDict({"layer": torch.nn.ModuleList([torch.nn.Linear(4, 4)])})
    model = torch.nn.ModuleDict({"encoder": layers})
    optimizers = Optimizers(model, TrainSettings(out="", optimizer=optimizer), torch.device("cpu"), torch.float16)

    def step(spoilt=None):
        before = [weight.clone() for weight in model.parameters()]
        optimizers.scaler.scale(layers["layer"][0](torch.ones(4)).sum()).backward()
        if spoilt:
            model.get_parameter(spoilt).grad.view(-1)[0] = torch.inf
        optimizers.step(1.0)
        return [not old.equal(new) for old, new in zip(before, model.parameters())]

    scale = optimizers.scaler.get_scale()
    assert step(overflowing) == [False, False] and optimizers.scaler.get_scale() == scale / 2
    assert step() == [True, True] and all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_layer_decay_scales_each_layers_step_and_spares_the_head_and_channels(build, optimizer):
    def moves(layer_decay):
        model = build(StyleBertForTokenClassification).double()
        before = {name: weight.clone() for name, weight in model.named_parameters()}
        for weight in model.parameters():
            weight.grad = torch.randn_like(weight)
        settings = TrainSettings(out="", optimizer=optimizer, layer_decay=layer_decay)
        Optimizers(model, settings, torch.device("cpu"), torch.float32).step(1.0)
        return {name: (weight - before[name]).norm().item() for name, weight in model.named_parameters()}

    plain, shares = moves(1.0), {".channels.": 1, "classifier": 1, ".layer.1.": 0.5, ".layer.0.": 0.25, "": 0.125}
    expected = {name: plain[name] * next(share for part, share in shares.items() if part in name) for name in plain}
    assert moves(0.5) == pytest.approx(expected, rel=1e-4)


def test_the_average_is_the_mean_and_then_exponential():
    weight = torch.zeros(1)
    average = Average({"weight": weight}, horizon=0.4)
    seen = []
    for step in range(1, 7):
        weight.fill_(step)
        average.update(step, done=step / 10)
        with average.in_model():
            seen.append(weight.item())
        assert weight == step
    assert seen == pytest.approx([1, 1.5, 2, 2.5, 2.5 * 0.75 + 5 / 4, 3.125 * 0.75 + 6 / 4])


def test_pair_tables_take_the_same_steps_from_sparse_and_dense_gradients(build, tokenizer):
    def trained(sparse):
        model = build(StyleBertForTokenClassification, channels=["char", "bigrams"]).double().eval()
        (table,) = pair_tables(model)
        table.sparse, before = sparse, table.weight.clone()
        settings = TrainSettings(out="", clip=0.01, weight_decay=0.5)
        optimizers = Optimizers(model, settings, torch.device("cpu"), torch.float32)
        for texts in (TEXTS[:2], TEXTS[1:3], TEXTS[:1]):
            for text in texts:  # as micro-batches
                model(**tokenizer(text, return_tensors="pt")).logits.square().sum().backward()
            assert table.weight.grad.is_sparse == sparse
            optimizers.step(1.0)
        assert 0 < (table.weight != before).any(dim=1).sum() < sum(map(len, TEXTS[:3])) + 10
        return model.state_dict()

    torch.testing.assert_close(trained(True), trained(False))


def test_rows_of_one_weight_in_constant_use_train_as_rmsprop_trains_them():
    torch.manual_seed(0)
    ours, theirs = (torch.zeros(5, 1, requires_grad=True) for _ in range(2))
    optimizers = [
        RowAdagrad({"": ours}, TrainSettings(out="", pair_learning_rate=0.3, weight_decay=0), torch.float32),
        torch.optim.RMSprop([theirs], lr=0.3 * 0.02**0.5, alpha=0.98, eps=0),
    ]
    for _ in range(20):
        ours.grad = theirs.grad = torch.randn(5, 1)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)
