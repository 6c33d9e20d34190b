import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch

from remotedet import RemoteDet, UserError
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.export import onnx_graph
from remotedet.export.exported import named_inputs, read_export
from remotedet.export.onnx_runtime import open_onnx
from remotedet.export.verify import verify
from remotedet.geometry import polygon_iou
from remotedet.ops import selective_scan
from remotedet.yaml_file import find_yaml

TINY = Path(__file__).parent / "fixtures/format1"
# Each is in the operator table of TensorRT's ONNX parser (onnx/onnx-tensorrt, docs/operators.md).
TENSORRT_OPERATORS = {
    *("Abs", "Add", "ArgMax", "Cast", "Concat", "Constant", "Conv", "Div", "Erf", "Exp", "Expand", "Flatten", "Gather"),
    *("Greater", "Identity", "LayerNormalization", "Log", "MatMul", "MaxPool", "Min", "Mul", "Neg", "Pad", "Pow"),
    *("Range", "ReduceSum", "Relu", "Reshape", "Resize", "Scan", "ScatterElements", "Shape", "Sigmoid", "Slice"),
    *("Softmax", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
    *("Atan", "Clip", "Cos", "IsNaN", "Less", "ReduceMean", "Sin", "Sqrt"),
    *("And", "Floor", "GatherElements", "GatherND", "GreaterOrEqual", "LessOrEqual", "Max", "NonMaxSuppression"),
    *("ReduceMax", "ReduceMin", "Round", "ScatterND", "Sign", "TopK"),
}


def all_nodes(graph):
    for node in graph.node:
        yield node
        yield from (inner for field in node.attribute if field.HasField("g") for inner in all_nodes(field.g))


def assert_runs_in_tensorrt(path):
    used = {(node.domain, node.op_type) for node in all_nodes(onnx.load(path).graph)}
    assert used <= {("", operator) for operator in TENSORRT_OPERATORS}


def assert_same_detections(one, other, *sources, **options):
    (expected,), (found,) = (model.predict(*sources, amp=False, **options) for model in (one, other))
    assert len(expected.obb) > 0
    assert torch.equal(expected.obb.cls, found.obb.cls)
    assert polygon_iou(expected.obb.xyxyxyxy, found.obb.xyxyxyxy).diagonal().min() > 0.99


@pytest.fixture
def tiny():
    return RemoteDet(shutil.copy(TINY / "last.pt", "tiny.pt"))


def test_every_shipped_model_trains_predicts_and_exports(shipped, tiny_run):
    if shipped == "resnet50-orcnn.yaml":  # the same rows on a smaller ResNet, with no weights to fetch
        text = find_yaml(shipped, "remotedet.model_yaml").read_text().replace("resnet50.a1_in1k", "resnet18")
        Path(shipped).write_text(text.replace("RCNN, []", "RCNN, [{width: 16, hidden: 16}]").replace(" s: ", " n: "))
    model, alone = RemoteDet(shipped), shipped == "fimamba.yaml" or "orcnn" in shipped
    model.train(**tiny_run | {"modalities": "tir" if alone else None})
    path = model.export()  # which compares it with PyTorch
    sources = {modality: tiny_run["data"].parent / f"val/{modality}/val00000.png" for modality in model.modalities}
    expected, found = (each.predict(**sources, conf=0, amp=False)[0].obb for each in (model, RemoteDet(path)))
    torch.testing.assert_close(found.conf.max(), expected.conf.max(), rtol=1e-3, atol=0)
    assert_runs_in_tensorrt(path)


def test_a_dynamic_export_of_the_anchor_head_takes_other_sizes(tiny):
    sources = [TINY / f"data/train/{modality}/train00000.png" for modality in ("rgb", "tir")]
    assert_same_detections(tiny, RemoteDet(tiny.export(dynamic=True)), *sources, imgsz=160, conf=0, max_det=3)


def test_a_trained_model_matches_pytorch_at_any_size(demo, weights, pair):
    model, data = RemoteDet(shutil.copy(weights, ".")), demo / "data/data.yaml"
    path = model.export(dynamic=True)
    assert path == model.path.with_suffix(".onnx")

    network, exported = onnx_graph.DecodedNetwork(load_checkpoint(model.path).build()), read_export(path).load(1)
    frame = np.dstack([cv2.imread(str(pair[0]))[..., ::-1], cv2.imread(str(pair[1]), 0)])
    for frames in ([frame, frame[::-1]], [np.tile(frame, (3, 2, 1))[:224]], [frame[:32, :32]]):
        verify(exported, network, named_inputs(frames, model.modalities), tied_share=1e-3)
    for imgsz in (96, 128):
        assert_same_detections(model, RemoteDet(path), *pair, imgsz=imgsz)
    scores = [each.val(data=data, imgsz=128, amp=False, plots=False) for each in (model, RemoteDet(path))]
    assert (scores[0].map50, scores[0].map50_95) == pytest.approx((scores[1].map50, scores[1].map50_95), abs=0.002)
    assert_runs_in_tensorrt(path)


def test_the_demos_export_has_the_stated_interface(model, weights, pair):
    path = weights.with_suffix(".onnx")
    content = onnx.load(path)
    onnx.checker.check_model(content, full_check=True)
    values = [*content.graph.input, *content.graph.output]
    shapes = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}
    assert shapes == {"rgb": [1, 3, 96, 96], "tir": [1, 1, 96, 96], "output": [1, 144 + 36 + 9, 7]}
    assert_runs_in_tensorrt(path)
    about = {entry.key: json.loads(entry.value) for entry in content.metadata_props}
    assert (about["names"], about["modalities"], about["format_version"]) == (["car", "truck"], ["rgb", "tir"], 1)
    for private in (weights.parents[2], Path(onnx_graph.__file__).parents[1]):
        assert str(private).encode() not in path.read_bytes()
    assert_same_detections(model, RemoteDet(path), *pair)


