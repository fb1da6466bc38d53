"""Measuring the guard beside its baselines."""
