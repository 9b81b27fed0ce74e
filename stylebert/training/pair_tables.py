"""Training the tables of hashed pairs, which hold millions of weights of which a step touches few."""

from typing import Any

import torch
from torch import Tensor, nn

from stylebert.modeling.sub_encoders import HashedPairs
from stylebert.settings.training import TrainSettings


def pair_tables(model: nn.Module) -> list[nn.Embedding]:
    return [module.symbols for module in model.modules() if isinstance(module, HashedPairs)]


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with one sum of squares for each row. The sum and the row decay only in steps that use the row.

    So a sparse gradient, which spares a CPU several passes over the table, gives the same step as the dense one that
    compilers and several processes need.
    """

    FORGETTING, EPSILON = 0.02, 1e-16

    def __init__(self, parameters: dict[str, Tensor], settings: TrainSettings, dtype: torch.dtype) -> None:
        defaults = {"lr": settings.pair_learning_rate, "weight_decay": settings.weight_decay / 2}
        super().__init__(parameters.values(), defaults)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in (table for table in group["params"] if table.grad is not None):
                if "squares" not in self.state[table]:
                    self.state[table]["squares"] = table.new_zeros(len(table), 1)
                squares, is_sparse = self.state[table]["squares"], table.grad.is_sparse
                rows, gradient = (table.grad.indices()[0], table.grad.values()) if is_sparse else (..., table.grad)
                square = gradient.square().mean(dim=1, keepdim=True)
                is_used = square > 0
                squares[rows] = total = squares[rows] * (1 - self.FORGETTING * is_used) + square
                kept = 1 - group["lr"] * group["weight_decay"] * is_used
                table[rows] = table[rows] * kept - gradient * (group["lr"] / (total + self.EPSILON).sqrt())
