"""Importing Ultralytics sets OMP_NUM_THREADS=1, for every child process too. Importing this takes that back."""

import os
import sys

import psutil

from remotedet import _USER_SET_THREADS

VARIABLE = "OMP_NUM_THREADS"


def _take_back_thread_limit() -> None:
    came_first = "ultralytics" in sys.modules
    # If it came first, only the environment that the process started with tells who set the limit.
    users = _USER_SET_THREADS or (psutil.Process().environ() if came_first else os.environ).get(VARIABLE)
    import torch  # before Ultralytics, if that is still possible, since torch reads the limit as it loads

    torch.get_num_threads()  # which settles its count
    import ultralytics  # noqa: F401

    if not users and os.environ.get(VARIABLE) == "1":
        del os.environ[VARIABLE]
        if came_first and torch.get_num_threads() == 1:
            torch.set_num_threads(psutil.cpu_count(logical=False) or 1)


_take_back_thread_limit()
