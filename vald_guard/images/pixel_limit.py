"""Pillow's own checks of an image's size, made to use our limit while we decode.

Its readers check every size that a file claims, a GIF's frames and a TIFF's tiles too. But its limit is one number for
the whole process, and is below a phone's 200 megapixels. Raising that would weaken the app's own use of Pillow.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

from vald_guard.images.sources import Limits

_ours: ContextVar[Limits | None] = ContextVar("limits", default=None)
_pillows_check = Image._decompression_bomb_check


def _check(size: tuple[int, int], **options: Any) -> None:
    if limits := _ours.get():
        limits.check_size(*size)
    else:
        _pillows_check(size, **options)


Image._decompression_bomb_check = _check


@contextmanager
def pixel_limit(limits: Limits) -> Iterator[None]:
    """Other threads, and this one afterwards, keep the limit that the app gave Pillow."""
    token = _ours.set(limits)
    try:
        yield
    finally:
        _ours.reset(token)
