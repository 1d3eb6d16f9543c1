"""Choosing where to compute, and how precisely."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from trustseg.errors import InputError
from trustseg.runtime.hardware import Hardware
from trustseg.runtime.launch import current_launch
from trustseg.runtime.memory import gpu_is_full

log = logging.getLogger(__name__)

Network = TypeVar("Network", bound=nn.Module)


def choose_device(name: str | None = None) -> torch.device:
    """Return the named device, or else CUDA, MPS or the CPU. Under torchrun, a machine's processes take a GPU each."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [kind for kind, found in present.items() if found]
    launch = current_launch()
    wanted = available[0] if name is None else name
    kind, _, index = wanted.partition(":")
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if kind not in available or (wanted != kind and index not in map(str, range(count))):
        raise InputError(f"The device '{wanted}' is not available.", f"Choose one of: {', '.join(available)}.")
    device = torch.device(wanted)
    if wanted == "cuda" and launch.size > 1:
        device = torch.device(kind, launch.local_rank % count)
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:  # torch also lists a GPU that is taken, or that its build has no kernels for
        cause = f"The device '{wanted}' can't be used: {str(error).splitlines()[0].rstrip('.')}."
        if name is not None or launch.size > 1:
            raise InputError(cause, "Free the GPU, install a build of torch for it, or use --device cpu.") from error
        log.warning("%s Going on with the CPU.", cause)
        return torch.device("cpu")
    return device


def describe(device: torch.device) -> Hardware:
    """Describe a device for the planner. bf16 is chosen only where it is native, as emulated it is slower than fp32."""
    if device.type == "cuda":
        return Hardware(True, "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16")
    if device.type == "cpu":
        checks = (getattr(torch.cpu, name, bool) for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"))
        return Hardware(False, "bf16" if any(check() for check in checks) else "fp32", torch.get_num_threads())
    return Hardware(False, "fp32", torch.get_num_threads())  # a laptop's GPU gets a laptop's plan


def able_to_run(device: torch.device, ndim: int) -> torch.device:
    """Return the device, or the CPU for volumes on MPS, which lacks several 3D operators."""
    return torch.device("cpu") if device.type == "mps" and ndim == 3 else device


def is_out_of_memory(error: RuntimeError) -> bool:
    """Whether a GPU had no room. Only CUDA's allocator has a class for that: the others raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or gpu_is_full(error)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Its cache is off: only the outermost autocast clears that, so inside another the weights would never change."""
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "fp32", cache_enabled=False)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Compute in fp32, though cuDNN rounds to TF32 by default and the caller may have allowed the like.

    Newer torch has two sets of switches, and refuses to read the older set once the two disagree.
    """
    cudnn, backends = torch.backends.cudnn, torch.backends
    owners = {cudnn: ("conv", "rnn"), backends.cuda: ("matmul",), backends.mkldnn: ("conv", "matmul")}
    parts = [getattr(owner, name, None) for owner, names in owners.items() for name in names]
    newer = [(part, part.fp32_precision) for part in parts if part is not None and hasattr(part, "fp32_precision")]
    with ExitStack() as undo, torch.autocast(device.type, enabled=False):
        for part, precision in newer:
            undo.callback(setattr, part, "fp32_precision", precision)
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for part, _ in newer:
            part.fp32_precision = "ieee"
        yield


def _layout(ndim: int, device: torch.device) -> torch.memory_format:
    if device.type == "mps":
        return torch.contiguous_format
    return torch.channels_last if ndim == 2 else torch.channels_last_3d


def _contiguous_input(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """On MPS, batch norm's gradient is wrong or fails if the channels lie last, as ConvNeXt and LDU leave them."""
    return inputs[0].contiguous()


def place_network(network: Network, ndim: int, device: torch.device) -> Network:
    if device.type == "mps":
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.register_forward_pre_hook(_contiguous_input)
    return network.to(device, memory_format=_layout(ndim, device))  # type: ignore[call-overload]


def sent(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to a device. For CUDA it goes through pinned memory, so that the copy doesn't wait for the GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def place_images(images: Tensor, device: torch.device) -> Tensor:
    return images.to(device, memory_format=_layout(images.ndim - 2, device))
