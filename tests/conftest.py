import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores, and spinning threads would starve each other
    os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")

from remotedet.data.synthetic import draw_dataset

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real sample data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the sample data in ../shared")
    return SHARED


@pytest.fixture(autouse=True)
def _runs_go_to_a_scratch_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder of one real `remotedet demo` run, whose model serves every test that needs trained weights."""
    folder = tmp_path_factory.mktemp("demo")
    run = subprocess.run([sys.executable, "-m", "remotedet", "demo"], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    (folder / "output.txt").write_text(run.stdout)
    return folder / "runs" / "demo" / "demo"


@pytest.fixture(scope="session")
def weights(demo):
    return demo / "train" / "weights" / "best.pt"


@pytest.fixture(scope="session")
def model(weights):
    from remotedet import RemoteDet

    return RemoteDet(weights)


@pytest.fixture
def pair(demo):
    return [demo / f"data/val/{modality}/val00000.png" for modality in ("rgb", "tir")]


@pytest.fixture(params=sorted(path.name for path in files("remotedet.model_yaml").iterdir() if ".yaml" in path.name))
def shipped(request):
    """The name of each model YAML in turn."""
    return request.param


@pytest.fixture
def geotiffs():
    from orthomosaics import COLOUR, HEAT, write

    return write("rgb.tif", COLOUR), write("tir.tif", HEAT)


@pytest.fixture
def tiny_data(tmp_path):
    return draw_dataset(tmp_path / "tiny", 6, 3, size=64)


@pytest.fixture
def tiny_run(tiny_data):
    """Options for a run of a few seconds."""
    return {"data": tiny_data, "scale": "n", "imgsz": 64, "epochs": 1, "batch": 4, "plots": False}