def test_a_fixed_export_takes_frames_of_other_proportions(weights, pair):
    crops = [cv2.imread(str(path))[:60] for path in pair]
    (result,) = RemoteDet(weights.with_suffix(".onnx")).predict(*crops, conf=0.01, batch=4)
    assert len(result.obb) > 0
    assert result.obb.xywhr[:, 1].max() < 60


def test_what_an_export_cannot_do_is_named(weights, pair):
    exported = RemoteDet(weights.with_suffix(".onnx"))
    Path("cut.onnx").write_bytes(exported.path.read_bytes()[:5000])
    content = onnx.load(TINY / "last.onnx")
    onnx.helper.set_model_props(content, {"format": '"remotedet"', "format_version": "2"})
    onnx.save(content, "newer.onnx")
    onnx.helper.set_model_props(content, {})
    onnx.save(content, "foreign.onnx")
    for action, cause in [
        (lambda: exported.predict(*pair, imgsz=640), "96x96 inputs only"),
        (lambda: exported.predict(*pair, imgsz=(96, 64)), "96x96 inputs only"),
        (exported.val, "give data="),
        (exported.train, "cannot be trained"),
        (exported.export, "needs a checkpoint"),
        (lambda: RemoteDet(weights).export(int8=True), "format=openvino"),
        (lambda: RemoteDet("cut.onnx"), "not an ONNX model"),
        (lambda: RemoteDet("newer.onnx"), "Upgrade"),
        (lambda: RemoteDet("foreign.onnx"), "not written by"),
    ]:
        with pytest.raises(UserError, match=cause):
            action()


def test_the_graph_does_not_grow_with_the_image(tiny):
    small, large = (len(list(all_nodes(onnx.load(tiny.export(imgsz=side)).graph))) for side in (64, 640))
    assert large <= small


def test_a_wrong_export_leaves_no_file(tiny, monkeypatch):
    scan, *others = onnx_graph.FUNCTIONS
    monkeypatch.setattr(onnx_graph, "FUNCTIONS", [scan.replace("Mul(step, u)", "Sub(step, u)"), *others])
    with pytest.raises(UserError, match="disagrees with PyTorch"):
        tiny.export()
    assert [path.name for path in Path().iterdir()] == ["tiny.pt"]


def test_the_exported_scan_matches_on_ragged_lengths_and_long_memories():
    class Scan(torch.nn.Module):
        def forward(self, u, delta, A, B, C, routes):
            return selective_scan(u, delta, A, B, C, routes)

    def inputs(batch, length):
        maps = [torch.randn(batch, length, 5), torch.rand(batch, 3, length, 5) * torch.logspace(-3, 1, 5)]
        routes = torch.stack([torch.randperm(length) for _ in range(3)])
        return *maps, -16 * torch.rand(3, 5, 4), *torch.randn(2, batch, 3, length, 4), routes

    torch.manual_seed(0)
    names, free = ["u", "delta", "A", "B", "C", "routes"], torch.export.Dim.DYNAMIC
    axes = [{0: free, 1: free}, {0: free, 2: free}, None, {0: free, 2: free}, {0: free, 2: free}, {1: free}]
    exported = open_onnx(onnx_graph.trace(Scan(), inputs(2, 9), names, axes).SerializeToString(), Path())[1](1)
    for shape in [(1, 1), (3, 31), (2, 33), (1, 1000)]:
        values = inputs(*shape)
        expected = Scan()(*(value.double() for value in values[:5]), values[5])
        found = exported({name: value.numpy() for name, value in zip(names, values, strict=True)})
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("border", [0, 16])
def test_the_example_needs_no_torch_and_agrees(weights, pair, border):
    content = onnx.load(weights.with_suffix(".onnx"))
    next(entry for entry in content.metadata_props if entry.key == "border").value = "16"
    onnx.save(content, "bordered.onnx")
    for name, path in zip(("rgb.png", "tir.png"), pair, strict=True):
        cv2.imwrite(
            name, cv2.copyMakeBorder(cv2.imread(str(path)), *[border] * 4, cv2.BORDER_CONSTANT, value=(255,) * 3)
        )
    example = Path(__file__).parents[1] / "examples/onnx_predict.py"
    code = "import sys; sys.modules.update(torch=None, remotedet=None)\n" + example.read_text()
    command = [sys.executable, "-c", code, "bordered.onnx", "rgb=rgb.png", "tir=tir.png"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = np.array(sorted((list(map(float, line.split()[1:])) for line in lines), reverse=True))
    (result,) = RemoteDet("bordered.onnx").predict("rgb.png", "tir.png")
    np.testing.assert_allclose(rows[:, :5], torch.column_stack([result.obb.conf, result.obb.xywhr[:, :4]]), atol=0.01)


def test_openvino_matches_and_reports_what_int8_costs(tiny, capsys):
    sources = [TINY / f"data/train/{modality}/train00000.png" for modality in ("rgb", "tir")]
    assert_same_detections(tiny, RemoteDet(tiny.export(format="openvino")), *sources, conf=0, max_det=3)
    path = tiny.export(format="openvino", int8=True, data=TINY / "data/data.yaml")
    assert path == Path("tiny_int8_openvino_model")
    assert "in INT8" in capsys.readouterr().out
    assert 'element_type="i8"' in (path / "model.xml").read_text()
    assert RemoteDet(path).names == tiny.names
    assert sys.modules["openvino_telemetry"] is None
