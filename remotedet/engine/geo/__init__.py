"""Predicting on orthomosaics."""
