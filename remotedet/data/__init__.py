"""Data sets, images and labels, read in place."""
