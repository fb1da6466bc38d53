"""Finding the images in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".avif", ".heic", ".heif", ".hif",
            ".tif", ".tiff", ".bmp", ".ico"}  # fmt: skip


def image_files(folder: Path) -> Iterator[Path]:
    """Every file under `folder` that is named like an image, in a fixed order. Hidden files are left out."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            if not name.startswith(".") and Path(name).suffix.lower() in SUFFIXES:
                yield Path(parent, name)
