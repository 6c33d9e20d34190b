"""All the GPU checks and timings, in under 8 minutes: `python benchmarks/gpu.py`."""

import argparse
import importlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Each section's module, and its share of the time in seconds. What one leaves over goes to the next.
SECTIONS = {
    "kernels": ("gpu_scan", 130),
    "scan": ("gpu_scan", 70),
    "train": ("gpu_model", 110),
    "predict": ("gpu_model", 80),
    "train_on_two": ("gpu_model", 80),
}


def run_apart(section: str, folder: str, rehearse: bool, seconds: float | None) -> str:
    """In a process of its own, because a CUDA fault spoils the process that meets it."""
    command = [sys.executable, "-u", __file__, section, "--inside", folder, *["--rehearse"] * rehearse]
    interpreter = {"TRITON_INTERPRET": "1"} if rehearse else {}
    with subprocess.Popen(command, env=os.environ | interpreter, start_new_session=True) as process:
        try:
            return "FAILED" if process.wait(seconds) else "done"
        except subprocess.TimeoutExpired:
            return "FAILED: out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; named ones have no time limit")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes on the CPU; the figures mean nothing")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    if options.inside:
        (section,) = options.sections
        getattr(importlib.import_module(SECTIONS[section][0]), section)(options.inside, options.rehearse)
        return

    start = deadline = time.monotonic()
    import torch
    from timing import describe_hardware

    if not options.rehearse and not torch.cuda.is_available():
        parser.error("there is no GPU. --rehearse runs the same code on the CPU.")
    gpus = "A rehearsal" if options.rehearse else f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    print(f"{gpus}; {describe_hardware()}")
    outcomes = {}
    with tempfile.TemporaryDirectory() as folder:
        for section in options.sections or SECTIONS:
            print(f"\n## {section}\n", flush=True)
            deadline += SECTIONS[section][1]
            seconds = None if options.sections or options.rehearse else deadline - time.monotonic()
            outcomes[section] = run_apart(section, folder, options.rehearse, seconds)
    print(f"\nIn {time.monotonic() - start:.0f} s:", ", ".join(f"{name} {end}" for name, end in outcomes.items()))
    sys.exit(set(outcomes.values()) != {"done"})


if __name__ == "__main__":
    main()
