"""Scaling attacks: content that shows only when a picture is shrunk without averaging."""
