"""Choosing a device, and telling that it is full."""

import pytest
import torch
from imitated_gpu import imitated

from trustseg import InputError
from trustseg.runtime.device import choose_device, is_out_of_memory
from trustseg.runtime.memory import memory_explained


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_gpu_is_chosen_by_default_and_by_the_name_that_its_tensors_give(kind):
    with imitated(kind) as gpu:
        assert choose_device().type == kind and choose_device(str(gpu.device)) == gpu.device
        for name in (f"{kind}:1", f"{kind}:", f"{kind}:00", "gpu"):
            with pytest.raises(InputError, match="is not available"):
                choose_device(name)


def test_a_gpu_that_cannot_compute_is_passed_over_unless_it_was_asked_for(monkeypatch, caplog):
    def too_old(tensor):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for ...")

    with imitated("cuda") as gpu:
        monkeypatch.setattr(gpu, "take", too_old)
        assert choose_device() == torch.device("cpu") and "no kernel image" in caplog.text
        with pytest.raises(InputError, match=r"(?s)no kernel image.*--device cpu"):
            choose_device("cuda")


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "MPS backend out of memory (MPS allocated: 8.93 GB)",
        "Invalid buffer size: 9.75 GB",
    ],
)
def test_each_way_to_say_that_a_gpu_is_full_is_understood(message):
    assert is_out_of_memory(RuntimeError(message))
    with pytest.raises(InputError, match=r"(?s)on the GPU.*--device cpu"), memory_explained("this", "Crop it."):
        raise RuntimeError(message)


def test_main_memory_and_other_errors_are_not_the_gpus():
    assert not is_out_of_memory(RuntimeError("DefaultCPUAllocator: can't allocate memory"))
    assert not is_out_of_memory(RuntimeError("cuDNN error: CUDNN_STATUS_BAD_PARAM"))
