"""Label files: one reader for each format."""

from remotedet.data.labels.collector import Labels

__all__ = ["Labels"]
