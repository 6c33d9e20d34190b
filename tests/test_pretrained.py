import os
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch

from remotedet import RemoteDet, UserError
from remotedet.cli import main
from remotedet.engine.checkpoint import Checkpoint, load_checkpoint
from remotedet.engine.pretrained import start_weights
from remotedet.engine.pretrainer import Pretrainer
from remotedet.nn.builder import build_detector
from remotedet.nn.model_file import read_model_file

BOTH = ("rgb", "tir")
TIMM_ROWS = {
    "backbone": [[-1, 1, "Timm", ["resnet10t", 8]], [-1, 1, "CFM", [1, 1]], [-1, 1, "Timm", ["resnet10t", 32]]],
    "head": [[[1, 2], 1, "FreeHead", []]],
}


def build(name, modalities=BOTH, names=("car", "bus"), scale="n", **rows):
    return build_detector(replace(read_model_file(name).architecture(scale, modalities, "cfm", names), **rows)).eval()


def stored(network):
    return Checkpoint(network.architecture, network.state_dict(), 0, (64, 64), {})


@pytest.mark.parametrize("name", ["cfm.yaml", "cfm-lite.yaml"])
def test_classes_carry_over_by_name_and_rgb_weights_serve_thermal(name, capsys):
    source, target = build(name, ("rgb",), ("car", "bus")), build(name, ("tir",), ("van", "Bus", "truck"))
    start_weights(target, stored(source), None)
    grey = torch.rand(1, 1, 64, 64)
    with torch.no_grad():
        before, after = source.head.decode_all(source(grey.expand(-1, 3, -1, -1))), target.head.decode_all(target(grey))
    torch.testing.assert_close(after[..., [0, 1, 2, 3, 6]], before[..., [0, 1, 2, 3, 6]], rtol=1e-3, atol=1e-4)
    assert "New classes: van, truck" in capsys.readouterr().out


def test_weights_of_another_scale_are_refused():
    with pytest.raises(UserError, match="Hardly a layer"):
        start_weights(build("fimamba.yaml", ("rgb",), scale="s"), stored(build("fimamba.yaml", ("rgb",))), None)


@pytest.fixture(scope="module")
def yolov5n(tmp_path_factory):
    from ultralytics import YOLO

    model, path = YOLO("yolov5n.yaml"), tmp_path_factory.mktemp("yolo") / "yolov5nu.pt"
    torch.save({"model": model.model.half(), "ema": None, "best_fitness": np.float64(0.5)}, path)
    return path, model.model.float().eval()


def test_a_yolov5_checkpoint_starts_both_streams_and_the_neck(yolov5n):
    (path, yolo), network = yolov5n, build("cfm.yaml")
    start_weights(network, None, str(path))
    for modality in BOTH:
        assert torch.equal(network.backbone[11][modality].cv2.conv.weight, yolo.model[9].cv2.conv.weight)
    assert torch.equal(network.neck[-1].cv3.conv.weight, yolo.model[23].cv3.conv.weight)
    torch.testing.assert_close(network.backbone[0]["tir"].conv.weight, yolo.model[0].conv.weight.sum(1, keepdim=True))


@pytest.mark.parametrize(("name", "scale"), [("cfm.yaml", "s"), ("cfm-lite.yaml", "n")])
def test_a_yolov5_checkpoint_of_another_size_is_refused(yolov5n, name, scale):
    with pytest.raises(UserError, match="not a YOLOv5 checkpoint of this model's size"):
        start_weights(build(name, scale=scale), None, str(yolov5n[0]))


@pytest.mark.parametrize("call", [(os.mkdir, ("ran",)), (Path.touch, (Path("ran"),)), (exec, ("open('ran', 'w')",))])
def test_a_pretrained_file_runs_no_code(call):
    torch.save({"model": type("Payload", (), {"__reduce__": lambda self: call})()}, "bad.pt")
    with pytest.raises(UserError, match="not a remotedet checkpoint"):
        start_weights(build("cfm-lite.yaml"), None, "bad.pt")
    assert not Path("ran").exists()


