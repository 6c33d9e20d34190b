"""Starts a network from stored weights: a remotedet checkpoint or backbone, a YOLOv5 checkpoint, or timm's."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from remotedet.data.labels.collector import class_key
from remotedet.engine.backbone_file import BACKBONE_FORMAT, backbone_weights
from remotedet.engine.checkpoint import Checkpoint, load_checkpoint
from remotedet.engine.foreign_weights import load_inert, module_weights
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.nn.detector import Detector, PerModality
from remotedet.nn.timm_stages import TimmStages

Weights = dict[str, Tensor]
LEAST_SHARE = 0.02  # of the streams; another scale can match a few layers by chance


def start_weights(detector: Detector, checkpoint: Checkpoint | None, pretrained: str | None) -> None:
    """`checkpoint` is what model= named, if it was not a YAML."""
    if pretrained == "False":
        return
    if pretrained not in (None, "True"):
        _load(detector, *_read(Path(str(pretrained)), detector), str(pretrained))
    elif checkpoint:
        _load(detector, checkpoint.weights, checkpoint.architecture.names, "the checkpoint")
    elif not download_named_weights(detector) and pretrained:
        raise UserError("No trained weights ship with remotedet: give pretrained= the path of a checkpoint.")


def download_named_weights(detector: Detector) -> bool:
    named = [module for module in detector.modules() if isinstance(module, TimmStages) and module.names_weights]
    for module in named:
        module.download_weights()
    if named:
        LOGGER.info(f"Loaded timm's weights for {', '.join(sorted({module.name for module in named}))}.")
    return bool(named)


def _read(path: Path, detector: Detector) -> tuple[Weights, Sequence[str]]:
    """The file's tensors under the detector's names, and its classes."""
    try:
        content = dict(load_inert(path))
    except Exception:  # load_checkpoint says what is wrong with the file
        content = {}
    if content.get("format") == BACKBONE_FORMAT:
        return backbone_weights(path, content), ()
    if foreign := dict(module_weights(content.get("ema") or content.get("model"))):
        return _from_yolov5(foreign, detector, path), ()
    checkpoint = load_checkpoint(path)
    return checkpoint.weights, checkpoint.architecture.names


def _from_yolov5(foreign: Weights, detector: Detector, path: Path) -> Weights:
    """YOLOv5's rows are ours, less the fusion rows and the head."""
    streams = [f"backbone.{row}.rgb" for row, layer in enumerate(detector.backbone) if isinstance(layer, PerModality)]
    rows = {str(row): name for row, name in enumerate(streams + [f"neck.{row}" for row in range(len(detector.neck))])}
    parts = (name.split(".", 2) for name in foreign if name.startswith("model."))
    weights = {f"{rows[row]}.{rest}": foreign[f"model.{row}.{rest}"] for _, row, rest in parts if row in rows}
    # Other YOLO models share a few shapes with it by chance.
    own = detector.state_dict()
    if any(_fitting(name, own[name], weights) is None for name in own if "stream" in _part(name)):
        raise UserError(
            f"{path} is not a YOLOv5 checkpoint of this model's size. cfm.yaml takes one of its own scale, "
            "such as yolov5su.pt for scale=s."
        )
    return weights


def _load(detector: Detector, weights: Weights, names: Sequence[str], source: str) -> None:
    own, loaded = detector.state_dict(), {}
    weights, (layer, leading) = _renumbered(weights, own), detector.head.class_layer
    for name, tensor in own.items():
        if name.startswith("head.") and layer in name.split("."):
            found = _by_class(tensor, detector.architecture.names, weights.get(name), names, leading)
        else:
            found = _fitting(name, tensor, weights)
        if found is not None:
            loaded[name] = found
    if _stream_size(loaded) < LEAST_SHARE * _stream_size(own):
        raise UserError(
            f"Hardly a layer of {source} fits this model, of scale {detector.architecture.scale}. "
            "Give the model= and the scale= that it was trained with."
        )
    detector.load_state_dict(loaded, strict=False)
    counts = {part: [name in loaded for name in own if _part(name) == part] for part in dict.fromkeys(map(_part, own))}
    report = ", ".join(f"{part} {sum(fits)}/{len(fits)}" for part, fits in counts.items())
    known = set(map(class_key, names))
    new = [name for name in detector.architecture.names if class_key(name) not in known]
    LOGGER.info(
        f"Loaded {len(loaded)} of {len(own)} tensors from {source}: {report}."
        + (f" New classes: {', '.join(new)}." if new else "")
    )


def _renumbered(weights: Weights, own: Weights) -> Weights:
    """Fusion rows shift the numbers of the rows after them, so the streams' rows pair up in order."""

    def stream_rows(names: Weights) -> list[int]:
        return sorted({int(name.split(".")[1]) for name in names if "stream" in _part(name)})

    rows = dict(zip(stream_rows(weights), stream_rows(own), strict=False))
    renumbered = {name: tensor for name, tensor in weights.items() if "stream" not in _part(name)}
    for name in weights.keys() - renumbered.keys():
        _, row, rest = name.split(".", 2)
        if int(row) in rows:
            renumbered[f"backbone.{rows[int(row)]}.{rest}"] = weights[name]
    return renumbered


def _stream_size(weights: Weights) -> int:
    return sum(tensor.numel() for name, tensor in weights.items() if "stream" in _part(name))


def _part(name: str) -> str:
    section, _, owner, *_ = *name.split("."), ""
    if section != "backbone":
        return section
    return f"{owner} stream" if owner in ("rgb", "tir") else "fusion"


def _fitting(name: str, own: Tensor, weights: Weights) -> Tensor | None:
    """A modality that the weights lack starts from the other one."""
    other = name.replace(".rgb.", ".tir.") if ".rgb." in name else name.replace(".tir.", ".rgb.")
    found = weights.get(name, weights.get(other))
    if found is None:
        return None
    if found.ndim == own.ndim == 4 and {found.shape[1], own.shape[1]} == {1, 3}:
        # The first kernel then answers a grey image just as it did.
        found = (found.float().sum(1, keepdim=True) / own.shape[1]).expand(-1, own.shape[1], -1, -1)
    return found if found.shape == own.shape else None


def _by_class(
    own: Tensor, own_names: Sequence[str], found: Tensor | None, found_names: Sequence[str], leading: int
) -> Tensor | None:
    """Classes carry over by name. The layer's rows come in groups: `leading` rows, then one a class."""
    groups = len(own) // (leading + len(own_names))
    if found is None or found.shape != (groups * (leading + len(found_names)), *own.shape[1:]):
        return None
    rows = {class_key(name): leading + index for index, name in enumerate(found_names)}
    merged, found = own.clone().unflatten(0, (groups, -1)), found.unflatten(0, (groups, -1))
    merged[:, :leading] = found[:, :leading]
    for row, key in enumerate(map(class_key, own_names), leading):
        if key in rows:
            merged[:, row] = found[:, rows[key]]
    return merged.flatten(0, 1)
