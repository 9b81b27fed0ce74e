"""AdamW, Muon and their schedule."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from stylebert.settings import TrainSettings

TRAPEZOID_DECAY = 0.6  # the share of the run, at its end, over which the rate falls


def rate_factor(settings: TrainSettings, done: float, step_share: float) -> float:
    """The share of the peak rate for the step that starts when `done` of the run is over."""
    if done < settings.warmup:
        return min(1.0, (done + step_share) / settings.warmup)
    left = max(0.0, 1 - done) / (1 - settings.warmup)
    return {
        "linear": left,
        "cosine": (1 - math.cos(math.pi * left)) / 2,
        "trapezoid": min(1.0, left / TRAPEZOID_DECAY),
        "constant": 1.0,
    }[settings.schedule]


def _adam_rate(name: str, settings: TrainSettings) -> float:
    """A row of an embedding table sees few examples, so it can take far larger steps than a shared weight."""
    if settings.embedding_learning_rate and name.endswith(("word_embeddings.weight", "symbols.weight")):
        return settings.embedding_learning_rate
    return (".channels." in name and settings.channel_learning_rate) or settings.learning_rate


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon`, with matrices of one shape orthogonalised together and in a precision of our choice.

    torch's always works in bf16, which most CPUs emulate, and launches 15 small kernels for every matrix.
    """

    COEFFICIENTS = (3.4445, -4.7750, 2.0315)
    ITERATIONS = 5
    MOMENTUM = 0.95

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = torch.float32 if dtype == torch.float16 else dtype  # gradients would underflow in fp16

    def _orthogonalize(self, matrices: Tensor) -> Tensor:
        tall = matrices.shape[1] > matrices.shape[2]
        matrices = matrices.div_(matrices.norm(dim=(1, 2), keepdim=True).clamp_(min=1e-7))
        # An oblong matrix is cheaper to iterate through its small Gram matrix, which 16 bits are too coarse for.
        together = self.ITERATIONS if self.dtype == torch.float32 and matrices.shape[1] != matrices.shape[2] else 1
        for _ in range(self.ITERATIONS // together):
            gram = matrices.mT @ matrices if tall else matrices @ matrices.mT
            product = factor = self._polynomial(gram)
            for _ in range(together - 1):
                gram = factor @ gram @ factor
                factor = self._polynomial(gram)
                product = product @ factor if tall else factor @ product
            matrices = matrices @ product if tall else product @ matrices
        return matrices

    def _polynomial(self, gram: Tensor) -> Tensor:
        a, b, c = self.COEFFICIENTS
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal(dim1=1, dim2=2).add_(a)
        return polynomial

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for parameter in group["params"]:
            by_shape[parameter.shape].append(parameter)
        for (rows, columns), parameters in by_shape.items():
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
            gradients = [parameter.grad for parameter in parameters]
            momenta = [self.state[parameter]["momentum"] for parameter in parameters]
            torch._foreach_lerp_(momenta, gradients, 1 - self.MOMENTUM)
            torch._foreach_lerp_(gradients, momenta, self.MOMENTUM)  # Nesterov
            updates = gradients[0].new_empty((len(gradients), rows, columns), dtype=self.dtype)
            torch._foreach_copy_(list(updates), gradients)
            torch._foreach_copy_(gradients, list(self._orthogonalize(updates)))
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(parameters, gradients, alpha=-group["lr"] * math.sqrt(max(1, rows / columns)))


class Optimizers:
    """Everything between the backward pass and the next step."""

    def __init__(self, model: nn.Module, settings: TrainSettings, device: torch.device, dtype: torch.dtype) -> None:
        self.settings = settings
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        matrices, groups = [], defaultdict(list)
        for name, parameter in self.parameters.items():
            if settings.optimizer == "muon" and parameter.ndim == 2 and ".layer." in name:
                matrices.append(parameter)
            else:
                rate = _adam_rate(name, settings)
                groups[rate, settings.weight_decay * (parameter.ndim > 1)].append(parameter)
        adam_groups = [
            {"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()
        ]
        self.all: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(adam_groups, betas=(0.9, settings.adam_beta2), fused=True)
        ]
        if matrices:
            self.all.append(Muon(matrices, settings.muon_learning_rate, settings.weight_decay, dtype))
        self.peaks = [(group, group["lr"]) for optimizer in self.all for group in optimizer.param_groups]
        self.factor = 0.0
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def step(self, factor: float) -> None:
        self.factor = factor
        for group, peak in self.peaks:
            group["lr"] = peak * factor
        for optimizer in self.all:
            self.scaler.unscale_(optimizer)
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.parameters.values(), self.settings.clip)
        overflowed = False
        if self.scaler.is_enabled() and len(self.all) > 1:  # clipping spreads one optimiser's overflow to the other
            gradients = [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]
            overflowed = not nn.utils.get_total_norm(gradients).isfinite()
        for optimizer in self.all:
            if not overflowed:
                self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for optimizer in self.all
            for name, parameter in self.parameters.items()
            for key, value in optimizer.state.get(parameter, {}).items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        owners = {p: optimizer for optimizer in self.all for group in optimizer.param_groups for p in group["params"]}
        for full_name, value in tensors.items():
            name, key = full_name.split("/")
            parameter = self.parameters[name]
            owners[parameter].state[parameter][key] = value.to(parameter.device, copy=True)
