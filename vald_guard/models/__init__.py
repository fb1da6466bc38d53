"""From model names to chat models and embedders."""
