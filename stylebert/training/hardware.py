"""Choosing the device and the precision."""

import os
import re
import sys

import psutil
import torch
from torch.utils._triton import has_triton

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
    if settings.device != "auto" or not torch.cuda.is_available():
        return torch.device("cpu")
    major, minor = torch.cuda.get_device_capability()
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if 10 * major + minor < min(built_for, default=0):
        raise InputError(
            f"This build of torch has no kernels for the {torch.cuda.get_device_name()}. Install one for an older "
            "CUDA from pytorch.org, or give --device cpu."
        )
    return torch.device("cuda")


def can_compile(device: torch.device) -> bool:
    """On a GPU that takes Triton, and a Volta card or newer."""
    return device.type != "cuda" or has_triton()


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


def peak_memory(device: torch.device) -> int:
    """In bytes: of the GPU's tensors, or of the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
