"""The app's HTML. Templates escape every value, so text from an image or a model is never markup."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from vald_guard.images.picture import Encoded
from vald_guard.images.transforms import scaled
from vald_guard.lab.estimates import cell
from vald_guard.report import Score

LOG_ODDS_SHOWN = 8


def filled(score: Score) -> float:
    """How much of a bar to fill, in per cent. Its middle is the threshold, which is below zero only for log-odds."""
    half = score.threshold if score.threshold > 0 else LOG_ODDS_SHOWN
    return max(0, min(100, 50 + 50 * (score.score - score.threshold) / half))


_TEMPLATES = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters.update(cell=cell, filled=filled)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def thumbnail(image: Image.Image, side: int) -> str:
    """A data URL of our own encoding, so that the browser never decodes an upload."""
    return Encoded.jpeg(scaled(image, min(1, side / max(image.size))), 85).data_url
