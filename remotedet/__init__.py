"""Oriented object detection in paired RGB and thermal aerial images."""

import os
import sys
from typing import TYPE_CHECKING, Any

from remotedet.errors import UserError

if TYPE_CHECKING:
    from remotedet.api import RemoteDet

__version__ = "0.2.0"
__all__ = ["RemoteDet", "UserError", "__version__"]

# Ultralytics reads these as it is imported; without them it probes the network and may run pip.
os.environ["YOLO_OFFLINE"] = "true"
os.environ["YOLO_AUTOINSTALL"] = "false"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report its use to its maker
os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")  # libtiff warns of every GeoTIFF tag
_USER_SET_THREADS = bool(os.environ.get("OMP_NUM_THREADS")) and "ultralytics" not in sys.modules


def __getattr__(name: str) -> Any:
    # Imported on demand, so that `remotedet --help` does not wait for torch.
    if name == "RemoteDet":
        from remotedet.api import RemoteDet

        return RemoteDet
    raise AttributeError(f"module 'remotedet' has no attribute {name!r}")
