"""Attacks for testing a guard: noise, typography and scaling."""
