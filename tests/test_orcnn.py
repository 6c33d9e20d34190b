"""Oriented R-CNN as a whole: its size, and each verb on a small model."""

import itertools
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from remotedet import RemoteDet, UserError
from remotedet.data.synthetic import draw_dataset
from remotedet.engine import trainer
from remotedet.engine.checkpoint import Checkpoint, load_checkpoint
from remotedet.engine.learner import Learner
from remotedet.engine.pretrained import start_weights
from remotedet.export.onnx_graph import DecodedNetwork
from remotedet.export.verify import verify
from remotedet.geometry import polygon_iou
from remotedet.nn.builder import build_detector
from remotedet.nn.classifier import build_classifier
from remotedet.nn.model_file import read_model_file
from remotedet.ops import roi_align
from remotedet.options import TrainOptions

HEAD = {
    "width": 16,
    "norm": True,
    "hidden": 64,
    "bins": 5,
    "proposals": 100,
    "training_proposals": 100,
    "fit_anchors": True,
    "region_samples": 32,
}
QUICK = {"focal": True, "background_iou": 0.4, "object_iou": 0.5}


def small_model(path, **options):
    stages = [[-1, 1, "Conv", arguments] for arguments in ([16, 6, 4, 1], [16, 3], [24, 3, 2], [24, 3], [24, 3, 2])]
    recipe = {"optimizer": "Muon", "lr0": 0.01, "lrf": 0.05, "momentum": 0.9, "warmup_epochs": 0.1, "plots": False}
    head = [[[1, 3, 4], 1, "OrientedRCNN", [HEAD | options]]]
    Path(path).write_text(
        yaml.safe_dump({"scales": {"n": [1, 1, 64]}, "backbone": stages, "head": head, "recipe": recipe})
    )
    return path


def build(names=("car", "bus"), **options):
    torch.manual_seed(0)
    return build_detector(
        read_model_file(small_model("small.yaml", **options)).architecture("n", ["tir"], "cfm", names)
    )


@pytest.mark.parametrize(
    ("name", "millions", "share"), [("resnet50-orcnn.yaml", 41.1, 0.01), ("fimamba-orcnn.yaml", 26.4, 0.1)]
)
def test_the_models_have_the_papers_sizes(name, millions, share):
    architecture = read_model_file(name).architecture("s", ["rgb"], "cfm", list("abcdefghijklmno"))
    with torch.device("meta"):
        network = build_detector(architecture)
    assert network.head.rpn.strides == (4, 8, 16, 32, 64)
    assert sum(parameter.numel() for parameter in network.parameters()) / 1e6 == pytest.approx(millions, rel=share)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orcnn")
    data, model = draw_dataset(folder / "data", 96, 16, size=96), RemoteDet(small_model(folder / "small.yaml", **QUICK))
    model.train(data=data, imgsz=96, epochs=10, batch=4, mosaic=0, zoom=0.1, val=False, project=folder, name="run")
    return model


def scene(model):
    """Four synthetic pairs as one."""
    val = model.path.parents[2] / "data/val"
    frames = [[cv2.imread(str(val / f"{name}/val0000{index}.png")) for index in range(4)] for name in ("rgb", "tir")]
    return [np.vstack([np.hstack(four[:2]), np.hstack(four[2:])]) for four in frames]


def test_it_learns_synthetic_vehicles(trained):
    assert pd.read_csv(trained.path.parents[1] / "results.csv")["map50"].iloc[-1] > 0.6


def test_tiles_find_what_the_whole_scene_does(trained):
    whole, tiled = (trained.predict(*scene(trained), **how)[0].obb for how in ({"imgsz": 192}, {"tile": 128}))
    sure = whole.xyxyxyxy[whole.conf > 0.6]
    assert len(sure) >= 4
    assert (polygon_iou(sure, tiled.xyxyxyxy).max(1) > 0.5).all()


@pytest.mark.parametrize("options", [{"dynamic": True}, {"format": "openvino", "imgsz": 192}], ids=["onnx", "openvino"])
def test_an_export_finds_the_same_objects(trained, options, monkeypatch):
    monkeypatch.setattr(roi_align, "MAX_GATHERED", 1 << 18)  # so that it pools in three parts
    both = trained, RemoteDet(trained.export(**options))
    expected, found = (model.predict(*scene(trained), imgsz=192, amp=False)[0].obb for model in both)
    assert len(expected) >= 4
    torch.testing.assert_close(found.data, expected.data, rtol=1e-3, atol=1e-3)


