"""Timing every interface side by side."""
