"""The sections of `gpu.py` on the whole model: scale s at 640x512, on synthetic pairs."""

import shutil
from functools import partial
from pathlib import Path

import cv2
import pandas as pd
import torch
from gpu_timing import seconds_a_call
from predict import untrained_checkpoint
from timing import best_times

from remotedet import RemoteDet
from remotedet.data.synthetic import draw_dataset
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.hardware import cores_per_rank, select_hardware
from remotedet.engine.torch_runtime import TorchRuntime
from remotedet.options import RunOptions


def frame_size(rehearse: bool) -> tuple[int, int]:
    return (64, 96) if rehearse else (512, 640)


def synthetic_pairs(folder: Path, rehearse: bool) -> Path:
    """A few drawn pairs as JPEG, copied until an epoch is long enough to time."""
    (height, width), (drawn, copies) = frame_size(rehearse), (2, 2) if rehearse else (32, 64)
    if not (folder / "data").exists():
        draft = draw_dataset(folder / "draft", drawn, 2, size=width).parent
        for path in list(draft.glob("*/*/*.png")):
            image = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
            cv2.imwrite(str(path.with_suffix(".jpg")), cv2.resize(image, (width, height)))
            path.unlink()
        for path in list(draft.glob("train/*/*")):
            for copy in range(1, copies):
                shutil.copyfile(path, path.with_stem(f"{path.stem}x{copy}"))
        draft.rename(folder / "data")
    return folder / "data"


def time_training(folder: Path, rehearse: bool, devices: list[str]) -> None:
    data, batch = synthetic_pairs(folder, rehearse), (2 if rehearse else 32) * len(devices)
    workers = max(1, cores_per_rank(logical=True) // len(devices) - 1)
    run = RemoteDet("cfm.yaml").train(
        data=data / "data.yaml",
        scale="n" if rehearse else "s",
        imgsz=frame_size(rehearse),
        epochs=3 if rehearse else 4,
        batch=batch,
        device=",".join(devices),
        workers=workers,
        cache="ram",
        close_mosaic=0,
        val=False,
        plots=False,
        verbose=False,
        project=folder,
        name=f"on{len(devices)}",
    )
    results = pd.read_csv(run / "results.csv")
    losses = results.filter(like="_loss").sum(axis=1, skipna=False)
    assert losses.notna().all(), "a loss is not a number"
    # The first epoch compiles, and the last validates.
    rate = len(list(data.glob("train/rgb/*"))) / results["time"].diff()[1:-1].mean()
    print(f"Training on {len(devices)} at batch {batch}, with mosaic, cache=ram and {workers} workers a rank:")
    print(f"{rate:.0f} pairs a second (target on one: 400). Loss from {losses.iloc[0]:.3f} to {losses.iloc[-1]:.3f}.")


def train(folder: Path, rehearse: bool) -> None:
    time_training(folder, rehearse, ["cpu" if rehearse else "0"])


def train_on_two(folder: Path, rehearse: bool) -> None:
    if rehearse or torch.cuda.device_count() > 1:
        time_training(folder, rehearse, ["cpu", "cpu"] if rehearse else ["0", "1"])
    else:
        print("Skipped: there is one GPU.")


@torch.inference_mode()
def compare_graph_with_eager(runtime: TorchRuntime, shape: tuple[int, ...]) -> None:
    """On other pixels than the captured ones. Deterministic mode fixes the order of the scan's merge."""
    captured, pixels = torch.randint(256, (2, *shape), dtype=torch.uint8)
    torch.use_deterministic_algorithms(True, warn_only=True)
    with runtime.hardware.in_use():
        eager = [level.clone() for level in runtime.maps(pixels)]
        earlier = [runtime.maps(captured) for _ in range(3)]
        replayed = runtime.maps(pixels)
    torch.use_deterministic_algorithms(False)
    is_graph = replayed[0] is earlier[-1][0]
    difference = max((a - b).abs().max().item() for a, b in zip(eager, replayed, strict=True))
    print(f"\nA graph was {'' if is_graph else 'not '}captured. Its largest difference from eager: {difference:g}")
    assert all(map(torch.equal, eager, replayed)) and (is_graph or runtime.hardware.device.type == "cpu")


@torch.inference_mode()
def network_rate(runtime: TorchRuntime, shape: tuple[int, ...], rehearse: bool) -> float:
    """From bytes in pinned memory to the head's candidates."""
    pixels = torch.randint(256, shape, dtype=torch.uint8)
    pixels = pixels if rehearse else pixels.pin_memory()
    with runtime.hardware.in_use():
        return len(pixels) / seconds_a_call(lambda: runtime.network.head(runtime.maps(pixels), 0.25), rehearse)


def predict(folder: Path, rehearse: bool) -> None:
    data, device, size = synthetic_pairs(folder, rehearse), "cpu" if rehearse else "0", frame_size(rehearse)
    weights = folder / "on1" / "weights" / "best.pt"
    if not weights.exists():
        weights = untrained_checkpoint("n" if rehearse else "s", folder)
    checkpoint, hardware = load_checkpoint(weights), select_hardware(RunOptions(device=device))
    runtime, model = TorchRuntime(checkpoint.build(), checkpoint.card, hardware), RemoteDet(weights)
    rgb, tir = (sorted(data.glob(f"train/{modality}/*"))[:256] for modality in ("rgb", "tir"))
    print(f"Pairs a second on {hardware}. End to end starts from JPEG files and includes NMS.\n")
    print("| Batch | Network only | Target | End to end | Boxes a pair |\n|---|---|---|---|---|")
    for batch, target in ((1, 400), (2 if rehearse else 32, 2000)):
        network = network_rate(runtime, (batch, *size, 4), rehearse)
        run = partial(model.predict, rgb, tir, batch=batch, imgsz=size, device=device, verbose=False)
        boxes = sum(len(result.obb) for result in run()) / len(rgb)
        whole = len(rgb) / best_times({"whole": run}, 1)["whole"]
        print(f"| {batch} | {network:.0f} | {target} | {whole:.0f} | {boxes:.1f} |")
    compare_graph_with_eager(TorchRuntime(checkpoint.build(), checkpoint.card, hardware), (1, *size, 4))