def test_timm_rows_are_that_models_stages_and_fetch_only_named_weights(monkeypatch):
    timm, fetched = pytest.importorskip("timm"), []
    create = timm.create_model

    def create_offline(name, pretrained, **options):
        if pretrained:
            fetched.append(name)
            torch.manual_seed(1)
        return create(name, False, **options)

    monkeypatch.setattr(timm, "create_model", create_offline)
    start_weights(build("cfm-lite.yaml", **TIMM_ROWS), None, None)
    rows = [[-1, 1, "Timm", ["resnet10t.c3_in1k", stride]] for stride in (8, 16, 32)]
    network = build("cfm-lite.yaml", ("rgb",), backbone=rows, head=[[-1, 1, "Residual", []], [[3], 1, "FreeHead", []]])
    start_weights(network, None, "False")
    assert not fetched
    start_weights(network, None, None)
    whole, images = create_offline("resnet10t.c3_in1k", True).eval(), torch.rand(1, 3, 64, 64)
    mean, std = (torch.tensor(whole.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    streams = [images]
    for row in network.backbone:
        streams = row(streams)
    torch.testing.assert_close(streams[0], whole.forward_features((images - mean) / std))


@pytest.mark.parametrize("arguments", [["hf-hub:timm/resnet18", 8], ["resnet1", 8], ["resnet10t", 64]])
def test_a_bad_timm_row_is_named(arguments):
    pytest.importorskip("timm")
    with pytest.raises(UserError, match="Row 0"):
        build("cfm-lite.yaml", **TIMM_ROWS | {"backbone": [[-1, 1, "Timm", arguments]]})


@pytest.fixture
def stripes(tmp_path):
    pytest.importorskip("timm")
    random = np.random.default_rng(0)
    for split, count in (("train", 32), ("val", 5)):
        for name, shape in (("across", (12, 1, 1)), ("down", (1, 12, 1))):
            (folder := tmp_path / "stripes" / split / name).mkdir(parents=True)
            for index in range(count):
                picture = cv2.resize(random.integers(0, 256, shape, np.uint8), (80, 72), interpolation=0)
                cv2.imwrite(str(folder / f"{index}.JPEG"), picture)
    return tmp_path / "stripes"


def test_pretraining_learns(stripes):
    plain = {"randaugment": 0, "mixup": 0, "cutmix": 0}
    run = RemoteDet("cfm-lite.yaml").pretrain(data=stripes, imgsz=64, batch=4, epochs=12, lr0=0.002, **plain)
    assert pd.read_csv(run / "results.csv")["top1"].iloc[-1] >= 0.9


def test_a_pretrained_backbone_starts_both_streams(stripes):
    assert main(["pretrain", f"data={stripes}", "scale=n", "imgsz=64", "batch=32", "epochs=1"]) == 0
    best, network = "runs/pretrain/pretrain/weights/best.pt", build("fimamba-cfm.yaml")
    start_weights(network, None, best)
    learnt = [value for name, value in torch.load(best)["weights"].items() if name.startswith("backbone.")]
    for modality in BOTH:
        rows = [row[modality] for row in network.backbone if hasattr(row, modality)]
        loaded = [value for row in rows for value in row.state_dict().values()]
        assert all(torch.equal(ours, theirs) for ours, theirs in zip(loaded[1:], learnt[1:], strict=True))
    with pytest.raises(UserError, match="backbone alone"):
        load_checkpoint(best)


def test_pretraining_resumes_exactly(stripes, monkeypatch):
    options = {"data": stripes, "imgsz": 64, "batch": 32, "epochs": 2}
    (stripes / "train/down/0.JPEG").write_bytes(b"damaged")
    unbroken, save = RemoteDet("cfm-lite.yaml").pretrain(**options), Pretrainer._save

    def save_and_stop(self):
        save(self)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Pretrainer, "_save", save_and_stop)
        RemoteDet("cfm-lite.yaml").pretrain(name="broken", **options)
    last = Path("runs/pretrain/broken/weights/last.pt")
    with pytest.raises(UserError, match="differs from the run being resumed"):
        RemoteDet().pretrain(resume=last, epochs=3)
    RemoteDet().pretrain(resume=last)
    torch.testing.assert_close(
        *(torch.load(path)["weights"] for path in (last, unbroken / "weights/last.pt")), rtol=0, atol=0
    )


def test_pretraining_names_a_missing_folder_or_class(stripes):
    with pytest.raises(UserError, match="one folder of images for each class"):
        RemoteDet().pretrain(data=stripes / "train")
    (stripes / "val/down").rename(stripes / "val/up")
    with pytest.raises(UserError, match="'down' is not in both"):
        RemoteDet().pretrain(data=stripes)
