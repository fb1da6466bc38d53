"""Finding the images in a folder."""

import os
from collections.abc import Iterator
from itertools import islice
from os.path import exists, isdir, isfile  # `Path`'s methods raise for a link into a folder that may not be entered.
from pathlib import Path

from vald_guard.images.formats import SIGNATURE_BYTES, is_image

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".avif", ".heic", ".heif", ".hif",
            ".tif", ".tiff", ".bmp", ".ico"}  # fmt: skip
SORTED_AT_ONCE = 50_000
"""A larger folder is sorted in parts, so that listing it takes no more memory."""


def image_files(folder: Path) -> Iterator[Path]:
    """Every image under `folder`, in a fixed order."""
    return (path for path in walk(folder) if holds_image(path) and isfile(path))  # noqa: PTH113


def holds_image(path: Path) -> bool:
    """Whether a file is named like an image or starts like one. What can't be read may be one too."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            return is_image(file.read(SIGNATURE_BYTES))
    except OSError:
        return True


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files under `folder` that aren't hidden, through links. A folder that can't be listed is given itself."""
    if (real := folder.resolve()) in _above:
        return
    try:
        with os.scandir(folder) as entries:
            while names := sorted(entry.name for entry in islice(entries, SORTED_AT_ONCE)):
                for path in (folder / name for name in names if not name.startswith((".", "__MACOSX"))):
                    if isdir(path):  # noqa: PTH112
                        yield from walk(path, (*_above, real))
                    # A link that leads nowhere is given too, but no pipe: reading one would hang.
                    elif isfile(path) or not exists(path):  # noqa: PTH110, PTH113
                        yield path
    except OSError:
        yield folder
