"""The encoder's passes as CUDA graphs.

On a small batch a GPU waits for Python, which takes longer to launch each kernel than the kernel takes to run. A graph
records the launches of one pass, for one shape, and replays them in one call. So batches are filled up to a few shapes.
"""

import gc
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.multiprocessing.reductions import StorageWeakRef

from stylebert.arrays import power_of_two, round_up
from stylebert.console import log
from stylebert.modeling.kernels import compute_dtype
from stylebert.modeling.packing import Layout

MOST_TOKENS = 8192  # a larger batch keeps the GPU busy as it is
MOST_SHAPES = 64
FLASH_BLOCK = 128  # the attention kernel works on this many tokens of a sequence at once


def filled_up(hidden: Tensor, positions: Tensor, layout: Layout) -> tuple[list[Tensor], int]:
    """The hidden states, positions and boundaries in the next standard shape, and the bound on a sequence's length.

    The spare tokens form sequences of their own, as the kernel leaves garbage in any that belong to none.
    """
    assert layout.boundaries is not None
    tokens, count = len(hidden), len(layout.boundaries)
    step = max(FLASH_BLOCK, power_of_two(tokens) // 8)
    size, longest = round_up(tokens, step), max(FLASH_BLOCK, power_of_two(layout.longest))
    spare_count = max(16, power_of_two(count + step // FLASH_BLOCK)) - count
    spare = torch.arange(tokens + longest, tokens + longest * spare_count + 1, longest, device=hidden.device)
    boundaries = torch.cat([layout.boundaries, spare.clamp_(max=size).int()])
    return [F.pad(hidden, (0, 0, 0, size - tokens)), F.pad(positions, (0, size - tokens)), boundaries], longest


class Replay:
    """Calls `layers(hidden, positions, layout)` through graphs, which share their memory."""

    def __init__(self, layers: nn.Module) -> None:
        self._layers = weakref.ref(layers)  # which own this
        self.trained = {name: weight for name, weight in layers.named_parameters() if weight.requires_grad}
        self.passes: dict[tuple, _Pass] = {}
        self.most_shapes = MOST_SHAPES
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self.gradients: Tensor | None = None  # of all the trained weights, end to end
        self.awaited: StorageWeakRef | None = None  # alive while a backward pass may still read that memory
        self.lock = threading.Lock()

    @property
    def layers(self) -> Any:
        return self._layers()

    @contextmanager
    def recording(self, graph: torch.cuda.CUDAGraph) -> Iterator[None]:
        collects = gc.isenabled()
        gc.disable()  # freeing another model's graphs meanwhile would spoil this one
        try:
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                yield
        finally:
            if collects:
                gc.enable()

    def __call__(self, hidden: Tensor, positions: Tensor, layout: Layout) -> Tensor | None:
        """None if this pass has to run in the plain way."""
        if layout.boundaries is None or len(hidden) > MOST_TOKENS or (self.awaited and not self.awaited.expired()):
            return None
        learns = torch.is_grad_enabled()
        if learns and not (self.trained and hidden.requires_grad):
            return None
        inputs, longest = filled_up(hidden, positions, layout)
        mode = learns, torch.is_inference_mode_enabled(), self.layers.training, compute_dtype(hidden)
        key = len(inputs[0]), len(inputs[2]), longest, *mode
        with self.lock:
            if key not in self.passes:
                if len(self.passes) >= self.most_shapes:
                    return None
                try:
                    self.passes[key] = _Pass(self, inputs, longest, learns)
                except RuntimeError as error:  # such as a hook that reads a value back, which no graph can hold
                    log.warning(f"The encoder goes on without CUDA graphs, and so more slowly: {error}")
                    self.most_shapes = 0
                    return None
            if learns:
                return _Replayed.apply(self, self.passes[key], *inputs, *self.trained.values())[: len(hidden)]
            return self.passes[key].forward(inputs)[: len(hidden)]


class _Pass:
    """The graphs of one shape, and the tensors that they read and write."""

    def __init__(self, replay: Replay, inputs: list[Tensor], longest: int, learns: bool) -> None:
        self.inputs = hidden, positions, boundaries = [tensor.detach().clone() for tensor in inputs]
        layout, dtype = Layout([], boundaries=boundaries, longest=longest), compute_dtype(hidden)
        # New leaves on the same memory: autograd ties a weight that it has seen to the stream that it saw it on.
        weights = {name: weight.detach().requires_grad_() for name, weight in replay.trained.items() if learns}
        self.output_gradient = torch.zeros_like(hidden)
        if learns and replay.gradients is None:
            replay.gradients = hidden.new_empty(sum(weight.numel() for weight in weights.values()))

        def forward() -> Tensor:
            with torch.autocast(hidden.device.type, dtype, cache_enabled=False):  # no cast from outside the graph
                return functional_call(replay.layers, weights, (hidden.requires_grad_(learns), positions, layout))

        def backward(output: Tensor) -> Tensor:
            assert replay.gradients is not None
            with torch.autocast(hidden.device.type, enabled=False):
                # The activations are kept, so that this can be replayed twice after one forward pass.
                first, *rest = torch.autograd.grad(
                    output, [hidden, *weights.values()], self.output_gradient, retain_graph=True
                )
            torch._foreach_copy_(_shaped_as(replay.gradients, rest), rest)
            return first

        replay.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(replay.stream):  # libraries set themselves up on first use, which a graph cannot hold
            backward(forward()) if learns else forward()
        torch.cuda.current_stream().wait_stream(replay.stream)

        self.forward_graph, self.backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with replay.recording(self.forward_graph):
            output = forward()
        self.output = output.detach()
        if learns:
            with replay.recording(self.backward_graph):
                self.input_gradient = backward(output)

    @torch.no_grad()
    def forward(self, inputs: list[Tensor]) -> Tensor:
        for static, given in zip(self.inputs, inputs):
            static.copy_(given)
        self.forward_graph.replay()
        return self.output.clone()


def _shaped_as(flat: Tensor, tensors: Any) -> list[Tensor]:
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors)]


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, replay: Replay, graphs: _Pass, *tensors: Tensor) -> Tensor:
        context.replay, context.graphs = replay, graphs
        # Autograd frees what is saved just when no further backward pass can come.
        context.save_for_backward(token := torch.empty(1))
        replay.awaited = StorageWeakRef(token.untyped_storage())
        return graphs.forward(list(tensors[:3]))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (_,), replay, graphs = context.saved_tensors, context.replay, context.graphs
        graphs.output_gradient.copy_(gradient)
        graphs.backward_graph.replay()
        of_weights = _shaped_as(replay.gradients.clone(), replay.trained.values())
        return None, None, graphs.input_gradient.clone(), None, None, *of_weights
