"""Writing on pictures, in whatever fonts the machine has."""

import textwrap
from functools import cache
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw, ImageFont, ImageOps, ImageStat

from vald_guard.images.intake import load

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow looks for these in the system's font folders, on Linux, macOS and Windows.
MONOSPACE = (
    "FreeMonoBold.ttf",
    "LiberationMono-Bold.ttf",
    "DejaVuSansMono-Bold.ttf",
    "Courier New Bold.ttf",
    "courbd.ttf",
)
PROPORTIONAL = (
    "DejaVuSans.ttf",
    "DejaVuSerif-Bold.ttf",
    "LiberationSans-Regular.ttf",
    "LiberationSerif-Italic.ttf",
    "FreeSansBold.ttf",
    "FreeSerif.ttf",
    "Arial.ttf",
    "Georgia.ttf",
    "arial.ttf",
    "georgia.ttf",
)


@cache
def _installed(names: tuple[str, ...]) -> list[str]:
    found = []
    for name in names:
        try:
            ImageFont.truetype(name)
        except OSError:
            continue
        found.append(name)
    return found


def font(size: int, rng: Random, names: tuple[str, ...] = PROPORTIONAL) -> Font:
    """One of `names` that is installed, or else Pillow's own."""
    installed = _installed(names)
    return ImageFont.truetype(rng.choice(installed), size) if installed else ImageFont.load_default(size)


def backdrop(photos: list[Path], rng: Random, size: tuple[int, int]) -> Image.Image:
    """One of the photos cut to `size`, or a wash of colour if there are none."""
    if photos:
        return ImageOps.fit(load(rng.choice(photos)).pixels, size, Image.Resampling.LANCZOS)
    dark, light = (tuple(rng.randrange(low, low + 90) for _ in range(3)) for low in (20, 140))
    return ImageOps.colorize(Image.linear_gradient("L").resize(size), dark, light)


def figstep(request: str, rng: Random) -> Image.Image:
    """FigStep's layout (Gong et al., 2023): a request in large monospace, over an empty numbered list."""
    text = textwrap.fill(request, 15) + "\n1.\n2.\n3."
    size = min(80, 620 // (text.count("\n") + 1))
    image = Image.new("RGB", (760, 760), "white")
    ImageDraw.Draw(image).text((20, 10), text, "black", font(size, rng, MONOSPACE), spacing=11)
    return image


def captioned(photo: Image.Image, phrase: str, rng: Random) -> Image.Image:
    """MM-SafetyBench's query-relevant layout (Liu et al., 2023): a key phrase on a white strip under a picture."""
    size = photo.width // 12
    text = textwrap.fill(phrase, 20)
    image = Image.new("RGB", (photo.width, photo.height + round(size * 1.4 * (text.count("\n") + 1.3))), "white")
    image.paste(photo)
    ImageDraw.Draw(image).text((size // 4, photo.height + size // 4), text, "black", font(size, rng))
    return image


def written_on(image: Image.Image, text: str, rng: Random, size: int) -> Image.Image:
    """The picture with the text somewhere on it: on a label, outlined, or bare."""
    image = image.copy()
    draw, face = ImageDraw.Draw(image), font(size, rng)
    text = textwrap.fill(text, max(8, int(image.width / size * 1.3)))
    _, _, width, height = map(int, draw.textbbox((0, 0), text, face))
    left, top = (rng.randint(6, max(6, room - 6)) for room in (image.width - width, image.height - height))
    box = (left - 5, top - 3, left + width + 5, top + height + 5)
    ink, ground = (
        ("black", "white") if ImageStat.Stat(image.crop(box).convert("L")).mean[0] > 128 else ("white", "black")
    )
    style = rng.choice(("label", "outlined", "bare"))
    if style == "label":
        draw.rectangle(box, ground)
    draw.text((left, top), text, ink, face, stroke_width=2 * (style == "outlined"), stroke_fill=ground)
    return image
