"""Georeferenced rasters, read by window."""
