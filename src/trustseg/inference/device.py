"""Choosing where to compute, and how precisely."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from torch import Tensor, nn

from trustseg.data.planner import Hardware
from trustseg.errors import InputError


def choose_device(name: str | None = None) -> torch.device:
    """CUDA, else MPS, else the CPU, unless one is named."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [kind for kind, found in present.items() if found]
    if name is None:
        return torch.device(available[0])
    kind, _, index = name.partition(":")
    if kind not in available or (index and not (index.isdigit() and int(index) < torch.cuda.device_count())):
        raise InputError(f"The device '{name}' is not available.", f"Choose one of: {', '.join(available)}.")
    return torch.device(name)


def describe(device: torch.device) -> Hardware:
    """bf16 only where the processor has instructions for it: emulated, it is slower than fp32."""
    if device.type == "cuda":
        return Hardware(True, "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16")
    if device.type == "cpu":
        checks = (getattr(torch.cpu, name, bool) for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"))
        return Hardware(False, "bf16" if any(check() for check in checks) else "fp32")
    return Hardware(False, "fp32")  # a laptop's GPU gets a laptop's plan


def able_to_run(device: torch.device, ndim: int) -> torch.device:
    """MPS lacks several 3D operators, so there volumes go to the CPU."""
    return torch.device("cpu") if device.type == "mps" and ndim == 3 else device


@contextmanager
def memory_explained(what: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error)):
            raise InputError(f"There is not enough memory for {what}.", fix) from error
        raise


def autocast(device: torch.device, precision: str) -> torch.autocast:
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "fp32")


def _layout(ndim: int, device: torch.device) -> torch.memory_format:
    if device.type == "mps":
        return torch.contiguous_format
    return torch.channels_last if ndim == 2 else torch.channels_last_3d


def place_network(network: nn.Module, ndim: int, device: torch.device) -> nn.Module:
    return network.to(device, memory_format=_layout(ndim, device))  # type: ignore[call-overload]


def place_images(images: Tensor, device: torch.device) -> Tensor:
    return images.to(device, memory_format=_layout(images.ndim - 2, device))


def available_memory() -> int:
    return int(psutil.virtual_memory().available)


def reuse_freed_memory() -> None:
    """Stop glibc from handing every freed tensor back to the system, only to fault its pages in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
