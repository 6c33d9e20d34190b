"""What can be shown of the GPU path on a CPU."""

from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from remotedet import RemoteDet, UserError
from remotedet.data import free_memory, training_frames
from remotedet.engine import cuda_graphs, hardware, trainer
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.learner import FIRST_FP16_SCALE, Learner
from remotedet.engine.training_run import new_run
from remotedet.nn.heads.anchor_head import CSLHead
from remotedet.nn.heads.base import MAX_CANDIDATES
from remotedet.nn.model_file import read_model_file
from remotedet.ops import backends
from remotedet.options import TrainOptions
from remotedet.placement import Placement

FORMAT_1 = Path(__file__).parent / "fixtures/format1"
MODEL = FORMAT_1 / "model.yaml"


def tiny_trainer(data, **options):
    return new_run(read_model_file(MODEL), {"data": data, "batch": 2, "device": "cpu", **options}, "tiny")


@pytest.mark.parametrize("objects", [0, 2])
def test_the_loss_reads_nothing_from_the_device(objects):
    """A meta tensor has no values, so any look at one raises."""
    head = CSLHead((8, 8), (8, 16), 3).to("meta")
    maps = [torch.empty(2, side, side, 8, device="meta") for side in (8, 4)]
    targets = torch.tensor([[0, 1, 20, 30, 24, 9, 0.3], [1, 2, 41, 12, 40, 20, -1]])[:objects]
    head.loss(maps, targets, TrainOptions()).sum().backward()
    assert all(parameter.grad.is_meta for parameter in head.parameters())


def test_targets_are_assigned_to_the_anchors_that_were_fitted_or_loaded():
    fitted, loaded = CSLHead((8,), (8,), 3), CSLHead((8,), (8,), 3)
    fitted.fit(torch.tensor([[90.0, 30], [50, 40], [7, 3]]))
    loaded.load_state_dict(fitted.state_dict())
    for head in (fitted, loaded):
        torch.testing.assert_close(head.levels[0].host_anchors, torch.tensor([[7.0, 3], [50, 40], [90, 30]]))


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
def test_a_step_reads_no_value_and_works_on_all_tensors_at_once(tiny_data, optimizer):
    calls = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            calls.append(str(function))
            return function(*args, **kwargs or {})

    run = tiny_trainer(tiny_data, optimizer=optimizer)
    for mode, batch in zip((nullcontext(), Counting()), run.batches.epoch(0, 1), strict=True):
        run.learner.accumulate(batch, 2, True)
        with mode:
            run.learner.step(0.01)
    assert not [name for name in calls if "_local_scalar_dense" in name]
    assert 0 < len(calls) < len(list(run.learner.model.parameters())) / 2


