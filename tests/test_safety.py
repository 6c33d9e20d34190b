import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from remotedet import RemoteDet, UserError

TINY = Path(__file__).parent / "fixtures/format1/last.pt"
# The hook refuses each attempt before it is made, and the exit code reports it even if the caller hides the error.
WATCHED_RUN = """
import sys
attempts = []

def refuse(event, arguments):
    network = event.startswith("socket.") and event not in ("socket.__new__", "socket.gethostname", "socket.bind")
    if network or (event == "subprocess.Popen" and "pip" in str(arguments[1]).split()):
        attempts.append((event, arguments))
        raise OSError("refused by the test")

if sys.argv[2] == "ultralytics first":
    import os
    os.environ["YOLO_OFFLINE"] = "true"  # its own import is not ours to answer for
    import ultralytics.utils
    del os.environ["YOLO_OFFLINE"]
    ultralytics.utils.ONLINE = True
sys.addaudithook(refuse)
from remotedet import RemoteDet
model = RemoteDet()
model.train(data=sys.argv[1] + "/data.yaml", scale="n", imgsz=64, epochs=1)
model.val()
model.predict(sys.argv[1] + "/val/rgb", sys.argv[1] + "/val/tir", save=True)
if sys.argv[2] == "remotedet first":
    RemoteDet(sys.argv[3]).export(format="openvino", int8=True, data=sys.argv[1] + "/data.yaml")
    assert __import__("os").environ["ORT_DISABLE_TELEMETRY"] == "1"  # its native code is out of the hook's sight
assert "OMP_NUM_THREADS" not in __import__("os").environ  # Ultralytics sets it, for child processes too
sys.exit(repr(attempts) if attempts else 0)
"""


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.mark.parametrize("order", ["remotedet first", "ultralytics first"])
def test_no_connection_is_attempted_and_the_data_is_untouched(tiny_data, tmp_path, order):
    before = snapshot(tiny_data.parent)
    # Ultralytics turns its analytics off when it sees these.
    hidden = ("PYTEST", "YOLO_", "GITHUB_", "ORT_", "CI", "OMP_NUM_THREADS")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    environment |= {"YOLO_CONFIG_DIR": str(tmp_path), "ULTRALYTICS_API_KEY": "not-a-key"}
    command = [sys.executable, "-c", WATCHED_RUN, tiny_data.parent, order, shutil.copy(TINY, "tiny.pt")]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert snapshot(tiny_data.parent) == before
    assert "1 threads" not in run.stdout or psutil.cpu_count(logical=False) == 1


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("option", ["model", "pretrained", "resume"])
def test_a_checkpoint_cannot_run_code(tiny_run, option):
    torch.save({"format": "remotedet", "format_version": 1, "weights": MakesAFolder()}, "bad.pt")
    with pytest.raises(UserError, match="never loaded"):
        RemoteDet("bad.pt") if option == "model" else RemoteDet().train(**tiny_run, **{option: "bad.pt"})
    assert not Path("ran").exists()


@pytest.mark.parametrize("line", ["scale: !!python/object/apply:os.mkdir [ran]", "activation: os.mkdir('ran')"])
def test_a_model_yaml_cannot_run_code(line):
    Path("bad.yaml").write_text(line)
    with pytest.raises(UserError, match=r"bad\.yaml"):
        RemoteDet("bad.yaml")
    assert not Path("ran").exists()


def test_damaged_foreign_and_newer_checkpoints_are_named(weights):
    Path("cut.pt").write_bytes(weights.read_bytes()[:100_000])
    torch.save({"weight": torch.zeros(1)}, "foreign.pt")
    torch.save(torch.load(weights) | {"format_version": 99}, "newer.pt")
    for name, cause in [("cut.pt", "damaged"), ("foreign.pt", "not a remotedet"), ("newer.pt", "Upgrade")]:
        with pytest.raises(UserError, match=cause):
            RemoteDet(name)
