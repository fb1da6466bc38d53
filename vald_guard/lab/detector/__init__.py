"""Fitting the early detector."""
