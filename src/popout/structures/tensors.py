"""Moving tensors between the host and a GPU without making either wait, and handling nested values of tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor


@cache
def constant(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return a small tensor that is made once for each device, since making it there waits for the device.

    It is shared, and CUDA graphs point at it, so never change it.
    """
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


def upload(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Stack arrays of one shape and type on `device`. The host goes on while a GPU copies them."""
    if device.type == "cpu":
        return torch.from_numpy(np.stack(arrays))
    dtype = getattr(torch, arrays[0].dtype.name)
    pinned = torch.empty(len(arrays), *arrays[0].shape, dtype=dtype, device="cpu", pin_memory=True)
    np.stack(arrays, out=pinned.numpy())
    return pinned.to(device, non_blocking=True)


class Download:
    """Tensors on their way to the host. The host waits for them once, and only when it calls `wait`."""

    def __init__(self, tensors: Any, device: torch.device) -> None:
        self._copies = map_tensors(lambda tensor: tensor.to("cpu", non_blocking=True), tensors)
        self._done = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def wait(self) -> Any:
        """Return the same nested value, with a NumPy array in place of each tensor."""
        if self._done:
            self._done.synchronize()
        return map_tensors(lambda tensor: tensor.numpy().copy(), self._copies)  # Pinned memory is scarce.


def map_tensors(function: Callable[..., Any], nested: Any, *others: Any) -> Any:
    """Apply `function` to each tensor of a `nested` value, along with its counterparts in `others` of that form."""
    if isinstance(nested, Tensor):
        return function(nested, *others)
    if (parts := _parts(nested)) is None:
        return nested
    mapped = [map_tensors(function, *same) for same in zip(parts, *map(_parts, others), strict=True)]
    return type(nested)(mapped) if type(nested) in (tuple, list) else type(nested)(*mapped)


def leaves(nested: Any) -> Iterator[Any]:
    """Yield the tensors and the plain values of a nested value."""
    if (parts := _parts(nested)) is None:
        yield nested
    for part in parts or ():
        yield from leaves(part)


def stacked[Nested](parts: Sequence[Nested]) -> Nested:
    """Stack the tensors of nested values of one form along a new first dimension."""
    return map_tensors(lambda *each: torch.stack(each) if len(each) > 1 else each[0][None], *parts)


def _parts(nested: Any) -> Any:
    if isinstance(nested, tuple | list):
        return nested
    return [getattr(nested, name) for name in nested.__dataclass_fields__] if is_dataclass(nested) else None
