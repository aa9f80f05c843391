"""Replaying the network as CUDA graphs: a pass is some 200 small kernels, which take longer to launch than to run."""

import threading
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from popout.backbones.vit import Tokens

MAX_GRAPHS = 48  # They share their working memory, but each keeps its outputs.
CAPTURE_AFTER = 3  # Batches of one shape that must come before it is worth a capture.


def padded(pixels: Tensor) -> Tensor:
    """Fill a batch (B, H, W, 3) up to a power of two by repeating its last image, so that shapes are few."""
    spare = (1 << (len(pixels) - 1).bit_length()) - len(pixels)
    return torch.cat([pixels, pixels[-1:].expand(spare, -1, -1, -1)])


class GraphReplay:
    """Wraps a network, and replays a captured graph for each shape of batch that keeps coming."""

    def __init__(self, network: Callable[[Tensor], Tokens]) -> None:
        self._network, self._lock, self._seen = network, threading.Lock(), Counter[torch.Size]()
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tokens]] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, pixels: Tensor) -> Tokens:
        """Encode (B, H, W, 3) uint8 pixels as the network does, by replaying a graph where one is captured."""
        full = padded(pixels)
        with self._lock, torch.cuda.device(pixels.device), torch.inference_mode(False), torch.no_grad():
            self._seen[full.shape] += 1
            if self._seen[full.shape] == CAPTURE_AFTER and len(self._graphs) < MAX_GRAPHS:
                self._graphs[full.shape] = self._capture(full.clone())
            if full.shape not in self._graphs:
                return self._network(pixels)
            graph, given, tokens = self._graphs[full.shape]
            given.copy_(full)
            graph.replay()
            return Tokens(*(values[: len(pixels)].clone() for values in tokens))  # the next replay overwrites them

    def _capture(self, given: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Tokens]:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set themselves up on a first pass, which can't be captured
            self._network(given)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
            tokens = self._network(given)
        return graph, given, tokens
