"""An imitated GPU. Its tensors lie in main memory and hold real numbers, but name its device and must keep its rules.

Where a tensor lies is a mark on its storage, so views share it. A function mode sees each call from Python, moves the
marks and checks that devices aren't mixed. Under it, a dispatch mode sees the operators of the forward and backward
passes, and checks that the device has them. Autocast is the CPU's, and other processes see no GPU.
"""

import re
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import pytest
import torch
import torch._dynamo  # which looks into functions that are replaced here, when it is first imported
import torchgen
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, enable_reentrant_dispatch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

CPU = torch.device("cpu")
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_UNCHECKED = {"device", "_parse_to", "_has_compatible_shallow_copy_type", "untyped_storage", "__set__"}
_MAY_MIX = {"copy_", "backward", "grad", "expand_as", "view_as"}
_WITHOUT_SCALARS = {"cat", "stack"}  # elsewhere, a CPU tensor without axes counts as a number
_FULL = {
    "cuda": partial(torch.OutOfMemoryError, "CUDA out of memory."),
    "mps": partial(RuntimeError, "MPS backend out of memory."),
}


@contextmanager
def imitated(kind, memory=float("inf"), capability=8):
    """Give this process a GPU of the kind "cuda" or "mps", with `memory` bytes. Any broken rule fails at the end.

    Raising at once would not do, since `compare` and `predict` go on after an error.
    """
    gpu = Gpu(kind, memory)
    autocast, start, submit = torch.autocast.__init__, threading.Thread.start, ThreadPoolExecutor.submit

    def start_with_gpu(thread):
        thread.run = partial(gpu.call, thread.run)
        start(thread)

    def grouped_by_device(*args, real=torch._C._group_tensors_by_device_and_dtype):  # as optimisers ask, in C++
        return {(group[0][0][0].device, dtype): group for (_, dtype), group in real(*args).items()}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", grouped_by_device)
        patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        patch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
        patch.setattr(torch.cuda, "device_count", lambda: int(kind == "cuda"))
        patch.setattr(torch.cuda, "get_device_capability", lambda device=None: (capability, 0))
        patch.setattr(torch.cuda, "_lazy_init", lambda: None)
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        patch.setattr(torch.autocast, "__init__", lambda self, _, *rest, **named: autocast(self, "cpu", *rest, **named))
        # A mode holds for one thread. New threads get it, and so do the jobs of a pool whose threads were there before.
        patch.setattr(threading.Thread, "start", start_with_gpu)
        patch.setattr(ThreadPoolExecutor, "submit", lambda pool, *job, **named: submit(pool, gpu.call, *job, **named))
        try:
            with gpu:
                yield gpu
        finally:
            gpu.present = False
    assert not gpu.faults, "\n".join(sorted(gpu.faults))


class Gpu(TorchFunctionMode):
    def __init__(self, kind, memory):
        super().__init__()
        self.kind = kind
        self.device = torch.device(kind, 0)
        self.present = True
        self.memory = memory
        self.peak = 0  # bytes
        self.refusals = 0  # for lack of memory
        self.faults = set()
        self.operators = set()  # the names of those that ran on it
        self.fetched = []  # the shape of each tensor that was read back
        self._held = {}  # bytes, by the id of their storage
        self._used = 0
        self._lock = threading.RLock()

    def call(self, function, /, *args, **kwargs):
        if self in _get_current_function_mode_stack():
            return function(*args, **kwargs)
        with self:
            return function(*args, **kwargs)

    def holds(self, tensor):
        return id(tensor.untyped_storage()) in self._held

    def take(self, tensor):
        """Mark a tensor as lying here, and count its bytes until its storage is freed."""
        storage = tensor.untyped_storage()
        if self.kind == "mps" and tensor.dtype == torch.float64:
            self.fault("MPS has no float64")
        with self._lock:
            if id(storage) not in self._held:
                if self._used + storage.nbytes() > self.memory:
                    self.refusals += 1
                    raise _FULL[self.kind]()
                self._held[id(storage)] = storage.nbytes()
                self._used += storage.nbytes()
                self.peak = max(self.peak, self._used)
                weakref.finalize(storage, self._free, id(storage))
        return tensor

    def _free(self, key):
        with self._lock:
            self._used -= self._held.pop(key)

    def fault(self, text):
        frames = [frame for frame in traceback.extract_stack() if "trustseg" in Path(frame.filename).parts[-4:]]
        self.faults.add(f"{text}, at {frames[-1].filename}:{frames[-1].lineno}" if frames else text)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in _UNCHECKED or not self.present:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name == "pin_memory":
            if self.kind != "cuda" or self.holds(args[0]):
                self.fault("memory is pinned that can't be")
            return args[0].clone()
        if name in ("to", "cpu", "cuda", "type_as") or (name == "as_tensor" and isinstance(args[0], Tensor)):
            return self._converted(function, args, kwargs)

        tensors = _tensors([args, *kwargs.values()])
        on_host = [tensor for tensor in tensors if not self.holds(tensor)]
        runs_here = len(on_host) < len(tensors)
        if runs_here:
            self._check_call(name, args, kwargs, on_host)
        if kwargs.get("device") is not None:
            runs_here = self._is_named(kwargs["device"])
            kwargs["device"] = CPU if runs_here else kwargs["device"]
        is_backward = name in ("backward", "grad")
        if not (runs_here or is_backward):
            return function(*args, **kwargs)
        if kwargs.get("generator") is not None:
            self.fault(f"{name} draws on the GPU with a generator of the CPU")

        _push_mode(_Operators(self, is_backward))
        try:
            result = function(*args, **kwargs)
        finally:
            _pop_mode()
        if not is_backward:
            self.take_new(result, on_host)
        return result

    def take_new(self, result, on_host):
        """Take an operation's results, except those that are views of its CPU arguments."""
        for tensor in _tensors([result]):
            if not any(tensor.untyped_storage() is other.untyped_storage() for other in on_host):
                self.take(tensor)

    def _is_named(self, device):
        return torch.device(device).type == self.kind

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        value = getter(tensor)
        if name == "grad" and value is not None and self.holds(tensor):
            return self.take(value)
        if name in ("device", "is_cpu", "is_cuda", "is_mps") and self.holds(tensor):
            return self.device if name == "device" else name == f"is_{self.kind}"
        return value

    def _converted(self, function, args, kwargs):
        tensor, *others = args
        was_here = wanted_here = self.holds(tensor)
        if function.__name__ in ("cpu", "cuda"):
            wanted_here, result = self._is_named(function.__name__), tensor
        else:
            for target in (*others, kwargs.pop("device", None)):
                if isinstance(target, Tensor):
                    wanted_here = self.holds(target)
                elif isinstance(target, str | torch.device):
                    wanted_here = self._is_named(target)
            others = [CPU if isinstance(other, str | torch.device) else other for other in others]
            result = function(tensor, *others, **kwargs)
        if wanted_here != was_here:
            return _Moved.apply(result, self, wanted_here)
        return self.take(result) if was_here else result

    def _check_call(self, name, args, kwargs, on_host):
        """Check a call that has at least one argument on the GPU."""
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            self.fault("NumPy is given a tensor of the GPU")
        elif name == "tolist" or (name == "copy_" and not self.holds(args[0])):
            self.fetched.append(tuple(args[0].shape))
        elif name in ("__getitem__", "__setitem__"):
            indices = _tensors([args[1]])  # may lie on the CPU, and a plain slice is filled from anywhere
            if not self.holds(args[0]) and any(map(self.holds, indices)):
                self.fault("a tensor of the CPU is indexed by one of the GPU")
            elif indices and any(
                value.ndim and self.holds(value) != self.holds(args[0]) for value in _tensors(args[2:])
            ):
                self.fault("an indexed assignment mixes devices")
        elif on_host and name not in _MAY_MIX:
            changes_host = name.endswith("_") and not name.endswith("__") and on_host[0] is args[0]
            if changes_host or name in _WITHOUT_SCALARS or any(tensor.ndim for tensor in on_host):
                self.fault(f"{name} mixes devices")


