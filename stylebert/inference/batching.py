"""Running a model over windows of tokens."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from stylebert.errors import Diverged
from stylebert.modeling.kernels import fuses_attention
from stylebert.modeling.packing import Packed, as_index, pack
from stylebert.readers.documents import in_chunks
from stylebert.tasks.base import Prediction, Record, Task
from stylebert.tasks.windows import Window
from stylebert.training.hardware import autocast

# A CPU is quickest while a batch's activations fit its cache.
BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}


def record_chunks(task: Task, records: Iterable[Record]) -> Iterator[list[Record]]:
    """Parts whose texts and logits are small enough to hold at once, however many labels there are."""
    logits = len(task.settings.labels) // 100
    return in_chunks(records, lambda record: sum(map(len, record.texts)) + logits)


def pack_windows(windows: Sequence[Window], fused: bool = False) -> Packed:
    ids = np.concatenate([window.ids for window in windows], axis=1)
    token_types = np.concatenate([window.token_types for window in windows])
    packed = pack(ids, token_types, np.array([len(window) for window in windows]), fused=fused)
    entities = [window.entities for window in windows if window.entities is not None]
    return packed._replace(entities=as_index(np.concatenate(entities))) if entities else packed


def batches_by_length(windows: Sequence[Window], tokens: int) -> Iterator[list[int]]:
    batch: list[int] = []
    size = 0
    for index in sorted(range(len(windows)), key=lambda index: -len(windows[index])):
        if batch and size + len(windows[index]) > tokens:
            yield batch
            batch, size = [], 0
        batch.append(index)
        size += len(windows[index])
    if batch:
        yield batch


@torch.no_grad()
def run_windows(
    compute: Callable[[Packed], Tensor],
    windows: Sequence[Window],
    per_token: bool,
    device: torch.device,
    dtype: torch.dtype,
    share: slice = slice(None),
) -> dict[int, np.ndarray]:
    """Each window's output, by its index. `share` picks this process's batches."""
    batches = list(batches_by_length(windows, BATCH_TOKENS[device.type]))[share]
    computed = []
    with autocast(device, dtype):  # one context, so that weights are cast once
        for batch in batches:
            packed = pack_windows([windows[index] for index in batch], fuses_attention(device, dtype))
            if device.type != "cpu":
                packed = send_to_device(packed, device, non_blocking=True)
            computed.append(compute(packed).float().to("cpu", non_blocking=True))
    if device.type == "cuda":  # only now, so that each batch was packed while the last one ran
        torch.cuda.synchronize(device)
    outputs: dict[int, np.ndarray] = {}
    for batch, rows in zip(batches, map(Tensor.numpy, computed)):
        ends = np.cumsum([len(windows[index]) for index in batch])
        outputs.update(zip(batch, np.split(rows, ends[:-1]) if per_token else rows))
    return outputs


def predictions_of(
    task: Task, records: Sequence[Record], windows: Sequence[Window], logits: dict[int, np.ndarray]
) -> Iterator[Prediction]:
    for record, group in groupby(range(len(windows)), key=lambda index: windows[index].record):
        own = list(group)
        if not all(np.isfinite(logits[index]).all() for index in own):
            raise Diverged(
                f"{records[record].where}: the model's output is not a number (NaN), so its weights have diverged "
                "and it cannot be used or saved. Train anew with a lower learning rate."
            )
        prediction = task.predict(records[record], [windows[i] for i in own], [logits[i] for i in own])
        yield prediction | {"truncated": True} if windows[own[0]].truncated else prediction
