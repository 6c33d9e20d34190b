"""Predicting and tracking on video."""
