"""Making one of our copies small enough for a provider."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from vald_guard.images.picture import Encoded

QUALITIES = (80, 65, 50)
SMALLEST_SIDE = 16


def fitted(copy: Encoded, max_bytes: float, *, may_shrink: bool) -> Encoded:
    """The copy, or a JPEG of it that is compressed harder, and only then shrunk, until it fits."""
    if len(copy.data) <= max_bytes:
        return copy
    image = copy.decode()
    if np.ptp(np.asarray(image.reduce(4)), axis=2).max() <= 8:
        image = image.convert("L")
    for quality in QUALITIES:
        if len((smaller := Encoded.jpeg(image, quality, is_optimised=True)).data) <= max_bytes:
            break
    scale, change = 1.0, "compressed harder"
    while may_shrink and len(smaller.data) > max_bytes and scale * max(image.size) > SMALLEST_SIDE:
        scale *= 0.95 * math.sqrt(max(max_bytes, 0) / len(smaller.data))
        width, height = (max(1, round(side * scale)) for side in image.size)
        smaller = Encoded.jpeg(image.resize((width, height), Image.Resampling.LANCZOS), quality, is_optimised=True)
        change = f"shrunk from {image.width}×{image.height} to {width}×{height}"
    note = f"The copy was {change}, to stay within a provider's limit on size."
    return replace(smaller, note=note) if len(smaller.data) < len(copy.data) else copy


def fair_share(sizes: Sequence[int], total: float) -> float:
    """The most that any one may keep for the sum to be within `total`. The small ones keep all that they have."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := total / (len(sizes) - done)):
            return share
        total -= size
    return math.inf
