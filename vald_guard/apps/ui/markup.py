"""The app's HTML. Templates escape every value, so text from an image or a model is never markup."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from vald_guard.images.picture import Encoded
from vald_guard.images.transforms import scaled
from vald_guard.lab.estimates import cell

_TEMPLATES = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters["cell"] = cell


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def thumbnail(image: Image.Image, side: int) -> str:
    """A data URL of our own encoding, so that the browser never decodes an upload."""
    return Encoded.jpeg(scaled(image, min(1, side / max(image.size))), 85).data_url
