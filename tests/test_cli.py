import subprocess
import sys
from pathlib import Path

import pytest

from remotedet.cli import main, verb_help
from remotedet.options import VERB_OPTIONS, TrainOptions, parse_options


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], []])
def test_help_does_not_import_torch(arguments):
    code = f"import sys; from remotedet.cli import main; main({arguments}); sys.exit('torch' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0
    assert "remotedet train" in run.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train epohcs=3", "Did you mean 'epochs'?"),
        ("train epochs=many", "epochs=many is not valid"),
        ("train epochs=0", "from 1 up"),
        ("train lr0=nan", "lr0=nan is not valid"),
        ("train imgsz=100000", "from 32 to 8192"),
        ("train fusion=sum", "one of cfm, biscan, add"),
        ("train epochs=1 epochs=2", "given twice"),
        ("train", "needs data="),
        ("train model=cfn.yaml data=x.yaml", "cfm.yaml"),
        ("train data=dronevehicle.yaml", "github.com/VisDrone/DroneVehicle"),
        ("train data=dronevehicle.yaml device=99", "device=99 is not available"),
        ("train data=dronevehicle.yaml device=cpu,99", "device=99 is not available"),
        ("train scan=cuda", "one of auto, triton, mamba, numba, torch"),
        ("train resume=True", "no run to resume"),
        ("train scale=n scale=0.1", "needs data="),
        ("predict source=a.jpg", "rgb= and tir="),
        ("val", "needs model="),
        ("val model=cfm.yaml", "no trained weights"),
        ("predict model=best.pt rgb=a.jpg b.jpg", "quotes"),
        ("predict model=best.pt rgb=a.jpg", "no checkpoint at best.pt"),
    ],
)
def test_a_mistake_ends_in_one_message(line, message, capsys, monkeypatch):
    monkeypatch.delenv("REMOTEDET_DATASETS", raising=False)
    assert main(line.split()) == 1
    error = capsys.readouterr().err
    assert error.count("error:") == 1
    assert message in error
    assert not Path("runs").exists()


def test_scale_is_a_size_or_a_zoom():
    options = parse_options(TrainOptions, {"scale": "0.1", "name": "007", "modalities": "tir,rgb"})
    assert (options.scale, options.zoom, options.name, options.modalities) == (None, 0.1, "007", ("rgb", "tir"))


@pytest.mark.parametrize("verb", VERB_OPTIONS)
def test_every_verb_lists_its_options(verb):
    assert "verbose=True" in verb_help(verb)
