"""Replays a network as a CUDA graph, which costs one launch in place of hundreds."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from remotedet.log import LOGGER
from remotedet.nn.transfer import upload

EAGER_CALLS = 2  # of a shape, before it is worth a capture; they also compile and tune the kernels
MAX_GRAPHS = 4  # further shapes run eagerly
Network = Callable[[Tensor], list[Tensor]]


class GraphedNetwork:
    """Takes input on the CPU. What it returns is valid only until the next call, since the graphs share memory."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.network, self.device = network, device
        self._calls: Counter[torch.Size] = Counter()
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, list[Tensor]]] = {}
        self._capturing = True
        self._stream = torch.cuda.Stream(device)

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        shape = pixels.shape
        if self._capturing and shape not in self._graphs:
            self._calls[shape] += 1
            if self._calls[shape] > EAGER_CALLS:
                self._capture(pixels)
        if shape not in self._graphs:
            return self.network(upload(pixels, self.device))
        graph, source, outputs = self._graphs[shape]
        source.copy_(pixels, non_blocking=True)
        graph.replay()
        return outputs

    def _capture(self, pixels: Tensor) -> None:
        graph, source = torch.cuda.CUDAGraph(), pixels.to(self.device, copy=True)
        pool = next((earlier.pool() for earlier, *_ in self._graphs.values()), None)
        torch.cuda.synchronize(self.device)
        try:
            # This outer context also puts the stream back after a failure, which torch.cuda.graph does not.
            with torch.cuda.stream(self._stream):
                self.network(source)  # libraries set each new stream up, and may not do so in a capture
                # Other threads, such as NCCL's watchdog, go on calling CUDA meanwhile.
                with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                    outputs = self.network(source)
        except RuntimeError as error:
            torch.cuda.synchronize(self.device)
            cause = str(error).partition("\n")[0]
            LOGGER.warning(f"The network runs without a CUDA graph, and so more slowly: {cause}")
            self._capturing = False
        else:
            self._graphs[pixels.shape] = graph, source, outputs
            self._capturing = len(self._graphs) < MAX_GRAPHS
