"""The FI-MambaNet backbone. Equation numbers are those of its paper."""

from remotedet.nn.fimamba.backbone import FIMambaNet
from remotedet.nn.fimamba.stage import BlockOptions, FIStage

__all__ = ["BlockOptions", "FIMambaNet", "FIStage"]
