"""Real numbers on the CPU, under CUDA's rules: a tensor is "on the GPU" if its storage is tagged.

It raises where CUDA would, lists the calls that would make the host wait, and replays graphs as CUDA does, with the
tensors and the Python values that they were captured with.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from popout.structures.tensors import leaves

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
# Calls that bring values to the host, or whose result's shape or success depends on them.
WAITING = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose", "nonzero", "unique"}
WAITING |= {"masked_select", "linalg_solve", "linalg_inv", "linalg_cholesky", "linalg_eigh"}
FROM_HOST = {"tensor", "as_tensor", "new_tensor"}
ANY_DEVICES = {"view_as", "expand_as", "_has_compatible_shallow_copy_type", "__set__", "copy_", "new_tensor"}


class PlacementError(Exception):
    """Something that fails on a real GPU, or that gives a wrong answer there."""


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(nested):
    return [leaf for leaf in leaves(nested) if isinstance(leaf, torch.Tensor)]


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class _Graph:
    def __init__(self):
        self.steps = []

    def replay(self):
        with torch._C.DisableTorchFunction():
            for function, args, kwargs, outputs in self.steps:
                for old, new in zip(_tensors(outputs), _tensors(function(*args, **kwargs)), strict=True):
                    if old.untyped_storage() is not new.untyped_storage():
                        old.untyped_storage().copy_(new.untyped_storage())


class PretendCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits, self.graphs, self._capturing, self._arriving = [], [], None, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__" and on_gpu(args[0]):
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            return answers.get(function.__self__.__name__) if function.__self__.__name__ in answers else function(*args)
        if name in ("__get__", "_parse_to", "device", "untyped_storage"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, args, kwargs)
        given = _tensors([args, list(kwargs.values())])
        gpu = self._check(name, args, given)
        if kwargs.get("device") is not None:
            gpu, kwargs["device"] = _is_cuda(kwargs["device"]), CPU
        if gpu and name in FROM_HOST:
            self._wait(name)
        pinned = kwargs.pop("pin_memory", False)
        outputs = self._run(function, args, kwargs)
        for tensor in _tensors(outputs):
            if not any(tensor is one for one in given):
                tensor.untyped_storage().on_gpu = gpu
                vars(tensor.untyped_storage()).setdefault("pinned", pinned)
        return outputs

    def _check(self, name, args, given):
        """Apply CUDA's rules to a call, and return whether its result is on the GPU."""
        gpu = any(map(on_gpu, given))
        if any(tensor.untyped_storage() is storage for tensor in given for storage in self._arriving):
            raise PlacementError(f"{name} reads a copy that has not arrived yet")
        if gpu and name in ("numpy", "__array__"):
            raise PlacementError("numpy() of a CUDA tensor")
        if gpu and name in WAITING:
            self._wait(name)
        if name in ("__getitem__", "__setitem__"):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            indices = [part for part in parts if isinstance(part, list) or getattr(part, "ndim", 0)]
            resident = [isinstance(index, torch.Tensor) and on_gpu(index) for index in indices]
            if not on_gpu(args[0]) and any(resident):
                raise PlacementError("a CUDA index into a CPU tensor")
            if on_gpu(args[0]) and (not all(resident) or any(index.dtype == torch.bool for index in indices)):
                self._wait("indexing")
            return on_gpu(args[0])
        if name in ANY_DEVICES:
            if name == "copy_" and on_gpu(args[0]) != on_gpu(args[1]):
                self._wait(name)
            return on_gpu(args[0])
        if gpu and any(not on_gpu(tensor) and (tensor.ndim or name in ("stack", "cat")) for tensor in given):
            raise PlacementError(f"{name} mixes devices")
        return gpu

    def _moved(self, name, args, kwargs):
        source, options = args[0], (*args[1:], kwargs.pop("device", None))
        gpu = name == "cuda" or (name == "to" and on_gpu(source))
        for option in options:
            if isinstance(option, str | torch.device | torch.Tensor):
                gpu = on_gpu(option) if isinstance(option, torch.Tensor) else _is_cuda(option)
        options = [CPU if _is_cuda(option) else option for option in args[1:]]
        moved = self._run(torch.Tensor.to, (source, *options), kwargs) if name == "to" else source
        if gpu != on_gpu(source):
            moved, reachable = moved.clone(), not gpu or getattr(source.untyped_storage(), "pinned", False)
            if self._capturing or not (kwargs.get("non_blocking") and reachable):
                self._wait(name)
            elif not gpu:
                self._arriving.append(moved.untyped_storage())
        moved.untyped_storage().on_gpu = gpu
        return moved

    def _run(self, function, args, kwargs):
        outputs = function(*args, **kwargs)
        if self._capturing:
            self._capturing.steps.append((function, args, kwargs, outputs))
        return outputs

    def _wait(self, name):
        if self._capturing:
            raise PlacementError(f"{name} waits for the GPU while a graph is captured")
        self.waits.append(name)

    def _record_event(self):
        arriving = list(self._arriving)

        def synchronize():
            self._wait("synchronize")
            self._arriving = [storage for storage in self._arriving if not any(storage is one for one in arriving)]

        return SimpleNamespace(synchronize=synchronize)

    @contextmanager
    def _capture(self, graph, pool, stream, capture_error_mode):
        self.graphs.append(SimpleNamespace(pool=pool, stream=stream))
        self._capturing = graph
        try:
            yield
        finally:
            self._capturing = None


@contextmanager
def pretend_cuda():
    """Give this thread an H100 for the length of the block."""
    mode = PretendCuda()

    def stream(device=None):
        return SimpleNamespace(wait_stream=lambda other: None, record_event=mode._record_event, identity=object())

    fakes = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_capability": lambda gpu: (9, 0),
        "get_arch_list": lambda: ["sm_75", "sm_90"],
        "Stream": stream,
        "current_stream": stream,
        "CUDAGraph": _Graph,
        "graph": mode._capture,
        "graph_pool_handle": object,
        "stream": nullcontext,
        "device": nullcontext,
    }
    with patch.multiple(torch.cuda, **fakes), mode:
        yield mode
