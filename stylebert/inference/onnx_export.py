"""Writing a model's ONNX graph, and checking it against the model."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stylebert.errors import InputError
from stylebert.files import resource
from stylebert.inference.batching import pack_windows
from stylebert.inference.onnx_model import INPUT_NAMES, ONNX_FILE, OnnxModel, import_extra, padded_inputs
from stylebert.modeling.packing import Packed
from stylebert.modeling.task_heads import StyleBertForRelationExtraction, TaskModel
from stylebert.tasks.base import Task
from stylebert.tasks.windows import sequence

# The largest error that passes, as a share of the logits' norm.
TOLERANCE = {False: 1e-3, True: 0.3}


class _Graph(nn.Module):
    def __init__(self, model: Any, task: Task) -> None:
        super().__init__()
        self.model, self.per_token = model, task.per_token

    def forward(self, *inputs: Tensor) -> Tensor:
        batch = self.model.padded_batch(**dict(zip(INPUT_NAMES, inputs)))
        logits = _logits(self.model, batch.packed)
        return batch.repad(logits) if self.per_token else logits


def _logits(model: Any, packed: Packed) -> Tensor:
    return model.logits(packed) if isinstance(model, TaskModel) else model.predict_tokens(packed, None)[0]


def _sample(task: Task, documents: slice, room: int) -> Packed:
    """Pairs of the shipped passages' beginnings, of different lengths, with two entities each."""
    encoded = task.encoder.encode(resource("corpus.txt").read_text(encoding="utf-8").split("\n\n")[documents])
    parts = [encoded.ids[:, text][:, : max(room - 3 * index, 3)] for index, text in enumerate(encoded.texts())]
    packed = pack_windows([sequence(task.encoder, 0, part[:, :2], part[:, 2:]) for part in parts])
    return packed._replace(entities=packed.positions * (packed.positions < 3))


def write_onnx(model: Any, task: Task, folder: Path, int8: bool) -> float:
    """Returns the graph's error on sample text."""
    for name in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(name)
    room = min(40, model.config.max_position_embeddings - 3)
    check = _sample(task, slice(3, 9), room)
    with torch.no_grad():
        expected = _logits(model, check)
    _write_graph(model, task, _sample(task, slice(0, 3), room // 2), folder / ONNX_FILE, int8)
    error = float((OnnxModel(folder).logits(check) - expected).norm() / expected.norm())
    if not error <= TOLERANCE[int8]:
        remedy = "Export without --int8." if int8 else "Try the tested versions in constraints.txt."
        raise InputError(f"The exported logits differ from the model's by {error:.1%}, so nothing was kept. {remedy}")
    return error


def _write_graph(model: Any, task: Task, sample: Packed, path: Path, int8: bool) -> None:
    for channel in model.bert.embeddings.feature_channels():
        channel.fix()
    names = INPUT_NAMES if isinstance(model, StyleBertForRelationExtraction) else INPUT_NAMES[:-1]
    inputs = tuple(torch.from_numpy(padded_inputs(sample)[name]) for name in names)
    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    with warnings.catch_warnings(action="ignore"):
        disabled = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            torch.onnx.export(
                _Graph(model, task).eval(),
                inputs,
                path,
                input_names=names,
                output_names=["logits"],
                dynamic_shapes=((axes,) * len(names),),
                external_data=False,
                verbose=False,
            )
            if int8:
                _quantize(path)
        finally:
            logging.disable(disabled)


def _quantize(path: Path) -> None:
    graph = import_extra("onnx").load(path)
    del graph.graph.value_info[:]  # the quantiser transposes weights, and trips over their recorded shapes
    # With all 8 bits, sums overflow on x86 processors without VNNI, and the file may be run on any machine.
    import_extra("onnxruntime.quantization").quantize_dynamic(
        graph, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
    )
