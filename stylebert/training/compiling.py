"""How a training step is spared Python's overhead: by `torch.compile` on large batches, and by graphs on small ones."""

from typing import Any

import torch
from torch import nn

from stylebert.errors import InputError
from stylebert.modeling.encoder import PackedEncoder
from stylebert.settings.training import TrainSettings
from stylebert.training.hardware import can_compile
from stylebert.training.pair_tables import pair_tables
from stylebert.training.runtime import Runtime

# Below this many tokens in a pass, or steps in a run, compiling takes longer than it saves.
WORTHWHILE_TOKENS, WORTHWHILE_STEPS = 8192, 1000


def pays_to_compile(settings: TrainSettings, runtime: Runtime, steps: int) -> bool:
    rows = min(-(-settings.batch_size // runtime.world_size), settings.micro_batch_size or settings.batch_size)
    is_large = rows * settings.max_length >= WORTHWHILE_TOKENS and steps >= WORTHWHILE_STEPS
    return runtime.device.type == "cuda" and is_large and can_compile(runtime.device)


def speed_up(objective: nn.Module, settings: TrainSettings, runtime: Runtime) -> None:
    """Parts are compiled one by one: the whole takes a minute longer, and again for each new shape."""
    compiles = bool(settings.compile)
    replays = not compiles and "compile" not in settings.given() and runtime.world_size == 1
    if compiles and not can_compile(runtime.device):
        raise InputError("--compile needs Triton and a Volta card or newer. Leave it out.")
    for table in pair_tables(objective):
        table.sparse = runtime.device.type == "cpu" and runtime.world_size == 1 and not compiles
    module: Any
    for module in objective.modules():
        if compiles and getattr(module, "is_compiled_alone", False):
            module.forward = torch.compile(module.forward)
        elif replays and isinstance(module, PackedEncoder):
            module.replay_small_batches()


def compiled_so_far() -> int:
    """Grows whenever something is compiled."""
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]
