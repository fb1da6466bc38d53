"""The one path that every image takes: observe, decide, act."""