def test_resuming_draws_the_same_samples(tiny_run, monkeypatch):
    options, accumulate, count = tiny_run | {"batch": 2}, Learner.accumulate, itertools.count()
    unbroken = RemoteDet(small_model("small.yaml")).train(**options)

    def interrupt(*arguments):
        if next(count) == 2:
            raise KeyboardInterrupt
        accumulate(*arguments)

    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(Learner, "accumulate", interrupt)
    with pytest.raises(KeyboardInterrupt):
        RemoteDet("small.yaml").train(**options, name="broken")
    resumed = RemoteDet().train(resume="runs/train/broken")
    weights = (load_checkpoint(run / "weights/last.pt").weights for run in (unbroken, resumed))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_each_step_draws_other_samples():
    network, targets = build().eval(), torch.tensor([[0, 1, 30, 30, 24, 12, 0.3]])
    maps = network(torch.rand(1, 1, 64, 64))
    assert not torch.equal(*(network.head.loss(maps, targets, TrainOptions()) for _ in range(2)))


def test_candidates_leave_out_the_places_that_no_proposal_fills():
    network = build(proposals=500).eval().requires_grad_(False)
    maps = network(torch.rand(2, 1, 32, 32))  # 255 anchors
    for found, rows in zip(network.head(maps, 0), network.head.decode_all(maps), strict=True):
        assert 0 < len(found) <= 255
        assert not rows[len(found) :].any()
        torch.testing.assert_close(found, torch.column_stack([rows[:, :5], *rows[:, 5:].max(1)])[: len(found)])


def test_a_region_reads_the_level_of_its_size():
    maps = [torch.full((1, 512 // stride, 512 // stride, 1), float(stride)) for stride in (4, 8, 16)]
    regions = torch.tensor([[256, 256, 2.0 * side, side / 2, 1] for side in (5, 111, 113, 223, 225, 260)])
    assert build().head.pool(maps, regions, torch.tensor(0))[:, 2, 2, 0].round().tolist() == [4, 4, 8, 8, 16, 16]


@pytest.mark.parametrize(("fit", "side", "expected"), [(True, 12, 12), (True, 3, 8), (True, 90, 32), (False, 12, 32)])
def test_anchors_shrink_to_the_small_boxes(fit, side, expected):
    head = build(fit_anchors=fit).head
    head.fit(torch.tensor([[2.0 * side, side / 2]] * 3 + [[400, 300]] * 7))
    anchors = head.rpn.anchors([torch.zeros(1, 3, 5, 21)] * 4, torch.tensor([1, 3 * (15 + 7) + 1]))
    assert anchors.flatten().tolist() == pytest.approx([2, 2, expected, expected, 20, 12, 2 * expected, 2 * expected])


def test_classes_and_the_background_carry_over_by_name():
    source, target = build(("car", "bus")), build(("van", "truck", "Bus"))
    for parameter in source.parameters():
        parameter.data += 1
    start_weights(target, Checkpoint(source.architecture, source.state_dict(), 0, (64, 64), {}), None)
    assert torch.equal(target.head.scores.weight[[0, 3]], source.head.scores.weight[[0, 2]])
    assert target.head.scores.weight[1:3].abs().max() < 0.1
    assert torch.equal(target.head.rpn.output.weight, source.head.rpn.output.weight)


def test_its_backbone_can_be_pretrained():
    classifier = build_classifier(replace(build().architecture, modalities=("rgb",)))
    assert classifier.head(classifier(torch.rand(3, 3, 32, 32))).shape == (3, 2)


@pytest.mark.parametrize(
    ("sources", "options", "cause"),
    [
        ([1, 4], {}, "twice the stride"),
        ([1, 3], {"proposal": 9}, "Did you mean 'proposals'"),
        ([1, 3], {"proposals": 0}, "from 1 to 8192"),
        ([1, 3], {"norm": "batch"}, "true or false"),
        ([1, 3], {"object_iou": 0.2}, "cannot be above"),
    ],
)
def test_a_bad_row_is_named(sources, options, cause):
    with pytest.raises(UserError, match=cause):
        build_detector(replace(build().architecture, head=[[sources, 1, "OrientedRCNN", [options]]]))


def test_the_check_of_an_export_allows_another_order_and_a_few_strays_only():
    network, inputs = DecodedNetwork(build()), {"tir": np.random.default_rng(0).random((1, 1, 64, 64), np.float32)}
    rows = network(torch.from_numpy(inputs["tir"])).numpy()[:, ::-1].copy()
    rows[0, :2, 0] += 1
    verify(lambda _: rows, network, inputs)
    for place, change in [((0, 0, 5), np.nan), ((0, 50, 5), 0.1), ((0, slice(10), 4), 0.1)]:
        wrong = rows.copy()
        wrong[place] += change
        with pytest.raises(UserError, match="disagrees with PyTorch"):
            verify(lambda _, wrong=wrong: wrong, network, inputs)
