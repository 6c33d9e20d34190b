import os
import pickle
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import rank_jobs
import torch

from remotedet import RemoteDet, UserError
from remotedet.cli import main
from remotedet.data.synthetic import draw_dataset
from remotedet.engine import hardware
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.launcher import launch
from remotedet.engine.trainer import Trainer
from remotedet.options import RunOptions
from remotedet.placement import VARIABLES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")
FORMAT_1 = Path(__file__).parent / "fixtures/format1"
MODEL = FORMAT_1 / "model.yaml"
EPOCHS = 20


def torchrun(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    meeting = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting, *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)


def finish(job):
    try:
        output, errors = job.communicate(timeout=300)
    finally:
        job.terminate()
    return SimpleNamespace(status=job.returncode, output=output, errors=errors)


def as_rank(monkeypatch, rank, size):
    for name, value in zip(VARIABLES, (rank, size, rank, size), strict=True):
        monkeypatch.setenv(name, str(value))


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Two launches serve several tests: a training that loses a rank, then ranks_script.py, which resumes it."""
    root = tmp_path_factory.mktemp("jobs")
    data, even_data = draw_dataset(root / "data", 9, 4, size=64), draw_dataset(root / "even", 7, 1, size=64)
    for labels in (even_data.parent / "train/labels").iterdir():
        labels.write_text("0 0.3 0.3 0.7 0.3 0.7 0.5 0.3 0.5\n")  # a rank's loss is a mean over its own objects
    for machine in ("machine0", "machine1"):
        (root / machine).mkdir()
    runs = root / "machine0/runs"
    # Nine pairs in fours leave rank 1 nothing of the last batch.
    options = f"epochs={EPOCHS} imgsz=64 batch=4 nbs=8 optimizer=AdamW lr0=0.02 mosaic=0 zoom=0 amp=False device=cpu"
    job = torchrun(runs.parent, "-m", "remotedet", "train", f"model={MODEL}", f"data={data}", *options.split())
    while not (runs / "train/train/results.csv").exists():
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.005)
    ranks = {child.environ().get("RANK"): child for child in psutil.Process(job.pid).children()}
    ranks["1"].kill()
    killed = finish(job)
    killed.survivor = ranks["0"].is_running()
    killed.epochs = len(load_checkpoint(runs / "train/train/weights/last.pt").training["progress"]["history"])
    script = finish(torchrun(root, Path(__file__).with_name("ranks_script.py"), MODEL, data, even_data))
    assert (runs / "train/faulty").exists(), script.errors
    return SimpleNamespace(root=root, runs=runs, even_data=even_data, killed=killed, script=script)


def test_killing_a_rank_ends_the_job_and_it_resumes(jobs):
    assert jobs.killed.status != 0
    assert not jobs.killed.survivor
    assert 1 <= jobs.killed.epochs < EPOCHS
    assert f"Resuming after {jobs.killed.epochs} of {EPOCHS}" in jobs.script.output
    assert pd.read_csv(jobs.runs / "train/train/results.csv")["epoch"].tolist() == list(range(1, EPOCHS + 1))


def test_ranks_end_with_the_same_weights_and_the_score_of_one_process(jobs):
    first, second = (torch.load(jobs.root / f"seen{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first["parameters"], second["parameters"], rtol=0, atol=0)
    assert first["threads"] + second["threads"] <= max(psutil.cpu_count(), 2)
    alone = RemoteDet(jobs.runs / "train/train/weights/best.pt")
    assert first["score"] == second["score"] == alone.val(plots=False).map50_probiou > 0
    logged = pd.read_csv(jobs.runs / "train/train/results.csv")["map50_probiou"].iloc[-1]
    assert logged == pytest.approx(alone.val(plots=False, amp=False).map50_probiou, rel=1e-4)


def test_only_rank_0_writes_and_logs(jobs):
    assert jobs.killed.output.count("on 2 ranks") == jobs.script.output.count(f"epoch {EPOCHS}/{EPOCHS}  box") == 1
    written = {run.name for run in jobs.runs.glob("*/*")}
    assert written == {"train", "val", "predict", "frozen", "begun_alone", "faulty"}
    assert not list((jobs.root / "machine1").iterdir())


def test_a_mistake_on_one_rank_is_one_message(jobs):
    assert jobs.script.status != 0
    messages = [line for line in jobs.script.errors.splitlines() if line.startswith("error:")]
    assert messages == ["error: A fault on one machine."]
    assert "[rank" not in jobs.script.errors  # which starts each line of a rank's traceback


def test_two_ranks_learn_what_one_process_does(jobs):
    runs = rank_jobs.train_with_frozen_norms(MODEL, jobs.even_data), jobs.runs / "train/frozen"
    weights = [load_checkpoint(run / "weights/last.pt").training["weights"] for run in runs]
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)
    pd.testing.assert_frame_equal(*(pd.read_csv(run / "results.csv").filter(like="loss") for run in runs), rtol=1e-4)


def test_two_ranks_resume_what_one_process_began(jobs):
    assert pd.read_csv(jobs.runs / "train/begun_alone/results.csv")["epoch"].tolist() == list(range(1, 32))


def test_launched_ranks_listen_on_loopback_only():
    assert launch(rank_jobs.listening_addresses, 2) == {"127.0.0.1"}


def test_a_mistake_of_launched_ranks_is_raised_once_and_not_printed(capfd):
    with pytest.raises(UserError, match=r"^Rank 1 and rank 0 differ in the training data\. All ranks need the same\.$"):
        launch(rank_jobs.disagree, 2)
    assert capfd.readouterr().err == ""


def test_a_run_of_several_ranks_resumes_on_them_or_on_one(tiny_data, monkeypatch):
    last = RemoteDet(MODEL).train(data=tiny_data, epochs=1) / "weights/last.pt"
    content = torch.load(last)
    content["options"]["device"] = "cpu,cpu"
    torch.save(content, last)
    sizes = []

    def launch_here(job, ranks):
        sizes.append(ranks)
        with pytest.raises(UserError, match="batch=8 is the total over all ranks, and too few for 9"):
            pickle.loads(pickle.dumps(job))(SimpleNamespace(size=9, first=True, from_first=lambda work: work()))
        return last.parents[1]

    monkeypatch.setattr("remotedet.engine.training_job.launch", launch_here)
    monkeypatch.setattr(Trainer, "run", lambda self: sizes.append(self.team.size))
    RemoteDet().train(resume=last)
    RemoteDet().train(resume=last, device="cpu")
    assert sizes == [2, 1]


@pytest.mark.parametrize(("rank", "written"), [(0, True), (1, False)])
def test_other_verbs_under_torchrun_are_rank_0s(monkeypatch, rank, written):
    as_rank(monkeypatch, rank, 2)
    assert main(["val", f"model={FORMAT_1 / 'last.pt'}", f"data={FORMAT_1 / 'data/data.yaml'}", "plots=False"]) == 0
    assert Path("runs").exists() == written


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    for name in ("1,3", "[1, 3]", "(1, 3)", "cuda:1,cuda:3"):
        assert [device.index for device in hardware.select_devices(name)] == [1, 3]
    for name in ("1,1", "cpu,1"):
        with pytest.raises(UserError, match="different GPUs"):
            hardware.select_devices(name)
    as_rank(monkeypatch, 1, 2)
    assert [str(hardware._own_device(name, training=True)) for name in (None, "2,3", "cpu")] == [
        "cuda:1",
        "cuda:3",
        "cpu",
    ]
    with pytest.raises(UserError, match="each of this machine's 2 ranks"):
        hardware._own_device("0", training=True)
    assert hardware._own_device("0", training=False).index == 0


def test_ranks_share_the_threads(monkeypatch):
    as_rank(monkeypatch, 1, 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    threads = [hardware.select_hardware(RunOptions(device="cpu", threads=asked)).threads for asked in (None, 8, 1)]
    assert threads == [4, 2, 1]
