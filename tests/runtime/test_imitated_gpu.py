"""The imitated GPU catches each kind of fault, and allows what a real one allows."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from imitated_gpu import imitated, lacking
from torch.nn import functional


def normalised(images):
    torch.nn.BatchNorm2d(2).to(images.device)(images).sum().backward()


def gradient_of(images):
    weight = torch.ones(4, device=images.device, requires_grad=True)
    (images * weight).cpu().double().sum().backward()
    return weight.grad


# Each is given a (2, 2, 4, 4) tensor on the device.
FAULTS = {
    "a new tensor": ("cuda", "add mixes devices", lambda images: images + torch.ones(4)),
    "a network left behind": ("cuda", "conv2d mixes devices", lambda images: torch.nn.Conv2d(2, 1, 1)(images)),
    "a stack of numbers": ("cuda", "stack mixes", lambda images: torch.stack([images.sum(), torch.tensor(0.0)])),
    "a total": ("cuda", "add_ mixes", lambda images: torch.tensor(0.0).add_(images.sum())),
    "an index": ("cuda", "is indexed by", lambda images: torch.ones(4)[images[0, 0, 0] > 0]),
    "an assignment": ("cuda", "assignment mixes", lambda images: images.__setitem__(torch.arange(2), images.cpu())),
    "a generator": ("cuda", "generator", lambda images: images.normal_(generator=torch.Generator())),
    "numpy of a view": ("cuda", "NumPy", lambda images: images[0].mT.detach().numpy()),
    "an array of a copy": ("mps", "NumPy", lambda images: np.asarray(copy.deepcopy(images))),
    "numpy of a gradient": ("mps", "NumPy", lambda images: gradient_of(images).numpy()),
    "a cast": ("mps", "no float64", lambda images: images.double().cpu()),
    "an array of doubles": ("mps", "no float64", lambda images: torch.from_numpy(np.ones(2)).to(images.device)),
    "pinned memory": ("mps", "pinned", lambda images: images.cpu().pin_memory()),
    "an operator": ("mps", "MPS lacks linalg_eig", lambda images: torch.linalg.eig(images)),
    "uneven pooling": ("mps", "whole factors", lambda images: functional.interpolate(images, (3, 3), mode="area")),
    "a backward pass": (
        "mps",
        "batch norm",
        lambda images: normalised(images.movedim(1, -1).contiguous().movedim(-1, 1)),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught(name):
    kind, message, fault = FAULTS[name]
    with pytest.raises(AssertionError, match=message), imitated(kind):
        fault(torch.ones(2, 2, 4, 4, device=kind))


def test_an_operator_is_found_inside_another_in_inference_mode():
    with pytest.raises(AssertionError, match="whole factors"), imitated("mps"), torch.inference_mode():
        functional.adaptive_avg_pool2d(torch.ones(1, 1, 4, 4, device="mps"), 3)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_what_a_gpu_allows_is_no_fault(kind):
    assert not {"add.Tensor", "convolution", "avg_pool2d"} & lacking(kind)
    with imitated(kind) as gpu:
        images = torch.ones(2, 2, 4, 4).to(kind)
        images[0] = torch.zeros(2, 4, 4)
        normalised(images)
        assert (images * torch.tensor(2.0))[torch.arange(2)].device == gradient_of(images).device == gpu.device
        assert images.cpu().double().numpy().sum() == 32


@pytest.mark.parametrize("where", ["a new thread", "an older pool"])
def test_a_fault_in_another_thread_is_caught(where):
    def fault():
        return torch.ones(2, device="cuda") + torch.ones(2)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with pytest.raises(AssertionError, match="add mixes devices"), imitated("cuda"):
            if where == "an older pool":
                pool.submit(fault).result()
            else:
                thread = threading.Thread(target=fault)
                thread.start()
                thread.join()


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_memory_runs_out_and_is_free_again_with_the_last_view(kind):
    with imitated(kind, memory=1000):
        view = torch.ones(200, device=kind)[:1]
        with pytest.raises(RuntimeError, match="out of memory"):
            torch.ones(200).to(kind)
        del view
        torch.ones(200).to(kind)
