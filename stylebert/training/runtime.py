"""The processes of one run, and how they agree."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from accelerate import PartialState
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from stylebert.allocator import reusing_freed_memory
from stylebert.console import log
from stylebert.errors import InputError
from stylebert.modeling.kernels import fuses_attention
from stylebert.settings.shared import DeviceSettings
from stylebert.training.hardware import autocast, choose_device, choose_dtype

# Rank 0 may prepare a corpus for hours while the others wait.
WAIT_FOR_MAIN = timedelta(days=7)
# How launchers tell a process how many were started.
_LAUNCH_SIZES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


class Runtime:
    """Accelerate's processes, and a channel between their hosts that never makes a GPU wait."""

    def __init__(self, settings: DeviceSettings) -> None:
        on_cpu = choose_device(settings).type == "cpu"
        started = {name: int(os.environ.get(name, 1)) for name in _LAUNCH_SIZES}
        if "RANK" not in os.environ or "MASTER_ADDR" not in os.environ:
            self._refuse_strangers(started, world_size=1)
        # Not an `Accelerator`, whose precision is fixed for the whole process by the first one made, as in a Trainer.
        # Its device is fixed too, so one process alone chooses its own.
        state = PartialState(cpu=on_cpu and "RANK" in os.environ)
        self.rank, self.world_size = state.process_index, state.num_processes
        self._refuse_strangers(started, self.world_size)
        self.device = state.device if self.world_size > 1 and not on_cpu else choose_device(settings)
        self.dtype = choose_dtype(settings, self.device)
        self._hosts: Any = dist.new_group(backend="gloo", timeout=WAIT_FOR_MAIN) if self.world_size > 1 else None
        log.info(f"World size {self.world_size}, on {self.device.type}, in {str(self.dtype).removeprefix('torch.')}.")

    @staticmethod
    def _refuse_strangers(started: dict[str, int], world_size: int) -> None:
        for name, count in started.items():
            if count > world_size:
                raise InputError(
                    f"{count} processes were started ({name}), but this one sees {world_size}, so each would train "
                    "alone. Start the job with torchrun or accelerate launch, once for each machine."
                )

    def tuned_allocator(self) -> AbstractContextManager[None]:
        return reusing_freed_memory() if self.device.type == "cpu" else nullcontext()

    def seed(self, seed: int) -> None:
        """`torch.manual_seed` visits every kind of device, which is slow enough to show in a small step."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def autocast(self) -> torch.autocast:
        return autocast(self.device, self.dtype)

    def fuses_attention(self, attention_dropout: float = 0) -> bool:
        return fuses_attention(self.device, self.dtype)

    def replicate(self, module: nn.Module) -> Any:
        """Under several processes, wraps it so that they share gradients. Its buffers are tables that never change."""
        if self.world_size == 1:
            return module
        buffers = [name for name, _ in module.named_buffers()]
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, buffers)
        return DistributedDataParallel(module, gradient_as_bucket_view=True)

    def gather[Result](self, value: Result) -> list[Result]:
        """Every process's value, by rank."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value, group=self._hosts)
        return values

    def add_up(self, values: list[float]) -> list[float]:
        if self.world_size == 1:
            return values
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total, group=self._hosts)
        return total.tolist()

    def on_main[Result](self, work: Callable[[], Result]) -> Result:
        """Rank 0 does the work, and every rank gets its result or its error."""
        result: Any = None
        if self.rank == 0:
            try:
                result = work()
            except (InputError, OSError) as error:
                result = error
        result = self.gather(result)[0]
        if isinstance(result, Exception):
            raise result
        return result
