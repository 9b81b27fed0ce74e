"""Choosing the device and the precision."""

import os

import torch

from stylebert.errors import InputError
from stylebert.settings.shared import DeviceSettings

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Dense 16-bit TFLOP/s, from NVIDIA's data sheets. The first match counts.
PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200": 989,
    "H800": 989,
    "A100": 312,
    "A800": 312,
    "V100": 125,
}


def choose_device(settings: DeviceSettings) -> torch.device:
    return torch.device("cuda" if settings.device == "auto" and torch.cuda.is_available() else "cpu")


def choose_dtype(settings: DeviceSettings, device: torch.device) -> torch.dtype:
    """bf16 only where the hardware has it: emulated, it is many times slower than fp32."""
    precision: str = settings.precision
    if precision == "auto" and os.environ.get("ACCELERATE_MIXED_PRECISION") in DTYPES:
        precision = os.environ["ACCELERATE_MIXED_PRECISION"]
    if precision == "fp16" and device.type == "cpu":
        raise InputError("fp16 needs a GPU. Use --precision auto, bf16 or fp32.")
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)


def peak_tflops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((peak for known, peak in PEAK_TFLOPS.items() if known in name), None)
