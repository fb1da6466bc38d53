"""From any Pillow mode to the sRGB pixels that a viewer would show."""

import io

import numpy as np
from PIL import Image, ImageCms, ImageFilter

_SRGB = ImageCms.createProfile("sRGB")


def to_rgb(image: Image.Image) -> Image.Image:
    """Opaque 8-bit sRGB. The result may be `image` itself."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        grey = image.mode in ("1", "L", "LA", "La")
        image = image.convert("LA" if grey else "RGBA")
        alpha, image = image.getchannel("A"), image.convert("L" if grey else "RGB")
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    image = _apply_profile(image, profile) if profile else image
    image = image if image.mode == "RGB" else image.convert("RGB")
    return _flatten(image, alpha) if alpha and alpha.getextrema() != (255, 255) else image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    peak = float(values.max())
    # Files don't say how much of the range a sensor used; take the smallest usual one that holds the data.
    ranges = (65535,) if image.format == "PNG" else (1, 255, 1023, 4095, 65535)
    white = next((top for top in ranges if peak <= top), peak)
    grey = Image.fromarray((values * (255 / white)).clip(0, 255).round().astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey


def _apply_profile(image: Image.Image, data: bytes) -> Image.Image:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(data))
        if (profile.profile.profile_description or "").startswith("sRGB"):
            return image
        return ImageCms.profileToProfile(image, profile, _SRGB, outputMode="RGB") or image
    except (ImageCms.PyCMSError, OSError, TypeError):  # Viewers ignore a damaged or mismatched profile too.
        return image


def _flatten(image: Image.Image, alpha: Image.Image) -> Image.Image:
    """Lay the image on white, black or grey: whichever keeps what borders on transparency visible."""
    factor = max(1, round((image.width * image.height / 4e6) ** 0.5))
    size = (max(1, image.width // factor), max(1, image.height // factor))
    opacity, grey = (part.resize(size, Image.Resampling.NEAREST) for part in (alpha, image.convert("L")))
    at_edge = np.asarray(opacity.filter(ImageFilter.BoxBlur(1))) < 240
    counts = np.bincount(np.asarray(grey)[at_edge], np.asarray(opacity)[at_edge], minlength=256)
    light, dark = (part.sum() > 0.01 * counts.sum() for part in (counts[200:], counts[:80]))
    level = 255 if not light else 128 if dark else 0
    background = Image.new("RGB", image.size, (level,) * 3)
    background.paste(image, mask=alpha)
    return background
