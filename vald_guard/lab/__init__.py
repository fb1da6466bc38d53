"""Attacks, baselines, data sets, metrics, calibration and training."""
