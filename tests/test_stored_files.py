"""Files written by released versions. Never regenerate them: add a migration, and a fixture of the new format."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from remotedet import RemoteDet

FORMAT_1 = Path(__file__).parent / "fixtures" / "format1"  # a very small model, stopped early on synthetic pairs


@pytest.mark.parametrize("name", ["last.pt", "last.onnx"])
def test_format_1_predicts_as_it_did(name):
    sources = [FORMAT_1 / "data/train" / modality / "train00000.png" for modality in ("rgb", "tir")]
    (result,) = RemoteDet(FORMAT_1 / name).predict(*sources, conf=0, max_det=3, amp=False)
    np.testing.assert_allclose(result.obb.data, np.loadtxt(FORMAT_1 / "detections.txt"), rtol=1e-3, atol=1e-3)


def test_format_1_resumes():
    data = shutil.copytree(FORMAT_1 / "data", Path("data")) / "data.yaml"
    run = RemoteDet().train(resume=FORMAT_1 / "last.pt", data=data)
    assert pd.read_csv(run / "results.csv")["epoch"].tolist() == list(range(1, 32))


def test_its_model_yaml_still_trains():
    model = RemoteDet(FORMAT_1 / "model.yaml")
    model.train(data=FORMAT_1 / "data/data.yaml", epochs=1)
    assert model.names == {0: "car", 1: "truck"}
