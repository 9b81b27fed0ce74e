"""Muon, after Keller Jordan and others (2024).

A matrix's gradient is dominated by a few directions. Muon takes the gradient with Nesterov momentum and brings all its
singular values near 1, so that the rare directions are learnt as quickly as the common ones. It does so without an
SVD, by applying one odd polynomial a few times (Newton-Schulz iteration).
"""

import math
from collections import defaultdict
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from stylebert.arrays import round_up
from stylebert.settings.training import TrainSettings


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon`, with matrices of one shape orthogonalised together and in a precision of our choice.

    torch's always works in bf16, which most CPUs emulate, and launches 15 small kernels for every matrix.
    """

    COEFFICIENTS = (3.4445, -4.7750, 2.0315)

    @staticmethod
    def takes(name: str, parameter: Tensor) -> bool:
        return parameter.ndim == 2 and ".layer." in name

    def __init__(self, parameters: dict[str, Tensor], settings: TrainSettings, dtype: torch.dtype) -> None:
        super().__init__(
            parameters.values(), {"lr": settings.muon_learning_rate, "weight_decay": settings.weight_decay}
        )
        self.dtype = torch.float32 if dtype == torch.float16 else dtype  # gradients would underflow in fp16
        self.momentum, self.iterations = settings.muon_momentum, settings.muon_iterations

    def _orthogonalize(self, matrices: Tensor) -> Tensor:
        tall = matrices.shape[1] > matrices.shape[2]
        matrices = matrices.div_(matrices.norm(dim=(1, 2), keepdim=True).clamp_(min=1e-7))
        # An oblong matrix is cheaper to iterate through its small Gram matrix, which 16 bits are too coarse for.
        together = self.iterations if self.dtype == torch.float32 and matrices.shape[1] != matrices.shape[2] else 1
        for _ in range(self.iterations // together):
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

    def _orthogonalize_shared(self, matrices: Tensor, processes: int) -> Tensor:
        """Every process holds the same matrices, so each works on its share and gets the rest from the others."""
        if processes == 1:
            return self._orthogonalize(matrices)
        shares = list(matrices.chunk(processes))
        dist.all_gather(shares, self._orthogonalize(shares[dist.get_rank()]))
        return matrices

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        by_shape: dict[torch.Size, list[tuple[dict[str, Any], list[Tensor]]]] = defaultdict(list)
        for group in self.param_groups:
            trained = [parameter for parameter in group["params"] if parameter.grad is not None]
            for shape in dict.fromkeys(parameter.shape for parameter in trained):
                by_shape[shape].append((group, [parameter for parameter in trained if parameter.shape == shape]))
        for (rows, columns), groups in by_shape.items():
            self._replace_gradients([parameter for _, own in groups for parameter in own])
            for group, own in groups:
                torch._foreach_mul_(own, 1 - group["lr"] * group["weight_decay"])
                rate = group["lr"] * math.sqrt(max(1, rows / columns))
                torch._foreach_add_(own, _gradients(own), alpha=-rate)

    def _replace_gradients(self, parameters: list[Tensor]) -> None:
        """By their orthogonalised momenta. The parameters have one shape."""
        for parameter in parameters:
            if "momentum" not in self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        gradients, momenta = _gradients(parameters), [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
        torch._foreach_lerp_(gradients, momenta, self.momentum)  # Nesterov
        count, processes = len(gradients), dist.get_world_size() if dist.is_initialized() else 1
        updates = gradients[0].new_empty((round_up(count, processes), *gradients[0].shape), dtype=self.dtype)
        updates[count:] = 0
        torch._foreach_copy_(list(updates[:count]), gradients)
        torch._foreach_copy_(gradients, list(self._orthogonalize_shared(updates, processes)[:count]))


def _gradients(parameters: list[Tensor]) -> list[Any]:
    return [parameter.grad for parameter in parameters]
