"""Checking many files: in this process, on every core, or on a Dask cluster."""
