"""Starts a network from stored weights."""

from remotedet.engine.checkpoint import Checkpoint, load_checkpoint
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.nn.detector import Detector


def load_pretrained(detector: Detector, source: Checkpoint | str) -> None:
    checkpoint = load_checkpoint(source) if isinstance(source, str) else source
    own = detector.state_dict()
    matching = {
        name: value for name, value in checkpoint.weights.items() if name in own and own[name].shape == value.shape
    }
    if not any(value.ndim > 2 for value in matching.values()):
        raise UserError(f"No layer of the pretrained model (scale {checkpoint.architecture.scale}) fits this one.")
    detector.load_state_dict(matching, strict=False)
    LOGGER.info(f"Loaded {len(matching)} of {len(own)} tensors from the pretrained model.")
