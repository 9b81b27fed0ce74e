"""Running an exported model."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylebert.errors import InputError
from stylebert.modeling.packing import Packed

ONNX_FILE = "model.onnx"
INPUT_NAMES = ("input_ids", "pinyin_ids", "glyph_ids", "token_type_ids", "attention_mask", "entity_ids")


def import_extra(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f'ONNX needs {name}. In the checkout, run: pip install ".[onnx]"') from None


def padded_inputs(packed: Packed) -> dict[str, np.ndarray]:
    rows, places = packed.sequences.numpy(), packed.positions.numpy()
    entities = torch.zeros_like(packed.positions) if packed.entities is None else packed.entities
    flat = torch.stack([*packed.ids, packed.token_types, torch.ones_like(packed.positions), entities])
    padded = np.zeros((len(flat), len(packed.starts), places.max() + 1), dtype=np.int64)
    padded[:, rows, places] = flat.numpy()
    return dict(zip(INPUT_NAMES, padded))


class OnnxModel:
    """Answers what the tasks ask of a model, from the graph's one padded output."""

    def __init__(self, folder: Path) -> None:
        runtime = import_extra("onnxruntime")
        try:
            self.session = runtime.InferenceSession(folder / ONNX_FILE, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise InputError(f"{folder / ONNX_FILE}: cannot be loaded ({error}). Export the model again.") from None
        self.names = [given.name for given in self.session.get_inputs()]

    def logits(self, packed: Packed) -> Tensor:
        inputs = padded_inputs(packed)
        output = torch.from_numpy(self.session.run(None, {name: inputs[name] for name in self.names})[0])
        return output[packed.sequences, packed.positions] if output.ndim == 3 else output

    def predict_tokens(self, packed: Packed, rows: Tensor) -> tuple[Tensor, None]:
        return self.logits(packed)[rows], None
