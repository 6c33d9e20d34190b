"""The selective scan: one interface, one file per back end."""

from remotedet.ops.scan import selective_scan

__all__ = ["selective_scan"]
