"""The optimisers.

An optimiser is a `torch.optim.Optimizer` made from `(parameters by name, settings, dtype)`, whose state is tensors.
If it has a static method `takes(name, parameter)`, AdamW trains the parameters that it turns down.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from stylebert.registry import Registry
from stylebert.settings.training import TrainSettings
from stylebert.training.muon import Muon
from stylebert.training.pair_tables import RowAdagrad, pair_tables

OPTIMIZERS: Registry[Any] = Registry("optimizer")
register_optimizer = OPTIMIZERS.register


@register_optimizer("adamw")
class AdamW(torch.optim.AdamW):
    def __init__(self, parameters: dict[str, Tensor], settings: TrainSettings, dtype: torch.dtype) -> None:
        groups = defaultdict(list)
        for name, parameter in parameters.items():
            groups[self._rate(name, settings), settings.weight_decay * (parameter.ndim > 1)].append(parameter)
        described = [{"params": own, "lr": rate, "weight_decay": decay} for (rate, decay), own in groups.items()]
        super().__init__(described, betas=(0.9, settings.adam_beta2), fused=True)

    @staticmethod
    def _rate(name: str, settings: TrainSettings) -> float:
        """A row of an embedding table sees few examples, so it can take far larger steps than a shared weight."""
        if settings.embedding_learning_rate and name.endswith(("word_embeddings.weight", "symbols.weight")):
            return settings.embedding_learning_rate
        return (".channels." in name and settings.channel_learning_rate) or settings.learning_rate


register_optimizer("muon")(Muon)


def depths_below_head(names: Collection[str]) -> dict[str, int]:
    """1 for the top layer, and most for the embeddings. Channels may be as new as the head, so they count as 0."""
    layers = {name: int(found[1]) for name in names if (found := re.search(r"\.layer\.(\d+)\.", name))}
    count = max(layers.values(), default=-1) + 1
    layers |= {name: -1 for name in names if "bert.embeddings." in name and ".channels." not in name}
    return {name: count - layers.get(name, count) for name in names}


def _gradient_values(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    if not parameter.grad.is_sparse:
        return parameter.grad
    parameter.grad = parameter.grad.coalesce()
    return parameter.grad.values()


class Optimizers:
    """Everything between the backward pass and the next step."""

    def __init__(self, model: nn.Module, settings: TrainSettings, device: torch.device, dtype: torch.dtype) -> None:
        self.settings, chosen = settings, OPTIMIZERS[settings.optimizer]
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        shares: dict[Any, dict[str, Tensor]] = {AdamW: {}, chosen: {}, RowAdagrad: {}}
        tables = {table.weight for table in pair_tables(model)}
        for name, parameter in self.parameters.items():
            is_taken = not hasattr(chosen, "takes") or chosen.takes(name, parameter)
            shares[RowAdagrad if parameter in tables else chosen if is_taken else AdamW][name] = parameter
        self.all: list[torch.optim.Optimizer] = [kind(own, settings, dtype) for kind, own in shares.items() if own]
        if settings.layer_decay < 1:
            self._slow_lower_layers()
        self.peaks = [(group, group["lr"]) for optimizer in self.all for group in optimizer.param_groups]
        self.factor = 0.0
        self.gradient_norm: Tensor | None = None  # of the last step, before clipping
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def _slow_lower_layers(self) -> None:
        depths = {self.parameters[name]: depth for name, depth in depths_below_head(self.parameters).items()}
        for optimizer in self.all:
            optimizer.param_groups = [
                group
                | {"params": [p for p in group["params"] if depths[p] == depth]}
                | {"lr": group["lr"] * self.settings.layer_decay**depth}
                for group in optimizer.param_groups
                for depth in sorted({depths[parameter] for parameter in group["params"]})
            ]

    def step(self, factor: float) -> None:
        self.factor = factor
        for group, peak in self.peaks:
            group["lr"] = peak * factor
        for optimizer in self.all:
            self.scaler.unscale_(optimizer)
        gradients = [_gradient_values(weight) for weight in self.parameters.values() if weight.grad is not None]
        self.gradient_norm = norm = nn.utils.get_total_norm(gradients)
        if self.settings.clip:
            torch._foreach_mul_(gradients, (self.settings.clip / (norm + 1e-6)).clamp(max=1))
        # Clipping spreads one optimiser's overflow to the other.
        overflowed = self.scaler.is_enabled() and len(self.all) > 1 and not norm.isfinite()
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
