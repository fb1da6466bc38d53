"""Pixels in, pixels out: intake, fetching, views and re-rendering."""
