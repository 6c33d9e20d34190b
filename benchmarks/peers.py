"""Train, score and time our models beside Ultralytics' OBB models: `python benchmarks/peers.py DATA --epochs 40 ...`.

All train from scratch on the CPU with the same data, size, epochs, batch and threads, cache frames in RAM and validate
every epoch. One scorer takes every last checkpoint. Finished runs under --project are not repeated.
Each tool keeps its own defaults: ours trains in bf16 where that is native, on a canvas of the frames' proportions where
Ultralytics' is square, and through the thermal contrast window.
"""

import argparse
import json
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import remotedet  # noqa: F401 - it switches Ultralytics' network use off

# isort: split
import pandas as pd
import torch
import ultralytics_peer
from peer_latency import MODES, median_seconds, write_frames
from timing import describe_hardware
from trainings import NEUTRAL, spread, trained_run

from remotedet.data.spec import DataSpec, load_data_spec

ROUNDS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--flipud", type=float, help="for every model (each one's own default)")
    parser.add_argument("--models", nargs="+", default=["cfm-lite.yaml"])
    parser.add_argument("--peers", nargs="*", default=["yolo11n-obb", "yolo26n-obb"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-seeds", type=int, default=1)
    parser.add_argument(
        "--time-peers", type=int, metavar="N", help="stop the peers after N epochs and scale the time up"
    )
    parser.add_argument("--target", type=float, help="the AP50 to reach (the better peer's)")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--project", type=Path, required=True, help="folder for this set's runs")
    return parser.parse_args()


def own_process(threads: int) -> ProcessPoolExecutor:
    """remotedet tunes malloc for its whole process, so no two models share one."""
    return ProcessPoolExecutor(1, get_context("spawn"), ultralytics_peer.set_up, (threads,))


def peer_run(name: str, spec: DataSpec, options: dict[str, Any], arguments: argparse.Namespace) -> dict[str, Any]:
    folder = arguments.project / f"{name}-seed{options['seed']}"
    record, given = folder / "finished.json", [str(spec.file), options, arguments.threads]
    earlier = json.loads(record.read_text()) if record.exists() else {}
    if earlier.get("given") != given or not (earlier["ap50"] or arguments.time_peers):
        with own_process(arguments.threads) as process:
            result = process.submit(ultralytics_peer.train, name, spec, folder, options, arguments.time_peers).result()
        record.write_text(json.dumps(result | {"given": given}))
    return json.loads(record.read_text()) | {"weights": folder / "run/weights/last.pt"}


def our_run(model: str, options: dict[str, Any], arguments: argparse.Namespace) -> dict[str, Any]:
    with own_process(arguments.threads) as process:
        given = options | {"data": arguments.data, "threads": arguments.threads, "device": "cpu", "cache": "ram"}
        folder = process.submit(trained_run, model, arguments.project, given).result()
    history = pd.read_csv(folder / "results.csv")
    timing = json.loads((folder / "finished.json").read_text())["timing"] or {}
    if not timing or any(given.get(name) != timing[name] for name in NEUTRAL):
        raise SystemExit(f"{folder} was resumed, or timed with other settings. Delete it, or give another --project.")
    seconds = timing["seconds"]
    history["time"] += seconds - history["time"].iloc[-1]  # the start-up counts too
    last = folder / "weights/last.pt"
    return {"seconds": seconds, "ap50": history["map50"].iloc[-1], "history": history, "weights": last}


def minutes_to_reach(run: dict[str, Any], target: float | None) -> str:
    if target is None or "history" not in run:
        return ""
    reached = run["history"].query(f"map50 >= {target}")["time"]
    return f"{reached.iloc[0] / 60:.1f}" if len(reached) else "never"


def latencies(weights: dict[str, Path], spec: DataSpec, arguments: argparse.Namespace) -> dict[str, list[float]]:
    """For each mode, the best of a few medians. The models take turns, so a busy spell hits them alike."""
    frames = write_frames(spec, arguments.project / "frames")
    times: dict[str, dict[str, list[float]]] = {name: {mode: [] for mode in MODES} for name in weights}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(own_process(arguments.threads)) for name in weights}
        for mode in MODES:
            for name in [*weights] * ROUNDS:
                job = weights[name], name in arguments.peers, mode, arguments.threads, frames
                times[name][mode].append(processes[name].submit(median_seconds, *job).result())
    return {name: [min(rounds) for rounds in modes.values()] for name, modes in times.items()}


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    hardware, spec = describe_hardware(), load_data_spec(arguments.data)
    given = {name: getattr(arguments, name) for name in ("epochs", "imgsz", "batch", "flipud")}
    options = {name: value for name, value in given.items() if value is not None}
    runs = {
        name: [peer_run(name, spec, options | {"seed": seed}, arguments) for seed in range(arguments.peer_seeds)]
        for name in arguments.peers
    }
    finals = [statistics.mean(run["ap50"] for run in seeds) for seeds in runs.values() if all(r["ap50"] for r in seeds)]
    target = arguments.target or max(finals, default=None)
    for model in arguments.models:
        runs[model] = [our_run(model, options | {"seed": seed}, arguments) for seed in range(arguments.seeds)]
    seconds = latencies({name: seeds[0]["weights"] for name, seeds in runs.items()}, spec, arguments)

    columns = ["Model", "AP50", "Training, min", f"To AP50 {target or 0:.3f}, min", *(f"{mode}, ms" for mode in MODES)]
    print(
        f"\n{hardware}\nAP50 by polygon IoU and the area rule.\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"
    )
    for name, seeds in runs.items():
        scores = [run["ap50"] for run in seeds if run["ap50"] is not None]
        cells = [
            spread(scores) if scores else "stopped early",
            ", ".join(f"{'about ' * (run['ap50'] is None)}{run['seconds'] / 60:.1f}" for run in seeds),
            ", ".join(filter(None, (minutes_to_reach(run, target) for run in seeds))),
            *(f"{each * 1e3:.1f}" for each in seconds[name]),
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
