"""Replaying networks as CUDA graphs: a pass is hundreds of small kernels, which take longer to launch than to run."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from popout.structures.tensors import leaves, map_tensors

BATCH_SIZES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128)  # A batch is padded to one of these, so shapes are few.
MAX_GRAPHS = 64  # They share their working memory, but each keeps its inputs and outputs.
CAPTURE_AFTER = 3  # Batches of one shape that must come before it is worth a capture.
MAX_COUNTED = 4096  # Shapes whose batches are counted.


def full_batch(most: int) -> int:
    """Return the largest batch size up to `most` that needs no padding. It is at least 1."""
    return max(size for size in BATCH_SIZES if size <= max(most, 1))


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class GraphReplay[Outputs]:
    """Wraps a function of tensors, and replays a captured graph for each shape of its inputs that keeps coming.

    Its first argument and its result hold batches, whose rows don't affect each other. Its other arguments apply to
    all the rows. Any of them may be nested. The function must not copy to or from the host.
    """

    def __init__(self, function: Callable[..., Outputs], device: torch.device) -> None:
        self._function, self._device, self._lock = function, device, threading.Lock()
        self._seen, self._graphs = Counter[Hashable](), OrderedDict[Hashable, _Captured]()
        # Captures share a pool of memory only if they are made on one stream.
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __call__(self, batch: Any, *shared: Any) -> Outputs:
        """Return what the function returns."""
        rows, others = list(leaves(batch)), list(leaves(shared))
        count = len(rows[0])
        size = next((size for size in BATCH_SIZES if size >= count), count)
        key = (size, *(t.shape[1:] for t in rows), *(t.shape if isinstance(t, Tensor) else t for t in others))
        # Outside inference mode, since training reads the results too.
        with self._lock, torch.cuda.device(self._device), torch.inference_mode(False), torch.no_grad():
            if key not in self._graphs:
                if not self._keeps_coming(key):
                    return self._function(batch, *shared)
                self._graphs[key] = self._capture(batch, shared, size)
                if len(self._graphs) > MAX_GRAPHS:
                    self._graphs.popitem(last=False)
            self._graphs.move_to_end(key)
            graph, inputs, outputs = self._graphs[key]
            targets = [tensor[:count] for tensor in inputs[: len(rows)]] + inputs[len(rows) :]
            for target, source in zip(targets, _tensors([rows, others]), strict=True):
                target.copy_(source)
            graph.replay()
            return map_tensors(lambda tensor: tensor[:count].clone(), outputs)  # The next replay overwrites them.

    def _keeps_coming(self, key: Hashable) -> bool:
        if len(self._seen) > MAX_COUNTED:
            self._seen.clear()
        self._seen[key] = (self._seen[key] + 1) % CAPTURE_AFTER
        return not self._seen[key]

    def _capture(self, batch: Any, shared: tuple[Any, ...], size: int) -> _Captured:
        padded = map_tensors(lambda rows: torch.cat([rows, rows[:1].expand(size - len(rows), *rows.shape[1:])]), batch)
        graph, arguments = torch.cuda.CUDAGraph(), (padded, *map_tensors(torch.clone, shared))
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # Libraries set themselves up on a first pass, which can't be captured.
            self._function(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._function(*arguments)
        return _Captured(graph, _tensors(arguments), outputs)


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(nested) if isinstance(leaf, Tensor)]