class _Moved(torch.autograd.Function):
    """A copy to the GPU or from it, whose gradient goes the other way."""

    @staticmethod
    def forward(ctx, tensor, gpu, to_gpu):
        ctx.gpu, ctx.to_gpu = gpu, to_gpu
        if not to_gpu:
            gpu.fetched.append(tuple(tensor.shape))
        return gpu.take(tensor.clone()) if to_gpu else tensor.clone()

    @staticmethod
    def backward(ctx, gradient):
        with torch._C._DisableTorchDispatch():
            copy = gradient.clone()
        return copy if ctx.to_gpu else ctx.gpu.take(copy), None, None


class _Operators(TorchDispatchMode):
    """Checks the operators of one call. A backward pass may cross devices, so there each goes by its arguments."""

    def __init__(self, gpu, is_backward):
        super().__init__()
        self.gpu, self.is_backward = gpu, is_backward

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        gpu, kwargs = self.gpu, kwargs or {}
        if _is_composite(operator):  # in inference mode, these arrive whole
            _push_mode(self)
            try:
                with enable_reentrant_dispatch():  # so that autocast sees the parts, as it does without this mode
                    return operator._op_dk(_COMPOSITE, *args, **kwargs)
            finally:
                _pop_mode()
        result = operator(*args, **kwargs)
        if self.is_backward:
            tensors = _tensors(args)
            on_host = [tensor for tensor in tensors if not gpu.holds(tensor)]
            if len(on_host) == len(tensors):
                return result
            gpu.take_new(result, on_host)

        full_name = operator.name().removeprefix("aten::")
        name = full_name.partition(".")[0]
        gpu.operators.add(name)
        if name in ("_local_scalar_dense", "nonzero"):
            gpu.fetched.append(tuple(args[0].shape))
        if full_name in lacking(gpu.kind):
            gpu.fault(f"{gpu.kind.upper()} lacks {name}")
        if gpu.kind == "mps":
            if name == "_adaptive_avg_pool2d" and any(map(_is_uneven, args[0].shape[-2:], args[1])):
                gpu.fault("MPS pools only by whole factors")  # pytorch issue 96056
            if name == "native_batch_norm_backward" and not args[1].is_contiguous():
                gpu.fault("MPS gets the gradient of batch norm wrong unless its input is contiguous")  # issue 175189
        return result


@cache
def lacking(kind):
    """The operators that the installed torch has for the CPU and not for this device, by its own table of them."""
    table = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    entries = {entry.partition("(")[0]: entry for entry in table.split("\n- func: ")[1:]}
    found = set()
    for name, entry in entries.items():
        if delegate := re.search(r"structured_delegate: (\S+)", entry):
            entry += "\n" + entries[delegate[1]]
        keys = set(re.findall(r"\w+", " ".join(re.findall(r"^    ([\w, ]+):", entry, re.MULTILINE))))
        everywhere = "Generic" in keys or any(key.startswith("Composite") for key in keys)
        if "CPU" in keys and kind.upper() not in keys and not everywhere and "for_cpu" not in name:
            found.add(name)  # one that is "for_cpu" is chosen only because the tensors really lie there
    return found


@cache
def _is_composite(operator):
    name = operator.name()
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    return name.startswith("aten::") and has_kernel(_COMPOSITE) and not has_kernel("CPU")


def _is_uneven(before, after):
    return max(before, after) % min(before, after)


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found
