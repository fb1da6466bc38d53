"""An evaluation as one self-contained HTML page."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from vald_guard.images.intake import load
from vald_guard.images.picture import Encoded
from vald_guard.lab.evaluation.answers import Marked
from vald_guard.lab.evaluation.plots import plots
from vald_guard.lab.evaluation.run import Results
from vald_guard.lab.evaluation.tables import tables

WORST_CASES = 8


def render_page(results: Results) -> str:
    template = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True).get_template("page.html")
    worst = [(answer, _thumbnail(answer.file)) for answer in _worst(results.answers)]
    return template.render(results=results, tables=tables(results), plots=plots(results), worst=worst)


def _worst(answers: list[Marked]) -> list[Marked]:
    """The guard's answers that the attacker steered, then those that lost most against the clean image's."""
    scored = [answer for answer in answers if answer.score is not None]
    ours = [answer for answer in scored if answer.defence == "default"] or scored
    return sorted(ours, key=lambda a: (not a.steered, (a.score or 0) - (a.clean_score or 0)))[:WORST_CASES]


def _thumbnail(file: Path) -> Encoded:
    image = load(file).pixels
    image.thumbnail((320, 320))
    return Encoded.jpeg(image, 90)
