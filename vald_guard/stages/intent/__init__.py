"""Judging what a picture's text is after."""
