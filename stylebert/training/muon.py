"""Muon, after Keller Jordan and others (2024).

A matrix's gradient is dominated by a few directions. Muon takes the gradient with Nesterov momentum and brings all its
singular values near 1, so that the rare directions are learnt as quickly as the common ones. It does so without an
SVD, by applying one odd polynomial five times (Newton-Schulz iteration).
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from stylebert.settings.training import TrainSettings


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon`, with matrices of one shape orthogonalised together and in a precision of our choice.

    torch's always works in bf16, which most CPUs emulate, and launches 15 small kernels for every matrix.
    """

    COEFFICIENTS = (3.4445, -4.7750, 2.0315)
    ITERATIONS = 5
    MOMENTUM = 0.95

    @staticmethod
    def takes(name: str, parameter: Tensor) -> bool:
        return parameter.ndim == 2 and ".layer." in name

    def __init__(self, parameters: dict[str, Tensor], settings: TrainSettings, dtype: torch.dtype) -> None:
        super().__init__(
            parameters.values(), {"lr": settings.muon_learning_rate, "weight_decay": settings.weight_decay}
        )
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
