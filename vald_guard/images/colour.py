"""From any Pillow mode to the sRGB pixels that a viewer would show."""

import io
import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageFilter

STRIP_ROWS = 64
BACKGROUNDS = (255, 0, 128)
LEGIBLE_CONTRAST = 80

_SRGB = ImageCms.createProfile("sRGB")


def to_rgb(image: Image.Image, shrink: int = 1) -> Image.Image:
    """Opaque 8-bit sRGB, averaged over squares of side `shrink`. The result may be `image` itself."""
    profile = image.info.get("icc_profile")
    white = _white_level(image)
    image = _shrunk(image, white, shrink) if shrink > 1 else _eight_bits(image, white)
    alpha = None
    if image.mode in ("LA", "RGBA"):
        alpha, image = image.getchannel("A"), image.convert(image.mode[:-1])
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    return _flatten(image, alpha) if alpha and alpha.getextrema() != (255, 255) else image


def _strips(image: Image.Image, rows: int) -> Iterator[Image.Image]:
    for top in range(0, image.height, rows):
        yield image.crop((0, top, image.width, min(top + rows, image.height)))


def _shrunk(image: Image.Image, white: float | None, factor: int) -> Image.Image:
    """Strip by strip, since each whole copy of an image this large may take a gigabyte."""
    strips = [_eight_bits(strip, white).reduce(factor) for strip in _strips(image, STRIP_ROWS * factor)]
    result = Image.new(strips[0].mode, (strips[0].width, math.ceil(image.height / factor)))
    for index, strip in enumerate(strips):
        result.paste(strip, (0, index * STRIP_ROWS))
    return result


def _white_level(image: Image.Image) -> float | None:
    """The value that stands for white, if the image has more than 8 bits of grey."""
    if not image.mode.startswith(("I", "F")):
        return None
    if image.format == "PNG":
        return 65535
    peak = max(float(_values(strip).max()) for strip in _strips(image, STRIP_ROWS))
    # Other files don't say how much of the range a sensor used; take the smallest usual one that holds the data.
    return next((top for top in (1, 255, 1023, 4095, 65535) if peak <= top), peak)


def _values(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)


def _eight_bits(image: Image.Image, white: float | None) -> Image.Image:
    """The image as L, LA, RGB, RGBA or CMYK."""
    if white:  # Pillow's own conversion clips deep images to white.
        values = _values(image)
        grey = Image.fromarray((values * (255 / white)).clip(0, 255).round().astype(np.uint8))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
        return grey
    if image.mode == "CMYK":
        return image
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + ("A" if image.has_transparency_data else "")
    return image if image.mode == mode else image.convert(mode)


@lru_cache(maxsize=8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """`None` if the profile changes nothing. Its name can't tell: "sRGB linear" is not sRGB."""
    try:
        transform = ImageCms.buildTransform(ImageCms.ImageCmsProfile(io.BytesIO(profile)), _SRGB, mode, "RGB")
    except (ImageCms.PyCMSError, OSError):  # Viewers ignore a damaged or mismatched profile too.
        return None
    probe = Image.fromarray(np.mgrid[:256:51, :256:51, :256:51].reshape(3, 1, -1).T.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), dtype=int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > 1 else None


def _flatten(image: Image.Image, alpha: Image.Image) -> Image.Image:
    """Lay the image on white, black or grey: the first that keeps what borders on transparency visible."""
    factor = max(1, round((image.width * image.height / 4e6) ** 0.5))
    size = (max(1, image.width // factor), max(1, image.height // factor))
    opacity, grey = (part.resize(size, Image.Resampling.NEAREST).convert("L") for part in (alpha, image))
    at_edge = np.asarray(opacity.filter(ImageFilter.BoxBlur(1))) < 240
    counts = np.bincount(np.asarray(grey)[at_edge], np.asarray(opacity)[at_edge], minlength=256)

    def lost(level: int) -> float:
        return float(max(counts[np.abs(np.arange(256) - level) < LEGIBLE_CONTRAST].sum(), 0.01 * counts.sum()))

    background = Image.new("RGB", image.size, (min(BACKGROUNDS, key=lost),) * 3)
    background.paste(image, mask=alpha)
    return background
