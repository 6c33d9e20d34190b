"""Starts the ranks of a job on this machine.

Each is a fresh interpreter that never imports the caller's script, which so needs no `__main__` guard. They meet in a
file in a private folder, and listen on loopback only.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch

from remotedet.engine.run_folder import replacing
from remotedet.engine.team import Team, teamwork
from remotedet.errors import UserError
from remotedet.placement import VARIABLES, placement

Result = TypeVar("Result")


def launch(job: Callable[[Team], Result], ranks: int) -> Result:
    """Rank 0's result. `job` must pickle. If one rank fails, the others are ended and its error is raised here."""
    with tempfile.TemporaryDirectory(prefix="remotedet-") as name:
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps(job))
        paths = list(map(str, sys.path))
        code = f"import sys; sys.path[:] = {paths!r}; from {__name__} import run_rank; run_rank({name!r})"
        processes: list[subprocess.Popen[bytes]] = []
        try:
            for rank in range(ranks):
                # In a session of its own, a rank does not answer Ctrl-C with a traceback.
                options: Any = {"env": _environment(rank, ranks), "stdin": subprocess.PIPE, "start_new_session": True}
                processes.append(subprocess.Popen([sys.executable, "-c", code], **options))
            while None in (codes := [process.poll() for process in processes]) and not any(codes):
                time.sleep(0.05)
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.communicate()
        outcomes = {int(path.suffix[1:]): pickle.loads(path.read_bytes()) for path in folder.glob("outcome.*")}
    for rank, status in enumerate(codes):
        if status and rank not in outcomes:
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            raise UserError(f"Rank {rank} {how}; resume=True goes on from the last checkpoint.")
    if errors := [outcome for outcome in outcomes.values() if isinstance(outcome, Exception)]:
        raise min(errors, key=lambda error: isinstance(error, UserError))  # a crash makes the others lose contact
    return outcomes[0]


def run_rank(name: str) -> None:
    folder, rank = Path(name), placement().rank
    threading.Thread(target=_end_with_launcher, daemon=True).start()
    outcome: Any
    try:
        job = pickle.loads((folder / "job").read_bytes())
        with teamwork(str(folder / "store")) as team:
            outcome = job(team)
    except UserError as error:
        outcome = UserError(str(error))
    except Exception:
        outcome = RuntimeError(f"Rank {rank} failed:\n{traceback.format_exc()}")
    with replacing(folder / f"outcome.{rank}") as file:
        pickle.dump(outcome, file)
    if isinstance(outcome, Exception):
        os._exit(1)  # an orderly exit could wait for the other ranks


def _end_with_launcher() -> None:
    os.read(0, 1)  # returns when the launcher's end of the pipe closes, however it died
    os._exit(1)


def _environment(rank: int, ranks: int) -> dict[str, str]:
    interfaces = psutil.net_if_addrs().items()
    loopback = next((name for name, found in interfaces if any(one.address == "127.0.0.1" for one in found)), "lo")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("TORCHELASTIC_")},
        **dict(zip(VARIABLES, map(str, (rank, ranks, rank, ranks)), strict=True)),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": f"={loopback}",
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // ranks, 1)),
    }
