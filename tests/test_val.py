import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from remotedet import RemoteDet, UserError
from remotedet.demo import SIZE
from remotedet.engine import hardware


@pytest.fixture
def data(demo):
    """A copy of the demo's val split that a test may damage."""
    shutil.copytree(demo / "data/val", "data/val")
    return Path(shutil.copy(demo / "data/data.yaml", "data"))


def test_val_agrees_with_the_independent_scorer(model, data, shared):
    Path("truth").mkdir()
    for file in data.parent.glob("val/labels/*.txt"):
        rows = [[*row[1:] * SIZE, model.names[int(row[0])], 0] for row in np.loadtxt(file, ndmin=2)]
        Path("truth", file.name).write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    scores = model.val(data=data, imgsz=128, plots=False)  # not the trained size, so that there are misses to count
    command = [sys.executable, shared / "tools/score.py", "runs/val/val/dota", "truth"]
    official = json.loads(subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines()[-1])
    assert 0.05 < scores.map50 < 1
    assert (scores.map50, scores.map50_voc07) == pytest.approx((official["voc12"], official["voc07"]), abs=1e-5)
    written = json.loads(Path("runs/val/val/metrics.json").read_text())
    assert (written["map50"], written["split"], written["gt"]) == (scores.map50, "val", "shared")
    assert {"map50_voc07", "map50_95", "map50_probiou", "per_class"} <= set(written)


def test_the_objects_of_a_truncated_image_count_as_missed(model, data, capsys):
    whole = model.val(data=data, plots=False)
    damaged = data.parent / "val/rgb/val00003.png"
    damaged.write_bytes(damaged.read_bytes()[:900])
    scores = model.val(data=data, plots=False)
    assert "val00003" in capsys.readouterr().err
    assert scores.map50 < whole.map50
    assert scores.per_class["car"]["objects"] == whole.per_class["car"]["objects"]
    assert json.loads(Path("runs/val/val2/metrics.json").read_text())["unreadable"] == ["val00003"]


def test_classes_match_by_name(model, data):
    before = model.val(data=data, plots=False).map50
    for file in data.parent.glob("val/labels/*.txt"):
        file.write_text("".join(f"{1 - int(line[0])}{line[1:]}\n" for line in file.read_text().splitlines()))
    content = yaml.safe_load(data.read_text())
    data.write_text(yaml.safe_dump(content | {"names": ["Truck", "Car"]}))
    assert model.val(data=data, plots=False).map50 == pytest.approx(before)
    data.write_text(yaml.safe_dump(content | {"names": ["ship", "plane"]}))
    with pytest.raises(UserError, match="The model detects"):
        model.val(data=data)


def test_bf16_barely_moves_the_score(weights, monkeypatch):
    monkeypatch.setattr(hardware, "has_native_bf16", lambda device: True)  # emulated where it is not native
    exact, rounded = (RemoteDet(weights).val(amp=amp, batch=16, plots=False) for amp in (False, True))
    assert exact.map50_95 != rounded.map50_95
    assert exact.map50 == pytest.approx(rounded.map50, abs=0.005)
