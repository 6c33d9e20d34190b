import itertools
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

from remotedet import RemoteDet, UserError
from remotedet.engine import trainer
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.learner import Learner
from remotedet.engine.optimizer import build_optimizer, learning_rate
from remotedet.options import TrainOptions


def assert_same_run(one, other):
    for name in ("best.pt", "last.pt"):
        weights = [load_checkpoint(run / "weights" / name).weights for run in (one, other)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    pd.testing.assert_frame_equal(*(pd.read_csv(run / "results.csv").drop(columns="time") for run in (one, other)))


def test_a_killed_run_resumes_to_the_unbroken_result(tiny_run):
    options = tiny_run | {"epochs": 6, "optimizer": "AdamW", "lr0": 0.002}
    unbroken = RemoteDet().train(**options, name="unbroken")
    arguments = [f"{name}={value}" for name, value in options.items()]
    run = Path("runs/train/killed")
    process = subprocess.Popen([sys.executable, "-m", "remotedet", "train", "name=killed", *arguments])
    # The worst moment: an epoch is done and the next checkpoint is half written.
    while not ((run / "results.csv").exists() and (run / "weights/.last.pt.partial").exists()):
        assert process.poll() is None
        time.sleep(0.001)
    process.kill()
    process.wait()
    assert 1 <= len(load_checkpoint(run / "weights/last.pt").training["progress"]["history"]) < 6
    assert RemoteDet().train(resume=True).resolve() == run.resolve()
    assert_same_run(unbroken, run)


@pytest.mark.parametrize(("stop_at", "nbs"), [(0, 2), (4, 2), (5, 4)])
def test_resuming_inside_an_epoch_is_exact(tiny_run, monkeypatch, stop_at, nbs):
    options = tiny_run | {"epochs": 2, "batch": 2, "nbs": nbs, "close_mosaic": 0}
    unbroken = RemoteDet().train(**options, name="unbroken", workers=0, cache=False)
    accumulate, count = Learner.accumulate, itertools.count()

    def interrupt(*arguments):
        if next(count) == stop_at:
            raise KeyboardInterrupt
        accumulate(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(Learner, "accumulate", interrupt)
        with pytest.raises(KeyboardInterrupt):
            RemoteDet().train(**options, name="broken")
    last = Path("runs/train/broken/weights/last.pt")
    assert load_checkpoint(last).training["progress"]["batches"] == stop_at
    with pytest.raises(UserError, match="epochs=9 differs"):
        RemoteDet(last).train(resume=True, epochs=9)
    assert_same_run(unbroken, RemoteDet(last).train(resume=True, **options))


def test_a_head_brings_its_own_loss_gains(tiny_run):
    rows = "backbone: [[-1, 1, Conv, [8, 9, 8]]]\nhead: [[-1, 1, Residual, []], [[1], 1, FreeHead, []]]"
    Path("own.yaml").write_text(f"scales: {{n: [1, 1, 64]}}\n{rows}\nrecipe: {{cls: 3}}")
    options = yaml.safe_load((RemoteDet("own.yaml").train(**tiny_run, angle=4) / "args.yaml").read_text())
    assert (options["box"], options["cls"], options["angle"]) == (2, 3, 4)


def test_seeds_differ_and_no_run_is_overwritten(tiny_run):
    runs = [RemoteDet().train(**tiny_run, seed=seed, project="out", name="a") for seed in (0, 1)]
    assert runs == [Path("out/a"), Path("out/a2")]
    assert [yaml.safe_load((run / "args.yaml").read_text())["seed"] for run in runs] == [0, 1]
    assert len({pd.read_csv(run / "results.csv")["box_loss"][0] for run in runs}) == 2


def test_early_stopping_keeps_the_best_epoch(tiny_run, monkeypatch):
    scores, validate = iter([0.1, 0.3, 0.2, 0.2, 0.9]), trainer.validate

    seen = []

    def scripted(runtime, *arguments):
        seen.append(runtime.network.head.state_dict())
        result = validate(runtime, *arguments)
        object.__setattr__(result, "map50_95", next(scores))
        return result

    monkeypatch.setattr(trainer, "validate", scripted)
    run = RemoteDet().train(**tiny_run | {"epochs": 9, "patience": 2, "modalities": "tir"})
    assert pd.read_csv(run / "results.csv")["map50_95"].tolist() == [0.1, 0.3, 0.2, 0.2]
    best = load_checkpoint(run / "weights/best.pt").weights["head.levels.0.dense.bias"]
    assert [torch.equal(best, head["levels.0.dense.bias"]) for head in seen] == [False, True, False, False]


def test_a_truncated_image_is_named_and_skipped(tiny_run, capsys):
    damaged = next((tiny_run["data"].parent / "train/rgb").iterdir())
    damaged.write_bytes(half := damaged.read_bytes()[:900])
    run = RemoteDet().train(**tiny_run | {"epochs": 2})
    assert capsys.readouterr().err.count(damaged.name) == 1
    assert damaged.read_bytes() == half
    assert len(pd.read_csv(run / "results.csv")) == 2


def test_a_file_with_no_partner_is_refused_before_anything_is_written(tiny_run):
    (tiny_run["data"].parent / "val/tir/val00001.png").unlink()
    with pytest.raises(UserError, match="val00001"):
        RemoteDet().train(**tiny_run)
    assert not Path("runs").exists()


def test_a_run_resumes_after_its_data_has_moved_but_not_changed(tiny_run, tmp_path):
    last = RemoteDet().train(**tiny_run) / "weights/last.pt"
    moved = Path(shutil.move(tiny_run["data"].parent, tmp_path / "moved"))
    assert RemoteDet().train(resume=last, data=moved / "data.yaml").resolve() == last.parents[1].resolve()
    (moved / "train/labels/train00000.txt").write_text("")
    with pytest.raises(UserError, match="data has changed"):
        RemoteDet().train(resume=last)


def test_a_checkpoint_copied_out_of_its_run_resumes_in_a_new_folder(tiny_run):
    original = RemoteDet().train(**tiny_run)
    Path("mine/weights").mkdir(parents=True)
    Path("mine/weights/best.pt").write_text("another model")
    run = RemoteDet().train(resume=shutil.copy(original / "weights/last.pt", "mine/weights"), name="copy")
    assert Path("mine/weights/best.pt").read_text() == "another model"
    assert (run / "args.yaml").is_file()
    assert_same_run(original, run)


def test_resuming_by_name_takes_the_newest_run_of_that_name(tiny_run):
    runs = [RemoteDet().train(**tiny_run, name=name, modalities="tir") for name in ("a", "a", "a10")]
    assert RemoteDet().train(resume=True, name="a").resolve() == runs[1].resolve()
    assert RemoteDet().train(resume=runs[0]).resolve() == runs[0].resolve()


def test_training_further_keeps_the_checkpoints_options(tiny_run):
    model = RemoteDet()
    runs = model.train(**tiny_run, optimizer="AdamW", modalities="tir"), model.train(seed=5)
    first, second = (yaml.safe_load((run / "args.yaml").read_text()) for run in runs)
    assert {name for name in first if first[name] != second[name]} == {"model", "seed"}


def test_shipped_data_is_found_again_from_another_folder(shared, monkeypatch, tmp_path):
    monkeypatch.delenv("REMOTEDET_DATASETS", raising=False)
    shutil.copytree(shared / "data/dronevehicle", "datasets/DroneVehicle")
    model = RemoteDet()
    model.train(data="dronevehicle.yaml", scale="n", imgsz=32, batch=4, epochs=1, modalities="tir", plots=False)
    monkeypatch.chdir(tmp_path)
    assert model.val(plots=False).per_class["car"]["objects"] > 100


@pytest.mark.parametrize("as_model", [False, True])
def test_training_starts_from_a_checkpoint(tiny_run, weights, as_model):
    model, start = (RemoteDet(weights), {}) if as_model else (RemoteDet("cfm-lite.yaml"), {"pretrained": weights})
    model.train(**tiny_run, **start, lr0=0, modalities="tir")
    name = "backbone.1.tir.conv.weight"
    assert torch.equal(load_checkpoint(model.path).weights[name], load_checkpoint(weights).weights[name])
    assert model.modalities == ("tir",)


@pytest.mark.parametrize(("choice", "gt"), [({}, "tir"), ({"modalities": "rgb"}, "rgb"), ({"gt": "fusion"}, "fusion")])
def test_the_official_layout_trains_with_each_label_set(shared, choice, gt):
    model = RemoteDet()
    model.train(data="dronevehicle.yaml", path=shared / "data/dronevehicle", scale="n", imgsz=96, epochs=1, **choice)
    model.val(plots=False)
    assert yaml.safe_load(Path("runs/val/val/metrics.json").read_text())["gt"] == gt
    assert load_checkpoint(model.path).border == 100


def test_the_scan_dynamics_get_no_weight_decay(weights):
    network = load_checkpoint(weights).build()
    decayed = {id(parameter) for parameter in build_optimizer(network, TrainOptions()).param_groups[0]["params"]}
    scan = network.backbone[-1].scan
    assert [name for name, value in scan.named_parameters() if id(value) in decayed] == ["step_weight", "select.weight"]


def test_the_learning_rate_warms_up_then_falls_to_the_papers_last():
    rates = [learning_rate(step, 100, TrainOptions()) for step in range(10_000)]
    assert rates[0] < 1e-4
    assert rates.index(max(rates)) == 299
    assert (max(rates), rates[-1]) == pytest.approx((0.01, 0.002), rel=0.03)