@pytest.mark.parametrize(("side", "minimum"), [(6, 0.002), (6, 1), (96, 0)])
def test_a_batchs_candidates_are_the_confident_slots_of_each_image(side, minimum):
    torch.manual_seed(0)
    head = CSLHead((8, 8), (8, 16), 3, bins=12).requires_grad_(False)
    maps = [torch.randn(2, cells, cells, 8) for cells in (side, side // 2)]
    for found, slots in zip(head(maps, minimum), head.decode_all(maps), strict=True):
        confidences, classes = slots[:, 5:].max(1)
        kept = (confidences > minimum) & (confidences.argsort(descending=True).argsort() < MAX_CANDIDATES)
        wanted = torch.column_stack([slots[:, :4], confidences, classes])[kept]
        torch.testing.assert_close(found[:, [0, 1, 2, 3, 5, 6]], wanted)
        assert ((found[:, 4] - slots[kept, 4]).abs() > 1e-2).sum() <= len(found) / 1000  # peaks can tie


def test_fp16_skips_a_step_that_overflows_and_resumes_its_scale(tiny_data, monkeypatch):
    monkeypatch.setattr(hardware, "has_native_bf16", lambda device: False)
    monkeypatch.setattr(hardware, "_has_fast_fp16", lambda device: True)
    run = tiny_trainer(tiny_data, epochs=1, scan="torch", modalities="tir")
    spoilt = iter([torch.inf, 1, 1])
    run.learner.model.head.levels[0].dense.bias.register_hook(lambda gradient: gradient * next(spoilt))
    run.run()
    assert "fp16" in str(run.hardware)
    assert (scale := run.learner.scaler.get_scale()) < FIRST_FP16_SCALE
    resumed, last = tiny_trainer(tiny_data, modalities="tir"), load_checkpoint(run.folder / "weights/last.pt")
    resumed.restore(last, last.training)
    assert resumed.learner.scaler.get_scale() == scale


@pytest.mark.parametrize("spoilt", ["gradient", "statistics"])
def test_diverged_weights_never_replace_a_checkpoint(tiny_data, monkeypatch, spoilt):
    run, step = tiny_trainer(tiny_data, epochs=3), Learner.step

    def spoil(self, rate):
        if run.progress.batches == 4:
            statistics = next(value for name, value in self.model.named_buffers() if "running_var" in name)
            (next(self.model.parameters()).grad if spoilt == "gradient" else statistics).fill_(torch.inf)
        step(self, rate)

    monkeypatch.setattr(Learner, "step", spoil)
    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    with pytest.raises(UserError, match="diverged"):
        run.run()
    state = load_checkpoint(run.folder / "weights/last.pt").training
    assert state["progress"]["batches"] == 4
    assert all(value.isfinite().all() for value in state["weights"].values())


def test_reading_the_losses_seldom_changes_no_result(tiny_data, monkeypatch):
    often = RemoteDet(MODEL).train(data=tiny_data, epochs=2, batch=2)
    monkeypatch.setitem(trainer.MOST_BATCHES_UNREAD, "cpu", 50)
    seldom = RemoteDet(MODEL).train(data=tiny_data, epochs=2, batch=2)
    pd.testing.assert_frame_equal(*(pd.read_csv(run / "results.csv").drop(columns="time") for run in (often, seldom)))


@pytest.mark.parametrize("cache", ["ram", "False"])
def test_worker_processes_draw_what_threads_do(tiny_data, capsys, cache):
    damaged = next((tiny_data.parent / "train/rgb").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:900])
    batches = tiny_trainer(tiny_data, cache=cache).batches
    batches.processes = 1
    forked = [list(batches.epoch(epoch, 0)) for epoch in (0, 1)]
    assert capsys.readouterr().err.count(damaged.name) == 1
    batches.processes = 0
    torch.testing.assert_close(forked, [list(batches.epoch(epoch, 0)) for epoch in (0, 1)], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("ranks", "free", "kept"), [(1, [12], 6), (1, [9], 4), (2, [9], 2), (1, [12, 11, 5], 2), (1, [1], 0)]
)
def test_the_auto_cache_takes_its_share_of_the_free_memory(tiny_data, monkeypatch, ranks, free, kept):
    """`free` is in frames, at each look."""
    looks = iter(free)
    monkeypatch.setattr(training_frames, "free_memory", lambda: next(looks, free[-1]) * 64 * 64 * 4)
    monkeypatch.setattr(training_frames, "placement", lambda: Placement(0, ranks, 0, ranks))
    cached, uncached = (tiny_trainer(tiny_data, imgsz=64, workers=0, cache=cache).batches for cache in ("auto", False))
    torch.testing.assert_close(list(cached.epoch(0, 0)), list(uncached.epoch(0, 0)), rtol=0, atol=0)
    assert len(cached.training_set._source._cache) == kept


@pytest.mark.parametrize(
    ("line", "folder", "limit_file", "unlimited", "statistics"),
    [
        ("0::/job/step/hidden", "", "memory.max", "max", "anon 300\nfile 500\nshmem 100"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", 2**63, "total_cache 500\ntotal_rss 400"),
    ],
)
def test_free_memory_keeps_to_a_jobs_limit(tmp_path, monkeypatch, line, folder, limit_file, unlimited, statistics):
    monkeypatch.setattr(free_memory, "GROUPS", tmp_path)
    monkeypatch.setattr(free_memory, "OWN_GROUPS", tmp_path / "own")
    assert free_memory.free_memory() > 1000
    (tmp_path / "own").write_text(f"5:cpu:/other\n{line}\n")
    for group, limit in ((tmp_path / folder / "job", 1000), (tmp_path / folder / "job/step", unlimited)):
        group.mkdir(parents=True)
        (group / limit_file).write_text(f"{limit}\n")
        (group / "memory.stat").write_text(statistics)
    assert free_memory.free_memory() == 600


def test_a_mistake_in_a_worker_process_keeps_its_message(tiny_data):
    batches = tiny_trainer(tiny_data, cache=False).batches
    for image in (tiny_data.parent / "train/rgb").iterdir():
        image.write_bytes(b"")
    batches.processes = 1
    with pytest.raises(UserError, match=r"^None of the training images can be read\.$"):
        next(batches.epoch(0, 0))


@pytest.fixture
def graphed(monkeypatch):
    """A GraphedNetwork that doubles its input, on a stand-in for CUDA whose graphs rerun on the captured buffers."""
    state = SimpleNamespace(capturing=None, eager=0, broken=False)

    def network(pixels):
        result = pixels * 2
        if state.capturing is None:
            state.eager += 1
        elif state.broken:
            raise RuntimeError("operation not permitted when stream is capturing")
        else:
            state.capturing.replay = lambda: torch.mul(pixels, 2, out=result)
            result.zero_()  # a capture computes nothing
        return [result]

    @contextmanager
    def graph(recording, *_, **__):
        state.capturing = recording
        try:
            yield
        finally:
            state.capturing = None

    monkeypatch.setattr(torch.cuda, "graph", graph)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(pool=lambda: 0))
    for name in ("Stream", "stream", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    return cuda_graphs.GraphedNetwork(network, torch.device("cpu")), state


def test_only_a_few_repeated_shapes_become_graphs(graphed):
    network, state = graphed
    for _ in range(5):
        state.eager = 0
        for length in range(1, 10):
            pixels = torch.rand(length)
            assert torch.equal(network(pixels)[0], pixels * 2)
    assert state.eager == 9 - cuda_graphs.MAX_GRAPHS


def test_a_failed_capture_falls_back_with_one_warning(graphed, capsys):
    network, state = graphed
    state.broken = True
    for pixels in torch.rand(6, 3):
        assert torch.equal(network(pixels)[0], pixels * 2)
    assert capsys.readouterr().err.count("without a CUDA graph") == 1


def test_each_verb_uses_and_names_the_scan_that_was_asked_for(tiny_data, capsys, monkeypatch):
    used, portable = [], backends.load("torch")
    forward = portable.forward
    monkeypatch.setattr(portable, "forward", lambda *arguments: used.append(1) or forward(*arguments))
    model, pair = RemoteDet(MODEL), [tiny_data.parent / "val" / modality for modality in ("rgb", "tir")]
    for verb in (
        lambda **scan: model.train(data=tiny_data, epochs=1, device="cpu", **scan),
        lambda **scan: model.val(plots=False, device="cpu", **scan),
        lambda **scan: model.predict(*pair, device="cpu", **scan),
    ):
        for scan, name in (({"scan": "torch"}, "torch"), ({}, "numba")):  # the second training inherits no scan=
            used.clear()
            verb(**scan)
            assert capsys.readouterr().out.count(f"{name} scan") == 1
            assert bool(used) == (name == "torch")
    RemoteDet().train(resume=True, scan="torch")
    assert "torch scan" in capsys.readouterr().out
    with pytest.raises(UserError, match="needs a CUDA device"):
        model.val(scan="triton", device="cpu")
    with pytest.raises(UserError, match="holds its own scan"):
        RemoteDet(FORMAT_1 / "last.onnx").predict(*pair, scan="torch")
