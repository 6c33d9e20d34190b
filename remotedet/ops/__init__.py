"""The selective scan: one interface, one file per back end."""

from remotedet.ops.backends import choose_backend, using_backend
from remotedet.ops.scan import selective_scan

__all__ = ["choose_backend", "selective_scan", "using_backend"]
