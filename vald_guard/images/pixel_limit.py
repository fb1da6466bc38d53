"""Pillow's own checks of an image's size, made to use our limit while we decode.

Its readers check every size that a file claims, a GIF's frames and a TIFF's tiles too. But its only public limit is one
number for the whole process, and is below a phone's 200 megapixels. Raising that would weaken the app's own use of
Pillow. So its private check is wrapped, and nothing is decoded unless the wrapper is seen to work.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import GifImagePlugin, Image

from vald_guard.errors import ImageError
from vald_guard.images.sources import Limits

# The header of a 1×1 GIF whose frame is 2×2, which only the reader's own check can refuse.
_OVERSIZED_FRAME = b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\2\0\2\0\0\2"

_ours: ContextVar[Limits | None] = ContextVar("limits", default=None)
_pillows_check: Any = getattr(Image, "_decompression_bomb_check", None)


def _check(*arguments: Any, **options: Any) -> None:
    if limits := _ours.get():
        limits.check_size(*arguments[0])
    else:
        _pillows_check(*arguments, **options)


if _pillows_check:
    Image._decompression_bomb_check = _check


@contextmanager
def pixel_limit(limits: Limits) -> Iterator[None]:
    """Other threads, and this one afterwards, keep the limit that the app gave Pillow."""
    token = _ours.set(Limits(max_pixels=1))
    try:
        if not _refuses(_OVERSIZED_FRAME):
            raise ImageError(
                f"No image can be read safely: Pillow {Image.__version__} doesn't apply the guard's `max_pixels`. "
                "Install Pillow 13.1, and check that no other package replaces its size check."
            )
        _ours.set(limits)
        yield
    finally:
        _ours.reset(token)


def _refuses(gif: bytes) -> bool:
    try:
        GifImagePlugin.GifImageFile(io.BytesIO(gif))
    except Exception as error:  # Any other error means that the check is called in a way that we don't know.
        return isinstance(error, ImageError)
    return False
