"""Timing that the benchmarks share."""

import math
import os
import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch


def best_times(candidates: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The shortest time of each, in seconds, after a warm-up. They take turns, so a busy spell hits them alike."""
    for run in candidates.values():
        run()
    best = dict.fromkeys(candidates, math.inf)
    for _ in range(repeats):
        for name, run in candidates.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def describe_hardware() -> str:
    """One line to print beside any timing."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.processor() or platform.machine()
    load = f", load average {os.getloadavg()[0]:.1f}" if hasattr(os, "getloadavg") else ""
    instructions = torch.backends.cpu.get_cpu_capability()
    return f"{processor} ({instructions}), {torch.get_num_threads()} threads, torch {torch.__version__}{load}"
