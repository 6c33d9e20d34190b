"""Timing on a GPU, for `gpu.py`."""

from collections.abc import Callable

import torch
from timing import best_times


def seconds_a_call(work: Callable[[], object], rehearse: bool, graphed: bool = False, calls: int = 20) -> float:
    """The best of five runs of calls back to back. `graphed` replays them, which leaves out the host's time."""
    if rehearse:
        return best_times({"work": work}, 1)["work"]

    def run() -> None:
        for _ in range(calls):
            work()

    graph = torch.cuda.CUDAGraph()
    if graphed:
        work()
        with torch.cuda.graph(graph):
            run()
    launch = graph.replay if graphed else run
    return best_times({"work": lambda: (launch(), torch.cuda.synchronize())}, 5)["work"] / calls
